"""Subscripts, and the functions that pick entries."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    Operand,
    Shape,
    along,
    dtype_of,
    integer,
    is_scalar,
    on_axis,
    only,
    promoted,
    require,
    tensor,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_operand, kind_of
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.lowering import TorchValue, lower


def flipped(ops: Operators, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """As `torch.flip`, but a view, as in numpy."""
    if not axes:
        return x
    view, trace = ops.lift(x).view_of, ops.trace

    def take(base: TorchValue) -> TorchValue:
        return lower(trace.cx, torch.flip, (base, axes), {}).result

    def strides() -> Any:
        return view.strides and tuple(-step if axis in axes else step for axis, step in enumerate(view.strides))

    value = view.read()
    result = trace.once(("flip", value.value, axes), lambda: take(value))
    return Traced(replace(view.derived(result, take, strides), narrowings=view.narrowings))


def _item(ops: Operators, item: Any) -> Any:
    """None, an ellipsis, a slice, an int, or a tensor of indices or of flags."""
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        return slice(*(None if x is None else integer(ops, x) for x in (item.start, item.stop, item.step)))
    if is_operand(item):
        only(item=kind_of(item) is not bool)
        return integer(ops, item)
    if isinstance(item, Tensor) and type(item) is not Array and item.numel() == 1:
        return integer(ops, item.item())  # numpy asks a tensor for its `__index__` first
    index = tensor(ops, item, np.int64 if isinstance(item, list | tuple) and not item else None)
    only(item=dtype_of(index).kind in ("iub" if index.ndim else "iu"))
    return index if index.dtype == torch.bool else index.long()


def _as_in_torch(ops: Operators, x: Tensor, key: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """A view and a subscript that mean to torch what these mean to numpy."""
    items = [_item(ops, item) for item in (key if isinstance(key, tuple) else (key,))]
    spans = [item.ndim if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    only(key=sum(spans) <= x.ndim)
    has_arrays = any(isinstance(item, Tensor) and item.ndim for item in items)
    axis, backward = 0, []
    for place, (item, span) in enumerate(zip(items, spans)):
        if isinstance(item, slice) and item.step is not None and item.step < 0:
            backward.append(axis)
            start, stop = (None if end is None else -1 - end for end in (item.start, item.stop))
            items[place] = slice(start, stop, -item.step)
        elif has_arrays and is_scalar(item):  # it counts as an array in deciding where the picked axes go
            items[place] = tensor(ops, item).reshape(1)
        axis += x.ndim - sum(spans) if item is ... else span
    return flipped(ops, x, tuple(backward)), tuple(items)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == torch.bool


@translates(np.ndarray.__getitem__)
def get_item(ops: Operators, a: Tensor, key: Any) -> Tensor:
    view, items = _as_in_torch(ops, a, key)
    found = ops.call(Tensor.__getitem__, (view, items), {})
    if any(isinstance(item, Tensor) and not item.ndim for item in items):
        return found.clone()
    return Array(found.view_of) if any(item is ... for item in items) else found


@translates(np.ndarray.__setitem__, writes=True)
def set_item(ops: Operators, a: Tensor, key: Any, value: Any) -> None:
    ops.call(Tensor.__setitem__, (*_as_in_torch(ops, a, key), tensor(ops, value, dtype_of(a))), {})


@translates(np.ndarray.fill, writes=True)
def fill(ops: Operators, a: Tensor, value: Any) -> None:
    set_item(ops, a, ..., value)


@translates(np.fill_diagonal, writes=True)
def fill_diagonal(ops: Operators, a: Tensor, val: Any) -> None:
    only(a=a.ndim == 2, val=is_scalar(val))
    set_item(ops, a.diagonal(), ..., val)


@translates(np.ufunc.at, writes=True)
def add_at(ops: Operators, ufunc: np.ufunc, a: Tensor, indices: Any, b: Operand) -> None:
    items = [_item(ops, item) for item in (indices if isinstance(indices, tuple) else (indices,))]
    target, values = promoted(ops, a, b)
    only(ufunc=ufunc is np.add, b=target is a, indices=all(isinstance(item, Tensor) for item in items))
    a.index_put_(tuple(items), values, accumulate=True)


@translates(np.ndarray.item)
def item(ops: Operators, a: Tensor) -> Any:
    return a.item()


@translates(np.ndarray.tolist)
def to_list(ops: Operators, a: Tensor) -> Any:
    return a.tolist()


@translates(np.take, np.ndarray.take)
def take(ops: Operators, a: Tensor, indices: Tensor, axis: Axis = None) -> Tensor:
    a, axis = along(a, axis)
    return on_axis(a, axis, indices.long()).clone()


@translates(np.take_along_axis)
def take_along_axis(ops: Operators, arr: Tensor, indices: Tensor, axis: Axis = -1) -> Tensor:
    arr, axis = along(arr, axis)
    only(indices=indices.ndim == arr.ndim)
    places = [torch.arange(n)[(..., *[None] * (arr.ndim - 1 - other))] for other, n in enumerate(arr.shape)]
    return arr[(*places[:axis], indices.long(), *places[axis + 1 :])]


@translates(np.delete)
def delete(ops: Operators, arr: Tensor, obj: Any, axis: Axis = None) -> Tensor:
    arr, axis = along(arr, axis)
    is_kept = torch.ones(arr.shape[axis], dtype=torch.bool)
    set_item(ops, is_kept, obj if isinstance(obj, slice) else Array(ops.lift(tensor(ops, obj)).view_of), False)
    return on_axis(arr, axis, is_kept)


@translates(np.diagonal, np.ndarray.diagonal)
def diagonal(ops: Operators, a: Tensor, offset: Axis = 0, axis1: Axis = 0, axis2: Axis = 1) -> Tensor:
    return a.diagonal(offset, axis1, axis2)


@translates(np.nonzero, np.ndarray.nonzero)
def nonzero(ops: Operators, a: Tensor) -> tuple[Tensor, ...]:
    return a.nonzero().unbind(1)


@translates(np.flatnonzero)
def flat_nonzero(ops: Operators, a: Tensor) -> Tensor:
    return a.reshape(-1).nonzero()[:, 0]


@translates(np.argwhere)
def argwhere(ops: Operators, a: Tensor) -> Tensor:
    return a.nonzero()


@translates(np.unravel_index)
def unravel_index(ops: Operators, indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    rest = indices.long()
    found: list[Tensor] = []
    for dim in reversed(shape):
        found.insert(0, rest % dim)
        rest = rest // dim
    require(ops, (rest == 0).all().item(), "an index is out of bounds for the shape")
    return tuple(found)
