"""Lets a kernel write its result over an input that it reads element by element, and that nothing reads later.

A residual connection then updates its tensor in place, and touches no line of memory that it has not just read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.expressions import Load, Reduction, Store, walk
from anyshape._compiler.backend.fuse.steps import Kernel, Step, all_steps


def reuse_inputs(steps: Sequence[Step]) -> None:
    _reuse_within(steps, _uses(steps))


def _uses(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in all_steps(steps) for buffer in set(step.buffers))


def _reuse_within(block: Sequence[Step], everywhere: Counter[Buffer]) -> None:
    """Only for buffers that live inside the block, since the others may be needed by another turn or branch."""
    left = _uses(block)
    local = {
        buffer for buffer, count in left.items() if count == everywhere[buffer] and buffer.kind is BufferKind.PLANNED
    }
    for step in block:
        store = step.nest.body if isinstance(step, Kernel) and step.nest and not step.nest.serial else None
        if isinstance(step, Kernel) and isinstance(store, Store) and left[store.buffer] == everywhere[store.buffer]:
            dying = [buffer for buffer in read_in_step(step, store) if buffer in local and left[buffer] == 1]
            if dying and store.buffer in local:
                store.buffer.reuses = dying[0].storage
        left.subtract(_uses([step]))
        for inner in step.blocks:
            _reuse_within(inner, everywhere)


def read_in_step(kernel: Kernel, store: Store) -> list[Buffer]:
    """The buffers of the result's size that are read only at the position being written."""
    parts = list(walk(store.operands[0]))
    loads = [part for part in parts if isinstance(part, Load)]
    others = [part for reduction in parts if isinstance(reduction, Reduction) for part in walk(reduction)]
    others += [*(walk(kernel.bias.body) if kernel.bias else ()), *(x for x in loads if x.position != store.position)]
    excluded = {x.buffer for x in others if isinstance(x, Load)} | {operand.buffer for operand in kernel.operands}
    alike = (x.buffer for x in loads if (x.dtype, x.buffer.elements) == (store.dtype, store.buffer.elements))
    return [buffer for buffer in alike if buffer not in excluded]
