"""Functions that move entries about: reshaping, joining, splitting and padding."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.creation import arange
from anyshape._compiler.frontends.torch.capture.arrays.indexing import flipped
from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    DType,
    Int,
    Operand,
    Shape,
    along,
    axes_of,
    dtype_of,
    each,
    integer,
    is_scalar,
    larger,
    listed,
    on_axis,
    only,
    operand,
    promoted,
    require,
    shape,
    tensor,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import specialized
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


@translates(np.shape, np.ndarray.shape)
def shape_of(ops: Operators, a: Tensor) -> tuple[Any, ...]:
    return tuple(a.shape)


@translates(np.ndim, np.ndarray.ndim)
def rank_of(ops: Operators, a: Tensor) -> int:
    return a.ndim


@translates(np.size, np.ndarray.size)
def size_of(ops: Operators, a: Tensor, axis: Axis = None) -> Any:
    return a.numel() if axis is None else a.shape[axis]


translates(np.ndarray.dtype)(lambda ops, a: dtype_of(tensor(ops, a)))
translates(np.ndarray.itemsize)(lambda ops, a: dtype_of(tensor(ops, a)).itemsize)
translates(np.isscalar)(lambda ops, element: not isinstance(element, Tensor) and is_scalar(element))


@translates(np.reshape, keeps_arrays=True)
def reshape(
    ops: Operators, a: Tensor, shape: Shape | None = None, order: str = "C", *, newshape: Shape | None = None
) -> Tensor:
    dims = newshape if shape is None else shape
    only(order=order in "CF", shape=dims is not None)
    assert dims is not None
    return a.reshape(dims) if order == "C" else transpose(ops, transpose(ops, a).reshape(dims[::-1]))


@translates(np.ndarray.reshape, keeps_arrays=True)
def reshape_method(ops: Operators, a: Tensor, *dims: Any, order: str = "C") -> Tensor:
    return reshape(ops, a, shape(ops, dims[0] if len(dims) == 1 else dims), order)


@translates(np.ravel, np.ndarray.ravel)
def ravel(ops: Operators, a: Tensor, order: str = "C") -> Tensor:
    only(order=order in "CF")
    return (a if order == "C" else transpose(ops, a)).ravel()


@translates(np.ndarray.flatten)
def flatten(ops: Operators, a: Tensor, order: str = "C") -> Tensor:
    return ravel(ops, a, order).clone()


@translates(np.transpose, np.ndarray.T, keeps_arrays=True)
def transpose(ops: Operators, a: Tensor, axes: Axis = None) -> Tensor:
    return a.permute(list(reversed(range(a.ndim))) if axes is None else axes_of(a, axes))


@translates(np.ndarray.transpose, keeps_arrays=True)
def transpose_method(ops: Operators, a: Tensor, *axes: Axis) -> Tensor:
    return transpose(ops, a, axes[0] if len(axes) == 1 else axes or None)


@translates(np.swapaxes, np.ndarray.swapaxes)
def swap_axes(ops: Operators, a: Tensor, axis1: Axis, axis2: Axis) -> Tensor:
    return a.transpose(axis1, axis2)


@translates(np.moveaxis)
def move_axis(ops: Operators, a: Tensor, source: Axis, destination: Axis) -> Tensor:
    return a.movedim(source, destination)


@translates(np.expand_dims)
def expand_dims(ops: Operators, a: Tensor, axis: Axis) -> Tensor:
    axes = axis if isinstance(axis, tuple) else (axis,)
    rank = a.ndim + len(axes)
    for new in sorted(place + rank if place < 0 else place for place in axes):
        a = a.unsqueeze(new)
    return a


@translates(np.squeeze, np.ndarray.squeeze, keeps_arrays=True)
def squeeze(ops: Operators, a: Tensor, axis: Axis = None) -> Tensor:
    if axis is None:
        return a.squeeze()
    for each_axis in sorted(axes_of(a, axis), reverse=True):
        require(ops, a.shape[each_axis] == 1, "cannot squeeze out an axis whose size is not 1")
        a = a.select(each_axis, 0)
    return a


def _at_least(x: Tensor, rank: int) -> Tensor:
    if rank == 3:  # which adds its last axis at the end
        return x if x.ndim >= 3 else _at_least(x, 2)[..., None]
    return x[(None,) * (rank - x.ndim)]


translates(np.atleast_1d)(lambda ops, a: _at_least(tensor(ops, a), 1))
translates(np.atleast_2d)(lambda ops, a: _at_least(tensor(ops, a), 2))
translates(np.atleast_3d)(lambda ops, a: _at_least(tensor(ops, a), 3))


@translates(np.broadcast_to, keeps_arrays=True)
def broadcast_to(ops: Operators, array: Tensor, shape: Shape) -> Tensor:
    return array.expand(shape)


@translates(np.flip)
def flip(ops: Operators, m: Tensor, axis: Axis = None) -> Tensor:
    return flipped(ops, m, axes_of(m, axis))


translates(np.flipud)(lambda ops, m: flip(ops, tensor(ops, m), 0))
translates(np.fliplr)(lambda ops, m: flip(ops, tensor(ops, m), 1))


@translates(np.rot90)
def rotate(ops: Operators, m: Tensor, k: Int = 1, axes: Axis = (0, 1)) -> Tensor:
    for _ in range(specialized(k % 4)):
        m = flip(ops, m, axes[1]).transpose(*axes)
    return m


@translates(np.roll)
def roll(ops: Operators, a: Tensor, shift: Shape, axis: Axis = None) -> Tensor:
    if axis is None:
        return a.roll(sum(shift))
    axes = axes_of(a, axis)
    return a.roll(shift * len(axes) if len(shift) == 1 else shift, axes * len(shift) if len(axes) == 1 else axes)


@translates(np.tile, keeps_arrays=True)
def tile(ops: Operators, A: Tensor, reps: Shape) -> Tensor:
    return A.tile(reps)


@translates(np.repeat, np.ndarray.repeat)
def repeat(ops: Operators, a: Tensor, repeats: Any, axis: Axis = None) -> Tensor:
    a, axis = along(a, axis)
    counts = integer(ops, repeats) if is_scalar(repeats) else tensor(ops, repeats).long()
    return a.repeat_interleave(counts, axis)


def _joined(ops: Operators, arrays: Any, prepare: Callable[[Tensor], Tensor], axis: int, dtype: DType = None) -> Tensor:
    parts = each(ops, arrays, lambda item: prepare(tensor(ops, item, dtype)))
    return ops.call(torch.cat, (parts, axis), {})


@translates(np.concatenate)
def concatenate(ops: Operators, arrays: Any, axis: Axis = 0, *, dtype: DType = None) -> Tensor:
    return _joined(ops, arrays, lambda x: along(x, axis)[0], axis or 0, dtype)


@translates(np.append)
def append(ops: Operators, arr: Tensor, values: Tensor, axis: Axis = None) -> Tensor:
    return concatenate(ops, (arr, values), axis)


@translates(np.stack)
def stack(ops: Operators, arrays: Any, axis: Axis = 0, *, dtype: DType = None) -> Tensor:
    return ops.call(torch.stack, (each(ops, arrays, lambda item: tensor(ops, item, dtype)), axis), {})


@translates(np.hstack)
def stack_horizontally(ops: Operators, tup: Any) -> Tensor:
    ranks = set()

    def prepare(x: Tensor) -> Tensor:
        ranks.add(x.ndim)
        return x.reshape(1, -1) if x.ndim < 2 else x

    joined = _joined(ops, tup, prepare, 1)
    return joined if max(ranks) > 1 else joined[0]


translates(np.vstack)(lambda ops, tup: _joined(ops, tup, lambda x: _at_least(x, 2), 0))
translates(np.dstack)(lambda ops, tup: _joined(ops, tup, lambda x: _at_least(x, 3), 2))
translates(np.column_stack)(lambda ops, tup: _joined(ops, tup, lambda x: x if x.ndim > 1 else x.reshape(-1, 1), 1))


@translates(type(np.r_).__getitem__)
def join_by_subscript(ops: Operators, kind: Any, key: Any) -> Tensor:
    """`np.r_[...]` and `np.c_[...]`."""

    def part(item: Any) -> Operand:
        if isinstance(item, slice):
            return arange(ops, 0 if item.start is None else item.start, item.stop, item.step)
        return operand(ops, item)

    parts = promoted(ops, *map(part, key if isinstance(key, tuple) else (key,)))
    if kind is np.r_:
        return torch.cat([_at_least(x, 1) for x in parts])
    return torch.cat([x if x.ndim > 1 else x.reshape(-1, 1) for x in parts], -1)


@translates(np.array_split)
def split_unevenly(ops: Operators, ary: Tensor, indices_or_sections: Any, axis: Axis = 0) -> list[Tensor]:
    if is_scalar(indices_or_sections):
        return list(ary.tensor_split(specialized(integer(ops, indices_or_sections)), axis))
    ends = [0, *shape(ops, indices_or_sections), None]
    return [on_axis(ary, axes_of(ary, axis)[0], slice(*pair)) for pair in itertools.pairwise(ends)]


@translates(np.split)
def split(ops: Operators, ary: Tensor, indices_or_sections: Any, axis: Axis = 0) -> list[Tensor]:
    if is_scalar(indices_or_sections):
        require(ops, ary.shape[axis] % integer(ops, indices_or_sections) == 0, "the array does not split evenly")
    return split_unevenly(ops, ary, indices_or_sections, axis)


def _pairs(ops: Operators, given: Any, rank: int) -> list[list[Any]]:
    """What goes before and after each axis, as `np.pad` broadcasts it."""
    rows = listed(ops, given)
    pairs = [rows] if is_scalar(rows[0]) else [listed(ops, row) for row in rows]
    only(given=len(pairs) in (1, rank) and all(len(pair) in (1, 2) for pair in pairs))
    return [pair * (2 // len(pair)) for pair in pairs] * (rank // len(pairs))


def _source(ops: Operators, places: Tensor, length: Int, mode: str) -> Tensor:
    """The entry that a padded position repeats."""
    only(mode=mode in ("edge", "wrap", "reflect", "symmetric"))
    if mode == "edge":
        return places.clamp(0, length - 1)
    if mode == "wrap":
        return places % length
    repeats_end = int(mode == "symmetric")
    period = larger(ops, 2 * (length - 1 + repeats_end), 1)
    return torch.minimum(places % period, period - repeats_end - places % period)


@translates(np.pad)
def pad(ops: Operators, array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    only(array=array.ndim > 0)
    fills = _pairs(ops, constant_values, array.ndim)
    for axis, widths in enumerate(_pairs(ops, pad_width, array.ndim)):
        before, after = widths = shape(ops, widths)
        require(ops, (before >= 0) & (after >= 0), "a padding cannot be negative")
        if mode == "constant":
            dims = [[*array.shape[:axis], width, *array.shape[axis + 1 :]] for width in widths]
            low, high = (tensor(ops, fill, dtype_of(array)).expand(x) for fill, x in zip(fills[axis], dims))
            array = torch.cat([low, array, high], axis)
        else:
            length = array.shape[axis]
            array = array.index_select(axis, _source(ops, torch.arange(-before, length + after), length, mode))
    return array
