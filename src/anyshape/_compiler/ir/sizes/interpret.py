"""The two plainest interpreters of scalar expressions: evaluation and substitution."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from anyshape._compiler.ir.sizes.condition import Cond, all_of, any_of
from anyshape._compiler.ir.sizes.real import (
    Real,
    real,
    real_compare,
    real_function,
    real_select,
    to_int,
)
from anyshape._compiler.ir.sizes.size import Size, eq, maximum, minimum, ne, select, size
from anyshape._compiler.ir.sizes.terms import Atom, Symbol
from anyshape._compiler.ir.sizes.walk import Interpreter
from anyshape._format.formulas import REAL_FUNCTIONS, Operations

Expr: TypeAlias = Size | Real | Cond
E = TypeVar("E", Size, Real, Cond)


def _quietly(function: Callable[..., float], *args: float) -> float:
    with np.errstate(all="ignore"):
        return float(function(*args))


ON_NUMBERS: Operations = {
    "int": int,
    "float": float,
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "min": min,
    "max": max,
    "select": lambda cond, a, b: a if cond else b,
    "to_int": lambda a: int(a) if math.isfinite(a) else 0,
    "to_real": float,
    "real_select": lambda cond, a, b: a if cond else b,
    **{f"real_{name}": partial(_quietly, function) for name, function in REAL_FUNCTIONS.items()},
    "nonnegative": lambda a: a >= 0,
    "zero": lambda a: a == 0,
    "nonzero": lambda a: a != 0,
    "real_lt": operator.lt,
    "real_le": operator.le,
    "real_eq": operator.eq,
    "real_ne": operator.ne,
    "real_not_lt": lambda a, b: not a < b,
    "real_not_le": lambda a, b: not a <= b,
    "all": lambda *conds: all(conds),
    "any": lambda *conds: any(conds),
}

ON_EXPRESSIONS: Operations = {
    "int": size,
    "float": real,
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": minimum,
    "max": maximum,
    "select": select,
    "to_int": to_int,
    "to_real": real,
    "real_select": real_select,
    **{f"real_{name}": partial(real_function, name) for name in REAL_FUNCTIONS},
    "nonnegative": lambda a: a >= 0,
    "zero": lambda a: eq(a, 0),
    "nonzero": lambda a: ne(a, 0),
    "real_lt": partial(real_compare, "lt"),
    "real_le": partial(real_compare, "le"),
    "real_eq": partial(real_compare, "eq"),
    "real_ne": lambda a, b: ~real_compare("eq", a, b),
    "real_not_lt": lambda a, b: ~real_compare("lt", a, b),
    "real_not_le": lambda a, b: ~real_compare("le", a, b),
    "all": lambda *conds: all_of(conds),
    "any": lambda *conds: any_of(conds),
}


@overload
def evaluate(expr: Size, values: Mapping[Symbol, float]) -> int: ...
@overload
def evaluate(expr: Real, values: Mapping[Symbol, float]) -> float: ...
@overload
def evaluate(expr: Cond, values: Mapping[Symbol, float]) -> bool: ...
def evaluate(expr: Expr, values: Mapping[Symbol, float]) -> Any:
    return Interpreter(ON_NUMBERS, values.__getitem__)(expr)


class Substitution(Interpreter):
    """Replaces symbols and simplifies again. The replacements are not themselves searched for symbols."""

    def __init__(self, replacements: Mapping[Symbol, Size | Real | Symbol | float]) -> None:
        super().__init__(ON_EXPRESSIONS, self._replace)
        self._replacements = replacements

    def _replace(self, symbol: Symbol) -> Size | Real:
        replacement: Any = self._replacements.get(symbol, symbol)
        return real(replacement) if symbol.real else size(replacement)

    def visit(self, expr: Expr | Atom | Symbol) -> Any:
        if isinstance(expr, Size | Real | Cond) and not any(symbol in self._replacements for symbol in expr.symbols):
            return expr
        return super().visit(expr)


def substitute(expr: E, replacements: Mapping[Symbol, Size | Real | Symbol | float]) -> E:
    return Substitution(replacements)(expr)
