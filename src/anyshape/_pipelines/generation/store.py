"""Keeps the caches of finished searches, so that a prompt which begins like one need not be read again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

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
    """Only tasks may use it, which keeps it in one thread's hands. The newest cache stays however large it is."""

    def __init__(self, step: Model, token_bytes: int, most: int) -> None:
        self._step, self._token_bytes, self._most = step, token_bytes, most
        self._kept: list[_Kept] = []

    def fork(self) -> Store:
        fork = Store(self._step, self._token_bytes, self._most)
        fork._kept = [replace(kept, cache=kept.cache.fork()) for kept in self._kept]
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
        kept = [*self._kept, _Kept(cache, prompt_length, max(room, len(cache.tokens)))][-self._most :]
        while len(kept) > 1 and sum(each.room for each in kept) * self._token_bytes > _MOST_BYTES:
            del kept[0]
        self._kept = kept

    def _take(self, prompt: Sequence[int]) -> tuple[Cache, int]:
        matches = [(shared_length(kept.cache.tokens, prompt), kept) for kept in reversed(self._kept)]
        if matches:
            shared, kept = max(matches, key=lambda match: match[0])
            if shared >= kept.prompt_length or self._most == 1:  # the same conversation goes on, or it has no rival
                self._kept.remove(kept)
                return kept.cache, kept.room
            if shared * _COPIES_PER_TOKEN >= len(kept.cache.tokens) > 0:  # as with another chat's system prompt
                return kept.cache.fork(), len(kept.cache.tokens)
        return Cache(self._step), 0
