"""The values of a size at a few fixed points. Most claims put to the prover are false, and a point shows that cheaply.

A wrong witness could only lose a proof. Like the prover, a point ignores a `select`'s condition.
"""

from __future__ import annotations

import operator
import random
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from anyshape._compiler.ir.sizes.terms import Atom, Symbol, Term
from anyshape._compiler.ir.sizes.walk import Interpreter
from anyshape._format.formulas import Operations

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.interpret import Expr
    from anyshape._compiler.ir.sizes.size import Size

Values: TypeAlias = tuple[int | None, ...]  # None at a point outside the expression's domain

_POINTS = 8
_REACH = 1000  # how far a point goes where a symbol has no bound
_UNDEFINED: Values = (None,) * _POINTS


def is_ever_negative(size: Size) -> bool:
    """False says nothing."""
    return any(value is not None and value < 0 for value in _values(size))


def is_ever_less(a: Size, b: Size) -> bool:
    """As `is_ever_negative(a - b)`, without the cost of building the difference."""
    return True in _pointwise(operator.lt, _values(a), _values(b))


def _pointwise(function: Callable[[int, int], int | None], a: Values, b: Values) -> Values:
    if None in a or None in b:
        return tuple(None if x is None or y is None else function(x, y) for x, y in zip(a, b, strict=True))
    return tuple(map(function, a, b))  # type: ignore[arg-type]


_ON_POINTS: Operations = {
    "int": lambda value: (value,) * _POINTS,
    "add": partial(_pointwise, operator.add),
    "mul": partial(_pointwise, operator.mul),
    "floordiv": partial(_pointwise, lambda a, b: a // b if b else None),
    "min": partial(_pointwise, min),
    "max": partial(_pointwise, max),
    "select": lambda _, a, b: tuple(pair[point % 2] for point, pair in enumerate(zip(a, b, strict=True))),
    "to_int": lambda _: _UNDEFINED,
}


class _AtPoints(Interpreter):
    def __call__(self, expr: Expr | Atom | Symbol) -> Any:
        """Integers go through one bounded cache. Conditions and doubles are not evaluated."""
        return _UNDEFINED if isinstance(expr, Term) and not isinstance(expr, Atom) else _values(expr)


def _draws(symbol: Symbol) -> Values:
    limits = (symbol.high,) * _POINTS if symbol.limit is None else _values(symbol.limit)
    return tuple(_draw(symbol, point, limit) for point, limit in enumerate(limits))


def _draw(symbol: Symbol, point: int, limit: int | None) -> int | None:
    """The first point has every symbol at its least, and the second at its greatest. The others reach ever further."""
    if symbol.limit is not None and limit is None:
        return None
    ends = [end for end in (symbol.high, limit) if end is not None]
    low = min([0, *ends]) - _REACH if symbol.low is None else symbol.low
    high = min(ends, default=max(low, 0) + _REACH)
    if low > high:
        return None
    if point < 2:
        return (low, high)[point]
    is_short = symbol.low is not None and point < _POINTS - 2
    return random.Random(f"{symbol.name} {point}").randint(low, min(high, low + 3**point) if is_short else high)


_values = lru_cache(maxsize=1 << 16)(_AtPoints(_ON_POINTS, _draws).visit)
