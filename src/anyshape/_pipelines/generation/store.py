"""Keeps the caches of finished searches, so that a prompt which begins like one need not be read again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from anyshape._pipelines.decoding.cache import Cache, shared_length
from anyshape._runtime.model import Model

_MOST_BYTES = 512 << 20
_COPIES_PER_TOKEN = 32
"""Reading a token costs more than copying the keys and values of this many."""


@dataclass(frozen=True)
class _Kept:
    """`cache` went on from a prompt of `prompt_length`, and has memory for `room` tokens."""

    cache: Cache
    prompt_length: int
    room: int


class Store:
    """The newest cache stays however large it is.

    Only tasks take from it, so one thread at a time. But any thread may add to it, by collecting a task that Ctrl-C cut
    short. So `_kept` changes an entry at a time: replacing it whole could bring back a cache that has been lent.
    """

    def __init__(self, step: Model, token_bytes: int, most: int) -> None:
        self._step, self._token_bytes, self._most = step, token_bytes, most
        self._kept: dict[Cache, _Kept] = {}

    def fork(self) -> Store:
        fork = Store(self._step, self._token_bytes, self._most)
        for kept in self._kept.copy().values():
            fork.keep(kept.cache.fork(), kept.prompt_length)
        return fork

    @contextmanager
    def lent(self, prompt: Sequence[int]) -> Iterator[Cache]:
        """The cache that has most of `prompt`. It is kept afterwards, however the search ends."""
        cache, room = self._take(prompt)
        try:
            yield cache
        finally:
            self.keep(cache, len(prompt), room)

    def keep(self, cache: Cache, prompt_length: int, room: int = 0) -> None:
        self._kept[cache] = _Kept(cache, prompt_length, max(room, len(cache.tokens)))
        tokens = 0
        for age, kept in enumerate(reversed(self._kept.copy().values())):
            tokens += kept.room
            if age >= self._most or (age and tokens * self._token_bytes > _MOST_BYTES):
                self._kept.pop(kept.cache, None)

    def _take(self, prompt: Sequence[int]) -> tuple[Cache, int]:
        matches = [(shared_length(kept.cache.tokens, prompt), kept) for kept in reversed(self._kept.copy().values())]
        if matches:
            shared, kept = max(matches, key=lambda match: match[0])
            if shared >= kept.prompt_length or self._most == 1:  # the same conversation goes on, or it has no rival
                self._kept.pop(kept.cache, None)
                return kept.cache, kept.room
            if shared * _COPIES_PER_TOKEN >= len(kept.cache.tokens) > 0:  # as with another chat's system prompt
                return kept.cache.fork(), len(kept.cache.tokens)
        return Cache(self._step), 0
