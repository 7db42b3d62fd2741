"""Ops that order, rank or count a tensor's values."""

from __future__ import annotations

import math
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Number,
    axis_of,
    flat,
    number,
    size_of,
    with_a_dim,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import lerp
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked, index_add
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import constant_pad
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite, is_nan
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor, promoted
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.sizes import maximum

Pair = tuple[TorchValue, TorchValue]


@lowers("topk")
def top_k(cx: Context, input: TorchValue, k: Int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    values, order = map(
        input.like, recipes.top_k(cx.b, with_a_dim(input).value, axis_of(input, dim), size_of(k), largest=largest)
    )
    return (values, order) if input.rank else (values.reshape(), order.reshape())


@lowers("sort")
def sort(
    cx: Context, input: TorchValue, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> Pair:
    return top_k(cx, input, with_a_dim(input).shape[axis_of(input, dim)], dim, descending)


lowers("argsort")(lambda cx, input, dim=-1, descending=False, stable=False: sort(cx, input, dim, descending)[1])
lowers("msort")(lambda cx, input: sort(cx, input, 0)[0])


def _ranked(cx: Context, input: TorchValue, dim: int, keepdim: bool, choose: Any) -> Pair:
    """`choose(sorted values, axis)` gives the position to take from each row, with that axis left at 1."""
    x, axis = with_a_dim(input), axis_of(input, dim)
    cx.b.require(x.shape[axis] >= 1, f"dim {axis} has no entry to choose")
    values, order = sort(cx, x, axis)
    place = as_tensor(cx.b, choose(values, axis)).broadcast(
        [1 if n == axis else length for n, length in enumerate(x.shape)]
    )
    first, second = (each.gather_along(axis, place) for each in (values, order))
    return (first, second) if keepdim and input.rank else (first.squeeze(axis), second.squeeze(axis))


@lowers("kthvalue")
def kth_value(cx: Context, input: TorchValue, k: Int, dim: int = -1, keepdim: bool = False) -> Pair:
    rank, length = size_of(k), with_a_dim(input).shape[axis_of(input, dim)]
    cx.b.require((rank >= 1) & (rank <= length), "a dim of size ", length, " has no entry of rank ", rank)
    return _ranked(cx, input, dim, keepdim, lambda values, axis: rank - 1)


def _numbers(x: TorchValue, axis: int) -> TorchValue:
    return (~is_nan(x)).to(torch.int64).sum(axis, keep=True)


def _median(name: str, skips_nan: bool) -> None:
    def middle(values: TorchValue, axis: int) -> TorchValue:
        count = _numbers(values, axis)
        half = count.apply("shr", (count - 1).clamp(0), 1)
        return half if skips_nan else (count < values.shape[axis]).choose(count, half)

    @lowers(name)
    def lowering(cx: Context, input: TorchValue, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _ranked(cx, input, dim, keepdim, middle)
        filler = math.nan if input.dtype.is_floating_point else input.value.dtype.lowest
        return _ranked(
            cx, constant_pad(cx, flat(input), [0, maximum(1 - input.elements, 0)], filler), 0, False, middle
        )[0]


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


@lowers("mode")
def mode(cx: Context, input: TorchValue, dim: int = -1, keepdim: bool = False) -> Pair:
    def end_of_longest_run(values: TorchValue, axis: int) -> TorchValue:
        place = cx.iota(values.shape[axis], axis, values.rank)
        starts = values.ne(values.gather(axis, flat(place - 1).clamp(0))).choose(place, 0).scan("max", axis)
        return cx.tensor(recipes.arg_extreme(cx.b, (place - starts).value, axis, largest=True))

    return _ranked(cx, input, dim, keepdim, end_of_longest_run)


def _quantile(name: str, skips_nan: bool) -> None:
    @lowers(name)
    def lowering(
        cx: Context,
        input: TorchValue,
        q: Number,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> TorchValue:
        shares = as_tensor(cx.b, q, input.dtype)
        valid = flat((shares >= 0) & (shares <= 1)).reduce("min", 0)
        cx.b.require(
            as_cond(number(valid)) & (input.elements >= 1), "quantile needs a tensor with entries, and q from 0 to 1"
        )
        rows = sort(cx, flat(input) if dim is None or not input.rank else input.move_axis(axis_of(input, dim), -1))[0]
        count, last = _numbers(rows, -1), rows.shape[-1] - 1
        place = flat(shares) * (count - 1).clamp(0)
        if not skips_nan:
            place = (count <= last).choose(last, place)
        below, above, nearest = (
            rows.gather_along(-1, place.map(way).to(torch.int64)) for way in ("floor", "ceil", "round")
        )
        between = lerp(cx, below, above, 0.5 if interpolation == "midpoint" else place - place.map("floor"))
        result = {"lower": below, "higher": above, "nearest": nearest}.get(interpolation, between).move_axis(-1, 0)
        reduced = range(input.rank) if dim is None else [axis_of(input, dim)]
        return result.reshape(
            *shares.shape,
            *(1 if n in reduced else length for n, length in enumerate(input.shape) if keepdim or n not in reduced),
        )


_quantile("quantile", skips_nan=False)
_quantile("nanquantile", skips_nan=True)


def _unique(
    cx: Context, x: TorchValue, dim: int | None, consecutive: bool
) -> tuple[TorchValue, TorchValue, TorchValue]:
    found = recipes.unique(cx.b, x.value, None if dim is None else axis_of(x, dim), consecutive=consecutive)
    inverse = cx.tensor(found.inverse)
    return x.like(found.values), inverse.reshape(*x.shape) if dim is None else inverse, cx.tensor(found.counts)


def _asked_for(results: tuple[TorchValue, TorchValue, TorchValue], *wanted: bool) -> Any:
    extras = [result for result, flag in zip(results[1:], wanted) if flag]
    return (results[0], *extras) if extras else results[0]


def _or_empty(cx: Context, results: tuple[TorchValue, TorchValue, TorchValue], *wanted: bool) -> tuple[TorchValue, ...]:
    return results[0], *(result if flag else cx.full([0], 0) for result, flag in zip(results[1:], wanted))


@lowers("torch.unique Tensor.unique")
def unique(
    cx: Context,
    input: TorchValue,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    return _asked_for(_unique(cx, input, dim, False), return_inverse, return_counts)


@lowers("torch.unique_consecutive Tensor.unique_consecutive")
def unique_consecutive(
    cx: Context, input: TorchValue, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _asked_for(_unique(cx, input, dim, True), return_inverse, return_counts)


@lowers("_unique2")
def unique_triple(
    cx: Context, input: TorchValue, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    return _or_empty(cx, _unique(cx, input, None, False), return_inverse or return_counts, return_counts)


lowers("unique_dim")(lambda cx, input, dim, *_, **__: _unique(cx, input, dim, False))


@lowers("aten.unique_consecutive")
def unique_consecutive_triple(
    cx: Context, input: TorchValue, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _or_empty(
        cx, _unique(cx, input, dim, True), return_inverse or dim is not None, return_counts or dim is not None
    )


@lowers("searchsorted")
def search_sorted(
    cx: Context,
    sorted_sequence: TorchValue,
    input: Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: TorchValue | None = None,
) -> TorchValue:
    edges, values = promoted(cx.b, sorted_sequence, input)
    if sorter is not None:
        edges = edges.gather_along(
            -1, checked(edges.like(cx.b.conform(sorter.value, edges.shape, "the sorter")), edges.shape[-1])
        )
    if edges.rank > 1:
        values = values.like(
            cx.b.conform(values.value, [*edges.shape[:-1], *values.shape[-1:]], "the values to search for")
        )
    found = cx.tensor(recipes.search_sorted(cx.b, edges.value, values.value, right=right or side == "right"))
    return found.to(torch.int32) if out_int32 else found


@lowers("bucketize")
def bucketize(
    cx: Context, input: Number, boundaries: TorchValue, *, out_int32: bool = False, right: bool = False
) -> TorchValue:
    return search_sorted(cx, boundaries, input, out_int32=out_int32, right=right)


@lowers("isin")
def is_in(
    cx: Context, elements: Number, test_elements: Number, *, assume_unique: bool = False, invert: bool = False
) -> TorchValue:
    x, tests = promoted(cx.b, elements, test_elements)
    found = x.unsqueeze(-1).eq(flat(tests)).reduce("max", -1)
    return ~found if invert else found


@lowers("bincount")
def bincount(cx: Context, input: TorchValue, weights: TorchValue | None = None, minlength: Int = 0) -> TorchValue:
    bins = input.to(torch.int64)
    length = maximum(size_of(bins.reduce("max", 0).clamp(-1)) + 1, size_of(minlength), 0)
    amounts = bins.full(1) if weights is None else weights.to(None if weights.dtype == torch.float32 else torch.float64)
    return index_add(cx, cx.full([length], 0, amounts.dtype), 0, bins, amounts)


@lowers("histc")
def histogram(cx: Context, input: TorchValue, bins: Int = 100, min: Number = 0, max: Number = 0) -> TorchValue:
    x, count = flat(input).floating(), size_of(bins)
    cx.b.require(count >= 1, "a histogram cannot have ", count, " bins")
    low, high = as_tensor(cx.b, min, x.dtype), as_tensor(cx.b, max, x.dtype)
    if not (isinstance(min, int | float) and isinstance(max, int | float) and min < max):
        from_data = low.eq(high) & (x.elements >= 1)
        low, high = from_data.choose(x.reduce("min", 0), low), from_data.choose(x.reduce("max", 0), high)
        low, high = low - low.eq(high).to(x.dtype), high + low.eq(high).to(x.dtype)
        cx.b.require(
            as_cond(number(is_finite(low) & is_finite(high) & (low < high))), "a histogram needs a finite range"
        )
    place = ((x - low) * count / (high - low)).to(torch.int64).clamp(0, count - 1)
    inside = ((x >= low) & (x <= high)).to(input.dtype)
    return input.like(cx.b.scatter(cx.full([count], 0, input.dtype).value, 0, [place.value], inside.value, "add"))
