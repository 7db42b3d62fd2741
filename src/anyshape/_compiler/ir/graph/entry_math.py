"""Element-wise ops on single entries that are expressions, with the rounding and wrapping of their element type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.graph.types import Array, DType
from anyshape._compiler.ir.sizes import (
    REAL_FUNCTIONS,
    Cond,
    Expr,
    Real,
    Size,
    eq,
    maximum,
    minimum,
    ne,
    real,
    real_compare,
    real_function,
    real_select,
    select,
    size,
    to_int,
    truth,
)
from anyshape._compiler.ir.sizes.real import _ratio, _shifted

_EXACT_IN_F32 = 1 << 24
_ROUNDINGS = ("floor", "ceil", "trunc")
_NEVER_ROUNDED = ("min", "max", "abs", "round")
_MAY_WRAP = ("add", "sub", "mul", "neg", "abs")


def _quotient(a: Size, b: Size) -> Size | None:
    """Truncating, for a divisor that is 0 only where the result is not used."""
    if (b >= 1).proved:
        return select(a >= 0, a // b, -(-a // b))
    return select(eq(b, 0), 0, a // b) if (a >= 0).proved and (b >= 0).proved else None


def _remainder(a: Size, b: Size) -> Size | None:
    quotient = _quotient(a, b)
    return None if quotient is None else select(eq(b, 0), 0, a - quotient * b)


_ON_SIZES: dict[str, Callable[..., Expr | None]] = {
    **{name: getattr(operator, name) for name in (*_MAY_WRAP, "lt", "le")},
    "div": _quotient,
    "rem": _remainder,
    "min": minimum,
    "max": maximum,
    "eq": eq,
    "ne": ne,
}
_ON_CONDS: dict[str, Callable[..., Cond]] = {
    **dict.fromkeys(["and", "min"], lambda a, b: a & b),
    **dict.fromkeys(["or", "max"], lambda a, b: a | b),
    **dict.fromkeys(["xor", "ne"], lambda a, b: (a & ~b) | (~a & b)),
    "eq": lambda a, b: (a & b) | (~a & ~b),
    "lt": lambda a, b: ~a & b,
    "le": lambda a, b: ~a | b,
    "not": lambda a: ~a,
}


def as_entry(number: float) -> Expr:
    return truth(number) if isinstance(number, bool) else size(number) if isinstance(number, int) else real(number)


def as_number(entry: Expr | float) -> float | None:
    if isinstance(entry, Cond):
        return True if entry.proved else False if entry.refuted else None
    return entry.constant if isinstance(entry, Size | Real) else entry


def as_array(entries: Sequence[Expr], dtype: DType) -> Array | None:
    """A vector, if every entry is a number of that type. One at an index that no call reaches may not be."""
    numbers = [as_number(entry) for entry in entries]
    if any(x is None or (dtype.is_integer and not dtype.lowest <= x <= dtype.highest) for x in numbers):
        return None
    return np.array(numbers, dtype.numpy)


def choose(cond: Cond, then: Any, otherwise: Any) -> Expr:
    if isinstance(then, Cond):
        return then if then is otherwise else (cond & then) | (~cond & otherwise)
    return real_select(cond, then, otherwise) if isinstance(then, Real) else select(cond, then, otherwise)


class EntryMath:
    """`holds` says whether a condition for exactness may be relied on, and `fits` whether an integer does not wrap."""

    def __init__(self, holds: Callable[[Cond], bool], fits: Callable[[Size, DType], bool]) -> None:
        self._holds, self._fits = holds, fits

    def apply(self, op: ops.Map | ops.Cast, dtype: DType, *entries: Any) -> Expr | None:
        """`dtype` is that of the last operand. None if the result is no expression."""
        if op == ops.Map("where"):
            return choose(*entries)
        if (numbers := as_array(entries, dtype)) is not None:
            result = op.dtype if isinstance(op, ops.Cast) else DType.bool if op.function in ops.COMPARISONS else dtype
            return as_entry(compute(op, result, *numbers[:, None]).item())
        if isinstance(op, ops.Cast):
            return None if op.bitwise else self._cast(entries[0], op.dtype)
        if dtype.is_float:
            return self._on_reals(op.function, dtype, *entries)
        table = _ON_CONDS if dtype == DType.bool else _ON_SIZES
        entry: Any = table[op.function](*entries) if op.function in table else None
        return None if op.function in _MAY_WRAP and not self._fits(entry, dtype) else entry

    def _cast(self, entry: Expr, target: DType) -> Expr | None:
        if isinstance(entry, Cond):
            return entry if target == DType.bool else (real_select if target.is_float else select)(entry, 1, 0)
        if target == DType.bool:
            return ne(entry, 0) if isinstance(entry, Size) else ~real_compare("eq", entry, 0)
        if target.is_float:
            return self._rounded(real(entry), target)
        whole = entry if isinstance(entry, Size) else to_int(self._before_rounding(entry))
        return whole if self._fits(whole, target) else None

    def _on_reals(self, function: str, dtype: DType, *entries: Real) -> Expr | None:
        if function in ("lt", "le", "eq"):
            return real_compare(function, *entries)  # type: ignore[arg-type]
        if function == "ne":
            return ~real_compare("eq", *entries)
        if function == "neg":
            return -entries[0]
        if function in _ROUNDINGS:
            value = self._before_rounding(entries[0])
            return real(to_int(value, function)) if _ratio(value) else real_function(function, value)  # type: ignore[arg-type]
        if function in _NEVER_ROUNDED:
            return real_function(function, *entries)
        name = "fmod" if function == "rem" else function
        return self._rounded(real_function(name, *entries), dtype) if name in REAL_FUNCTIONS else None

    def _rounded(self, value: Real, dtype: DType) -> Real:
        if dtype == DType.f64 or (value.op == "to_real" and self._is_exact(value.args[0])):
            return value
        ratio = None if value.op in ("real_div", "constant", "to_real") else _ratio(value)
        return value if ratio and self._is_exact(ratio[0]) else real_function("single", value)

    def _before_rounding(self, value: Real) -> Real:
        """A quotient of small integers may round in float32, but never across an integer, nor may `a / b + 1`."""
        if value.op != "real_single":
            return value
        (exact,) = value.args
        if ratio := _ratio(exact):
            return exact if self._is_exact(abs(ratio[0]) + ratio[1]) else value
        quotient, shift = _shifted(exact)
        if shift and quotient.op == "real_single" and (ratio := _ratio(quotient.args[0])):
            # The two roundings move it by under `(2*|a/b| + |shift| + 1) / 2**24`, and an integer is `1/b` away.
            a, b = ratio
            return real(a + shift * b) / b if self._is_exact(2 * abs(a) + (abs(shift) + 1) * b) else value
        return value

    def _is_exact(self, whole: Size) -> bool:
        return self._holds((whole <= _EXACT_IN_F32) & (whole >= -_EXACT_IN_F32))
