"""Results that eager either copies or makes views, depending on something that a trace has to assume.

`y = x.contiguous()` is a view if `x` is dense, which for an input only the caller knows. That matters only if one of
the two is written to and the other is read afterwards. So the trace goes on with the likely answer and keeps a `Doubt`,
and its `Premise` is enforced only once such a read is seen. Most models never get there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Premise:
    """What a tensor's strides rest on: that the input `dense` is so, that `objection` has none, and its `parents`.

    An objection is the signal to raise: it undoes a join, starts a more careful trace, or refuses the model.
    """

    parents: tuple[Premise, ...] = ()
    dense: str | None = None
    objection: Callable[[], BaseException | None] | None = None

    def ancestry(self) -> Iterator[Premise]:
        pending, seen = [self], {self}
        while pending:
            yield (premise := pending.pop())
            pending += (parent for parent in premise.parents if parent not in seen)
            seen.update(premise.parents)


def resting_on(
    parents: Iterable[Premise | None], objection: Callable[[], BaseException | None] | None = None
) -> Premise | None:
    present = tuple(dict.fromkeys(parent for parent in parents if parent is not None))
    if objection is None and len(present) < 2:
        return present[0] if present else None
    return Premise(present, objection=objection)


@dataclass(eq=False)
class Doubt:
    """Whether an op made at `time` gave a view or a copy. `settle` makes sure that it is as the trace took it."""

    time: int
    settle: Callable[[], None]


@dataclass
class _Write:
    time: int
    cell: Any
    before: Any


@dataclass(eq=False)
class Writes:
    """The writes that may reach one storage, by the doubts that lie between it and the tensor written to."""

    _by_doubts: dict[tuple[frozenset[Doubt], int], _Write] = field(default_factory=dict)

    def note(self, doubts: frozenset[Doubt], time: int, cell: Any) -> None:
        """To be called before the storage's `cell` gets its new value."""
        earlier = self._by_doubts.get((doubts, id(cell)))
        self._by_doubts[doubts, id(cell)] = _Write(time, cell, cell["value"] if earlier is None else earlier.before)

    def check(self, doubts: frozenset[Doubt]) -> None:
        """Settles each doubt that lies between a tensor that is read and one that has been written to."""
        for (theirs, _), write in self._by_doubts.items():
            if write.cell["value"] is not write.before:  # or else the write has been undone
                for doubt in sorted(doubts ^ theirs, key=lambda doubt: doubt.time):
                    if doubt.time < write.time:
                        doubt.settle()
