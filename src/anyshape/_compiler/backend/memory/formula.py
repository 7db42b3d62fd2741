"""The working memory of a call as a formula of its sizes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.fuse.buffers import BufferKind
from anyshape._compiler.backend.fuse.steps import (
    THREADS,
    Assign,
    Branch,
    Direct,
    MakeRoom,
    Reserve,
    Step,
    Swap,
    all_steps,
)
from anyshape._compiler.backend.memory.carrying import carry_in_place
from anyshape._compiler.backend.memory.ceilings import Ceilings
from anyshape._compiler.backend.memory.placement import Segment, place
from anyshape._compiler.backend.memory.reuse import reuse_inputs
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import Size, Symbol, product, substitute, unused_name, upper_bound
from anyshape._format.manifest import Memory

ALIGNMENT = 64
_WITH_DOUBLING = 4  # a block that doubles ends under twice its need, and its earlier sizes add up to less than that


@dataclass(frozen=True)
class MemoryPlan:
    """A call needs the sum, over `terms`, of the largest size in each rounded up to `ALIGNMENT`."""

    segments: list[Segment]
    terms: list[list[Size]]
    summary: Memory
    ceilings: Ceilings


def plan_memory(steps: Sequence[Step], sizes: Sequence[Symbol]) -> MemoryPlan:
    carry_in_place(steps)
    reuse_inputs(steps)
    segments = place(steps)
    ceilings = Ceilings([*sizes, THREADS], _choices(steps))
    needs = [
        [need.amount for need in slot.needs]
        for segment in segments
        for slot in segment.slots
        for _ in range(_WITH_DOUBLING if segment.repeats else 1)
    ]
    exact = all(segment.from_inputs for segment in segments)
    swapped = {buffer for step in all_steps(steps) if isinstance(step, Swap) for buffer in step.buffers}
    for step in all_steps(steps):
        if isinstance(step, Reserve) and step.buffer.kind is BufferKind.RESIZED:
            blocks = 2 if step.buffer in swapped else 1  # either block of the pair may get the request
            needs += [[product(step.shape) * step.buffer.dtype.bytes]] * _WITH_DOUBLING * blocks
            exact = False
        elif isinstance(step, MakeRoom):
            needs += [[step.target.bytes]] * _WITH_DOUBLING * 2  # as for a pair of blocks
            exact = False
        elif isinstance(step, Direct) and isinstance(step.node.op, ops.HostCall) and step.binds:
            needs += [[buffer.bytes] for buffer in step.buffers if buffer.kind is BufferKind.HOST]
            exact = False
    if unbounded := [amount for amounts in needs for amount in amounts if ceilings(amount) is None]:
        return MemoryPlan(segments, [], Memory("", False, ceilings.culprit(unbounded[0]).name), ceilings)
    terms = [list(dict.fromkeys(end for x in amounts if (end := ceilings(x)) is not None)) for amounts in needs]
    text = " + ".join(f"max({', '.join(map(str, term))})" if len(term) > 1 else str(term[0]) for term in terms)
    text = text.replace(THREADS.name, unused_name("threads", {symbol.name for symbol in sizes}))
    # Sizes are linear in the threads, so no thread adds more than these sizes come to on one.
    threaded = [[x for x in term if THREADS in x.symbols] for term in terms]
    per_thread = _worst_case([term for term in threaded if term], 1)
    ceiling = None if per_thread is None else _worst_case(terms, 0)
    summary = Memory(text or "0", exact, None, ceiling, per_thread or 0)
    return MemoryPlan(segments, terms, summary, ceilings)


def _choices(steps: Sequence[Step]) -> dict[Symbol, list[Size]]:
    choices = defaultdict(list)
    for step in all_steps(steps):
        for last in (block[-1] for block in step.blocks if isinstance(step, Branch)):
            assert isinstance(last, Assign)
            for symbol, value in last.values.items():
                choices[symbol].append(value)
    return choices


def _worst_case(terms: list[list[Size]], threads: int) -> int | None:
    total = sum(max(0, *(upper_bound(substitute(x, {THREADS: threads})) for x in term)) + ALIGNMENT for term in terms)
    return int(total) if math.isfinite(total) and total < 2**62 else None
