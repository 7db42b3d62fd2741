"""The one reader of size formulas, whether users write them in `shapes` or the compiler writes them in a manifest.

A formula is a Python expression over names, such as `max(64*b*s, 4*((s + 3)//4))`. `_ON_NUMBERS` lists the operators
and functions that a manifest's may use. Reading one runs none of a file's code, and needs none of the compiler.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

Operations: TypeAlias = Mapping[str, Callable[..., Any]]

# IEEE results throughout: where Python would raise, these give infinity or NaN.
REAL_FUNCTIONS: dict[str, Callable[..., float]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": lambda a, b: np.float64(a) ** np.float64(b),
    "fmod": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "single": lambda a: np.float32(a).astype(np.float64),
}

_SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%", ast.Div: "/", ast.Pow: "**",
    ast.USub: "negate", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.And: "and", ast.Or: "or",
}  # fmt: skip
# Any word but an `and` or `or` between operands, so that a size may be called `in` or `lambda`.
_NAME = re.compile(r"(?<![\w.])(?!(?<=[\w)] )(?:and|or) )[^\W\d](?:\w|[^\0-\x7f])*")


def split_dims(text: str) -> list[str]:
    """Spaces part dims, except around an operator."""
    return re.sub(r"\s*([-+*/])\s*", r"\1", text).split()


def names_in(formula: str) -> list[str]:
    return _NAME.findall(formula)


def interpret(formula: str, operations: Operations, named: Callable[[str], Any]) -> Any:
    """Raises SyntaxError unless `operations` has each sign and function, and `"whole"` or `"real"` for each number."""

    def apply(name: str | None, *operands: Any) -> Any:
        if name is None or name not in operations:
            raise SyntaxError(name)
        return operations[name](*operands)

    def value(node: ast.expr) -> Any:
        match node:
            case ast.BinOp():
                links = []
                while isinstance(node, ast.BinOp):  # a long sum would overflow the stack
                    links.append(node)
                    node = node.left
                total = value(node)
                for link in reversed(links):
                    total = apply(_SIGNS.get(type(link.op)), total, value(link.right))
                return total
            case ast.Constant(int() | float() as number):
                return apply("whole" if isinstance(number, int) else "real", number)
            case ast.Name(name):
                return named(names[name])
            case ast.UnaryOp(op, operand):
                return apply(_SIGNS.get(type(op)), value(operand))
            case ast.Compare(left, [op], [right]):
                return apply(_SIGNS.get(type(op)), value(left), value(right))
            case ast.BoolOp(op, operands):
                return apply(_SIGNS.get(type(op)), *map(value, operands))
            case ast.Call(ast.Name(name), operands, []):
                return apply(f"{names[name]}()", *map(value, operands))
        raise SyntaxError(formula)

    tree, names = _parse(formula)
    return value(tree)


@functools.lru_cache(maxsize=256)
def _parse(formula: str) -> tuple[ast.expr, dict[str, str]]:
    """The tree, in which each name is a placeholder, and the name behind each placeholder."""
    placeholders = {name: f"_{number}" for number, name in enumerate(dict.fromkeys(names_in(formula)))}
    if not all(name.isidentifier() for name in placeholders):
        raise SyntaxError(formula)
    tree = ast.parse(_NAME.sub(lambda found: placeholders[found[0]], formula), mode="eval").body
    names = {placeholder: name for name, placeholder in placeholders.items()}
    if any(isinstance(node, ast.Name) and node.id not in names for node in ast.walk(tree)):
        raise SyntaxError(formula)
    return tree, names


def _in_doubles(function: Callable[..., float]) -> Callable[..., float]:
    return lambda *operands: float(function(*map(float, operands)))


_ON_NUMBERS: Operations = {
    **{f"{name}()": _in_doubles(function) for name, function in REAL_FUNCTIONS.items()},
    "whole": int, "real": float, "+": operator.add, "-": operator.sub, "*": operator.mul, "negate": operator.neg,
    "//": lambda a, b: a // b if b else 0, "%": lambda a, b: a % b if b else a,
    "/": _in_doubles(REAL_FUNCTIONS["div"]), "**": _in_doubles(REAL_FUNCTIONS["pow"]),
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "and": lambda *conds: all(conds), "or": lambda *conds: any(conds),
    "not_lt()": lambda a, b: not a < b, "not_le()": lambda a, b: not a <= b,
    "min()": min, "max()": max, "select()": lambda cond, then, otherwise: then if cond else otherwise,
    "int()": lambda a: int(a) if math.isfinite(a) else 0,
}  # fmt: skip


def work_out(formula: str | int, sizes: Mapping[str, int]) -> int | None:
    """None if it is no formula, or names a size that is not given."""
    if isinstance(formula, int):
        return formula
    try:
        with np.errstate(all="ignore"):
            return int(interpret(formula, _ON_NUMBERS, {"inf": math.inf, "nan": math.nan, **sizes}.__getitem__))
    except (KeyError, SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError):
        return None
