"""Moves what does not change in a loop to before it.

for j in column..column + columns:          v0 = reduce add over r < n: ...
  v0 = reduce add over r < n: ...           v1 = div(v0, 8.0)
  v1 = div(v0, 8.0)                   =>    for j in column..column + columns:
  v2 = x1[n*i + j]                            v2 = x1[n*i + j]
  ...                                         ...
"""

from __future__ import annotations

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.sizes import lower_bound


def hoist(procedure: ir.Procedure) -> ir.Procedure:
    return procedure.rewritten(_hoist_from)


def _hoist_from(loop: ir.Statement) -> ir.Block | None:
    if not isinstance(loop, ir.For):
        return None
    # A load might be out of bounds where its loop does not run. A reduction reads only what its own axes cover.
    span = loop.stop - loop.start
    always_runs = span in (ir.ROWS, ir.COLUMNS) or lower_bound(span) >= 1
    movable = (ir.Assignment, ir.Bind) if always_runs else (ir.Reduce,)
    varying: set[ir.Name] = set(loop.binds)
    before, inside = [], []
    for statement in loop.body:
        if isinstance(statement, movable) and varying.isdisjoint(statement.free):
            before.append(statement)
        else:
            inside.append(statement)
            varying.update(statement.defines)
    return *before, loop.with_blocks(tuple(inside))
