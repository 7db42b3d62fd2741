"""Intrinsics for the functions of torch that are not ops."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.plain_forms import PLAIN_FORMS, as_if_nested
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import note_grad_set
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Int
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, mark_as_parameter
from anyshape._compiler.frontends.torch.capture.symbolic.text import resolve
from anyshape._compiler.frontends.torch.internals import tree_leaves

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(torch.nn.Module.register_buffer)
def _register_buffer(py: Interpreter, function: Any, module: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Runs natively, so that its look at the other buffers does not count as reading them."""
    py.about_to_set(module, name := resolve(py.trace, name))
    py.journal.touch(getattr(module, internals.NON_PERSISTENT_BUFFERS))
    return function(module, name, *args, **kwargs)


@replaces(*internals.HAS_TORCH_FUNCTION)
def _has_torch_function(py: Interpreter, function: Any, *args: Any) -> bool:
    """True keeps torch's modules off their fused paths, and False has its functions run their own bodies."""
    return py.frame is not None and py.frame.globals.get("__name__", "").startswith("torch.nn.modules")


@replaces(torch.compiler.is_compiling, torch.compiler.is_exporting)
def _is_compiling(py: Interpreter, function: Any) -> bool:
    py.trace.observed.asked_if_compiling = True
    return function()


@replaces(*PLAIN_FORMS)
def _higher_order(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return py.call(PLAIN_FORMS[function], args, kwargs)


@replaces(torch.nn.TransformerEncoder.forward)
def _encode(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return py.call(as_if_nested, (py.call_function(function, args, kwargs), *args), kwargs)


@replaces(torch.utils.checkpoint.checkpoint)
def _checkpoint(py: Interpreter, function: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
    return py.call(body, args, {key: value for key, value in kwargs.items() if key not in own})


@replaces(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_tensor(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_default_dtype() if function is torch.Tensor else function.dtype
    if args and (isinstance(args[0], torch.Size) or all(isinstance(arg, Int | int) for arg in args)):
        return py.ops.call(
            torch.zeros, (tree_leaves([*args[0]] if isinstance(args[0], tuple) else args),), {"dtype": dtype}
        )
    return py.ops.call(torch.tensor, args or ([],), {"dtype": dtype})


@replaces(torch.nn.Parameter, torch.autograd.Variable)
def _parameter(py: Interpreter, function: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(data, Traced):
        return DECLINED
    is_parameter = function is torch.nn.Parameter
    made: Any = data.detach().requires_grad_(args[0] if args else kwargs.get("requires_grad", is_parameter))
    if is_parameter:
        mark_as_parameter(made)
    return made


@replaces(torch.nn.Module.zero_grad)
def _zero_grad(py: Interpreter, function: Any, module: Any, set_to_none: bool = True) -> None:
    """Handled here so that its test of each `grad` does not count as a read: the model cannot see the outcome."""
    with py.ops.suspended():
        has_gradients = any(parameter.grad is not None for parameter in module.parameters())
    if has_gradients:
        note_grad_set(py.trace)


@replaces(torch.sparse.FloatTensor)  # type: ignore[attr-defined]
def _legacy_sparse_tensor(py: Interpreter, function: Any, *args: Any) -> Any:
    return py.ops.call(torch.sparse_coo_tensor, args, {})
