"""Intrinsics for the functions by which torch works with its own symbolic numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.text import as_message
from anyshape._compiler.frontends.torch.lowering import as_cond, as_size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(*internals.CHECKS_WITH)
def _check_with(py: Interpreter, function: Any, error_type: type[Exception], cond: Any, message: Any = None) -> None:
    flag = py.truth(cond.all() if isinstance(cond, torch.Tensor) else cond)
    if flag is not True:
        text = str((py.call(message, (), {}) if callable(message) else message) or "a check in the model fails")
        py.trace.check(as_cond(unwrap(flag)), error_type, *as_message(py.trace, text))


@replaces(*internals.CHECKS)
def _check(py: Interpreter, function: Any, cond: Any, message: Any = None) -> None:
    _check_with(py, function, internals.CHECKS[function], cond, message)


@replaces(internals.check_is_size)
def _check_is_size(py: Interpreter, function: Any, value: Any, message: Any = None, *, max: Any = None) -> None:
    _check_with(py, function, RuntimeError, (value >= 0) & (max is None or value <= max), message)


@replaces(torch.sym_sum)
def _sum(py: Interpreter, function: Any, *args: Any) -> Any:
    return py.call(sum, (args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args,), {})


@replaces(torch.broadcast_shapes)
def _broadcast_shapes(py: Interpreter, function: Any, *shapes: Any) -> torch.Size:
    dims = [[as_size(unwrap(dim)) for dim in (x if isinstance(x, list | tuple) else [x])] for x in shapes]
    with py.trace.failing_as(None):
        return torch.Size([wrap(py.trace, dim) for dim in py.trace.b.broadcast_shape((), *dims)])
