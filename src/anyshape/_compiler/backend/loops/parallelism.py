"""Decides how a procedure's space may be cut into tasks, and what it costs.

Tasks may always take different rows. A row stays whole if its columns are ordered, if parts of it would repeat a
reduction, or if it is short anyway. The loop over the columns then has the bounds of its axis, often constants.

                                                      tasks of whole rows; work 2*n*96 + 3*n*96
    for i in row..row + rows:                         for i in row..row + rows:
      v0 = reduce add over r < 96: ...          =>      v0 = reduce add over r < 96: ...
      for j in column..column + columns: ...            for j in 0..96: ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import Size, product, size, upper_bound

_TRANSCENDENTAL_COST = 12
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "abs", "min", "max", "where", "cast", "bitcast", *ops.COMPARISONS}
_ARITHMETIC |= {"and", "or", "xor", "not"}
_COLUMN_UNIT = 32  # as in steps.c
_SHORT_ROW = 64


def parallelize(procedure: ir.Procedure) -> ir.Procedure:
    columns, rows = procedure.columns, product(axis.extent for axis in procedure.rows)

    def whole_row(loop: ir.Statement) -> ir.Block | None:
        if isinstance(loop, ir.For) and loop.counter is columns.counter:
            return (replace(loop, start=size(0), stop=columns.extent),)
        return None

    whole = procedure.rewritten(whole_row)
    everything = tuple(replace(x, start=size(0), stop=rows) if isinstance(x, ir.For) else x for x in whole.body)
    tasks = ir.Tasks(rows, columns.extent, work_of(everything), _cuts_columns(procedure))
    return replace(procedure if tasks.cuts_columns else whole, tasks=tasks)


def _cuts_columns(procedure: ir.Procedure) -> bool:
    loops = [statement for statement in ir.walk(procedure.body) if isinstance(statement, ir.For)]
    *outer, columns = loops
    if columns.kind is ir.Kind.ORDERED or any(isinstance(x, ir.Reduce) for loop in outer for x in loop.body):
        return False
    # A task may repeat a short reduction that it computes only once, as that of some partial results is.
    if any(isinstance(x, ir.Reduce) and upper_bound(x.length) > ir.MOST_PARTIALS for x in procedure.body):
        return False
    # A scatter has often no rows to share out, so even a short row is worth cutting.
    is_scatter = any(loop.kind is ir.Kind.ORDERED for loop in outer)
    length = procedure.columns.extent.constant
    return length is None or length > (_COLUMN_UNIT if is_scatter else _SHORT_ROW)


def work_of(block: ir.Block) -> tuple[tuple[Size, ...], ...]:
    return tuple(_work(block, ()))


def _work(block: ir.Block, repeats: tuple[Size, ...]) -> Iterator[tuple[Size, ...]]:
    """Products whose sum is the cost of running a block as often as the product of `repeats`."""
    straight = tuple(statement for statement in block if not isinstance(statement, ir.For | ir.Reduce))
    if straight:
        yield size(sum(map(_cost, ir.walk(straight)))), *(factor for factor in repeats if factor != 1)
    for statement in block:
        if isinstance(statement, ir.For):
            yield from _work(statement.body, (*repeats, statement.stop - statement.start))
        elif isinstance(statement, ir.Reduce):
            yield from _work(statement.body, (*repeats, *(axis.extent for axis in statement.axes)))


def _cost(statement: ir.Statement) -> int:
    is_slow = isinstance(statement, ir.Compute) and statement.function not in _ARITHMETIC
    return 1 + _TRANSCENDENTAL_COST if is_slow else 1
