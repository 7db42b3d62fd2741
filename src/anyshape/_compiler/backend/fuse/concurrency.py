"""Pairs counted loops that do not depend on each other, such as the two directions of a recurrent layer.

An iteration of such a loop is often too short to share among threads. A thread with a whole loop never waits.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.steps import (
    Chain,
    Concurrent,
    Copy,
    Kernel,
    Repeat,
    SetPointer,
    Step,
    Swap,
    Task,
    all_steps,
)
from anyshape._compiler.backend.kernels import record_of
from anyshape._compiler.ir.sizes import Size, product, size

# In multiply-adds of a product, about what it costs to compute one element of a loop nest, and to read one weight byte.
_ELEMENT_WORK, _WEIGHT_BYTE_WORK = 32, 1


def pair_loops(steps: list[Step]) -> None:
    """Changes the steps in place. The first loop of a pair moves down to the second."""
    for block in [steps, *(block for step in all_steps(steps) for block in step.blocks)]:
        place = 0
        while place < len(block):
            if not _pair_at(block, place):
                place += 1


def _pair_at(block: list[Step], start: int) -> bool:
    first = _task_at(block, start)
    if first is None:
        return False
    written, after = _written(first), start + len(first.steps)
    for place in range(after, len(block)):
        second = _task_at(block, place)
        passed = second.steps if second else [block[place]]
        if any(not written.isdisjoint(step.buffers) for step in all_steps(passed)):
            return False
        if second:
            block[start : place + len(second.steps)] = [*block[after:place], Concurrent([first, second])]
            return True
    return False


def _written(task: Task) -> set[Buffer]:
    """What the loop carries and stacks, and the copies of that."""
    loop, *copies = task.steps
    return {*loop.buffers, *(buffer for copy in copies for buffer in copy.buffers)}


def _task_at(block: Sequence[Step], place: int) -> Task | None:
    """A loop, with the copies that fetch its results, if a task can run it: it allocates, draws and checks nothing."""
    loop = block[place]
    if not isinstance(loop, Repeat) or loop.count is None:
        return None
    if not all(isinstance(step, Kernel | SetPointer | Swap) for step in loop.body):
        return None
    kernels = [step for step in loop.body if isinstance(step, Kernel)]
    weights = {x.buffer for stage in _stages(kernels) for x in stage.operands if x.buffer.kind is BufferKind.WEIGHT}
    weight_bytes = sum(int(buffer.bytes) for buffer in weights)
    work = sum(map(_work, _stages(kernels)), size(weight_bytes * _WEIGHT_BYTE_WORK))
    amounts = [work, *(buffer.elements for step in loop.body for buffer in step.buffers)]
    if any(loop.index in amount.symbols for amount in amounts):
        return None
    end = place + 1
    while end < len(block) and isinstance(step := block[end], Copy) and step.source.buffer.kind is BufferKind.POINTER:
        end += 1
    return Task(list(block[place:end]), loop.count, work, weight_bytes)


def _stages(kernels: Sequence[Kernel]) -> list[Kernel]:
    return [stage for kernel in kernels for stage in (kernel.stages if isinstance(kernel, Chain) else [kernel])]


def _work(kernel: Kernel) -> Size:
    record = record_of(kernel.node.op) if kernel.node else None
    if record and kernel.node:
        return product(map(size, record.flops(kernel.node))) // 2
    return kernel.fused[-1].output.type.elements * _ELEMENT_WORK
