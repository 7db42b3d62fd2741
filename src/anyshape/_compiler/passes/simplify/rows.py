"""Following rows through a graph: which rows of its inputs a node needs for some rows of its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyshape._compiler.ir.graph import Attention, Node, Normalize, Op, Rewriter, Shape, Softmax, Value, ops
from anyshape._compiler.ir.sizes import Size, product, size
from anyshape._compiler.passes.simplify.matching import reshaped, stretched


class Rows(NamedTuple):
    """An element's row is `index[axis] // inner % length`, so rows can be followed into an axis that merges several."""

    axis: int
    length: Size
    inner: Size = size(1)

    def on(self, axis: int) -> Rows:
        return self._replace(axis=axis)

    def copied(self, b: Rewriter) -> Rows:
        """The same rows in the rewriter's copy, which may spell its sizes otherwise."""
        return Rows(self.axis, b.updated(self.length), b.updated(self.inner))

    def resized(self, shape: Shape, length: Size) -> Shape:
        """The shape with another number of rows."""
        rest = shape[self.axis].exact_quotient(self.length)
        assert rest is not None
        return ops.with_dim(shape, self.axis, rest * length)

    def apart(self, shape: Shape) -> tuple[Shape, int]:
        """The shape with the rows on an axis of their own, and that axis."""
        outer = shape[self.axis].exact_quotient(self.length * self.inner)
        assert outer is not None
        before, after = ([] if dim == 1 else [dim] for dim in (outer, self.inner))
        return (*shape[: self.axis], *before, self.length, *after, *shape[self.axis + 1 :]), self.axis + len(before)

    def reshaped(self, shape: Shape, target: Shape) -> Rows | None:
        """The same rows in a reshaped tensor, unless they straddle two of its axes."""
        if product(shape) != product(target) or product(shape) == 0:
            return None
        inner: Size | None = self.inner * product(shape[self.axis + 1 :])
        for axis in reversed(range(len(target))):
            if inner is None:
                break
            if target[axis].exact_quotient(self.length * inner) is not None:
                return Rows(axis, self.length, inner)
            inner = inner.exact_quotient(target[axis])
        return None


def rows_of_inputs(node: Node, rows: Rows) -> Sequence[Rows | None] | None:
    """Where each input has the rows, or None for an input that all rows share. None if the node mixes rows."""
    found = _rows_of_inputs(node, rows)
    if found is None or isinstance(node.op, ops.Reshape):
        return found
    dim = node.output.shape[rows.axis]
    return found if all(r is None or x.shape[r.axis] == dim for x, r in zip(node.inputs, found, strict=True)) else None


def _rows_of_inputs(node: Node, rows: Rows) -> Sequence[Rows | None] | None:
    inputs, axis = node.inputs, rows.axis
    match node.op:
        case ops.Map() | ops.Cast():
            return [rows] * len(inputs)
        case ops.Slice(along) | ops.Concat(along) | Softmax(along) | ops.ArgSort(along) | ops.Scan(_, along):
            return None if axis == along else [rows] * len(inputs)
        case ops.Fourier(along):
            return None if axis in (along, inputs[0].rank - 1) else [rows]
        case Normalize(axes) | ops.Reduce(_, axes):
            return None if axis in axes else [rows]
        case ops.Pad(low, high):
            return [rows, None] if low[axis] == 0 and high[axis] == 0 else None
        case ops.Transpose(order):
            return [rows.on(order[axis])]
        case ops.Reshape(shape):
            before = rows.reshaped(shape, inputs[0].shape)
            return None if before is None else [before]
        case ops.Broadcast():
            return [None if inputs[0].shape[axis] == 1 else rows]
        case ops.Gather(first):
            count, end = len(inputs) - 1, first + inputs[1].rank
            if first <= axis < end:
                return [None, *[rows.on(axis - first)] * count]
            return [rows if axis < first else rows.on(axis - end + first + count), *[None] * count]
        case ops.MatMul() if axis < inputs[0].rank - 1:
            return [rows, rows if axis < inputs[1].rank - 2 else None]
        case ops.Conv() if axis == 0:
            return [rows, None]
        case Attention() if axis in (0, 2):
            shared = rows if axis == 0 else None
            return [rows, shared, shared, rows, rows][: len(inputs)]
    return None


def rebuilt(b: Rewriter, op: Op, inputs: Sequence[Value], shape: Shape) -> Value:
    """An op of the original graph, on inputs with other numbers of rows, which give its result this shape."""
    if isinstance(op, ops.Reshape):
        return reshaped(b, inputs[0], shape)
    if isinstance(op, ops.Broadcast):
        return stretched(b, inputs[0], shape)
    return b.emit(op.map_expressions(b.updated), *inputs)
