"""Reductions down the columns of a tensor, such as a norm over the pixels of a channels-last image."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.graph import Normalize, Rewriter, Value, ops, rule
from anyshape._compiler.ir.graph.decompose import normalized
from anyshape._compiler.ir.sizes import Size, ceil_div, product

_BAND = 32  # rows
_FEWEST_BANDS = 4
_NARROWEST = 8


def _rows(x: Value, axes: Sequence[int]) -> range | None:
    """The first run of reduced axes, if it is long and some fixed columns follow it."""
    reduced = [axis for axis in axes if x.shape[axis] != 1]
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1 and axis not in axes]
    end = next((axis for axis in kept if reduced and axis > reduced[0]), None)
    if end is None or not x.dtype.is_float or (product(x.shape[end:]).constant or 0) < _NARROWEST:
        return None
    return range(reduced[0], end) if typical(product(x.shape[reduced[0] : end])) >= _FEWEST_BANDS * _BAND else None


def _as_matrices(x: Value, rows: range) -> list[Size]:
    return [product(x.shape[: rows.start]), product(x.shape[rows.start : rows.stop]), product(x.shape[rows.stop :])]


@rule(Normalize)
def normalize_whole_rows(b: Rewriter, op: Normalize, x: Value) -> Value | None:
    """Stores a group's statistics once for each of its columns, so that the loops run along whole rows."""
    rows = _rows(x, op.axes)
    if rows is None or not (inner := [axis - rows.stop + 1 for axis in op.axes if axis >= rows.stop]):
        return None
    count, _, width = matrices = _as_matrices(x, rows)
    row = [count, *x.shape[rows.stop :]]

    def mean(y: Value) -> Value:
        return b.mean(b.reshape(b.mean(y, [1]), row), inner, keep=True)

    def stored(statistic: Value) -> Value:
        return b.emit(Dense(), b.reshape(b.broadcast(statistic, row), [count, 1, width]))

    return b.reshape(normalized(b, op, b.reshape(x, matrices), mean, stored), x.shape)


@rule(ops.Reduce)
def reduce_by_bands(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    """Threads then read adjacent rows, not strips of all of them. Bands count from the first row, for the same bits."""
    rows = _rows(x, op.axes)
    if rows is None or _is_generated(x):
        return None
    count, length, width = matrices = _as_matrices(x, rows)
    bands = ceil_div(length, _BAND)
    y = b.pad(b.reshape(x, matrices), [0, 0, 0], [0, bands * _BAND - length, 0], ops.identity(op.combiner, x.dtype))
    y = b.emit(Dense(), b.reduce(op.combiner, b.reshape(y, [count, bands, _BAND, width]), [2]))
    y = b.reshape(b.reduce(op.combiner, y, [1]), [1 if axis in rows else dim for axis, dim in enumerate(x.shape)])
    return b.reduce(op.combiner, y, op.axes, keep=True)


def _is_generated(x: Value) -> bool:
    """Whether it is computed from smaller tensors. Its bands might then take more memory than anything else."""
    pending, seen = [x], {x}
    while pending:
        value = pending.pop()
        if isinstance(value.op, ops.Map | ops.Cast | ops.Reshape | ops.Transpose | ops.Slice | ops.Pad):
            pending += [y for y in value.inputs if y not in seen and y.rank]
            seen.update(value.inputs)
        elif not isinstance(value.op, ops.Broadcast | ops.Unfold | ops.Gather | ops.Iota):
            return False
    return True
