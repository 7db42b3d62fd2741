"""Building graphs. The methods add what the primitives leave out: broadcasting, wrapping and run-time checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.ir import Value
from anyshape._compiler.ir.graph.scopes import Rejected, ScopedBuilder
from anyshape._compiler.ir.graph.tracking import Tracked
from anyshape._compiler.ir.graph.types import DType, Shape
from anyshape._compiler.ir.sizes import (
    Cond,
    Expr,
    Facts,
    Real,
    Size,
    SizeLike,
    eq,
    maximum,
    product,
    real,
    select,
    size,
)

Operand: TypeAlias = Value | Expr | float


def as_shape(dims: Sequence[SizeLike]) -> Shape:
    return tuple(map(size, dims))


def spell(shape: Sequence[Size]) -> ops.Message:
    """A shape as part of a check's message."""
    return ("[", *[part for dim in shape for part in (", ", dim)][1:], "]")


class Builder(ScopedBuilder):
    """Axes may be negative here. An operation that changes nothing gives back its input."""

    tracks_gradients = False

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(data)
        if dtype is not None:
            with np.errstate(all="ignore"):
                array = array.astype(dtype.numpy, copy=False)
        return self.emit(ops.Constant(array))

    def scalar(self, value: Operand, dtype: DType) -> Value:
        """A number or expression as a 0-d tensor. A tensor is only cast."""
        if isinstance(value, Size | Real) and value.constant is not None:
            return self.constant(value.constant, dtype)
        if isinstance(value, Cond) and not value.symbols:
            return self.constant(value.proved, dtype)
        if isinstance(value, Size | Real | Cond):
            value = self.emit(ops.Scalar(value))
        return self.cast(value, dtype) if isinstance(value, Value) else self.constant(value, dtype)

    def full(self, shape: Sequence[SizeLike], value: Operand, dtype: DType) -> Value:
        return self.broadcast(self.scalar(value, dtype), shape)

    def iota(self, length: SizeLike, axis: int = 0, rank: int = 1) -> Value:
        """0, 1, ... along `axis`, with every other dim 1."""
        return self.reshape(
            self.emit(ops.Iota(size(length))), ops.with_dim(as_shape([1] * rank), axis % rank, size(length))
        )

    def with_derivative(self, x: Value, like: Callable[[], Value]) -> Value:
        """`x`, to be differentiated as `like()` is. Its slopes are right where those of `x` are not, as at a kink."""
        if not self.tracks_gradients or not x.dtype.is_float:
            return x
        return self.emit(Tracked(), x, like())

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit(ops.Cast(dtype), x)

    def map(self, function: str, *operands: Operand) -> Value:
        """Broadcasts as numpy does. Tensors must agree in type, and numbers and expressions take that type."""
        head = [self.scalar(operands[0], DType.bool)] if function == "where" else []
        rest = operands[len(head) :]
        dtype = next(operand.dtype for operand in rest if isinstance(operand, Value))
        values = [operand if isinstance(operand, Value) else self.scalar(operand, dtype) for operand in rest]
        return self.emit(ops.Map(function), *self.broadcast_all(*head, *values))

    def broadcast_shape(self, *shapes: Sequence[Size]) -> Shape:
        rank = max(map(len, shapes))
        result = [size(1)] * rank
        for shape in shapes:
            for axis, dim in enumerate(shape, rank - len(shape)):
                result[axis] = self._meet(result[axis], dim, shapes)
        return tuple(result)

    def _meet(self, a: Size, b: Size, shapes: Sequence[Sequence[Size]]) -> Size:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        listed = [part for shape in shapes for part in (" and ", *spell(shape))][1:]
        pairs = sorted([(a, b), (b, a)], key=lambda pair: (pair[0].depth, len(pair[0].symbols)))
        unstretched = [dim for dim, other in pairs if self._is_one_only_with(dim, other)]
        agree = eq(a, b) if len(unstretched) == 2 else eq(a, b) | eq(a, 1) | eq(b, 1)
        self.require(agree, "cannot broadcast ", *listed)
        prove = self.facts.prove
        for first, second in pairs:
            if first in unstretched or prove(eq(first, second)) or prove(~eq(first, 1)) or prove(eq(second, 1)):
                return first
        return maximum(a, b) if prove(a >= 1) and prove(b >= 1) else select(eq(a, 1), b, a)

    def _is_one_only_with(self, dim: Size, other: Size) -> bool:
        """As `min(s, 512)` is 1 only where `s` is, so that it is never stretched to `s`."""
        sides = [side for side in (other <= 0, other >= 2) if not side.refuted]
        return all(self.facts.assume(side).prove(~eq(dim, 1)) for side in sides)

    def broadcast_all(self, *values: Value) -> list[Value]:
        shape = self.broadcast_shape(*(value.shape for value in values))
        return [self._stretch(value, shape) for value in values]

    def broadcast(self, x: Value, shape: Sequence[SizeLike]) -> Value:
        """Adds leading axes as needed."""
        target = as_shape(shape)
        message = ("cannot broadcast ", *spell(x.shape), " to ", *spell(target))
        if x.rank > len(target):
            raise Rejected(message, self.source)
        for dim, wanted in zip(reversed(x.shape), reversed(target), strict=False):
            self.require(eq(dim, wanted) | eq(dim, 1), *message)
        return self._stretch(x, target)

    def _stretch(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        dims = zip(as_shape([1] * (len(shape) - x.rank)) + x.shape, shape, strict=True)
        prove = self.facts.prove
        x = self._reshape(x, tuple(b if a != 1 and (prove(eq(a, b)) or prove(~eq(a, 1))) else a for a, b in dims))
        return x if x.shape == shape else self.emit(ops.Broadcast(shape), x)

    def conform(self, x: Value, shape: Sequence[SizeLike], what: str) -> Value:
        """`x`, checked to have this shape and typed as having it."""
        target = as_shape(shape)
        message = (f"{what}: expected shape ", *spell(target), ", got ", *spell(x.shape))
        if x.rank != len(target):
            raise Rejected(message, self.source)
        for dim, wanted in zip(x.shape, target, strict=True):
            self.require(eq(dim, wanted), *message)
        return self._reshape(x, target)

    def reshape(self, x: Value, shape: Sequence[SizeLike]) -> Value:
        """One dim may be the constant -1."""
        target = as_shape(shape)
        message = ("cannot reshape ", *spell(x.shape), " to ", *spell(target))
        if -1 in target:
            known = product(dim for dim in target if dim != -1)
            self.require(known > 0, *message)
            inferred = _cancel(x.shape, [dim for dim in target if dim != -1], self.facts)
            target = ops.with_dim(target, target.index(size(-1)), inferred)
        self.require(eq(x.type.elements, product(target)), *message)
        return self._reshape(x, target)

    def _reshape(self, x: Value, shape: Shape) -> Value:
        if x.shape != shape and isinstance(x.op, ops.Reshape):
            (x,) = x.inputs
        return x if x.shape == shape else self.emit(ops.Reshape(shape), x)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        axis %= x.rank + 1
        return self._reshape(x, (*x.shape[:axis], size(1), *x.shape[axis:]))

    def squeeze(self, x: Value, *axes: int) -> Value:
        dropped = {axis % x.rank for axis in axes}
        for axis in sorted(dropped):
            self.require(eq(x.shape[axis], 1), f"cannot drop dim {axis} of ", *spell(x.shape))
        return self._reshape(x, tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = [axis % x.rank for axis in order]
        if isinstance(x.op, ops.Transpose):
            order, (x,) = [x.op.order[axis] for axis in order], x.inputs
        return x if order == list(range(x.rank)) else self.emit(ops.Transpose(tuple(order)), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(destination % x.rank, source)
        return self.transpose(x, order)

    def slice(self, x: Value, axis: int, start: SizeLike, length: SizeLike, step: SizeLike = 1) -> Value:
        """The caller has clamped the range: this checks nothing."""
        if (start, length, step) == (0, x.shape[axis], 1):
            return x
        return self.emit(ops.Slice(axis % x.rank, size(start), size(length), size(step)), x)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        first, axis = values[0], axis % values[0].rank
        values = [
            self.conform(
                x, ops.with_dim(first.shape, axis, x.shape[axis] if axis < x.rank else size(0)), "concatenation"
            )
            for x in values
        ]
        values = [x for x in values if x.shape[axis] != 0] or [first]
        return values[0] if len(values) == 1 else self.emit(ops.Concat(axis), *values)

    def pad(self, x: Value, low: Sequence[SizeLike], high: Sequence[SizeLike], fill: Operand = 0) -> Value:
        """A negative amount crops."""
        before, after = as_shape(low), as_shape(high)
        lengths = [a + b + c for a, b, c in zip(before, x.shape, after, strict=True)]
        grow = [tuple(self.facts.simplify(maximum(amount, 0)) for amount in side) for side in (before, after)]
        if any(amount != 0 for side in grow for amount in side):
            x = self.emit(ops.Pad(*grow), x, self.scalar(fill, x.dtype))
        for axis, length in enumerate(lengths):
            self.require(length >= 0, f"padding leaves dim {axis} with a length of ", length)
            x = self.slice(x, axis, grow[0][axis] - before[axis], length)
        return x

    def checked_index(self, index: Value, length: SizeLike, *, wrap: bool, what: str = "index") -> Value:
        """Indices that `gather` and `scatter` may take. With `wrap`, negative ones count from the end."""
        index, length = self.cast(index, DType.i64), size(length)
        known = index.constant
        if known is not None and known.size == 0:
            return index
        if known is None:
            least, most = (self.item(self.reduce(end, index, range(index.rank))) for end in ("min", "max"))
            assert isinstance(least, Size) and isinstance(most, Size)
        else:
            least, most = size(int(known.min())), size(int(known.max()))
        self.require(most < length, f"{what} ", most, " is out of range for a dim of size ", length)
        self.require(
            least >= (-length if wrap else 0), f"{what} ", least, " is out of range for a dim of size ", length
        )
        if not wrap or (least >= 0).proved:
            return index
        return self.map("where", self.map("lt", index, 0), self.map("add", index, length), index)

    def gather(self, x: Value, axis: int, *indices: Value) -> Value:
        """The indices are broadcast together, and must be in range: see `checked_index`."""
        return self.emit(ops.Gather(axis % x.rank), x, *self.broadcast_all(*indices))

    def scatter(
        self, x: Value, axis: int, indices: Sequence[Value], updates: Value, combiner: ops.Combiner | None = None
    ) -> Value:
        """The updates are broadcast to the shape that `gather` would give."""
        axis, indices = axis % x.rank, self.broadcast_all(*indices)
        shape = ops.Gather(axis).infer(x.type, *(index.type for index in indices)).shape
        return self.emit(ops.Scatter(axis, combiner), x, self.broadcast(updates, shape), *indices)

    def along_axis(self, index: Value, axis: int) -> list[Value]:
        """One index for every axis, which makes `gather` or `scatter` at axis 0 act as `torch.gather` does."""
        axis %= index.rank
        return [index if n == axis else self.iota(dim, n, index.rank) for n, dim in enumerate(index.shape)]

    def reduce(self, combiner: ops.Combiner, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
        axes = sorted({axis % x.rank for axis in axes})
        if needed := tuple(axis for axis in axes if x.shape[axis] != 1):
            x = self.emit(ops.Reduce(combiner, needed), x)
        return x if keep else self.squeeze(x, *axes)

    def mean(self, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
        return self.map("div", self.reduce("add", x, axes, keep=keep), product(x.shape[axis] for axis in axes))

    def matmul(self, a: Value, b: Value) -> Value:
        """As numpy's, with 1-d operands and broadcast batch dims."""
        if a.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(a, 0), b), -2 if b.rank > 1 else -1)
        if b.rank == 1:
            return self.squeeze(self.matmul(a, self.unsqueeze(b, 1)), -1)
        self.require(eq(a.shape[-1], b.shape[-2]), "cannot multiply ", *spell(a.shape), " by ", *spell(b.shape))
        if b.rank > 2:
            batch = self.broadcast_shape(a.shape[:-2], b.shape[:-2])
            a, b = (self._stretch(x, batch + x.shape[-2:]) for x in (a, b))
        return self.emit(ops.MatMul(), a, b)

    def item(self, x: Value) -> Expr:
        """The one element of `x`: a `Cond` for a bool, a `Real` for a float, and otherwise a `Size`."""
        self.require(eq(x.type.elements, 1), "expected one element, got shape ", *spell(x.shape))
        if x.dtype == DType.bool:
            flag = self.place(ops.Item(self.fresh(0, 1)), self.cast(self._reshape(x, ()), DType.i64))
            return size(flag.op.binds[0]) >= 1
        wide = self.cast(self._reshape(x, ()), DType.f64 if x.dtype.is_float else DType.i64)
        (symbol,) = self.place(ops.Item(self.fresh(None, real=x.dtype.is_float)), wide).op.binds
        return real(symbol) if symbol.real else size(symbol)

    def nonzero(self, mask: Value) -> Value:
        """The flat positions at which `mask` is true. The same mask gives the same count."""
        flat = self._reshape(self.cast(mask, DType.bool), (mask.type.elements,))
        return self.emit(ops.Nonzero(self.fresh(limit=mask.type.elements)), flat)


def _cancel(numerator: Sequence[Size], divisor: Sequence[Size], facts: Facts) -> Size:
    """The quotient of two products. Factors cancel before they are multiplied out, where they would be lost."""
    left = list(numerator)
    rest: list[Size] = []
    for dim in divisor:
        (left.remove if dim in left else rest.append)(dim)
    # Windows are put together again by `view(-1, h, w)`, where `h` is known to be the `2 * (h // 2)` in the numerator.
    quotient: Size | None = product(left)
    for dim in rest:
        quotient = None if quotient is None else facts.exact_quotient(quotient, dim)
    return product(left) // product(rest) if quotient is None else quotient
