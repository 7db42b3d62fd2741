"""Decides how a procedure's space may be cut into tasks, and what a row of it costs.

Rows stay whole if parts of them would repeat a reduction, or if they are short anyway. The loop over the columns then
has the bounds of its axis, which are often constants.

                                                      tasks of whole rows; work of a row: 2*96 + 3*96
    for i in row..row + rows:                         for i in row..row + rows:
      v0 = reduce add over r < 96: ...          =>      v0 = reduce add over r < 96: ...
      for j in column..column + columns: ...            for j in 0..96: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import Size, product, size

TRANSCENDENTAL_COST = 12
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs", "min", "max", "where", "cast", "bitcast", *ops.COMPARISONS}
_ARITHMETIC |= {"and", "or", "xor", "not"}
_SHORT_ROW = 64  # COLUMN_UNIT in steps.c


def parallelize(procedure: ir.Procedure) -> ir.Procedure:
    columns = procedure.columns

    def whole_row(loop: ir.Statement) -> ir.Block | None:
        if isinstance(loop, ir.For) and loop.counter is columns.counter:
            return (replace(loop, start=size(0), stop=columns.extent),)
        return None

    whole = procedure.rewritten(whole_row)
    row_loop = next(statement for statement in whole.body if isinstance(statement, ir.For))
    cuts_rows = row_loop.kind is ir.Kind.PARALLEL
    is_short = columns.extent.constant is not None and columns.extent.constant <= _SHORT_ROW
    cuts_columns = cuts_rows and not is_short and not _reduces_outside(whole.body, columns)
    rows = product(axis.extent for axis in procedure.rows)
    one_row = (*(statement for statement in whole.body if statement is not row_loop), *row_loop.body)
    tasks = ir.Tasks(rows, columns.extent, tuple(_work(one_row, ())), cuts_rows, cuts_columns)
    return replace(procedure if cuts_columns else whole, tasks=tasks)


def _reduces_outside(block: ir.Block, columns: ir.Axis) -> bool:
    """Whether some reduction has been hoisted out of the loop over the columns."""
    outer = [x for x in block if isinstance(x, ir.For) and x.counter is not columns.counter]
    return any(isinstance(x, ir.Reduce) for x in block) or any(_reduces_outside(x.body, columns) for x in outer)


def _work(block: ir.Block, repeats: tuple[Size, ...]) -> Iterator[tuple[Size, ...]]:
    """Products whose sum is the cost of running a block as often as the product of `repeats`."""
    straight = tuple(statement for statement in block if not isinstance(statement, ir.For | ir.Reduce))
    if straight:
        yield size(sum(map(_cost, ir.walk(straight)))), *repeats
    for statement in block:
        if isinstance(statement, ir.For):
            yield from _work(statement.body, (*repeats, statement.stop - statement.start))
        elif isinstance(statement, ir.Reduce):
            yield from _work(statement.body, (*repeats, *(axis.extent for axis in statement.axes)))


def _cost(statement: ir.Statement) -> int:
    is_slow = isinstance(statement, ir.Compute) and statement.function not in _ARITHMETIC
    return 1 + TRANSCENDENTAL_COST if is_slow else 1
