"""Intrinsics for types, attributes, truth, and ending the process."""

from __future__ import annotations

import builtins
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager, fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import note_type_question
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Member, Number, StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, is_marked_as_parameter
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

# How to make an instance of each type that has a stand-in, where calling the type does not.
_EXAMPLES: dict[type, Callable[[], Any]] = {
    range: lambda: range(0),
    np.ndarray: lambda: np.empty(0),
    enumerate: lambda: enumerate(()),
    map: lambda: map(id, ()),
    reversed: lambda: reversed(()),
    Comprehension.plain: lambda: (item for item in "a"),
}


def _eager_type(value: Any) -> type:
    if type(value) is Array:
        return np.ndarray
    if isinstance(value, Traced):
        return torch.nn.Parameter if is_marked_as_parameter(value) else torch.Tensor
    stand_in = value if isinstance(value, StandIn) else splice_in(value) if type(value) is list else None
    return type(value) if stand_in is None else stand_in.plain


@replaces(type)
def _type(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    note_type_question(py.trace, args[0])
    return _eager_type(args[0]) if len(args) == 1 else DECLINED


@replaces(isinstance)
def _isinstance(py: Interpreter, function: Any, value: Any, kinds: Any) -> bool:
    if not py.is_in_torch():
        note_type_question(py.trace, value, kinds)
    if isinstance(value, Number):
        value = value.like()
    elif isinstance(value, StandIn | Array) or splice_in(value):
        value = _EXAMPLES.get(kind := _eager_type(value), kind)()
    return py.directly(isinstance, value, kinds)


@replaces(getattr, hasattr)
def _getattr(py: Interpreter, function: Any, owner: Any, name: str, *default: Any) -> Any:
    name = resolve(py.trace, name)
    if function is getattr and not default:
        return py.attribute(owner, name)
    if function is hasattr and isinstance(owner, StandIn) and not isinstance(owner, Member):
        return hasattr(owner.plain, name)
    if isinstance(owner, Traced) and hasattr(np.ndarray, name) != hasattr(Traced, name):
        note_type_question(py.trace, owner)
    try:
        with py.trace.catching(AttributeError):
            found = py.attribute(owner, name)
    except AttributeError as error:
        if not fails_in_eager(error):
            raise
        return function is getattr and default[0]
    return function is hasattr or found


@replaces(setattr)
def _setattr(py: Interpreter, function: Any, owner: Any, name: str, value: Any) -> None:
    py.set_attribute(owner, resolve(py.trace, name), value)


@replaces(bool, operator.truth)
def _bool(py: Interpreter, function: Any, value: Any = False) -> Any:
    return py.truth(value)


@replaces(*(getattr(builtins, name) for name in ("exit", "quit") if hasattr(builtins, name)))
def _quit(py: Interpreter, function: Any, code: Any = None) -> None:
    raise eager(SystemExit(code))  # the real one would also close the standard input


@replaces(os._exit, os.abort)
def _end_process(py: Interpreter, function: Any, *args: Any) -> None:
    raise py.trace.refuse("the model may end the process", "raise an error there instead")
