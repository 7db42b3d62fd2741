"""Moves the loop over a strip of columns inside its reduction, where vectors had better hold neighbouring results.

    for j in left..right:                     for j in left..right:
      v0 = reduce add over r < m:               v0_strip[j - left] = 0
        v1 = x1[n*r + j]                =>    reduction for r in 0..m:
        yield v1                                for j in left..right:
      v0_strip[j - left] = v0                     v1 = x1[n*r + j]
                                                  v0_strip[j - left] add= v1

The terms are then combined one by one, and not in lanes. That rounds differently, so only strides and constants decide.
"""

from __future__ import annotations

from anyshape._compiler.backend.indexing import slope
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.sizes import size


def interchange(procedure: ir.Procedure) -> ir.Procedure:
    columns = procedure.columns.counter
    return procedure.rewritten(lambda x: _interchange(x) if isinstance(x, ir.For) and x.counter is columns else None)


def _interchange(loop: ir.For) -> ir.Block | None:
    match loop.body:
        case (*reloads, ir.Reduce() as reduce, ir.Store(strip, position)) if _runs_across(reduce, loop):
            terms, term = ir.split_yield(reduce.body)
            clear = loop.with_blocks((ir.Store(strip, position, reduce.identity),))
            combine = loop.with_blocks((*reloads, *terms, ir.Store(strip, position, term, reduce.combiner)))
            return clear, *ir.nested(ir.Kind.REDUCTION, reduce.axes, (combine,))
    return None


def _runs_across(reduce: ir.Reduce, columns: ir.For) -> bool:
    inner = reduce.axes[-1]
    if ir.is_short(inner.extent):
        return True
    loads = {(x.array, x.position) for x in ir.walk(reduce.body) if isinstance(x, ir.Load)}
    steps = [slope(position, size(inner.counter)) for _, position in loads]
    along = steps.count(size(1))
    rows = [position for _, position in loads if slope(position, size(columns.counter)) == 1]
    looked_up = {x.symbol for x in ir.walk(reduce.body) if isinstance(x, ir.Bind)}
    jumps = any(step not in (0, 1) for step in steps) or any(position.symbols & looked_up for position in rows)
    return len(rows) > along or (len(rows) == along > 0 and jumps)
