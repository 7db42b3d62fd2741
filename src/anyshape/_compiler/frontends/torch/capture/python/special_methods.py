"""Calls the special methods behind operators and truth, and interprets those that are the model's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.files import is_torch
from anyshape._compiler.frontends.torch.capture.python.lists import Lists
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Number,
    apply,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_tracers
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole


class SpecialMethods(Lists):
    def by_method(self, name: str, operation: Callable[..., Any], owner: Any, *args: Any) -> Any:
        """An operation that calls the special method `name`, which is interpreted if it is the model's."""
        if method := self.special(owner, name):
            return self.call(method, (owner, *args), {})
        method = getattr(type(owner), name, None)
        is_python = type(method) is FunctionType and not is_torch(method.__code__.co_filename) and not is_tracers(owner)
        if not is_python:
            return self.directly(operation, owner, *args)
        return self.guarded_operator(operation, method, owner, *args)

    def overloaded(self, left: Any, right: Any, names: Sequence[str], reflected: str) -> Any:
        """Tries the operands' methods in Python's order, if any of them is the model's."""
        attempts = [(left, name, right) for name in names]
        if type(right) is not type(left) or not reflected.startswith("__r"):
            has_priority = type(right) is not type(left) and issubclass(type(right), type(left))
            attempts.insert(len(names) - 1 if has_priority else len(names), (right, reflected, left))
        if not any(self.special(owner, name) for owner, name, _ in attempts):
            return NotImplemented
        for owner, name, other in attempts:
            is_sequence_op = isinstance(owner, list | tuple | str) and name.endswith(("add__", "mul__"))
            if method := self.special(owner, name):
                result = self.call(method, (owner, other), {})
            elif (method := getattr(type(owner), name, None)) and not is_sequence_op:  # those are tried last
                result = self.guarded(method, owner, other)
            else:
                continue
            if result is not NotImplemented:
                return result
        return NotImplemented

    def is_in_torch(self) -> bool:
        """Whether the code that is being interpreted is PyTorch's own."""
        frame = getattr(self, "frame", None)
        return frame is not None and frame.definition.is_torch

    def truth(self, value: Any) -> Any:
        """A bool, or a symbolic one."""
        if value is True or value is False:
            return value
        if isinstance(value, torch.Tensor):
            value = self.ops.call(torch.Tensor.item, (value,), {})
        if isinstance(value, Number):
            return apply(self.trace, "bool", value)
        self.reads.survey(value := whole(value))
        if isinstance(value, SymbolicSequence):
            return hasattr(value.plain, "__next__") or wrap(self.trace, value.length > 0)
        name = "__bool__" if hasattr(type(value), "__bool__") else "__len__"
        return self.truth(self.by_method(name, bool, value))

    def negated(self, value: Any) -> Any:
        flag = self.truth(value)
        return not flag if isinstance(flag, bool) else apply(self.trace, "not", flag)
