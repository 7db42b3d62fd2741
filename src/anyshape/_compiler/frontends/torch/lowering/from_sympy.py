"""PyTorch's symbolic numbers, which are sympy expressions, in the size algebra."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import sympy
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.lowering.scalars import scalar_function
from anyshape._compiler.frontends.torch.lowering.tensor import Unsupported
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.ir.sizes import Expr, real, size, truth

# By the name of the sympy class. The first kind takes any number of operands.
_VARIADIC = {"Add": "add", "Mul": "mul", "Min": "min", "Max": "max", "And": "and", "Or": "or"}
_FUNCTIONS = {
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "floordiv"),
    **dict.fromkeys(["Mod", "PythonMod"], "mod"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "truediv"),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], "pow"),
    **dict.fromkeys(["FloorToInt", "floor"], "floor"),
    **dict.fromkeys(["CeilToInt", "ceiling"], "ceil"),
    "TruncToInt": "trunc", "RoundToInt": "round", "ToFloat": "float", "Identity": "pos", "Abs": "abs", "Where": "ite",
    "Equality": "eq", "Unequality": "ne", "Not": "not",
    "StrictLessThan": "lt", "LessThan": "le", "StrictGreaterThan": "gt", "GreaterThan": "ge",
}  # fmt: skip
_PREFIXES = ("OpaqueUnaryFn_", "BitwiseFn_bitwise_")


def as_sympy(number: Any) -> sympy.Basic:
    """Of a Python number, a `SymInt`, a `SymFloat` or a `SymBool`."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return internals.expression_of(number) if is_symbolic else sympy.sympify(number)


def can_translate(expr: sympy.Basic, known: Mapping[sympy.Basic, Expr]) -> bool:
    if expr in known or expr.is_Number:
        return True
    kind = type(expr).__name__
    return (kind in _VARIADIC or kind in _FUNCTIONS) and all(can_translate(arg, known) for arg in expr.args)


def from_sympy(b: Builder, expr: sympy.Basic, known: Mapping[sympy.Basic, Expr]) -> Expr:
    """`known` gives the symbols, and may give whole subexpressions too."""
    if expr in known:
        return known[expr]
    if expr in (sympy.true, sympy.false):
        return truth(bool(expr))
    if expr.is_Number:
        return size(int(expr)) if expr.is_Integer else real(float(expr))
    kind = type(expr).__name__
    if kind == "Piecewise":
        *cases, (result, _) = ([from_sympy(b, part, known) for part in case] for case in expr.args)
        for value, cond in reversed(cases):
            result = scalar_function(b, "ite", cond, value, result)
        return result
    args = [from_sympy(b, arg, known) for arg in expr.args]
    if kind in _VARIADIC:
        return reduce(lambda x, y: scalar_function(b, _VARIADIC[kind], x, y), args)
    if kind in _FUNCTIONS or kind.startswith(_PREFIXES):
        return scalar_function(b, _FUNCTIONS.get(kind, kind.rpartition("_")[2]), *args)
    raise Unsupported(f"the size expression {expr}")
