"""`generate` and `stream`, for causal models and encoder-decoders."""

from __future__ import annotations

import functools
import os
import warnings
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.decoding.cache import Cache
from anyshape._pipelines.decoding.options import Options, read_options
from anyshape._pipelines.decoding.rules import Hypothesis, check_context, check_room
from anyshape._pipelines.decoding.scheduler import Scheduler, Task
from anyshape._pipelines.decoding.search import search
from anyshape._pipelines.generation.prompts import Prompts, listed
from anyshape._pipelines.generation.store import Store
from anyshape._pipelines.generation.text import Pieces, stop_at
from anyshape._pipelines.tokenizer import Tokenizer

_MOST_KEPT = 16


@dataclass(frozen=True)
class Order:
    """A prompt that has been checked, with its call's options. Its tokens are an array, to keep long lists small.

    Where the new text goes on from a session's, it is decoded `after` a word, so that it keeps its first space.
    """

    tokens: Sequence[int]
    options: Options
    after: Sequence[int] = ()


class GenerationJob:
    """Settings: `generation` has the model's default options, and `chat` its templates. The decoder reads at most
    `context` tokens, and writes those below `vocabulary`. A causal model's cache takes `token_bytes` for each. An
    encoder-decoder has `source_context` instead, the most that its encoder reads. A context may be null.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._settings = settings = bundle.settings
        self.context: int | None = settings["context"]
        self.tokenizer = Tokenizer(bundle)
        self.prompts = Prompts(self.tokenizer, settings["chat"])
        self.scheduler = Scheduler()
        self.step = bundle.entry("step")
        self.encoder = bundle.entry("encoder") if "source_context" in settings else None
        self._store = self.new_store(_MOST_KEPT)

    def generate(self, prompts: Any, given: Mapping[str, Any]) -> Any:
        if (items := listed(prompts)) is None:
            orders = self.orders({"prompt": prompts}, given)
        else:
            orders = self.orders({f"prompt[{index}]": item for index, item in enumerate(items)}, given)
        texts = [self.text(found, order) for found, order in zip(self.complete(orders, self._store), orders)]
        return texts[0] if items is None else texts

    def stream(self, prompt: Any, given: Mapping[str, Any]) -> Iterator[str]:
        return self.pieces(self.streamed_order(prompt, given), self._store, [])

    def new_store(self, most: int) -> Store:
        return Store(self.step, self._settings.get("token_bytes", 0), most)

    def orders(self, prompts: Mapping[str, Any], given: Mapping[str, Any], before: Sequence[int] = ()) -> list[Order]:
        """Checks all the `prompts`, which go by the user's names for them, before any work is done."""
        given = dict(given)
        variables = given.pop("chat_template_kwargs", None)
        options = read_options(self._settings["generation"], given, self._settings["vocabulary"])
        word = self.tokenizer.backend.encode("a", add_special_tokens=False).ids if before else ()
        orders = []
        for name, prompt in prompts.items():
            tokens = self._checked(self.prompts.tokens(prompt, variables, name, before), options, name)
            orders.append(Order(tokens, options, word if isinstance(prompt, str) else ()))
        return orders

    def streamed_order(self, prompt: Any, given: Mapping[str, Any], before: Sequence[int] = ()) -> Order:
        if listed(prompt) is not None:
            raise InputError("prompt: got a list of prompts, but a stream takes one; open a stream for each")
        (order,) = self.orders({"prompt": prompt}, given, before)
        if order.options.num_return_sequences > 1:
            raise InputError("num_return_sequences: a stream gives one text; call generate() for several")
        if order.options.seed is None:  # a task that is started again must repeat what has been shown
            return replace(order, options=replace(order.options, seed=int.from_bytes(os.urandom(8), "little")))
        return order

    def complete(self, orders: Sequence[Order], store: Store) -> list[list[Hypothesis]]:
        places = orders[0].options.sessions if orders else 1
        return self.scheduler.run([functools.partial(self._task, order, store) for order in orders], places)

    def text(self, found: Sequence[Hypothesis], order: Order) -> Any:
        self._warn_if_cut_short(found, order)
        texts = [self.tokenizer.decode(hypothesis.tokens, order.after) for hypothesis in found]
        return texts if order.options.num_return_sequences > 1 else texts[0]

    def pieces(self, order: Order, store: Store, shown: list[int]) -> Iterator[str]:
        """`shown` gets each new token, before its text is given."""
        chosen: list[int] = []
        pieces, start = Pieces(self.tokenizer, order.after), len(shown)

        def watch(tokens: list[int]) -> None:
            chosen.extend(tokens[len(chosen) :])

        def unread() -> list[int]:
            return chosen[len(shown) - start :]

        starter = functools.partial(self._task, order, store, watch)
        with self.scheduler.submitted([starter], order.options.sessions) as request:
            while not request.is_over or unread():
                self.scheduler.wait(request, lambda: bool(unread()))
                for token in unread():
                    shown.append(token)
                    if piece := pieces.add(token):
                        yield piece
            (found,) = request.outcome()
        self._warn_if_cut_short(found, order)
        shown[start:] = found[0].tokens  # beams settle on their tokens only at the end
        if rest := pieces.rest(found[0].tokens):
            yield rest

    def _checked(self, tokens: list[int], options: Options, name: str) -> Sequence[int]:
        if self.encoder is None:
            if not tokens and options.bos_token_id is not None:
                tokens = [options.bos_token_id]
            check_room(len(tokens), options, self.context, name)
        else:
            check_context(len(tokens), self._settings["source_context"], name)
        if not tokens:
            raise InputError(f"{name} is empty, and the model has no token to begin with; pass some text")
        return array("i", tokens)

    def _task(
        self, order: Order, store: Store, watch: Callable[[list[int]], None] | None = None
    ) -> Task[list[Hypothesis]]:
        options, tokens = order.options, list(order.tokens)
        stop = stop_at(options.stop_strings, self.tokenizer) if options.stop_strings else None
        if self.encoder is None:
            with store.lent(tokens) as cache:
                return (yield from search(cache, tokens, options, self.context, stop=stop, watch=watch))
        cache = Cache(self.step, self.encoder(np.array([tokens], np.int64)))
        return (yield from search(cache, _decoder_start(options), options, self.context, stop=stop, watch=watch))

    def _warn_if_cut_short(self, found: Sequence[Hypothesis], order: Order) -> None:
        start, options = 1 if self.encoder else len(order.tokens), order.options
        for tokens, _ in found:
            is_full = self.context is not None and self.context < start + len(tokens) < options.longest(start)
            if is_full and tokens[-1] not in options.eos_token_id:
                warnings.warn(f"the text ends early, as the model reads at most {self.context} tokens", stacklevel=1)


def _decoder_start(options: Options) -> list[int]:
    """The decoder's own prompt in an encoder-decoder."""
    start = options.bos_token_id if options.decoder_start_token_id is None else options.decoder_start_token_id
    if start is None:
        raise InputError("decoder_start_token_id: the model names no token to begin with; pass one")
    return [start]
