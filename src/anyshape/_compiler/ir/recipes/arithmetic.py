"""Division with its roundings, and functions that need care to stay accurate."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.ir.graph import Builder, Value, ops
from anyshape._compiler.ir.recipes.formula import Formula
from anyshape._compiler.ir.sizes import Size, eq, ne, product, truth


def _operands(b: Builder, x: Value, y: Value) -> tuple[Formula, Formula]:
    """Checks that no integer is divided by zero."""
    if not y.dtype.is_float:
        if y.constant is not None:
            safe = truth(bool(y.constant.all()))
        elif isinstance(y.op, ops.Scalar) and isinstance(y.op.expr, Size):
            safe = ne(y.op.expr, 0)
        else:
            safe = ~b.item(b.reduce("max", b.map("eq", y, 0), range(y.rank)))  # type: ignore[operator]
        b.require(safe | eq(product(b.broadcast_shape(x.shape, y.shape)), 0), "integer division by zero")
    return Formula(b, x), Formula(b, y)


def _remainder(x: Formula, y: Formula) -> tuple[Formula, Formula]:
    """The truncated remainder, and where its sign is not the divisor's."""
    left = x.apply("rem", x, y)
    if y.value.constant is not None and (y.value.constant > 0).all():
        return left, left < 0
    return left, left.ne(0) & (left < 0).ne(y < 0)


def trunc_divide(b: Builder, x: Value, y: Value) -> Value:
    top, bottom = _operands(b, x, y)
    return ((top / bottom).map("trunc") if x.dtype.is_float else top / bottom).value


def trunc_mod(b: Builder, x: Value, y: Value) -> Value:
    _operands(b, x, y)
    return b.map("rem", x, y)


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    top, bottom = _operands(b, x, y)
    left, wraps = _remainder(top, bottom)
    return wraps.choose(left + bottom, left).value


def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    top, bottom = _operands(b, x, y)
    left, wraps = _remainder(top, bottom)
    if not x.dtype.is_float:
        return (top / bottom - wraps.cast(x.dtype)).value
    # As Python does it: flooring the rounded quotient would make 1 // 0.1 come to 10.
    whole = ((top - left) / bottom).map("round") - wraps.cast(x.dtype)
    quotient = bottom.eq(0).choose(top / bottom, whole)
    return quotient.with_derivative(lambda: quotient.map("floor")).value


def sign(b: Builder, x: Value) -> Value:
    """0 for NaN."""
    term = Formula(b, x)
    return ((term > 0).cast(x.dtype) - (term < 0).cast(x.dtype)).value


def softplus(b: Builder, x: Value) -> Value:
    term = Formula(b, x)

    def smooth() -> Formula:
        return (term > 0).choose(term, 0) + (term > 0).choose(-term, term).exp().map("log1p")

    return (term.clamp(0) + (-abs(term)).exp().map("log1p")).with_derivative(smooth).value


def log_softmax(b: Builder, x: Value, axis: int) -> Value:
    shifted = Formula(b, x) - b.reduce("max", x, [axis], keep=True)
    return (shifted - shifted.exp().sum(axis, keep=True).log()).value


def log_sum_exp(b: Builder, x: Value, axes: Sequence[int], *, keep: bool = False) -> Value:
    term = Formula(b, x)
    peak = term.reduce("max", *axes, keep=True)
    peak = abs(peak).eq(x.dtype.highest).choose(0, peak)
    total = (term - peak).exp().sum(*axes, keep=True).log() + peak
    return (total if keep else total.squeeze(*axes)).value
