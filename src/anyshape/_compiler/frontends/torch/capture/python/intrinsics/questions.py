"""Functions by which a model asks about the call that it is in: about its arguments, and about the gradient mode."""

from __future__ import annotations

import ast
import operator
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.inputs import identity
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(id)
def _id(py: Interpreter, function: Any, value: Any) -> int:
    return identity(py.trace, value)


@replaces(operator.is_, operator.is_not)
def _is(py: Interpreter, function: Any, left: Any, right: Any) -> Any:
    return py.compare(ast.Is() if function is operator.is_ else ast.IsNot(), left, right)


@replaces(torch.is_tensor)
def _is_tensor(py: Interpreter, function: Any, value: Any) -> Any:
    return py.call(isinstance, (value, torch.Tensor), {})


@replaces(torch.from_numpy)
def _from_numpy(py: Interpreter, function: Any, data: Any) -> Any:
    return as_tensor(data) if isinstance(data, torch.Tensor) else DECLINED


@replaces(torch.is_grad_enabled, torch.no_grad.__enter__, torch.enable_grad.__enter__, torch.set_grad_enabled)
def _reads_gradient_mode(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    py.ops.gradient_mode.restore()
    return DECLINED
