"""Places buffers in slots, slots in segments, and segments in blocks of working memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.steps import Step
from anyshape._compiler.backend.memory.liveness import Life, Point, known_from, trace
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.sizes import Cond, Size, select


@dataclass(frozen=True)
class Need:
    guard: Cond
    bytes: Size

    @property
    def amount(self) -> Size:
        return select(self.guard, self.bytes, 0)

    def covers(self, other: Need) -> bool:
        return (self.guard.proved or self.guard is other.guard) and (self.bytes >= other.bytes).proved


@dataclass
class Slot:
    """Holds its buffers one after another, and is as large as the largest of `needs`."""

    buffers: list[Buffer] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)

    def add(self, buffer: Buffer, need: Need) -> None:
        self.buffers.append(buffer)
        if not any(known.covers(need) for known in self.needs):
            self.needs = [*(known for known in self.needs if not need.covers(known)), need]


@dataclass
class Segment:
    """The slots whose sizes become known together. They are laid end to end in `block`, just before a step.

    A segment in a loop has a block to itself, which at least doubles whenever it has to grow.
    """

    slots: list[Slot]
    before: Step
    block: int
    repeats: bool
    from_inputs: bool


def place(steps: Sequence[Step]) -> list[Segment]:
    lives = trace(steps)
    known: dict[Point, list[Buffer]] = defaultdict(list)
    for buffer, life in lives.items():
        known[known_from(buffer, life)].append(buffer)
    segments = []
    busy_until: list[float] = []
    for point, buffers in known.items():
        first = lives[buffers[0]]
        free = (block for block, end in enumerate(busy_until) if end < first.start and not point.repeats)
        if (block := next(free, len(busy_until))) == len(busy_until):
            busy_until.append(0)
        busy_until[block] = float("inf") if point.repeats else max(lives[buffer].end for buffer in buffers)
        before = first.first_use[len(point.within)]
        segments.append(Segment(_slots(buffers, lives), before, block, point.repeats, point == Point()))
    return segments


def _slots(buffers: list[Buffer], lives: dict[Buffer, Life]) -> list[Slot]:
    """Largest first, each into a slot that is free for its life, and if possible into one that is large enough."""
    slots: list[Slot] = []
    sizes = {amount: typical(amount) for amount in {buffer.bytes for buffer in buffers}}
    for buffer in sorted(buffers, key=lambda buffer: -sizes[buffer.bytes]):
        life, need = lives[buffer], Need(lives[buffer].guard, buffer.bytes)
        free = [slot for slot in slots if not any(life.overlaps(lives[other]) for other in slot.buffers)]
        if not free:
            slots.append(Slot())
        roomy = (slot for slot in free if any(known.covers(need) for known in slot.needs))
        next(roomy, free[0] if free else slots[-1]).add(buffer, need)
    return slots
