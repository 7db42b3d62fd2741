"""Keeps the copies of a list's mutable items apart from each other.

A dict that a loop appends to a list is stored as tensors, and reading the item makes a new dict. In eager these are one
object. So each copy has an `Identity`, which knows the others, and a change to one makes the others outdated. Using an
outdated copy has the loop unrolled, as reading a stale `Storage` undoes a join.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace, Trace
from anyshape._compiler.ir.sizes import Cond, Size, Symbol, eq


class Identity(Storage):
    """Stands for some Python objects, which may be those of any of `origins`. It holds no value."""

    def __init__(self, trace: Trace, undo: Any, origins: Iterable[Storage] = (), *, repeats: bool = False) -> None:
        super().__init__(trace, None)
        self.sources, self.fork, self.repeats = relatives(origins), undo, repeats

    def listed(self) -> Identity:
        """Lets a change to another copy of its sources make it outdated."""
        if self.sources:
            self.trace.journal.touch(self.trace.maybe_shared)
            self.trace.maybe_shared.append(self)
        return self

    def check(self) -> None:
        if self.cell["stale"] is not None:
            raise self.trace.send(self.cell["stale"])

    def outdate_others(self) -> None:
        self.check()
        self.write(None)  # type: ignore[arg-type]

    def outdate(self) -> None:
        self.outdate_others()
        self._set("stale", self.fork)

    def adopt(self, copy: Any, before_change: Callable[[], None]) -> None:
        self.trace.copies[id(copy)] = copy, self
        for container in containers_of(copy):
            self.trace.journal.watch(container, before_change)


def identity_of(trace: Trace, item: Any, undo: BaseException) -> Identity:
    """For an object that is being copied."""
    if id(item) not in trace.copies:
        identity = Identity(trace, undo, repeats=not trace.journal.created_at(item))
        trace.journal.backdate(identity.cell, item)
        trace.copies[id(item)] = item, identity
    return trace.copies[id(item)][1]


def freeze(trace: Trace, item: Any, undo: BaseException) -> None:
    """For an object that has a copy, which a change would miss."""

    def refuse() -> None:
        raise trace.send(undo)

    for container in containers_of(item):
        trace.journal.watch(container, refuse)


def is_same_object(trace: Trace, a: Any, b: Any) -> Cond | None:
    """`a is b`, where either may be a copy of a list's item. None if that plays no part."""
    places, copies = [trace.places.get(id(x)) for x in (a, b)], [trace.copies.get(id(x)) for x in (a, b)]
    if a is b or not any((*places, *copies)):
        return None
    if places[0] and places[1] and places[0][1] is places[1][1] and not may_repeat([[places[0][1]]]):
        return eq(places[0][2], places[1][2])
    first, second = (
        x.view_of.storage if isinstance(x, Traced) else copy and copy[1] for x, copy in zip((a, b), copies)
    )
    is_one_item = first is second and not all(places)
    if first and second and not is_one_item and relatives([first]) & relatives([second]):
        raise trace.send(first.fork or second.fork or Retrace())
    return None


def relatives(storages: Iterable[Storage]) -> frozenset[Storage]:
    return frozenset(other for storage in storages for other in (storage, *storage.sources))


def may_repeat(groups: Sequence[Iterable[Storage]]) -> bool:
    """Whether two groups may have an object or some memory in common, or one may stand for the same thing twice."""
    found = [storage for group in groups for storage in relatives(group)]
    return len(set(found)) < len(found) or any(storage.repeats for storage in found)


@dataclass(eq=False)
class Iteration:
    """The one that is being traced of a compiled loop. It began at the journal time `since`.

    `sweep` is told of a list and a position in it that is about to change, and may have the loop traced again.
    """

    site: Hashable
    index: Size
    since: int
    inner: Callable[[], set[Symbol]]
    sweep: Callable[[list[Any], Size], None]
    _offsets: dict[Storage, set[Size | None]] = field(default_factory=dict)

    def offset(self, position: Size) -> Size | None:
        """From the loop's index, if it is the same in every iteration."""
        return None if (offset := position - self.index).symbols & self.inner() else offset

    def visit(self, storage: Storage, position: Size) -> None:
        """Notes that an item of a list is read."""
        self._offsets.setdefault(storage, set()).add(self.offset(position))

    def visited_once(self) -> list[Storage]:
        """The lists' storages of which no two iterations read the same item."""
        return [storage for storage, offsets in self._offsets.items() if len(offsets) == 1 and None not in offsets]

    def may_recur(self, storages: Iterable[Storage]) -> bool:
        """Whether another iteration may come by the same objects or memory."""
        others = relatives(storages) - relatives(self.visited_once())
        return any(storage.trace.journal.created_at(storage.cell) <= self.since for storage in others)
