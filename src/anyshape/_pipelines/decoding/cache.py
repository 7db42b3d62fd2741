"""A session of the step, and the tokens whose keys and values it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape._pipelines.decoding.scheduler import MOST_PROMPT_TOKENS, Call, Task
from anyshape._runtime.model import Model

Scores = NDArray[np.float32]
"""One for each token of the vocabulary."""

_CHUNK = MOST_PROMPT_TOKENS // 2


class Cache:
    """`encoded` are the results of an encoder, which every call gets and forks share.

    Whenever it is interrupted, the session holds at least `tokens`. `feed` cuts off anything more.
    """

    def __init__(self, step: Model, encoded: Sequence[Any] = ()) -> None:
        self.session = step.session()
        self.tokens: list[int] = []
        self._encoded = tuple(encoded)

    def fork(self) -> Cache:
        fork = object.__new__(Cache)
        fork.session, fork.tokens, fork._encoded = self.session.fork(), self.tokens.copy(), self._encoded
        return fork

    def truncate(self, length: int) -> None:
        del self.tokens[length:]
        self.session.truncate(len(self.tokens))

    def feed(self, tokens: Sequence[int]) -> Task[Scores]:
        """Comes to hold just `tokens`, one or more, and gives the logits of the next. What it has of them is kept."""
        self.truncate(min(shared_length(self.tokens, tokens), len(tokens) - 1))
        for start in range(len(self.tokens), len(tokens), _CHUNK):
            chunk = tokens[start : start + _CHUNK]
            (logits,) = yield [self._call(chunk)]
            self.tokens += chunk
        return logits.reshape(-1)

    def _call(self, tokens: Sequence[int]) -> Call:
        return self.session, (np.array([tokens], np.int64), *self._encoded)


def extend(caches: Sequence[Cache], tokens: Sequence[int]) -> Task[list[Scores]]:
    """Adds a token to each cache, and gives the logits of the next."""
    results = yield [cache._call([token]) for cache, token in zip(caches, tokens)]
    for cache, token in zip(caches, tokens):
        cache.tokens.append(token)
    return [logits.reshape(-1) for logits in results]


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of their longest common prefix."""
    return next((index for index, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))
