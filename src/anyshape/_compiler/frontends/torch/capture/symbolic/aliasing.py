"""Results that eager makes either a view or a copy, depending on strides that the trace does not know.

`y = x.contiguous()` is a view if `x` is dense, which for an input only the caller knows. That matters only if one of
the two is written to and the other is read afterwards. So the trace goes on with the likely answer and records an
`AliasGuess`. The `Assumption` behind it is enforced only once such a read is seen. Most models never get there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Assumption:
    """What must hold for a tensor's strides to be as the trace has them.

    The input named `dense` must be contiguous, `violation()` must return None, and the `parents` must hold. Otherwise
    `violation()` returns the signal to raise, which undoes a join, starts a more careful trace, or refuses the model.
    """

    parents: tuple[Assumption, ...] = ()
    dense: str | None = None
    violation: Callable[[], BaseException | None] | None = None

    def ancestry(self) -> Iterator[Assumption]:
        pending, seen = [self], {self}
        while pending:
            yield (assumption := pending.pop())
            pending += (parent for parent in assumption.parents if parent not in seen)
            seen.update(assumption.parents)


def assuming(
    parents: Iterable[Assumption | None], violation: Callable[[], BaseException | None] | None = None
) -> Assumption | None:
    present = tuple(dict.fromkeys(parent for parent in parents if parent is not None))
    if violation is None and len(present) < 2:
        return present[0] if present else None
    return Assumption(present, violation=violation)


@dataclass(eq=False)
class AliasGuess:
    """The guess that an op traced at `time` gave a view, or a copy. `enforce` makes it hold, or raises a signal."""

    time: int
    enforce: Callable[[], None]


@dataclass
class _Write:
    time: int
    cell: Any
    before: Any


@dataclass(eq=False)
class Writes:
    """The writes to a group of tensors that may share memory, each with the guesses that led to the written tensor."""

    _by_guesses: dict[tuple[frozenset[AliasGuess], int], _Write] = field(default_factory=dict)

    def note(self, guesses: frozenset[AliasGuess], time: int, cell: Any) -> None:
        """To be called before the storage's `cell` gets its new value."""
        earlier = self._by_guesses.get((guesses, id(cell)))
        self._by_guesses[guesses, id(cell)] = _Write(time, cell, cell["value"] if earlier is None else earlier.before)

    def check(self, guesses: frozenset[AliasGuess]) -> None:
        """For a read of a tensor with these guesses: enforces those that decide whether it sees an earlier write."""
        for (theirs, _), write in self._by_guesses.items():
            if write.cell["value"] is not write.before:  # or else the write has been undone
                for guess in sorted(guesses ^ theirs, key=lambda guess: guess.time):
                    if guess.time < write.time:
                        guess.enforce()
