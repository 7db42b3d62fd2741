"""Works out the formulas in a manifest from their text, so that none of the file's code has to run."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.USub: operator.neg,
    ast.Div: operator.truediv, ast.FloorDiv: lambda a, b: b and a // b, ast.Mod: lambda a, b: a % b if b else a,
    ast.Pow: math.pow, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: all, ast.Or: any,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        function.__name__: function
        for function in (min, max, int, abs, round, math.floor, math.ceil, math.trunc, math.sqrt)
    },
    "select": lambda cond, then, otherwise: then if cond else otherwise,
    "single": float,
}


def work_out(formula: str | int, sizes: Mapping[str, int]) -> int | None:
    """None if it names a size that is not given."""
    if isinstance(formula, int) or formula in sizes:
        return formula if isinstance(formula, int) else sizes[formula]

    def value(node: ast.expr) -> Any:
        terms: list[Any] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):  # a long sum would overflow the stack
            terms.insert(0, value(node.right))
            node = node.left
        return sum(terms, term(node)) if terms else term(node)

    def term(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name):
                return sizes[name[1:]]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.BoolOp(op, operands):
                return _OPERATORS[type(op)](map(value, operands))
            case ast.Call(ast.Name(name), args):
                return _FUNCTIONS[name[1:]](*map(value, args))
        raise SyntaxError

    try:
        return int(value(_parse(formula)))
    except (KeyError, SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None


@functools.cache
def _parse(formula: str) -> ast.expr:
    """The prefix lets a size be called `in` or `lambda`."""
    return ast.parse(re.sub(r"\b(?!and\b|or\b)(?=[^\W\d])", "_", formula), mode="eval").body
