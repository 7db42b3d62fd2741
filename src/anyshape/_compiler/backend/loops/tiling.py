"""Reorders the loops of an element-wise nest whose rows suit neither the cache nor the vectors.

A transposing load uses one element of each cache line in a row, and the next in the next row. So all the block's rows
pass over one strip of columns, while those lines are still near.

    for i in row..row + rows:                     for left in column..column + columns step 32:
      for j in column..column + columns:    =>      for i in row..row + rows:
        v0 = x0[m*j + i]                              for j in left..right:
                                                        v0 = x0[m*j + i]

A row of a few elements, such as a pixel's colours, fills no vector. So vectors hold neighbouring rows.

    for line in row..row + rows as b < m, p < n:      for run in row//n..(row + rows - 1)//n + 1 as b < m:
      for j in 0..3: ...                          =>    vector for p in max(row - n*run, 0)..min(row + rows - n*run, n):
                                                          for j in 0..3: ...
"""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.backend.indexing import slope
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.strips import strip_mine
from anyshape._compiler.ir.sizes import Size, maximum, minimum, product, size, upper_bound

_TILE = 32
_LONGEST_UNTILED = 128  # the lines of so many columns stay in the cache anyway
_LINE = 16  # elements


def tile(procedure: ir.Procedure) -> ir.Procedure:
    *before, rows = procedure.body
    assert isinstance(rows, ir.For) and procedure.tasks is not None
    columns = rows.body[-1]
    if not procedure.rows or not isinstance(columns, ir.For) or columns.counter is not procedure.columns.counter:
        return procedure
    if columns.kind is not ir.Kind.PARALLEL or any(isinstance(x, ir.Reduce) for x in ir.walk(rows.body)):
        return procedure
    last = procedure.rows[-1]
    if ir.is_short(last.extent):
        return procedure
    if ir.is_short(procedure.columns.extent) and _moves_by_short_steps(rows.body, last):
        return replace(procedure, body=(*before, _across_rows(rows, last)))
    if upper_bound(procedure.columns.extent) > _LONGEST_UNTILED and _transposes(columns, last):
        tasks = replace(procedure.tasks, fewest_rows=_TILE)
        return replace(procedure, body=(*before, *_by_strips(rows, columns)), tasks=tasks)
    return procedure


def _is_below(step: Size | None, limit: int) -> bool:
    return step is not None and step.constant is not None and abs(step.constant) < limit


def _moves_by_short_steps(body: ir.Block, axis: ir.Axis) -> bool:
    """Whether shuffles can bring all that neighbouring rows need into vectors."""
    statements = list(ir.walk(body))
    if any(isinstance(x, ir.If | ir.Bind | ir.LoadPacked) for x in statements):
        return False
    positions = [x.position for x in statements if isinstance(x, ir.Load | ir.Store)]
    return all(_is_below(slope(position, size(axis.counter)), ir.SHORT_LOOP) for position in positions)


def _across_rows(rows: ir.For, last: ir.Axis) -> ir.For:
    if not rows.collapsed:
        return replace(rows, width=ir.Width.VECTOR)
    outer = rows.collapsed[:-1]
    run = ir.local_symbol("run", product(axis.extent for axis in outer) - 1)
    passed = size(run) * last.extent
    start, stop = maximum(rows.start - passed, 0), minimum(rows.stop - passed, last.extent)
    inner = ir.For(rows.kind, last.counter, start, stop, rows.body, width=ir.Width.VECTOR)
    return ir.For(
        rows.kind, run, rows.start // last.extent, (rows.stop - 1) // last.extent + 1, (inner,), collapsed=outer
    )


def _transposes(columns: ir.For, axis: ir.Axis) -> bool:
    return any(
        slope(x.position, size(axis.counter)) == 1 and not _is_below(slope(x.position, size(columns.counter)), _LINE)
        for x in ir.walk(columns.body)
        if isinstance(x, ir.Load)
    )


def _by_strips(rows: ir.For, columns: ir.For) -> ir.Block:
    def for_strip(left: Size, right: Size) -> ir.Block:
        return (rows.with_blocks((*rows.body[:-1], replace(columns, start=left, stop=right))),)

    return strip_mine(columns, _TILE, for_strip, ("left", "right"))
