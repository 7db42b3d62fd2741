"""The stand-in for a numpy array that is known only at run time. `capture.arrays` has what numpy does with one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import sequence_of
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, View
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map
from anyshape._compiler.frontends.torch.lowering import name_of
from anyshape._compiler.frontends.torch.lowering.numpy_scalars import UFUNCS
from anyshape._compiler.frontends.torch.lowering.table import op_name

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

_PROPERTIES = ("dtype", "itemsize", "shape", "ndim", "size", "T", "real", "imag")
_REFLECTED = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)
_MAKE_TENSORS = ("tensor", "as_tensor", "asarray", "new_tensor")


class Array(Traced):
    """Has an ndarray's attributes and operators, and none of a tensor's."""

    def __init__(self, view: View, *, is_new: bool = True) -> None:
        view.storage.trace.observed.has_arrays = True

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") or name in ("view_of", "original"):
            return super().__getattribute__(name)
        if not hasattr(np.ndarray, name):
            raise eager(AttributeError(f"'numpy.ndarray' object has no attribute '{name}'"))
        if callable(found := getattr(np.ndarray, name)):
            return partial(_call, self, found, self)
        if name in _PROPERTIES:
            return _call(self, found, self)
        raise self.view_of.storage.trace.refuse(
            f"'{name}' of a numpy array cannot be traced", "call torch.from_numpy on the array first"
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return (np.array if copy else np.asarray)(_call(self, np.ndarray.__array__, self), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call(self, function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(self, ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)


def _call(array: Array, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return array.view_of.storage.trace.call_numpy(function, *args, **kwargs)


def _operator(ufunc: np.ufunc, side: str) -> Callable[..., Any]:
    def method(self: Array, *others: Any) -> Any:
        if any(isinstance(other, torch.Tensor) and type(other) is not Array for other in others):
            raise _meets_a_tensor(self)
        args = (*others, self) if side == "r" else (self, *others)
        return _call(self, ufunc, *args, **({"out": self} if side == "i" else {}))

    return method


for _name, _ufunc in (UFUNCS | {"matmul": np.matmul}).items():
    for _side in ("", "r", "i") if _name in _REFLECTED else ("",):
        setattr(Array, f"__{_side}{_name}__", _operator(_ufunc, _side))


def _meets_a_tensor(array: Array) -> BaseException:
    return array.view_of.storage.trace.refuse(
        "a numpy array meets a tensor", "call torch.from_numpy on the array first"
    )


def as_tensor(value: Any) -> Any:
    """Over the same memory."""
    return Traced(value.view_of) if type(value) is Array else value


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype == torch.bfloat16:
        raise eager(TypeError("Got unsupported ScalarType BFloat16"))
    return np.dtype(str(dtype).removeprefix("torch."))


def call_on_arrays(ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A torch function, or one of Python's protocols, that has an array among its arguments."""
    name, numpy = op_name(func), ops.trace.call_numpy
    if name in _MAKE_TENSORS:
        args = [numpy(np.array, x) if isinstance(x, list | tuple) else x for x in args]
    elif args and type(owner := args[0]) is Array and name_of(func).startswith("Tensor."):
        if name in ("getitem", "setitem"):
            return numpy(getattr(np.ndarray, f"__{name}__"), *args)
        if name in ("unbind", "iter"):
            rows = sequence_of(ops.trace, owner.view_of.first.shape[0], partial(numpy, np.ndarray.__getitem__, owner))
            return iter(rows) if name == "iter" else rows
        result = ops.call(func, *tree_map(as_tensor, (tuple(args), dict(kwargs))))
        return Array(result.view_of) if isinstance(result, Traced) else result
    elif name == "setitem" and type(args[2]) is Array:
        raise eager(TypeError("can't assign a numpy.ndarray to a tensor"))
    elif name not in ("getitem", "setitem"):
        if name_of(func).startswith("Tensor."):
            raise _meets_a_tensor(next(x for x in tree_leaves((tuple(args), dict(kwargs))) if type(x) is Array))
        raise eager(TypeError(f"{name_of(func)} takes tensors, not numpy arrays"))
    return ops.call(func, *tree_map(as_tensor, (tuple(args), dict(kwargs))))
