"""The stand-in for a numpy array that the model is given, until the model makes a tensor of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_operand, kind_of
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map
from anyshape._compiler.frontends.torch.lowering import name_of
from anyshape._compiler.frontends.torch.lowering.table import op_name

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder", "pow", "matmul")
_ALIKE = ("reshape", "ravel", "squeeze", "swapaxes", "clip", "argmax", "argmin", "any", "all", "item", "tolist")


class Array(Traced):
    """Has only those of an ndarray's attributes that can be traced, each with numpy's meaning."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in ("view_of", "original"):
            return super().__getattribute__(name)
        if name in _PROPERTIES:
            return _as_arrays(_PROPERTIES[name](as_tensor(self)))
        if name in _METHODS:
            return partial(_call_method, _METHODS[name], self)
        if hasattr(np.ndarray, name):
            raise self.view_of.storage.trace.refuse(
                f"'{name}' of a numpy array cannot be traced", "call torch.from_numpy on the array first"
            )
        raise eager(AttributeError(f"'numpy.ndarray' object has no attribute '{name}'"))


def as_tensor(value: Any) -> Any:
    """Over the same memory."""
    return Traced(value.view_of) if type(value) is Array else value


def call_on_arrays(ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A torch function, or one of Python's operators, that has an array among its arguments."""
    name, (given, named) = op_name(func), tree_map(as_tensor, (tuple(args), dict(kwargs)))
    if name in ("as_tensor", "tensor", "asarray") or (name == "getitem" and type(args[0]) is not Array):
        return ops.call(func, given, named)
    if not name_of(func).startswith("Tensor."):
        raise eager(TypeError(f"{name_of(func)} takes tensors, not numpy arrays"))
    if any(isinstance(x, torch.Tensor) and type(x) is not Array for x in tree_leaves(tuple(args))):
        raise ops.trace.refuse("a numpy array meets a tensor", "call torch.from_numpy on the array first")
    is_in_place = func.__name__.startswith("__i") or func.__name__.removesuffix("__").endswith("_")
    if name in _ARITHMETIC and not is_in_place:
        common = np.result_type(*map(_for_promotion, given))
        dtype = _torch_dtype(np.float64 if name == "div" and common.kind != "f" else common)
        given = [x if is_operand(x) else torch.as_tensor(x).to(dtype) for x in given]
    result = ops.call(func, given, named)
    return _as_arrays(result.clone() if name == "getitem" and not result.ndim else result)


def _for_promotion(operand: Any) -> Any:
    if isinstance(operand, Traced):
        return _numpy_dtype(operand.view_of.first.dtype)
    return (
        np.asarray(operand).dtype if isinstance(operand, np.generic) or not is_operand(operand) else kind_of(operand)(1)
    )


def _as_arrays(result: Any) -> Any:
    if isinstance(result, SymbolicSequence):
        return SymbolicSequence(result.trace, result.length, lambda index: _as_arrays(result.item(index)), result.plain)
    if isinstance(result, tuple):
        return tuple(map(_as_arrays, result))
    return Array(result.view_of) if isinstance(result, Traced) else result


def _call_method(method: Callable[..., Any], array: Array, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map(as_tensor, (args, {key: x for key, x in kwargs.items() if x is not None}))
    return _as_arrays(method(as_tensor(array), *args, **kwargs))


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))


def _torch_dtype(dtype: Any) -> torch.dtype:
    found: torch.dtype = getattr(torch, np.dtype(dtype).name)
    return found


def _floating(x: torch.Tensor) -> torch.Tensor:
    return x if x.view_of.first.dtype.is_floating_point else x.double()  # type: ignore[attr-defined]


def _reduction(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def reduce(x: torch.Tensor, axis: Any = None, *, keepdims: bool = False, **kwargs: Any) -> torch.Tensor:
        return function(x, tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims, **kwargs)

    return reduce


def _spread(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return _reduction(lambda x, dim, keepdim, ddof=0: function(_floating(x), dim, correction=ddof, keepdim=keepdim))


def _as_in_torch(name: str) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


_PROPERTIES: dict[str, Callable[[torch.Tensor], Any]] = {
    "dtype": lambda x: _numpy_dtype(x.dtype),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.numel(),
    "T": lambda x: x.permute(*reversed(range(x.ndim))),
}
_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda x, dtype, *, copy=True: x.to(_torch_dtype(dtype), copy=copy),
    "copy": lambda x: x.clone(memory_format=torch.contiguous_format),
    "flatten": lambda x: x.flatten().clone(),
    "transpose": lambda x, *axes: x.permute(*axes or reversed(range(x.ndim))),
    "sum": _reduction(torch.sum),
    "mean": _reduction(lambda x, dim, keepdim: _floating(x).mean(dim, keepdim)),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "std": _spread(torch.std),
    "var": _spread(torch.var),
    **{name: _as_in_torch(name) for name in _ALIKE},
}
