"""Reads arguments as numpy does, and makes tensors of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.symbolic.arrays import as_tensor, numpy_dtype
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Number,
    apply,
    is_operand,
    kind_of,
    numpy_type,
    specialized,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.lowering import as_cond

# A translation's parameter is converted by its annotation: see `CONVERSIONS`.
Operand: TypeAlias = Any
"""A tensor, or a number. One of Python's numbers is weak: it takes the type of the arrays that it meets."""
Axis: TypeAlias = Any
"""None, a plain int, or a tuple of them."""
Int: TypeAlias = Any
Shape: TypeAlias = list[Any]
DType: TypeAlias = np.dtype[Any] | None


class Untranslatable(Exception):
    """The translation does not cover these arguments."""


def torch_dtype(dtype: Any) -> torch.dtype:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or not dtype.isnative or not hasattr(torch, dtype.name):
        raise Untranslatable
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def dtype_of(x: Tensor) -> np.dtype[Any]:
    return numpy_dtype(x.dtype)


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if dtype is None or dtype_of(x) == dtype else x.to(torch_dtype(dtype))


def tensor(ops: Operators, data: Any, dtype: Any = None) -> Tensor:
    """As `np.asarray`."""
    if isinstance(data, Tensor):
        return cast(ops.lift(as_tensor(data)), dtype)
    if isinstance(data, Number):
        return cast(ops.call(torch.tensor, (data,), {"dtype": torch_dtype(numpy_type(data))}), dtype)
    if not any(True for _ in stand_ins_in(data)):
        return _constant(ops, data, dtype)
    if isinstance(data, SymbolicSequence) and data.plain is range:
        return cast(torch.arange(wrap(ops.trace, data.length)) * data.step + data.start, dtype)
    return ops.call(torch.stack, (each(ops, data, lambda item: tensor(ops, item, dtype)),), {})


def _constant(ops: Operators, data: Any, dtype: Any) -> Tensor:
    if isinstance(data, np.matrix | np.ma.MaskedArray):  # these have arithmetic of their own
        raise Untranslatable
    try:
        array = np.asarray(data, dtype)
    except (OverflowError, TypeError, ValueError):
        raise Untranslatable from None
    return ops.call(torch.tensor, (array,), {"dtype": torch_dtype(array.dtype)})


def each(ops: Operators, items: Any, convert: Callable[[Any], Tensor]) -> list[Any]:
    """The items as tensors of one type, in a list whose length may be known only at run time."""
    if isinstance(items, Tensor | np.ndarray):
        items = tensor(ops, items).unbind(0)
    if isinstance(sequence := whole(items), SymbolicSequence) and sequence.plain in (list, tuple):
        parts = ops.collect(SymbolicSequence(ops.trace, sequence.length, lambda n: convert(sequence.item(n)), list))
    elif isinstance(items, list | tuple):
        parts = list(map(convert, items))
    else:
        raise Untranslatable
    return parts if splice_in(parts) or not parts else promoted(ops, *parts)


def operand(ops: Operators, data: Any) -> Operand:
    return data if is_operand(data) or isinstance(data, complex | np.complexfloating) else tensor(ops, data)


def example(x: Operand) -> Any:
    """A plain value that numpy promotes as it would the operand. An array has one entry."""
    if isinstance(x, Tensor):
        return np.ones((1,) * x.ndim, dtype_of(x))
    return x.like() if isinstance(x, Number) else x


def result_dtype(function: Callable[..., Any], *operands: Operand, **options: Any) -> np.dtype[Any]:
    """Numpy's own answer."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*map(example, operands), **options)).dtype
    except (OverflowError, TypeError, ValueError):
        raise Untranslatable from None


def promoted(ops: Operators, *operands: Operand) -> list[Tensor]:
    common = np.result_type(*map(example, operands))
    return [tensor(ops, x, common) for x in operands]


def floating(x: Tensor) -> Tensor:
    return x if dtype_of(x).kind in "fc" else x.double()


def number(ops: Operators, value: Any) -> Any:
    """One of Python's numbers, which may be symbolic."""
    if isinstance(value, Tensor | np.ndarray):
        if (value := tensor(ops, value)).ndim:
            raise Untranslatable
        value = value.item()
    if not is_operand(value):
        raise Untranslatable
    return wrap(ops.trace, unwrap(value))


def integer(ops: Operators, value: Any) -> Int:
    if kind_of(found := number(ops, value)) is float:
        raise Untranslatable
    return apply(ops.trace, "int", found)


def is_scalar(value: Any) -> bool:
    return is_operand(value) or (isinstance(value, Tensor | np.ndarray) and not value.ndim)


def listed(ops: Operators, items: Any) -> list[Any]:
    """The items of a short sequence or array, or else the one number."""
    if is_scalar(items):
        return [items]
    if isinstance(items, Tensor):
        return list(tensor(ops, items).unbind(0))
    if not isinstance(items := whole(items), Sequence | SymbolicSequence | np.ndarray):
        raise Untranslatable
    return list(items)


def shape(ops: Operators, dims: Any) -> Shape:
    return [integer(ops, dim) for dim in listed(ops, dims)]


def _axis(ops: Operators, axis: Any) -> Axis:
    axes = tuple(map(specialized, shape(ops, axis)))
    return axes[0] if is_scalar(axis) else axes


def axes_of(x: Tensor, axis: Axis) -> tuple[int, ...]:
    """Counted from the front. None means all."""
    axes = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if not all(-x.ndim <= each < x.ndim for each in axes):
        raise Untranslatable
    return tuple(each % x.ndim for each in axes)


def along(x: Tensor, axis: Axis) -> tuple[Tensor, int]:
    """For a function that flattens its argument if it is given no axis."""
    return (x.reshape(-1), 0) if axis is None else (x, axes_of(x, axis)[0])


def on_axis(x: Tensor, axis: int, subscript: Any) -> Tensor:
    return x[(slice(None),) * axis + (subscript,)]


def larger(ops: Operators, a: Any, b: Any) -> Any:
    """As `max`, without a branch."""
    return apply(ops.trace, "max", a, b)


def require(ops: Operators, holds: Any, problem: str) -> None:
    """A condition without which numpy raises an error."""
    ops.trace.check(as_cond(unwrap(holds)), ValueError, problem)


def only(**is_default: bool) -> None:
    """For the options that are translated only at their usual values."""
    if not all(is_default.values()):
        raise Untranslatable


CONVERSIONS: dict[str, Callable[[Operators, Any], Any]] = {
    "Tensor": tensor,
    "Operand": operand,
    "Axis": _axis,
    "Int": integer,
    "Shape": shape,
    "DType": lambda _, dtype: np.dtype(dtype),
    "bool": lambda _, flag: bool(flag),
}
