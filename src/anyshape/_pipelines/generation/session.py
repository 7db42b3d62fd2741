"""One text that goes on over several calls, with a cache of its own."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from anyshape._errors import ArtifactError, InputError
from anyshape._pipelines.decoding.cache import Cache, shared_length
from anyshape._pipelines.decoding.scheduler import Task
from anyshape._pipelines.generation.job import GenerationJob
from anyshape._pipelines.inputs import checked_integer
from anyshape._runtime.model import load_state_with, save_state_with

T = TypeVar("T")


class Session:
    """What `Pipeline.session` returns. It is for one caller at a time, and shares its steps with all other calls.

    A string is added to the session's text. Chat messages are the whole conversation, and take that text's place.
    """

    # The tokens are the truth. The cache follows them at the next call, so no failure can set the two apart.

    def __init__(self, job: GenerationJob) -> None:
        if job.encoder is not None:
            raise InputError("an encoder-decoder reads each prompt anew, so it has no sessions; call generate()")
        self._job = job
        self._store = job.new_store(1)
        self._tokens: list[int] = []

    @property
    def tokens(self) -> list[int]:
        """Those of the prompts and of what was generated, so far."""
        return self._tokens.copy()

    def generate(self, prompt: Any = "", **options: Any) -> Any:
        """The new text, as `Pipeline.generate` gives it. Of several sequences, the session goes on with the first."""
        (order,) = self._job.orders({"prompt": prompt}, options, self._tokens)
        (found,) = self._job.complete([order], self._store)
        self._tokens = [*order.tokens, *found[0].tokens]
        return self._job.text(found, order)

    def stream(self, prompt: Any = "", **options: Any) -> Iterator[str]:
        """Pieces of the new text. If they are left unread, the session ends with the last that was read."""
        order = self._job.streamed_order(prompt, options, self._tokens)
        self._tokens = list(order.tokens)
        return self._job.pieces(order, self._store, self._tokens)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` of `tokens`."""
        self._tokens = self._tokens[: checked_integer(length, "length", 0, len(self._tokens))]

    def fork(self) -> Session:
        """A copy, which goes on by itself."""
        fork = Session(self._job)
        fork._tokens, fork._store = self.tokens, self._in_turn(self._store.fork)
        return fork

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the tokens and their cache, without the weights. The file is written whole or not at all."""
        tokens = self.tokens

        def save() -> None:
            with self._store.lent(tokens) as cache:
                cache.truncate(shared_length(cache.tokens, tokens))
                note = {"tokens": tokens, "cached": len(cache.tokens)}
                save_state_with(cache.session, path, json.dumps(note).encode())

        self._in_turn(save)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Takes what a session of the same pipeline saved. On failure, this one stays as it was."""
        cache, store = Cache(self._job.step), self._job.new_store(1)
        try:
            note = json.loads(load_state_with(cache.session, path))
            tokens, cache.tokens = note["tokens"], note["tokens"][: note["cached"]]
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise ArtifactError(f"'{path}' has no tokens; load it with the Model that saved it") from error
        store.keep(cache, len(tokens))
        self._tokens, self._store = tokens, store

    def __repr__(self) -> str:
        return f"<anyshape session of {len(self._tokens)} tokens>"

    def __copy__(self) -> Session:
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        return self.fork()

    def _in_turn(self, action: Callable[[], T]) -> T:
        """Does it between steps, when a stream that was dropped has given its cache back."""

        def task() -> Task[T]:
            yield from ()
            return action()

        return self._job.scheduler.run([task])[0]
