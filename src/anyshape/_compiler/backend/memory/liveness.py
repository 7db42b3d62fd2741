"""When each buffer is in use, and from which point its size is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.steps import Branch, Repeat, Step, used_at_once
from anyshape._compiler.ir.sizes import TRUE, Cond, Symbol, all_of


@dataclass(frozen=True)
class Point:
    """A moment of the call, inside the steps of `within`, outermost first. `taken` holds a condition for each."""

    time: int = 0
    within: tuple[Step, ...] = ()
    taken: tuple[Cond, ...] = ()

    @property
    def repeats(self) -> bool:
        return any(isinstance(step, Repeat) for step in self.within)


@dataclass
class Life:
    """`first_use` lists the steps around the first use, outermost first, and then that use."""

    start: int
    end: int
    first_use: tuple[Step, ...]
    taken: tuple[Cond, ...]
    bound_at: dict[Symbol, Point]

    @property
    def guard(self) -> Cond:
        """Holds in every call that uses the buffer."""
        return all_of(self.taken)

    def overlaps(self, other: Life) -> bool:
        return self.start <= other.end and other.start <= self.end


def trace(steps: Sequence[Step]) -> dict[Buffer, Life]:
    """The life of each planned buffer, in order of first use."""
    tracer = _Tracer()
    tracer.run(steps, Point())
    return tracer.lives


def known_from(buffer: Buffer, life: Life) -> Point:
    """The first point at which it is known how much memory the buffer needs."""
    bindings = [
        life.bound_at[symbol] for symbol in buffer.elements.symbols | life.guard.symbols if symbol in life.bound_at
    ]
    return max(bindings, key=lambda point: (point.time, -len(point.within)), default=Point())


class _Tracer:
    def __init__(self) -> None:
        self.lives: dict[Buffer, Life] = {}
        self._bound_at: dict[Symbol, Point] = {}
        self._time = 0

    def run(self, steps: Sequence[Step], outside: Point) -> None:
        within, taken = outside.within, outside.taken
        for step in steps:
            self._time = start = self._time + 1
            for buffer in (x for used in used_at_once(step) for x in used.possible_storage()):
                if buffer.kind is BufferKind.PLANNED:
                    self._use(buffer, (*within, step), taken)
            if isinstance(step, Branch):
                for block, cond in ((step.then, step.cond), (step.otherwise, ~step.cond)):
                    # Memory for a branch in a loop is set aside once, whichever way the iterations go.
                    self.run(block, Point(start, (*within, step), (*taken, TRUE if outside.repeats else cond)))
            elif isinstance(step, Repeat):
                inside = Point(start, (*within, step), (*taken, TRUE))
                self._bound_at.update(dict.fromkeys([*step.binds, *([step.index] if step.index else [])], inside))
                self.run(step.body, inside)
                for life in self.lives.values():
                    if life.start <= start <= life.end:  # the next iteration needs it again
                        life.end = self._time
            self._bound_at.update(dict.fromkeys(step.binds, Point(self._time, within, taken)))

    def _use(self, buffer: Buffer, place: tuple[Step, ...], taken: tuple[Cond, ...]) -> None:
        if buffer not in self.lives:
            symbols = buffer.elements.symbols.union(*(cond.symbols for cond in taken))
            bindings = {symbol: self._bound_at[symbol] for symbol in symbols if symbol in self._bound_at}
            self.lives[buffer] = Life(self._time, self._time, place, taken, bindings)
        life = self.lives[buffer]
        life.end = self._time
        life.taken = tuple(a for a, _ in takewhile(lambda pair: pair[0] is pair[1], zip(life.taken, taken)))
