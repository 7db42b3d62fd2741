"""Joining, repeating, padding and shuffling: ops that copy entries to new places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Int,
    Ints,
    Number,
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
from anyshape._compiler.frontends.torch.lowering.ops.views import diagonal, require_plain_storage
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.recipes.padding import PadMode
from anyshape._compiler.ir.sizes import ceil_div, eq, maximum, product, size

_PAD_MODES: dict[str, PadMode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@lowers("cat concat concatenate")
def cat(cx: Context, tensors: Sequence[TorchValue], dim: int = 0) -> TorchValue:
    if not tensors:
        reject(cx, "cannot concatenate no tensors")
    dtype, rank = reduce(torch.promote_types, (x.dtype for x in tensors)), max(x.rank for x in tensors)
    if not rank:
        reject(cx, "cannot concatenate 0-d tensors")
    for x in tensors:  # an empty vector joins anything
        if x.rank == 1 < rank:
            cx.b.require(eq(x.shape[0], 0), f"cannot concatenate a vector with a tensor of rank {rank}")
    kept = [x.to(dtype) for x in tensors if x.rank != 1 or rank == 1]
    if all(x.shape == (size(0),) for x in kept):
        return kept[0]
    return kept[0].like(cx.b.concat([x.value for x in kept], axis_of(kept[0], dim)))


@lowers("stack")
def stack(cx: Context, tensors: Sequence[TorchValue], dim: int = 0) -> TorchValue:
    return cat(cx, [x.unsqueeze(axis_of(x, dim, 1)) for x in tensors], dim)


@lowers("_chunk_cat")
def chunk_cat(cx: Context, tensors: Sequence[TorchValue], dim: int, num_chunks: int) -> TorchValue:
    """Each tensor is padded and cut into that many rows from `dim` on, and the rows are joined."""
    axis, rows = axis_of(tensors[0], dim), []
    for x in tensors:
        cx.b.require(x.elements > 0, "_chunk_cat takes no empty tensors")
        each = ceil_div(x.shape[axis], num_chunks)
        padded = constant_pad(cx, x, [0, 0] * (x.rank - axis - 1) + [0, each * num_chunks - x.shape[axis]])
        rows.append(padded.reshape(*x.shape[:axis], num_chunks, each * product(x.shape[axis + 1 :])))
    return cat(cx, rows, -1)


def _at_least(x: TorchValue, rank: int) -> TorchValue:
    while x.rank < rank:
        x = x.unsqueeze(0 if x.rank < 2 else -1)
    return x


def _raise_rank(rank: int) -> None:
    @lowers(
        f"atleast_{rank}d torch.atleast_{rank}d",
        lambda *tensors: "view" if len(tensors) == 1 and isinstance(tensors[0], TorchValue) else "never",
    )
    def lowering(cx: Context, *tensors: Any) -> Any:
        raised = tuple(_at_least(x, rank) for x in spread_out(tensors))
        return raised[0] if len(tensors) == 1 and isinstance(tensors[0], TorchValue) else raised


for _rank in (1, 2, 3):
    _raise_rank(_rank)
lowers("hstack")(lambda cx, tensors: cat(cx, list(map(with_a_dim, tensors)), int(tensors[0].rank > 1)))
lowers("vstack row_stack")(lambda cx, tensors: cat(cx, [_at_least(x, 2) for x in tensors]))
lowers("dstack")(lambda cx, tensors: cat(cx, [_at_least(x, 3) for x in tensors], 2))
lowers("column_stack")(lambda cx, tensors: cat(cx, [x if x.rank > 1 else x.along(0, 2) for x in tensors], 1))


@lowers("broadcast_tensors torch.broadcast_tensors")
def broadcast_tensors(cx: Context, *tensors: Any) -> tuple[TorchValue, ...]:
    listed = spread_out(tensors)
    return tuple(x.like(value) for x, value in zip(listed, cx.b.broadcast_all(*(x.value for x in listed))))


@lowers("meshgrid torch.meshgrid")
def meshgrid(cx: Context, *tensors: Any, indexing: str | None = None) -> tuple[TorchValue, ...]:
    listed = spread_out(tensors)
    axes = list(range(len(listed)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return broadcast_tensors(cx, [x.along(axis, len(axes)) for x, axis in zip(listed, axes)])


@lowers("cartesian_prod torch.cartesian_prod")
def cartesian_product(cx: Context, *tensors: Any) -> TorchValue:
    columns = [flat(x) for x in meshgrid(cx, *tensors)]
    return columns[0] if len(columns) == 1 else stack(cx, columns, 1)


@lowers("block_diag torch.block_diag")
def block_diagonal(cx: Context, *tensors: Any) -> TorchValue:
    blocks = [_at_least(x, 2) for x in spread_out(tensors)]
    widths = [x.shape[1] for x in blocks]
    return cat(cx, [constant_pad(cx, x, [sum(widths[:n]), sum(widths[n + 1 :])]) for n, x in enumerate(blocks)])


@lowers("repeat")
def repeat(cx: Context, input: TorchValue, *counts: Ints, repeats: Ints | None = None) -> TorchValue:
    listed = sizes_of(spread_out(counts, repeats))
    if len(listed) < input.rank:
        reject(cx, f"repeat needs a count for each of {input.rank} dims")
    return input.like(recipes.tile(cx.b, input.reshape(*[1] * (len(listed) - input.rank), *input.shape).value, listed))


@lowers("tile")
def tile(cx: Context, input: TorchValue, *counts: Ints, dims: Ints | None = None) -> TorchValue:
    listed = spread_out(counts, dims)
    return repeat(cx, input, [1] * (input.rank - len(listed)) + listed)


@lowers("repeat_interleave")
def repeat_interleave(
    cx: Context,
    input: TorchValue,
    repeats: Int | None = None,
    dim: int | None = None,
    *,
    output_size: Int | None = None,
) -> TorchValue:
    if repeats is None:
        return repeat_interleave(cx, cx.iota(input.shape[0]).to(input.dtype), input, output_size=output_size)
    x, axis = (flat(input), 0) if dim is None else (input, axis_of(input, dim))
    if not isinstance(repeats, TorchValue) or repeats.elements == 1:
        count = size_of(repeats)
        return x.like(recipes.repeat_each(cx.b, x.value, [count if n == axis else 1 for n in range(x.rank)]))
    counts = repeats.to(torch.int64).broadcast([x.shape[axis]])
    cx.b.require(size_of(counts.reduce("min", 0)) >= 0, "cannot repeat an entry a negative number of times")
    total = maximum(size_of(counts.sum(0)), 0)
    if output_size is not None:
        cx.b.require(eq(total, size_of(output_size)), "the repeats sum to ", total, ", not ", size_of(output_size))
        total = size_of(output_size)
    # Each run's end is marked, so the marks up to a position count the runs before it.
    marks = cx.b.scatter(cx.full([total + 1], 0).value, 0, [counts.scan("add", 0).value], cx.full([], 1).value, "add")
    return x.gather(axis, cx.tensor(marks).slice(0, 0, total).scan("add", 0))


@lowers("flip")
def flip(cx: Context, input: TorchValue, *axes: Dims, dims: Dims = None) -> TorchValue:
    listed = [axis_of(input, dim) for dim in spread_out(axes, dims)]
    return input.like(recipes.flip(cx.b, input.value, listed if input.rank else []))


lowers("fliplr")(lambda cx, input: flip(cx, input, 1))
lowers("flipud Tensor.__reversed__")(lambda cx, input: flip(cx, input, 0))


@lowers("rot90")
def rotate(cx: Context, input: TorchValue, k: int = 1, dims: Sequence[int] = (0, 1)) -> TorchValue:
    flipped = flip(cx, input, [[], [dims[1]], list(dims), [dims[0]]][k % 4])
    return flipped.swap_axes(*dims) if k % 2 else flipped


@lowers("roll")
def roll(cx: Context, input: TorchValue, shifts: Ints, dims: Dims = ()) -> TorchValue:
    if dims is None or not as_list(dims):
        return roll(cx, flat(input), shifts, 0).reshape(*input.shape)
    for shift, dim in zip(sizes_of(shifts), as_list(dims), strict=True):
        input = input.like(recipes.roll(cx.b, input.value, axis_of(input, dim), shift))
    return input


def _spectrum_shift(direction: int) -> Callable[..., TorchValue]:
    def shift(cx: Context, input: TorchValue, dim: Dims = None) -> TorchValue:
        axes = list(range(input.rank)) if dim is None else as_list(dim)
        return roll(cx, input, [input.shape[axis] // 2 * direction for axis in axes], axes) if axes else input

    return shift


lowers("fft_fftshift")(_spectrum_shift(1))
lowers("fft_ifftshift")(_spectrum_shift(-1))


@lowers("pad F.pad")
def pad(cx: Context, input: TorchValue, pad: Ints, mode: str = "constant", value: Number | None = None) -> TorchValue:
    amounts = sizes_of(pad)
    if len(amounts) % 2 or len(amounts) > 2 * input.rank:
        reject(cx, f"{len(amounts)} pad amounts do not fit a tensor of rank {input.rank}")
    amounts += [size(0)] * (2 * input.rank - len(amounts))
    low, high = amounts[-2::-2], amounts[::-2]
    for length, before, after in zip(input.shape, low, high):
        message = (f"cannot {mode}-pad a dim of size ", length, " by ", before, " and ", after)
        if mode == "constant":
            cx.b.require(length >= maximum(-before, 0) + maximum(-after, 0), *message)
        elif (before != 0 or after != 0) and mode != "replicate":
            cx.b.require(maximum(before, after) <= (length - 1 if mode == "reflect" else length), *message)
    if mode == "circular":  # which crops first
        input = constant_pad(cx, input, [-maximum(-amount, 0) for amount in amounts])
        low, high = ([maximum(amount, 0) for amount in side] for side in (low, high))
    fill = as_tensor(cx.b, 0 if value is None else value, input.dtype)
    return input.like(recipes.pad(cx.b, input.value, low, high, _PAD_MODES[mode], fill.value))


_pad = pad


@lowers("constant_pad_nd")
def constant_pad(cx: Context, input: TorchValue, pad: Ints, value: Number = 0) -> TorchValue:
    return _pad(cx, input, pad, "constant", value)


lowers("reflection_pad1d reflection_pad2d reflection_pad3d")(
    lambda cx, input, padding: pad(cx, input, padding, "reflect")
)
lowers("replication_pad1d replication_pad2d replication_pad3d")(
    lambda cx, input, padding: pad(cx, input, padding, "replicate")
)
lowers("tril")(
    lambda cx, input, diagonal=0: input.like(recipes.triangle(cx.b, input.value, size_of(diagonal), upper=False))
)
lowers("triu")(
    lambda cx, input, diagonal=0: input.like(recipes.triangle(cx.b, input.value, size_of(diagonal), upper=True))
)


@lowers("diag_embed")
def diagonal_embed(cx: Context, input: TorchValue, offset: Int = 0, dim1: int = -2, dim2: int = -1) -> TorchValue:
    shift = size_of(offset)
    rows = constant_pad(cx, input, [maximum(-shift, 0), maximum(shift, 0)])
    place = cx.iota(rows.shape[-1])
    matrices = (
        (place.unsqueeze(1) + shift)
        .eq(place)
        .choose(rows.unsqueeze(-1), input.like(as_tensor(cx.b, 0, input.dtype).value))
    )
    first, second = axis_of(matrices, dim1), axis_of(matrices, dim2)
    rest = iter(range(input.rank - 1))
    return matrices.permute(*(-2 if n == first else -1 if n == second else next(rest) for n in range(matrices.rank)))


_diagonal = diagonal
lowers("diag")(lambda cx, input, diagonal=0: (diagonal_embed if input.rank == 1 else _diagonal)(cx, input, diagonal))
lowers("diagflat")(lambda cx, input, offset=0: diagonal_embed(cx, flat(input), offset))


def _divided(cx: Context, x: TorchValue, axis: int, factor: int) -> Any:
    cx.b.require(eq(x.shape[axis] % factor, 0), "a dim of size ", x.shape[axis], f" does not divide by {factor}")
    return x.shape[axis] // factor


@lowers("pixel_shuffle")
def pixel_shuffle(cx: Context, input: TorchValue, upscale_factor: int) -> TorchValue:
    *batch, _, height, width = input.shape
    channels = _divided(cx, input, -3, upscale_factor**2)
    blocks = input.reshape(*batch, channels, upscale_factor, upscale_factor, height, width)
    blocks = blocks.permute(*range(input.rank - 2), -2, -4, -1, -3)
    return blocks.reshape(*batch, channels, height * upscale_factor, width * upscale_factor)


@lowers("pixel_unshuffle")
def pixel_unshuffle(cx: Context, input: TorchValue, downscale_factor: int) -> TorchValue:
    height, width = (_divided(cx, input, axis, downscale_factor) for axis in (-2, -1))
    blocks = input.reshape(*input.shape[:-2], height, downscale_factor, width, downscale_factor)
    blocks = blocks.permute(*range(input.rank - 2), -3, -1, -4, -2)
    return blocks.reshape(*input.shape[:-3], input.shape[-3] * downscale_factor**2, height, width)


@lowers("channel_shuffle native_channel_shuffle")
def channel_shuffle(cx: Context, input: TorchValue, groups: int) -> TorchValue:
    grouped = input.reshape(input.shape[0], groups, _divided(cx, input, 1, groups), *input.shape[2:])
    return grouped.swap_axes(1, 2).reshape(*input.shape)


@lowers("resize")
def resize(cx: Context, input: TorchValue, *dims: Ints, size: Ints | None = None) -> TorchValue:
    require_plain_storage(input)
    shape = cx.full(sizes_of(spread_out(dims, size)), 0).shape
    return constant_pad(cx, flat(input), [0, product(shape) - input.elements]).reshape(*shape)


lowers("resize_")(lambda cx, input, *dims, **named: cx.write(input, resize(cx, input, *dims, **named)))
lowers("resize_as_")(lambda cx, input, the_template: cx.write(input, resize(cx, input, the_template.shape)))


@lowers("fill_diagonal")
def fill_diagonal(cx: Context, input: TorchValue, fill_value: Number, wrap: bool = False) -> TorchValue:
    row, *others = (cx.iota(length, axis, input.rank) for axis, length in enumerate(input.shape))
    if wrap and input.rank == 2:
        row = row.apply("rem", row, input.shape[1] + 1)
    return reduce(and_, map(row.eq, others)).choose(as_tensor(cx.b, fill_value, input.dtype), input)
