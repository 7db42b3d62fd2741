"""Cutting a tensor into several views."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from anyshape._compiler.frontends.torch.lowering.arguments import Int, Ints, axis_of, entries, reject, size_of, sizes_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.views import slice_dim
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.sizes import Size, ceil_div, eq, maximum, minimum, select, size


def _pieces(x: TorchValue, axis: int, lengths: Sequence[Size]) -> tuple[TorchValue, ...]:
    return tuple(x.slice(axis, start, n) for start, n in zip(accumulate(lengths, initial=size(0)), lengths))


def _even_pieces(cx: Context, x: TorchValue, axis: int, length: Size, if_empty: int) -> tuple[TorchValue, ...]:
    whole = x.shape[axis]
    exact = whole.exact_quotient(length)
    count = cx.count(select(eq(whole, 0), if_empty, ceil_div(whole, maximum(length, 1)) if exact is None else exact))
    return _pieces(x, axis, [length] * (count - 1) + [whole - length * (count - 1)])


@lowers("split_with_sizes unsafe_split_with_sizes", "view")
def split_with_sizes(cx: Context, input: TorchValue, split_sizes: Ints, dim: int = 0) -> tuple[TorchValue, ...]:
    axis, lengths = axis_of(input, dim), sizes_of(split_sizes)
    for length in lengths:
        cx.b.require(length >= 0, "cannot split off ", length, " entries")
    total = sum(lengths, size(0))
    cx.b.require(
        eq(total, input.shape[axis]), "pieces that sum to ", total, " cannot split a dim of size ", input.shape[axis]
    )
    return _pieces(input, axis, lengths)


@lowers("split unsafe_split Tensor.split", "view")
def split(cx: Context, input: TorchValue, split_size: Ints, dim: int = 0) -> tuple[TorchValue, ...]:
    if isinstance(split_size, Sequence):
        return split_with_sizes(cx, input, split_size, dim)
    axis, length = axis_of(input, dim), size_of(split_size)
    cx.b.require((length > 0) | (eq(length, 0) & eq(input.shape[axis], 0)), "cannot split into pieces of ", length)
    return _even_pieces(cx, input, axis, length, 1)


@lowers("torch.split", "view")
def split_either(cx: Context, tensor: TorchValue, split_size_or_sections: Ints, dim: int = 0) -> tuple[TorchValue, ...]:
    return split(cx, tensor, split_size_or_sections, dim)


@lowers("chunk unsafe_chunk", "view")
def chunk(cx: Context, input: TorchValue, chunks: Int, dim: int = 0) -> tuple[TorchValue, ...]:
    axis, count = axis_of(input, dim), cx.count(size_of(chunks))
    if count < 1:
        reject(cx, f"cannot cut a tensor into {count} chunks")
    return _even_pieces(cx, input, axis, ceil_div(input.shape[axis], count), count)


@lowers("tensor_split", "view")
def tensor_split(
    cx: Context,
    input: TorchValue,
    indices_or_sections: Ints | None = None,
    dim: int = 0,
    *,
    indices: Ints | None = None,
    sections: Int | None = None,
) -> tuple[TorchValue, ...]:
    axis, cuts = axis_of(input, dim), next(x for x in (indices_or_sections, indices, sections) if x is not None)
    if isinstance(cuts, TorchValue) and cuts.rank:
        cuts = list(map(size_of, entries(cx, cuts)))
    if isinstance(cuts, Sequence):
        return tuple(slice_dim(cx, input, axis, *ends) for ends in pairwise([None, *cuts, None]))
    count, whole = cx.count(size_of(cuts)), input.shape[axis]
    starts = [n * (whole // count) + minimum(whole % count, n) for n in range(count)]
    return tuple(input.slice(axis, start, end - start) for start, end in pairwise([*starts, whole]))


def _split_evenly(cx: Context, x: TorchValue, cuts: Ints, axis: int) -> tuple[TorchValue, ...]:
    if not isinstance(cuts, Sequence):
        cx.b.require(
            eq(x.shape[axis] % size_of(cuts), 0), "a dim of size ", x.shape[axis], " does not divide by ", size_of(cuts)
        )
    return tensor_split(cx, x, cuts, axis)


lowers("vsplit", "view")(lambda cx, input, sections: _split_evenly(cx, input, sections, 0))
lowers("hsplit", "view")(lambda cx, input, sections: _split_evenly(cx, input, sections, min(input.rank - 1, 1)))
lowers("dsplit", "view")(lambda cx, input, sections: _split_evenly(cx, input, sections, 2))


@lowers("unbind", "view")
def unbind(cx: Context, input: TorchValue, dim: int = 0) -> tuple[TorchValue, ...]:
    axis = axis_of(input, dim)
    return tuple(input.pick(axis, n) for n in range(cx.count(input.shape[axis])))
