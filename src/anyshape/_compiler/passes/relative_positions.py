"""Scores by relative position, computed only for the distances that a call has.

DeBERTa multiplies each query by a table of all N distances, and picks `scores[..., i, index[i, j]]`. Since `index`
depends on `j - i` alone, `s` tokens pick at most `2s - 1` columns, so the table is cut down to those first. It is
also repeated for each sequence, which is undone: all sequences become rows of one product for each head.
"""

from __future__ import annotations

import dataclasses

from anyshape._compiler.ir.graph import Program, Rewriter, Shape, Value, ops, rule
from anyshape._compiler.ir.sizes import Size, minimum, product
from anyshape._compiler.passes.simplify import simplify
from anyshape._compiler.passes.simplify.formulas import Formulas, any_index, is_closed
from anyshape._compiler.passes.simplify.matching import beneath, reshaped, stretched

_MOST_WIDENING = 2


def narrow_position_tables(program: Program) -> Program:
    rewriter = Rewriter(program.graph, [multiply_by_picked_columns])
    graph = rewriter.run()
    return simplify(dataclasses.replace(program, graph=graph)) if rewriter.fired else program


@rule(ops.Gather)
def multiply_by_picked_columns(b: Rewriter, op: ops.Gather, scores: Value, *indices: Value) -> Value | None:
    if not isinstance(scores.op, ops.MatMul) or not scores.dtype.is_float or b.use_count(scores) != 1:
        return None
    if op.axis + len(indices) != scores.rank:
        return None
    *leading, columns = indices
    index = _one_matrix(b, columns)
    if index is None or not all((dim >= 1).proved for dim in columns.shape) or not _is_toeplitz(index, set()):
        return None
    left, right = scores.inputs
    table, batch = _unrepeated(b, right)
    table, index = _picked_columns(b, table, index)
    scores = reshaped(b, _multiply(b, left, table, batch), [*scores.shape[:-1], table.shape[-1]])
    return b.emit(op, scores, *leading, stretched(b, index, columns.shape))


def _one_matrix(b: Rewriter, x: Value) -> Value | None:
    """The matrix that `x` repeats along all its other axes."""
    source = beneath(x, ops.Broadcast)
    if x.rank < 2 or source.shape[-2:] != x.shape[-2:] or product(source.shape[:-2]) != 1:
        return None
    return reshaped(b, source, x.shape[-2:])


def _is_toeplitz(x: Value, seen: set[Value]) -> bool:
    """Whether each matrix of `x` is constant along its diagonals."""
    if x in seen or beneath(x).type.elements == 1:
        return True
    seen.add(x)
    match x.op:
        case ops.Map() | ops.Cast() if all(_is_toeplitz(operand, seen) for operand in x.inputs):
            return True
        case ops.Reshape() | ops.Broadcast() if x.inputs[0].shape[-2:] == x.shape[-2:]:
            if _is_toeplitz(x.inputs[0], seen):
                return True
        case ops.Slice(step=step) if step == 1 and _is_toeplitz(x.inputs[0], seen):
            return True
    if _is_distance(x):
        return True
    seen.remove(x)
    return False


def _is_distance(x: Value) -> bool:
    """Whether `x[..., i, j]` is `a * (j - i) + c`."""
    index = any_index(x.shape)
    formula = Formulas().at(x, index)
    row, column = index[-2:]
    if not isinstance(formula, Size) or column.symbol is None:
        return False
    slope, _ = formula.split(column.symbol)
    return is_closed(slope) and is_closed(formula - slope * (column - row))


def _picked_columns(b: Rewriter, table: Value, index: Value) -> tuple[Value, Value]:
    """A table with one column for each diagonal of `index`, unless that makes it too wide, and the index into it."""
    rows, columns = index.shape
    diagonals, width = rows + columns - 1, table.shape[-1]
    # Where no call needs the given index, scores are read in order and not gathered. That pays for a wider product.
    if (diagonals <= _MOST_WIDENING * width).proved:
        width = diagonals
    is_narrower = diagonals <= width
    if is_narrower.refuted:
        return table, index
    diagonal = b.iota(minimum(diagonals, width))
    row = b.map("max", b.map("sub", rows - 1, diagonal), 0)
    column = b.map("max", b.map("sub", diagonal, rows - 1), 0)
    picked = b.map("where", is_narrower, b.gather(index, 0, row, column), diagonal)
    # Models store one distance in each row, so rows are what is cheap to copy.
    table = b.move_axis(b.gather(b.move_axis(table, -1, -2), -2, picked), -1, -2)
    diagonal_at = b.map("add", b.map("sub", b.iota(columns), b.iota(rows, 0, 2)), rows - 1)
    return table, b.map("where", is_narrower, diagonal_at, index)


def _unrepeated(b: Rewriter, x: Value) -> tuple[Value, Shape]:
    """The distinct matrices of `x`, and the batch dims to which they were broadcast."""
    if isinstance(x.op, ops.Transpose) and x.op.order == (*range(x.rank - 2), x.rank - 1, x.rank - 2):
        distinct, batch = _unrepeated(b, x.inputs[0])
        return b.move_axis(distinct, -1, -2), batch
    if isinstance(x.op, ops.Reshape | ops.Broadcast) and x.inputs[0].shape[-2:] == x.shape[-2:]:
        (source,) = x.inputs
        if isinstance(x.op, ops.Reshape) and isinstance(source.op, ops.Broadcast):
            return _unrepeated(b, source)
        if isinstance(x.op, ops.Broadcast) and all(dim in (1, full) for dim, full in zip(source.shape, x.shape)):
            return source, x.shape[:-2]
    return x, x.shape[:-2]


def _multiply(b: Rewriter, left: Value, table: Value, batch: Shape) -> Value:
    """`left @ table`, where the batch axes along which the table is repeated join the rows."""
    repeated = [axis for axis, dim in enumerate(batch) if table.shape[axis] != dim]
    if not repeated:
        return b.emit(ops.MatMul(), left, reshaped(b, table, left.shape[:-2] + table.shape[-2:]) if batch else table)
    distinct = [axis for axis in range(len(batch)) if axis not in repeated]
    order = [*distinct, *repeated, len(batch), len(batch) + 1]
    left = b.transpose(reshaped(b, left, [*batch, *left.shape[-2:]]), order)
    heads, rows = left.shape[: len(distinct)], left.shape[len(distinct) : -1]
    merged = reshaped(b, left, [*heads, product(rows), left.shape[-1]])
    scores = b.emit(ops.MatMul(), merged, reshaped(b, table, [*heads, *table.shape[-2:]]))
    return b.transpose(reshaped(b, scores, [*heads, *rows, table.shape[-1]]), list(map(order.index, range(left.rank))))
