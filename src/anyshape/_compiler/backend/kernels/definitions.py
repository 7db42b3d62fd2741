"""Reads block sizes and scratch formulas out of the kernels' C, so that each is written once.

A formula is a macro whose body is also a Python expression, such as

    #define SUMS(rows, columns) (min(rows, BLOCK_ROWS) * round_up(columns, ASH_PANEL))

C evaluates it on a call's sizes, and `Definitions("matmul.c")("SUMS", rows, columns)` on the compiler's expressions.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, maximum, minimum, size

NATIVE_DIRECTORY = Path(__file__).parent / "native"

_SHARED_HEADERS = ("ash_formats.h", "ash_kernels.h", "internal.h")
_OPERATIONS: dict[object, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda a, b: a * 2 ** int(b),
    "min": minimum,
    "max": maximum,
    "divide_up": ceil_div,
    "round_up": lambda a, b: ceil_div(a, b) * b,
}


class Definitions:
    """The enumerators and macros of some C files and of the shared headers. None may depend on the target."""

    def __init__(self, *files: str) -> None:
        self._files = (*_SHARED_HEADERS, *files)
        self._value = lru_cache(maxsize=1 << 10)(self._expand)

    def __call__(self, name: str, *arguments: SizeLike) -> Size:
        return self._value(name, *arguments)

    def _expand(self, name: str, *arguments: SizeLike) -> Size:
        parameters, body = self._table[name]
        return self._evaluate(ast.parse(body, mode="eval").body, dict(zip(parameters, arguments, strict=True)))

    @cached_property
    def _table(self) -> dict[str, tuple[list[str], str]]:
        """The parameters and the body of each."""
        text = "".join((NATIVE_DIRECTORY / file).read_text(encoding="utf-8") for file in self._files)
        text = re.sub(r"/\*.*?\*/|\\\n", "", text, flags=re.DOTALL)
        enumerators = ",".join(re.findall(r"enum \{(.*?)\}", text, flags=re.DOTALL))
        found = [(name, "", body) for name, body in re.findall(r"(\w+) = ([^,]+)", enumerators)]
        found += re.findall(r"#define (\w+)(?:\((.*?)\))? (.*)", text)
        return {name: (re.findall(r"\w+", parameters), body.strip()) for name, parameters, body in found}

    def _evaluate(self, node: ast.expr, arguments: Mapping[str, SizeLike]) -> Size:
        match node:
            case ast.Constant(int(value)):
                return size(value)
            case ast.Name(name):
                return size(arguments[name]) if name in arguments else self(name)
            case ast.BinOp(left, op, right):
                return _OPERATIONS[type(op)](self._evaluate(left, arguments), self._evaluate(right, arguments))
            case ast.Call(ast.Name(name), operands):
                values = [self._evaluate(operand, arguments) for operand in operands]
                return _OPERATIONS[name](*values) if name in _OPERATIONS else self(name, *values)
        raise AssertionError(f"'{ast.unparse(node)}' is no formula of sizes")
