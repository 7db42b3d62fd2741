"""Attributes of objects, and the way into native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.source import definition_of
from anyshape._compiler.frontends.torch.capture.symbolic.joining import Joiner
from anyshape._compiler.frontends.torch.capture.symbolic.journal import containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.looping import Looper
from anyshape._compiler.frontends.torch.capture.symbolic.merging import ABSENT
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Number,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


class Objects:
    def __init__(self, ops: Operators) -> None:
        self.ops, self.trace, self.journal = ops, ops.trace, ops.trace.journal
        self.joiner = Joiner(ops.trace, ops.lift)
        self.looper = Looper(ops, self.joiner)
        self.attributes_read: set[tuple[int, str, int]] = set()  # the ids of the owner and of what was read
        self.attributes_set: dict[tuple[int, str], Any] = {}

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def special(self, owner: Any, name: str) -> Any:
        """The special method or property that a model's own class defines, if it does."""
        found = getattr(type(owner), name, None)
        function = found.fget if type(found) is property else found if name.startswith("__") else None
        if type(function) is not FunctionType or (definition := definition_of(function)) is None:
            return None
        return None if definition.is_torch and type(found) is not property else function

    def attribute(self, owner: Any, name: str) -> Any:
        if type(getattr(type(owner), name, None)) is property and (getter := self.special(owner, name)):
            try:
                return self.call(getter, (owner,), {})
            except AttributeError:
                if not hasattr(type(owner), "__getattr__"):
                    raise
                return type(owner).__getattr__(owner, name)
        if type(getattr(type(owner), name, None)) is functools.cached_property:
            self.journal.touch(owner)
        found = ABSENT
        try:
            return (found := getattr(owner, name))
        finally:
            self.attributes_read.add((id(owner), name, id(found)))

    def adopted(self, value: Any) -> Any:
        """Notes that the containers of the arguments were made for this call."""
        if not isinstance(value, torch.Tensor | Number) and (isinstance(value, tuple) or containers_of(value)):
            self.journal.born(value)
            for home in [value] if isinstance(value, tuple) else containers_of(value):
                for item in home.values() if isinstance(home, dict) else home:
                    if isinstance(item, tuple | list | dict) or type(item).__name__.endswith(("Cache", "Layer")):
                        self.adopted(item)
        return value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        self.changing(owner)
        self.attributes_set.setdefault((id(owner), name), (owner, self.trace.b.source))
        setattr(owner, name, value)

    def changing(self, owner: Any) -> None:
        if isinstance(owner, np.ndarray) or (not hasattr(owner, "__dict__") and hasattr(owner, "__slots__")):
            self.journal.spend(owner)
        self.journal.touch(owner)

    def guarded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs native code, which may swallow a signal or turn it into an error of its own."""
        self.trace.signal = None
        try:
            result = function(*args, **kwargs)
        except Exception:
            if self.trace.signal is None:
                raise
        if self.trace.signal is not None:
            raise self.trace.signal
        return result
