"""The notation in which users describe dims: `"b 3 p+s 2*t"`, with bounds by name."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from anyshape._compiler.ir.sizes.size import Size, size
from anyshape._compiler.ir.sizes.terms import Symbol
from anyshape._errors import CompileError

_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_dims(text: str, named: Callable[[str], Size]) -> tuple[Size, ...]:
    """`named` gives the size that a name stands for."""

    def convert(node: ast.expr, word: str) -> Size:
        if isinstance(node, ast.Name):
            return named(node.id.removeprefix("_"))
        if isinstance(node, ast.Constant) and type(node.value) is int:
            return size(node.value)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](convert(node.left, word), convert(node.right, word))
        raise SyntaxError

    dims = []
    for word in re.sub(r"\s*([-+*/])\s*", r"\1", text).split():
        try:
            # The prefix lets a dim be called `in` or `lambda`.
            dims.append(convert(ast.parse(re.sub(r"\b(?=[^\W\d])", "_", word), mode="eval").body, word))
        except SyntaxError:
            raise CompileError(
                f"shapes: cannot read {word!r} in {text!r}; write names and whole numbers, joined by + - * //, "
                "with spaces between dims"
            ) from None
    return tuple(dims)


def parse_bounds(bounds: Mapping[str, Any] | None) -> dict[str, tuple[int, int | None]]:
    parsed = {}
    for name, pair in (bounds or {}).items():
        match pair:
            case (Integral() as low, Integral() | None as high) if high is None or int(low) <= int(high):
                parsed[name] = (int(low), None if high is None else int(high))
            case _:
                raise CompileError(
                    f"bounds: {name!r} needs (low, high) with low <= high, or None for high; got {pair!r}"
                )
    return parsed


def bounded(name: str, low: int | None, high: int | None) -> Size:
    """A new size of this name, or a constant if the bounds leave one value."""
    return size(low) if low is not None and low == high else size(Symbol(name, low, high))
