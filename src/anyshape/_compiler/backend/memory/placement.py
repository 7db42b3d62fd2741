"""Places buffers in slots, slots in segments, and segments in blocks of working memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.steps import Step
from anyshape._compiler.backend.memory.liveness import Life, Point, known_from, trace
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.sizes import Cond, Size, is_at_least, select

_MOST_COMPARED = 32  # sizes that one buffer's is compared with, so that placing it costs no more in a large graph


@dataclass(frozen=True)
class Need:
    guard: Cond
    bytes: Size

    @property
    def amount(self) -> Size:
        return select(self.guard, self.bytes, 0)

    def covers(self, other: Need) -> bool:
        return (self.guard.proved or self.guard is other.guard) and is_at_least(self.bytes, other.bytes)


@dataclass
class Slot:
    """Holds its buffers one after another, and is as large as the largest of `needs`."""

    buffers: list[Buffer] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)

    def add(self, buffer: Buffer, need: Need) -> None:
        self.buffers.append(buffer)
        earlier, latest = self.needs[:-_MOST_COMPARED], self.needs[-_MOST_COMPARED:]
        if not any(known.covers(need) for known in latest):
            self.needs = [*earlier, *(known for known in latest if not need.covers(known)), need]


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
    occupancy = _Occupancy(max(lives[buffer].end for buffer in buffers))
    sizes = {amount: typical(amount) for amount in {buffer.bytes for buffer in buffers}}
    for buffer in sorted(buffers, key=lambda buffer: -sizes[buffer.bytes]):
        life = lives[buffer]
        need, busy = Need(life.guard, buffer.bytes), occupancy.during(life)
        offers = ((number, known) for number in _free(busy, len(slots)) for known in slots[number].needs)
        roomy = (number for number, known in islice(offers, _MOST_COMPARED) if known.covers(need))
        chosen = next(roomy, next(_free(busy, len(slots) + 1)))
        if chosen == len(slots):
            slots.append(Slot())
        slots[chosen].add(buffer, need)
        occupancy.add(life, chosen)
    return slots


def _free(busy: int, count: int) -> Iterator[int]:
    """The numbers below `count` whose bits are not set in `busy`, in order."""
    free = ~busy & ((1 << count) - 1)
    while free:
        lowest = free & -free
        yield lowest.bit_length() - 1
        free ^= lowest


class _Occupancy:
    """Which slots are in use when: a segment tree over time, whose nodes hold a bit for each slot.

    Two lives overlap if either starts during the other. So a node records the slots of the lives that start within
    its span, and of those that last through it.
    """

    def __init__(self, last_time: int) -> None:
        self._first_leaf = 1 << last_time.bit_length()
        self._starting: dict[int, int] = defaultdict(int)
        self._lasting: dict[int, int] = defaultdict(int)

    def add(self, life: Life, slot: int) -> None:
        for node in self._ancestors(life.start):
            self._starting[node] |= 1 << slot
        for node in self._cover(life):
            self._lasting[node] |= 1 << slot

    def during(self, life: Life) -> int:
        busy = 0
        for node in self._cover(life):
            busy |= self._starting[node]
        for node in self._ancestors(life.start):
            busy |= self._lasting[node]
        return busy

    def _ancestors(self, time: int) -> list[int]:
        """The nodes whose spans hold `time`."""
        leaf = self._first_leaf + time
        return [leaf >> level for level in range(leaf.bit_length())]

    def _cover(self, life: Life) -> Iterator[int]:
        """The fewest nodes whose spans make up the life."""
        low, high = self._first_leaf + life.start, self._first_leaf + life.end + 1
        while low < high:
            if low % 2:
                yield low
            if high % 2:
                yield high - 1
            low, high = (low + 1) // 2, high // 2
