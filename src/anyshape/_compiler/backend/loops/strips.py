"""Gives each reduction in the loop over the columns a loop of its own, a strip of columns at a time.

What is left of the loop is then straight code, which can run in vectors.

                                          for left in 0..n step 256:
    for j in 0..n:                          right = min(left + 256, n)
      v0 = reduce max over r < 9: ...       allocate v0_strip: f32[256]
      x0[j] = v0                      =>    for j in left..right:
                                              v0 = reduce max over r < 9: ...
                                              v0_strip[j - left] = v0
                                            for j in left..right:
                                              v0 = v0_strip[j - left]
                                              x0[j] = v0
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.sizes import Size, minimum, size, upper_bound

STRIP = 256


def strip_mine(
    loop: ir.For, length: int, for_strip: Callable[[Size, Size], Iterable[ir.Statement]], names: tuple[str, str]
) -> ir.Block:
    """Runs `for_strip(first, end)` over the loop's range, `length` at a time. `names` are for those two."""
    if upper_bound(loop.stop - loop.start) <= length:
        return tuple(for_strip(loop.start, loop.stop))
    first, end = map(ir.local_symbol, names)
    body = ir.Bind(end, minimum(loop.stop, size(first) + length)), *for_strip(size(first), size(end))
    return (ir.For(loop.kind, first, loop.start, loop.stop, body, step=length),)


def distribute(procedure: ir.Procedure) -> ir.Procedure:
    def rule(loop: ir.Statement) -> ir.Block | None:
        if not isinstance(loop, ir.For) or loop.counter is not procedure.columns.counter or loop.is_innermost:
            return None
        names = "left", "right"
        return strip_mine(loop, STRIP, lambda left, right: _distributed(replace(loop, start=left, stop=right)), names)

    return procedure.rewritten(rule)


def _distributed(loop: ir.For) -> Iterator[ir.Statement]:
    position = size(loop.counter) - loop.start
    strips: dict[ir.Variable, ir.Array] = {}

    def reloading(block: ir.Block) -> ir.Block:
        needed = ir.free_names(block)
        loads = (x for result, strip in strips.items() if result in needed for x in load_as(result, strip, position))
        return *loads, *block

    for reduce in loop.body:
        if isinstance(reduce, ir.Reduce):
            strip = ir.Array(f"{reduce.result.name}_strip", reduce.accumulator, STRIP)
            yield ir.Allocate(strip)
            yield loop.with_blocks(reloading((reduce, ir.Store(strip, position, reduce.result))))
            strips[reduce.result] = strip
    yield loop.with_blocks(reloading(tuple(x for x in loop.body if not isinstance(x, ir.Reduce))))


def load_as(result: ir.Variable, array: ir.Array, position: Size) -> ir.Block:
    """Loads an accumulator, which may be wider than its result."""
    if array.dtype == result.dtype:
        return (ir.Load(result, array, position),)
    wide = ir.Variable(f"{result.name}_wide", array.dtype)
    return ir.Load(wide, array, position), ir.Compute(result, "cast", (wide,))
