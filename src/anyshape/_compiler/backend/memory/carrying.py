"""Lets a loop write a carried value's next contents over the present ones, where nothing needs those afterwards.

That saves the second buffer. It also makes `table[i] = row` cost one row: the rest would be copied onto itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.expressions import Load, Store
from anyshape._compiler.backend.fuse.steps import Kernel, Repeat, Step, Swap, all_steps, used_at_once
from anyshape._compiler.backend.memory.reuse import read_in_step
from anyshape._compiler.ir.graph import Node, ops


def carry_in_place(steps: Sequence[Step]) -> None:
    """Changes the steps in place."""
    for loop in [step for step in all_steps(steps) if isinstance(step, Repeat)]:
        for swap in [step for step in loop.body if isinstance(step, Swap)]:
            others = [step for step in loop.body if step is not swap]
            if swap.current.kind is BufferKind.PLANNED and _can_share(others, swap.current, swap.next):
                loop.body[:] = others
                swap.current.aliases, swap.next.reuses = (), swap.current
                for block in (block for step in all_steps([loop]) for block in step.blocks):
                    block[:] = [step for step in block if not _only_copies(step, swap.current, swap.next)]


def _can_share(body: Sequence[Step], current: Buffer, next: Buffer) -> bool:
    """Once `next` is being written, each element of `current` may be read only to compute the one that replaces it."""
    scattered: set[Node] = set()  # a scatter's second kernel writes positions that its first has replaced already
    for step in dropwhile(lambda step: next not in used_at_once(step), all_steps(body)):
        if current in step.buffers:
            store = _store_of(step)
            if not isinstance(step, Kernel) or store is None or store.buffer is not next:
                return False
            if step.fused[-1] in scattered or current not in read_in_step(step, store):
                return False
        if isinstance(step, Kernel) and isinstance(step.fused[-1].op, ops.Scatter):
            scattered.add(step.fused[-1])
    return True


def _store_of(step: Step) -> Store | None:
    nest = step.nest if isinstance(step, Kernel) else None
    return nest.body if nest and isinstance(nest.body, Store) else None


def _only_copies(step: Step, source: Buffer, target: Buffer) -> bool:
    store = _store_of(step)
    if store is None or store.buffer is not target:
        return False
    (element,) = store.operands
    return isinstance(element, Load) and element.buffer is source and element.position == store.position
