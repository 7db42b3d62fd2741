"""The values of a size at a few fixed points. Most claims put to the prover are false, and a point shows that cheaply.

A wrong witness could only lose a proof. Like the prover, a point ignores a `select`'s condition.
"""

from __future__ import annotations

import math
import random
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

from anyshape._compiler.ir.sizes.terms import Atom, Symbol

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.size import Size

Values: TypeAlias = tuple[int | None, ...]  # None at a point outside the expression's domain

_POINTS = 8
_REACH = 1000  # how far a point goes where a symbol has no bound


def is_ever_negative(size: Size) -> bool:
    """False says nothing."""
    return any(value is not None and value < 0 for value in _values(size))


def _values(size: Size) -> Values:
    totals: Values = (0,) * _POINTS
    for monomial, coefficient in size.terms:
        if monomial:
            rows = zip(totals, *map(_factor_values, monomial), strict=True)
            totals = tuple(None if None in row else row[0] + coefficient * math.prod(row[1:]) for row in rows)
        else:
            totals = tuple(None if total is None else total + coefficient for total in totals)
    return totals


@lru_cache(maxsize=1 << 15)
def _factor_values(factor: Atom | Symbol) -> Values:
    if isinstance(factor, Symbol):
        limits = (factor.high,) * _POINTS if factor.limit is None else _values(factor.limit)
        return tuple(_draw(factor, point, limit) for point, limit in enumerate(limits))
    if factor.op == "to_int":
        return (None,) * _POINTS
    pairs = enumerate(zip(*map(_values, factor.args[-2:]), strict=True))
    return tuple(None if a is None or b is None else _apply(factor.op, point, a, b) for point, (a, b) in pairs)


def _apply(op: str, point: int, a: int, b: int) -> int | None:
    if op == "floordiv":
        return a // b if b else None
    return (a, b)[point % 2] if op == "select" else min(a, b) if op == "min" else max(a, b)


def _draw(symbol: Symbol, point: int, limit: int | None) -> int | None:
    """The first point has every symbol at its least, and the second at its greatest."""
    if symbol.limit is not None and limit is None:
        return None
    ends = [end for end in (symbol.high, limit) if end is not None]
    low = min([0, *ends]) - _REACH if symbol.low is None else symbol.low
    high = min(ends, default=max(low, 0) + _REACH)
    if low > high:
        return None
    return (low, high)[point] if point < 2 else random.Random(f"{symbol.name} {point}").randint(low, high)
