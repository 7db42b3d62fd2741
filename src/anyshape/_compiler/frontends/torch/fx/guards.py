"""The conditions under which an `ExportedProgram` was traced. It keeps them as Python text, which is never run here."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

from anyshape._compiler.frontends.torch.lowering import Unsupported, as_cond, scalar_function
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.ir.sizes import Size, size

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.USub: "neg", ast.Not: "not", ast.And: "and", ast.Or: "or", ast.BitAnd: "and", ast.BitOr: "or",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


def require_guard(b: Builder, text: str, inputs: Mapping[str, Any]) -> None:
    """`inputs` is keyed by `plain_name`."""
    if re.search(r"\.(stride|storage_offset)\(\)", text):
        return  # the program's results do not depend on strides, or the walker refuses it

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return scalar_function(b, _OPERATORS[type(op)], read(left), read(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return scalar_function(b, _OPERATORS[type(op)], read(operand))
            case ast.BoolOp(op, values):
                return reduce(lambda x, y: scalar_function(b, _OPERATORS[type(op)], x, y), map(read, values))
            case ast.IfExp(test, body, otherwise):
                return scalar_function(b, "ite", read(test), read(body), read(otherwise))
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return read(tensor).shape[axis]
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), args):
                return scalar_function(b, name.strip("_").removeprefix("sym_"), *map(read, args))
        if (name := plain_name(ast.unparse(node).removeprefix("L"))) not in inputs:
            raise Unsupported(f"the exported program's condition {text}")
        return inputs[name]

    holds = as_cond(read(ast.parse(text, mode="eval").body))
    sizes: list[Size] = [size(x) for x in sorted(holds.symbols, key=lambda symbol: symbol.order) if not x.real]
    values = [part for x in sizes for part in (f", '{x}' is ", x)]
    b.require(holds, f"the program was exported only for sizes with {holds}; in this call", *values)


def plain_name(path: str) -> str:
    """`batch_query` for `['batch']['query']`, which is also how PyTorch names the input's placeholder."""
    return "_".join(re.findall(r"[a-z0-9]+", path.lower()))
