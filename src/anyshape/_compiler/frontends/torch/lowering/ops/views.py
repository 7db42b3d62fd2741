"""Ops whose result is a view of their argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Int,
    Ints,
    as_list,
    axis_of,
    flat,
    reject,
    size_of,
    sizes_of,
    spread_out,
    with_a_dim,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, graph_dtype
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, ops
from anyshape._compiler.ir.sizes import Size, any_of, eq, maximum, minimum, product, select


@lowers("reshape", "if_possible")
def reshape(cx: Context, input: TorchValue, *dims: Ints, shape: Ints | None = None) -> TorchValue:
    target = sizes_of(spread_out(dims, shape))
    if target.count(-1) > 1:  # type: ignore[arg-type]
        reject(cx, "only one dim of a reshape can be -1")
    for dim in target:
        if dim != -1:
            cx.b.require(dim >= 0, "cannot reshape to a dim of ", dim)
    return input.reshape(*target)


@lowers("view _unsafe_view", "view")
def view(
    cx: Context, input: TorchValue, *dims: Any, size: Ints | None = None, dtype: torch.dtype | None = None
) -> TorchValue:
    if dims and isinstance(dims[0], torch.dtype):
        dtype = dims[0]
    if dtype is None:
        return reshape(cx, input, *dims, shape=size)
    if dtype == input.dtype:
        return input.like(input.value)
    if (
        not input.dtype.itemsize == input.value.dtype.bytes == dtype.itemsize == graph_dtype(dtype).bytes
        or dtype == torch.bool
    ):
        raise Unsupported(f"viewing {input.dtype} as {dtype}")
    return cx.tensor(cx.b.emit(ops.Cast(graph_dtype(dtype), bitwise=True), input.value))


lowers("view_as", "view")(lambda cx, input, other: input.reshape(*other.shape))
lowers("reshape_as", "if_possible")(lambda cx, input, other: input.reshape(*other.shape))
lowers("_reshape_alias", "view")(lambda cx, input, size, stride: reshape(cx, input, size))
lowers("ravel", "if_possible")(lambda cx, input: flat(input))


@lowers("flatten", "if_possible")
def flatten(cx: Context, input: TorchValue, start_dim: int = 0, end_dim: int = -1) -> TorchValue:
    start, end, shape = axis_of(input, start_dim), axis_of(input, end_dim) + 1, input.shape
    if start >= end:
        reject(cx, "flatten's start_dim comes after its end_dim")
    return input.reshape(*shape[:start], product(shape[start:end]), *shape[end:])


@lowers("unflatten Tensor.unflatten", "view")
def unflatten(cx: Context, input: TorchValue, dim: int, sizes: Ints) -> TorchValue:
    axis, parts = axis_of(input, dim), sizes_of(sizes)
    length, known = input.shape[axis], product(part for part in parts if part != -1)
    if -1 in parts:
        cx.b.require(known > 0, "cannot infer a dim beside one of size 0")
        parts = [length // known if part == -1 else part for part in parts]
    cx.b.require(
        eq(product(parts), length), "cannot unflatten a dim of size ", length, " into ", product(parts), " entries"
    )
    return reshape(cx, input, [*input.shape[:axis], *parts, *input.shape[axis + 1 :]])


@lowers("squeeze", "view")
def squeeze(cx: Context, input: TorchValue, *dims: Dims, dim: Dims = None) -> TorchValue:
    axes = [axis_of(input, each) for each in spread_out(dims, dim)] if dims or dim is not None else range(input.rank)
    kept = [n for axis, n in enumerate(input.shape) if axis not in axes or not cx.decide(eq(n, 1))]
    return input.like(cx.b.emit(ops.Reshape(tuple(kept)), input.value) if len(kept) < input.rank else input.value)


lowers("unsqueeze", "view")(lambda cx, input, dim: input.unsqueeze(axis_of(input, dim, 1)))


@lowers("permute", "view")
def permute(cx: Context, input: TorchValue, *order: Dims, dims: Dims = None) -> TorchValue:
    axes = [axis_of(input, dim) for dim in spread_out(order, dims)]
    if sorted(axes) != list(range(input.rank)):
        reject(cx, f"{axes} is not a permutation of {input.rank} dims")
    return input.permute(*axes)


@lowers("transpose swapdims", "view")
def transpose(cx: Context, input: TorchValue, dim0: int, dim1: int) -> TorchValue:
    return input.swap_axes(axis_of(input, dim0), axis_of(input, dim1)) if input.rank else input.permute()


lowers("swapaxes", "view")(lambda cx, input, axis0, axis1: transpose(cx, input, axis0, axis1))
for _names in ("t numpy_T Tensor.T", "matrix_H Tensor.H"):  # apart, since they differ on complex tensors
    lowers(_names, "view")(lambda cx, input: input.permute(*reversed(range(input.rank))))
for _names in ("mT Tensor.mT", "mH adjoint Tensor.mH"):
    lowers(_names, "view")(lambda cx, input: transpose(cx, input, -2, -1))


@lowers("movedim moveaxis", "view")
def move_dims(cx: Context, input: TorchValue, source: Dims, destination: Dims) -> TorchValue:
    placed = {
        axis_of(input, to): axis_of(input, dim) for dim, to in zip(as_list(source), as_list(destination), strict=True)
    }
    rest = (axis for axis in range(input.rank) if axis not in placed.values())
    return input.permute(*(placed[axis] if axis in placed else next(rest) for axis in range(input.rank)))


@lowers("expand broadcast_to", "view")
def expand(cx: Context, input: TorchValue, *dims: Ints, size: Ints | None = None, implicit: bool = False) -> TorchValue:
    target = sizes_of(spread_out(dims, size))
    added = len(target) - input.rank
    return cx.full(
        [input.shape[n - added] if dim == -1 and n >= added >= 0 else dim for n, dim in enumerate(target)], input
    )


lowers("expand_as", "view")(lambda cx, input, other: input.broadcast(other.shape))


@lowers("slice", "view")
def slice_dim(
    cx: Context, input: TorchValue, dim: int = 0, start: Int | None = None, end: Int | None = None, step: Int = 1
) -> TorchValue:
    first, last = (None if x is None else size_of(x) for x in (start, end))
    stride = size_of(step)
    cx.b.require(stride > 0, "a slice's step must be positive, not ", stride)
    return input.like(recipes.slice_axis(cx.b, input.value, axis_of(input, dim), first, last, stride))


@lowers("select", "view")
def select_entry(cx: Context, input: TorchValue, dim: int, index: Int) -> TorchValue:
    if not input.rank:
        reject(cx, "cannot index a 0-d tensor")
    axis = axis_of(input, dim)
    return input.pick(axis, recipes.wrap_position(cx.b, size_of(index), input.shape[axis]))


@lowers("narrow", "view")
def narrow(cx: Context, input: TorchValue, dim: int, start: Int, length: Int) -> TorchValue:
    axis, given, count = axis_of(input, dim), size_of(start), size_of(length)
    whole = input.shape[axis]
    first = cx.b.facts.simplify(select(given < 0, given + whole, given))
    message = ("cannot take ", count, " entries from position ", given, " of a dim of size ", whole)
    cx.b.require((first >= 0) & (first <= whole), *message)  # apart, since eager raises another type of error
    cx.b.require((count >= 0) & (first + count <= whole), *message)
    return input.slice(axis, first, count)


@lowers("unfold", "view")
def unfold(cx: Context, input: TorchValue, dimension: int, size: Int, step: Int) -> TorchValue:
    x, axis, window, stride = with_a_dim(input), axis_of(input, dimension), size_of(size), size_of(step)
    message = ("cannot unfold a dim of size ", x.shape[axis], " into windows of ", window, " in steps of ", stride)
    cx.b.require((window >= 0) & (window <= x.shape[axis]) & (stride > 0), *message)
    return x.like(cx.b.emit(ops.Unfold(axis, window, stride), x.value)) if input.rank else x.slice(0, 0, window)


@lowers("diagonal", "view")
def diagonal(cx: Context, input: TorchValue, offset: Int = 0, dim1: int = 0, dim2: int = 1) -> TorchValue:
    first, second, shift = axis_of(input, dim1), axis_of(input, dim2), size_of(offset)
    if first == second:
        reject(cx, "a diagonal needs two different dims")
    x = input.permute(*(axis for axis in range(input.rank) if axis not in (first, second)), first, second)
    row, column = maximum(-shift, 0), maximum(shift, 0)
    place = cx.iota(maximum(minimum(x.shape[-2] - row, x.shape[-1] - column), 0))
    return x.gather(-2, place + row, place + column)


lowers("linalg_diagonal", "view")(lambda cx, A, *, offset=0, dim1=-2, dim2=-1: diagonal(cx, A, offset, dim1, dim2))


def require_plain_storage(input: TorchValue) -> None:
    """The graph has no strides, so ops that expose them take only tensors that PyTorch lays out in row-major order."""
    value = input.value
    while isinstance(value.op, ops.Reshape):
        (value,) = value.inputs
    if isinstance(value.op, ops.Slice | ops.Broadcast | ops.Unfold) or _may_be_permuted(value):
        raise Unsupported("strides of a tensor that may not be contiguous")


def _may_be_permuted(value: Value) -> bool:
    """Most ops hand the order of their argument's strides on to their result."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if (
            value not in seen
            and sum(dim != 1 for dim in value.shape) > 1
            and not isinstance(value.op, ops.MatMul | ops.Reduce)
        ):
            if isinstance(value.op, ops.Transpose):
                return True
            seen.add(value)
            pending += value.inputs
    return False


@lowers("as_strided", "view")
def as_strided(
    cx: Context, input: TorchValue, size: Sequence[Int], stride: Sequence[Int], storage_offset: Int | None = None
) -> TorchValue:
    """The graph has no strides. The front end, which knows eager's, passes only a whole contiguous storage."""
    shape, steps = sizes_of(size), sizes_of(stride)
    first = size_of(0 if storage_offset is None else storage_offset)
    last = sum(((dim - 1) * step for dim, step in zip(shape, steps, strict=True)), first)
    if (
        first == 0
        and product(shape) == input.elements
        and all(dim == 1 or step == product(shape[axis + 1 :]) for axis, (dim, step) in enumerate(zip(shape, steps)))
    ):
        return input.reshape(*shape)
    cx.b.require(minimum(first, *shape, *steps) >= 0, "as_strided takes no negative sizes, strides or offset")
    cx.b.require((last < input.elements) | any_of(eq(dim, 0) for dim in shape), "as_strided reaches beyond its tensor")
    places = cx.full([], first)
    for axis, (dim, step) in enumerate(zip(shape, steps)):
        places = places + cx.iota(dim, axis, len(shape)) * step
    return flat(input).gather(0, places)


@lowers("sym_stride")
def stride_of(cx: Context, input: TorchValue, dim: int) -> Size:
    require_plain_storage(input)
    return product(maximum(n, 1) for n in input.shape[axis_of(input, dim) + 1 :])


@lowers("sym_storage_offset")
def storage_offset_of(cx: Context, input: TorchValue) -> int:
    require_plain_storage(input)
    return 0


@lowers("sym_is_contiguous")
def is_contiguous(cx: Context, input: TorchValue, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
    if memory_format != torch.contiguous_format:
        raise Unsupported(f"asking whether a tensor is in {memory_format}")
    require_plain_storage(input)
    return True
