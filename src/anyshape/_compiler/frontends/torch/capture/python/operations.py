"""Arithmetic operators on any objects, and the formatting of text."""

from __future__ import annotations

import ast
import operator
import re
from collections import deque
from collections.abc import Set
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.items import Items
from anyshape._compiler.frontends.torch.capture.python.lists import is_open, plain_type
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Int,
    Number,
    type_of,
)
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import (
    as_message,
    has_placeholder,
    placeholder,
    resolve,
)

_BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv", ast.Mod: "mod",
    ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitOr: "or",
    ast.BitXor: "xor", ast.BitAnd: "and",
}  # fmt: skip
_UNARY: dict[type, str] = {ast.USub: "__neg__", ast.UAdd: "__pos__", ast.Invert: "__invert__"}
_CONVERSION = re.compile(r"%[-+ #0-9.]*[a-zA-Z]")
_PLAIN_CONVERSION = re.compile("%([dis])")


class Operations(Items):
    def unary(self, op: ast.unaryop, value: Any) -> Any:
        name = _UNARY[type(op)]
        return self.by_method(name, getattr(operator, name), value)

    def binary(self, op: ast.operator, left: Any, right: Any, *, in_place: bool = False) -> Any:
        name = _BINARY[type(op)]
        extends = name == "add" and in_place and type(left) is list and plain_type(left) is list
        if extends and (type(right) is list or is_open(left, right)):
            self.call(left.extend, (right,), {})  # which does not read the list
            return left
        for items, times in ((left, right), (right, left)) if name == "mul" else ():
            if type(items) in (list, tuple) and items and (_is_open_count(times) or splice_in(items)):
                made = self.repeated(items, times)
                return self._assigned(items, made) if in_place and items is left and plain_type(items) is list else made
        if (
            name == "add"
            and is_open(left, right)
            and {plain_type(left), plain_type(right)} <= {list, tuple, torch.Size}
        ):
            return self.concatenated(left, right)
        if splice := splice_in(left) or splice_in(right):
            raise splice.unroll()
        if (
            isinstance(left, str)
            and name == "mod"
            and (self.trace.placeholders or any(True for _ in stand_ins_in(right)))
        ):
            return self._interpolated(left, right)
        if (
            isinstance(left, Set)
            or isinstance(right, Set)
            or (isinstance(left, list | deque) and has_placeholder(right))
        ):
            left, right = self.resolved(left), self.resolved(right)  # items are hashed, or text is taken apart
        names = [f"__i{name}__", f"__{name}__"] if in_place else [f"__{name}__"]
        if (result := self.overloaded(left, right, names, f"__r{name}__")) is not NotImplemented:
            return result
        if in_place and not isinstance(left, torch.Tensor | Number | int | float | tuple | str):
            self.changing(left)
        if type(right) is Array and isinstance(left, torch.Tensor) and type(left) is not Array:
            if in_place:
                return left.copy_(self.binary(op, left, right))
            return as_tensor(self.binary(op, Array(self.ops.lift(left).view_of), right))  # numpy computes this one
        if type(left) is Traced and type_of(right) is np.bool_ and name in ("add", "sub", "mul"):
            right = self.call(float, (right,), {})  # torch takes it for one
        if isinstance(left, np.ndarray) and isinstance(right, torch.Tensor) and type(right) is not Array:
            left = torch.from_numpy(left)
        result = self.guarded(getattr(operator, names[0]), left, right)
        if type(result) is np.ndarray:
            return self.numpy.made(result, (left, right))
        return self.journal.created(result) if type(result) in (list, dict, set) and result is not left else result

    def _assigned(self, items: list[Any], new: list[Any]) -> list[Any]:
        self.change_items(items, slice(None), new)
        return items

    def _interpolated(self, template: str, values: Any) -> str:
        """As `template % values`."""
        values = dict(values) if type(values) is dict else list(values) if type(values) is list else values
        if not any(True for _ in stand_ins_in(values)) and not has_placeholder(template + repr(values)):
            return self.guarded(operator.mod, template, values)
        given = values if isinstance(values, tuple) else (values,)
        between = _PLAIN_CONVERSION.split(template)
        is_plain = "%" not in "".join(between[::2]) and len(between) == 2 * len(given) + 1
        if is_plain and all(code == "s" or type_of(x) is int for code, x in zip(between[1::2], given, strict=True)):
            between[1::2] = (self.call(str, (value,), {}) for value in given)
            return "".join(between)
        shown = iter(given)
        message = as_message(self.trace, _CONVERSION.sub(lambda _: str(next(shown, "")), template))

        def render() -> str:
            return self.guarded(operator.mod, resolve(self.trace, template), self.plain(self.resolved(values)))

        return placeholder(self.trace, render, message)

    def formatted(self, value: Any, spec: str) -> str:
        """As `format`."""
        spec = resolve(self.trace, spec)
        if has_placeholder(value) and spec:
            return placeholder(
                self.trace, lambda: format(resolve(self.trace, value), spec), as_message(self.trace, value)
            )
        if splice_in(value):
            return repr(whole(value))
        return self.by_method("__format__", format, value, spec) if type(value) is not str else format(value, spec)


def _is_open_count(times: Any) -> bool:
    return isinstance(times, Int) or (isinstance(times, Traced) and not times.ndim and not times.is_floating_point())
