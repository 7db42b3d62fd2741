"""Double-precision arithmetic on sizes, kept in the order written so that it rounds as Python's does."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from anyshape._compiler.ir.sizes.bounds import lower_bound, real_interval
from anyshape._compiler.ir.sizes.condition import Cond, truth
from anyshape._compiler.ir.sizes.size import Size, SizeLike, ceil_div, eq, size
from anyshape._compiler.ir.sizes.terms import Atom, Symbol, Term
from anyshape._compiler.ir.sizes.text import show
from anyshape._format.formulas import REAL_FUNCTIONS


class Real(Term):
    """A double: `constant`, `symbol`, `to_real` of a size, `real_select`, or `real_` and one of `REAL_FUNCTIONS`."""

    __slots__ = ()

    @property
    def constant(self) -> float | None:
        return self.args[0] if self.op == "constant" else None

    def __add__(self, other: RealLike) -> Real:
        return real_function("add", self, other)

    def __radd__(self, other: RealLike) -> Real:
        return real_function("add", other, self)

    def __sub__(self, other: RealLike) -> Real:
        return real_function("sub", self, other)

    def __rsub__(self, other: RealLike) -> Real:
        return real_function("sub", other, self)

    def __mul__(self, other: RealLike) -> Real:
        return real_function("mul", self, other)

    def __rmul__(self, other: RealLike) -> Real:
        return real_function("mul", other, self)

    def __truediv__(self, other: RealLike) -> Real:
        return real_function("div", self, other)

    def __rtruediv__(self, other: RealLike) -> Real:
        return real_function("div", other, self)

    def __pow__(self, other: RealLike) -> Real:
        return real_function("pow", self, other)

    def __neg__(self) -> Real:
        return self * -1.0

    def __bool__(self) -> bool:
        raise TypeError(f"the number {self} has no truth value")

    def __repr__(self) -> str:
        return show(self)


RealLike: TypeAlias = Real | SizeLike | float


def real(value: RealLike) -> Real:
    if isinstance(value, Real):
        return value
    if isinstance(value, Symbol) and value.real:
        return Real("symbol", value)
    if not isinstance(value, Size | Symbol):
        return Real("constant", float(value))
    value = size(value)
    return Real("to_real", value) if value.constant is None else real(value.constant)


def real_function(name: str, *args: RealLike) -> Real:
    reals = [real(arg) for arg in args]
    if any(arg.constant is None for arg in reals):
        return Real(f"real_{name}", *reals)
    with np.errstate(all="ignore"):
        return real(float(REAL_FUNCTIONS[name](*(arg.constant for arg in reals))))


def real_select(cond: Cond, then: RealLike, otherwise: RealLike) -> Real:
    then, otherwise = real(then), real(otherwise)
    if cond.proved or then is otherwise:
        return then
    return otherwise if cond.refuted else Real("real_select", cond, then, otherwise)


def real_compare(relation: Literal["lt", "le", "eq"], a: RealLike, b: RealLike) -> Cond:
    """The other relations follow by swapping the operands or, for `!=` alone, by negation."""
    a, b = real(a), real(b)
    if a.constant is not None and b.constant is not None:
        return truth(
            {"lt": a.constant < b.constant, "le": a.constant <= b.constant}.get(relation, a.constant == b.constant)
        )
    if (exact_a := _exact(a)) and (exact_b := _exact(b)):
        left, right = exact_a[0] * exact_b[1], exact_b[0] * exact_a[1]
        return left < right if relation == "lt" else left <= right if relation == "le" else eq(left, right)
    (a_low, a_high), (b_low, b_high) = real_interval(a), real_interval(b)
    if a_high < b_low:
        return truth(relation != "eq")
    return truth(False) if a_low > b_high else Cond(f"real_{relation}", a, b)


def to_int(value: RealLike, rounding: Literal["trunc", "floor", "ceil", "round"] = "trunc") -> Size:
    """As `int`, `math.floor`, `math.ceil` or `round`. Unspecified where the result is no 64-bit integer."""
    value = real(value)
    if value.op in ("real_trunc", "real_floor", "real_ceil", "real_round"):
        return to_int(value.args[0], value.op.removeprefix("real_"))  # type: ignore[arg-type]
    if ratio := _ratio(value) or _folded(value):
        numerator, divisor = ratio
        if divisor == 1 or rounding == "floor" or (rounding == "trunc" and lower_bound(numerator) >= 0):
            return numerator // divisor
        if rounding == "ceil":
            return ceil_div(numerator, divisor)
    if rounding != "trunc" and not (rounding == "floor" and real_interval(value)[0] >= 0):
        value = real_function(rounding, value)
    if value.constant is not None:
        return size(int(value.constant) if np.isfinite(value.constant) else 0)
    return size(Atom("to_int", value))


_SMALL = 1 << 12


def _exact(value: Real) -> tuple[Size, int] | None:
    """`value` as a size over a power of two, where doubles compute it without rounding.

    This takes a size that is never negative to be a count of things in memory, and so far below 2**53.
    """
    if value.op == "to_real":
        counts = all(symbol.low is not None for symbol in value.symbols) or lower_bound(value.args[0]) >= 0
        return (value.args[0], 1) if counts else None
    if value.constant is not None and np.isfinite(value.constant):
        numerator, divisor = value.constant.as_integer_ratio()
        return (size(numerator), divisor) if abs(numerator) <= _SMALL and divisor <= _SMALL else None
    if value.op not in ("real_add", "real_sub", "real_mul"):
        return None
    left, right = _exact(value.args[0]), _exact(value.args[1])
    if not left or not right or left[1] * right[1] > _SMALL:
        return None
    if value.op == "real_mul":
        return (left[0] * right[0], left[1] * right[1]) if any(not arg.symbols for arg in value.args) else None
    return left[0] * right[1] + right[0] * (left[1] if value.op == "real_add" else -left[1]), left[1] * right[1]


def _ratio(value: Real) -> tuple[Size, Size] | None:
    """A quotient of exact operands may round, but never across an integer."""
    top, bottom = value.args if value.op == "real_div" else (value, real(1))
    if (numerator := _exact(top)) and (divisor := _exact(bottom)) and lower_bound(divisor[0]) >= 1:
        return numerator[0] * divisor[1], divisor[0] * numerator[1]
    return None


def _shifted(value: Real) -> tuple[Real, int]:
    """Parts a small whole constant from what it is added to. It is 0 if there is none."""
    if value.op in ("real_add", "real_sub"):
        first, second = value.args
        rest, shift = (second, first) if value.op == "real_add" and first.constant is not None else (first, second)
        if shift.constant is not None and shift.constant.is_integer() and abs(shift.constant) <= _SMALL:
            return rest, int(shift.constant) * (1 if value.op == "real_add" else -1)
    return value, 0


def _folded(value: Real) -> tuple[Size, Size] | None:
    """`(n - k) / stride + 1` as one ratio. The sum rounds again, but still not across an integer."""
    quotient, shift = _shifted(value)
    ratio = _ratio(quotient)
    return ratio and (ratio[0] + shift * ratio[1], ratio[1])
