"""Element-wise ops on single entries that are expressions, with the rounding and wrapping of their element type."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any

from anyshape._compiler.ir.graph.types import DType
from anyshape._compiler.ir.sizes import (
    REAL_FUNCTIONS,
    Cond,
    Expr,
    Real,
    Size,
    Symbol,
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
from anyshape._compiler.ir.sizes.real import _ratio

_EXACT_IN_F32 = 1 << 24
_ROUNDINGS = ("floor", "ceil", "trunc")


def _quotient(a: Size, b: Size) -> Size | None:
    """Truncating, for a divisor that is 0 only where the result is not used."""
    if (b >= 1).proved:
        return select(a >= 0, a // b, -(-a // b))
    return select(eq(b, 0), 0, a // b) if (a >= 0).proved and (b >= 0).proved else None


def _remainder(a: Size, b: Size) -> Size | None:
    quotient = _quotient(a, b)
    return None if quotient is None else select(eq(b, 0), 0, a - quotient * b)


def _product(a: Size, b: Size) -> Size | None:
    """A huge factor is a hash's, and meant to wrap."""
    return None if any(abs(c) >> 31 for x in (a, b) for _, c in x.terms) else a * b


_ON_SIZES: dict[str, Callable[..., Expr | None]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": _product,
    "div": _quotient,
    "rem": _remainder,
    "neg": lambda a: -a,
    "abs": abs,
    "min": minimum,
    "max": maximum,
    "eq": eq,
    "ne": ne,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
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


class EntryMath:
    """None is an unknown entry. `holds` says whether a condition for exactness may be relied on.

    Arithmetic on the symbols in `data` is followed in i64 only: anything else is better left to tensor code.
    """

    def __init__(self, holds: Callable[[Cond], bool], data: Set[Symbol] = frozenset()) -> None:
        self._holds, self._data = holds, data

    def map(self, function: str, dtype: DType, *entries: Any) -> Expr | None:
        if function == "where" and entries[0] is not None and not entries[0].symbols:
            return entries[1 if entries[0].proved else 2]
        if any(entry is None or (dtype != DType.i64 and entry.symbols & self._data) for entry in entries):
            return None
        if function == "where":
            cond, a, b = entries
            if isinstance(a, Cond):
                return (cond & a) | (~cond & b)
            return select(cond, a, b) if isinstance(a, Size) else real_select(cond, a, b)
        if dtype.is_float:
            return self._on_reals(function, dtype, *entries)
        table = _ON_CONDS if dtype == DType.bool else _ON_SIZES
        result = table[function](*entries) if function in table else None
        return self._fitted(result, dtype) if isinstance(result, Size) else result

    def cast(self, entry: Expr | None, source: DType, target: DType) -> Expr | None:
        if entry is None or (entry.symbols & self._data and not (source.is_integer and target == DType.i64)):
            return None
        if isinstance(entry, Cond):
            return real_select(entry, 1, 0) if target.is_float else select(entry, 1, 0)
        if target == DType.bool:
            return ne(entry, 0) if isinstance(entry, Size) else ~real_compare("eq", entry, 0)
        if target.is_float:
            return self._rounded(real(entry), target)
        return self._fitted(entry if isinstance(entry, Size) else to_int(self._before_rounding(entry)), target)

    def _fitted(self, value: Size, dtype: DType) -> Size | None:
        if dtype == DType.i64:
            return value if all(-(1 << 63) <= c < 1 << 63 for _, c in value.terms) else None
        fits = (value >= int(dtype.lowest)) & (value <= int(dtype.highest))
        return value if fits.proved or (dtype == DType.i32 and self._holds(fits)) else None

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
        name = "fmod" if function == "rem" else function
        return self._rounded(real_function(name, *entries), dtype) if name in REAL_FUNCTIONS else None

    def _rounded(self, value: Real, dtype: DType) -> Real:
        if dtype == DType.f64:
            return value
        ratio = None if value.op in ("real_div", "constant") else _ratio(value)
        return value if ratio and self._is_exact(ratio[0]) else real_function("single", value)

    def _before_rounding(self, value: Real) -> Real:
        """A quotient of small integers may round in float32, but never across an integer."""
        ratio = _ratio(value.args[0]) if value.op == "real_single" else None
        return value.args[0] if ratio and self._is_exact(abs(ratio[0]) + ratio[1]) else value

    def _is_exact(self, whole: Size) -> bool:
        return self._holds((whole <= _EXACT_IN_F32) & (whole >= -_EXACT_IN_F32))
