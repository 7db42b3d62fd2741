"""What one search goes by, whichever way it chooses tokens, and what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from anyshape._errors import InputError
from anyshape._pipelines.decoding.cache import Scores
from anyshape._pipelines.decoding.options import Options
from anyshape._pipelines.decoding.processors import Processor, processors_of

Stop = Callable[[list[int], int], bool]
"""Gets the tokens so far and the next, and tells whether that is the last."""


class Hypothesis(NamedTuple):
    """The new tokens, with the one that ends them, and the sum of their log-probabilities."""

    tokens: list[int]
    log_probability: float


class Rules:
    def __init__(
        self, options: Options, prompt_length: int, context: int | None, own: Sequence[Processor], stop: Stop | None
    ) -> None:
        check_room(prompt_length, options, context, "the prompt")
        self.options = options
        self.prompt_length = prompt_length
        self._end = options.longest(prompt_length)
        if context is not None:
            self._end = min(self._end, context + 1)  # the last token is never read
        self._processors = [*processors_of(options, prompt_length), *own]
        self._stop = stop

    def process(self, tokens: list[int], scores: Scores) -> None:
        for processor in self._processors:
            processor(tokens, scores)

    def is_last(self, tokens: list[int], token: int) -> bool:
        if token in self.options.eos_token_id or len(tokens) + 1 >= self._end:
            return True
        return self._stop is not None and self._stop(tokens, token)


def check_room(length: int, options: Options, context: int | None, name: str) -> None:
    """Refuses a prompt of `length` tokens that leaves no room for another."""
    check_context(length, context, name)
    if length >= options.longest(length):
        raise InputError(
            f"{name} has {length} tokens, and max_length, which counts them, is {options.max_length}; "
            "pass max_new_tokens"
        )


def check_context(length: int, context: int | None, name: str) -> None:
    if context is not None and length > context:
        raise InputError(f"{name} has {length} tokens, and the model reads at most {context}; shorten it")
