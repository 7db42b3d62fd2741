"""Covariances, histograms with edges, and derivatives from samples."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Number,
    as_list,
    axes_of,
    flat,
    number,
    reject,
    size_of,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.ops.reductions import difference
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite
from anyshape._compiler.frontends.torch.lowering.ops.views import diagonal
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.sizes import Size, eq, product

Weights = TorchValue | None


def _require(cx: Context, holds: TorchValue, message: str) -> None:
    cx.b.require(as_cond(number(flat(holds).reduce("min", 0))), message)


def _covariance(cx: Context, input: TorchValue, correction: Number, fweights: Weights, aweights: Weights) -> TorchValue:
    if input.rank > 2 or input.dtype == torch.bool:
        reject(cx, f"cannot take the covariance of {input}")
    x = (input if input.rank == 2 else input.reshape(1, input.elements)).floating()
    weights = [
        flat(w).like(cx.b.conform(flat(w).value, x.shape[1:], "weights")) for w in (fweights, aweights) if w is not None
    ]
    if not weights:
        centred = x - x.mean(1, keep=True)
        return centred @ centred.swap_axes() / (as_tensor(cx.b, x.shape[1], x.dtype) - correction).clamp(0)
    for given in weights:
        _require(cx, given >= 0, "weights cannot be negative")
    weight = reduce(TorchValue.__mul__, weights).to(x.dtype)
    total = weight.sum(0)
    _require(cx, total.ne(0), "the weights sum to 0")
    lost = as_tensor(cx.b, correction, x.dtype)
    lost = lost if aweights is None else lost * (weight * weights[-1].to(x.dtype)).sum(0) / total
    centred = x - (x * weight).sum(1, keep=True) / total
    return centred @ (centred * weight).swap_axes() / (total - lost).clamp(0)


def _squeezed(cx: Context, matrix: TorchValue) -> TorchValue:
    return matrix.reshape() if cx.decide(eq(matrix.shape[0], 1)) else matrix


@lowers("cov")
def covariance(
    cx: Context, input: TorchValue, *, correction: Number = 1, fweights: Weights = None, aweights: Weights = None
) -> TorchValue:
    return _squeezed(cx, _covariance(cx, input, correction, fweights, aweights))


@lowers("corrcoef")
def correlation(cx: Context, input: TorchValue) -> TorchValue:
    matrix = _covariance(cx, input, 1, None, None)
    deviations = diagonal(cx, matrix).sqrt()
    return _squeezed(cx, (matrix / deviations.unsqueeze(1) / deviations).clamp(-1, 1))


def _even_edges(cx: Context, x: TorchValue, count: Size, limits: Sequence[Number] | None) -> TorchValue:
    """With the roundings of eager's `linspace`, since they decide the bin of a value on an edge."""
    cx.b.require(count >= 1, "a histogram cannot have ", count, " bins")
    if limits is None:
        has_data = x.shape[0] >= 1
        limits = x.apply("where", has_data, x.reduce("min", 0), 0), x.apply("where", has_data, x.reduce("max", 0), 1)
    low, high = (as_tensor(cx.b, end, torch.float64) for end in limits)
    _require(cx, is_finite(low) & is_finite(high) & (low <= high), "a histogram needs a finite range")
    margin = low.eq(high).to(torch.float64) / 2
    low, high = (low - margin).to(x.dtype), (high + margin).to(x.dtype)
    step, place = ((high - low) / count).to(torch.float64), cx.iota(count + 1).to(torch.float64)
    return (place < (count + 1) // 2).choose(step * place + low, step * (place - count) + high).to(x.dtype)


@lowers("histogramdd")
def histogram_of_points(
    cx: Context,
    input: TorchValue,
    bins: Any,
    range: Sequence[Number] | None = None,
    weight: Weights = None,
    density: bool = False,
) -> tuple[TorchValue, tuple[TorchValue, ...]]:
    if input.rank < 2 or not input.dtype.is_floating_point:
        reject(cx, f"a histogram takes points of floats, not {input}")
    bins = bins if isinstance(bins, list | tuple) else [bins] * cx.count(input.shape[-1])
    cx.b.require(
        eq(input.shape[-1], len(bins)), f"{len(bins)} sets of bins do not fit points of ", input.shape[-1], " dims"
    )
    if range is not None and len(range) != 2 * len(bins):
        reject(cx, "a histogram's range needs two numbers for each dim")
    points = input.reshape(product(input.shape[:-1]), len(bins))
    all_edges, places, inside = [], [], []
    for axis, given in enumerate(bins):
        x = points.pick(1, axis)
        is_edges = isinstance(given, TorchValue) and given.rank
        edges = given if is_edges else _even_edges(cx, x, size_of(given), range and range[2 * axis : 2 * axis + 2])
        if edges.rank != 1 or edges.dtype != x.dtype:
            reject(cx, f"{edges} cannot be the edges of bins for {input}")
        last = edges.shape[0] - 1
        cx.b.require(last >= 1, "a histogram needs at least two edges")
        found = cx.tensor(recipes.search_sorted(cx.b, edges.value, x.value, right=True))
        all_edges.append(edges)
        places.append((found - 1).clamp(0, last - 1).value)
        inside.append((x >= edges.pick(0, 0)) & (x <= edges.pick(0, last)))
    amounts = (
        points.pick(1, 0).full(1)
        if weight is None
        else flat(weight.like(cx.b.conform(weight.value, input.shape[:-1], "weight")))
    )
    empty = cx.full([edges.shape[0] - 1 for edges in all_edges], 0, input.dtype)
    counts = empty.like(cx.b.scatter(empty.value, 0, places, reduce(and_, inside).choose(amounts, 0).value, "add"))
    if density:
        counts = counts / flat(counts).sum(0)
        for axis, edges in enumerate(all_edges):
            counts = counts / difference(cx, edges).along(axis, len(bins))
    return counts, tuple(all_edges)


@lowers("histogram")
def histogram(
    cx: Context,
    input: TorchValue,
    bins: Any = 100,
    *,
    range: Sequence[Number] | None = None,
    weight: Weights = None,
    density: bool = False,
) -> tuple[TorchValue, TorchValue]:
    points, weights = flat(input).unsqueeze(1), None if weight is None else flat(weight)
    counts, (edges,) = histogram_of_points(cx, points, [bins], range, weights, density)
    return counts, edges


@lowers("gradient")
def gradient(
    cx: Context, input: TorchValue, *, spacing: Any = None, dim: Dims = None, edge_order: int = 1
) -> tuple[TorchValue, ...]:
    axes = axes_of(input, dim)
    spacings = (
        as_list(spacing) if isinstance(spacing, list | tuple) else [1 if spacing is None else spacing] * len(axes)
    )
    if edge_order not in (1, 2) or len(spacings) != len(axes):
        reject(cx, "gradient takes an edge_order of 1 or 2, and a spacing for each dim")
    return tuple(
        _derivative(cx, input.floating(), axis, gap, edge_order) for axis, gap in zip(axes, spacings, strict=True)
    )


def _derivative(cx: Context, y: TorchValue, axis: int, spacing: Number, edge_order: int) -> TorchValue:
    """The slope of the parabola through each sample and its neighbours."""
    length = y.shape[axis]
    cx.b.require(length > edge_order, f"a gradient of order {edge_order} cannot be taken of ", length, " samples")
    if isinstance(spacing, TorchValue) and spacing.rank:
        gaps = difference(cx, spacing.like(cx.b.conform(spacing.value, [length], "coordinates"))).along(axis, y.rank)
    else:
        gaps = cx.full([length - 1], spacing, y.dtype).along(axis, y.rank)
    slopes = difference(cx, y, dim=axis) / gaps
    (before, after), (left, right) = ([x.slice(axis, start, length - 2) for start in (0, 1)] for x in (slopes, gaps))
    first, last = slopes.slice(axis, 0, 1), slopes.slice(axis, length - 2, 1)
    if edge_order == 2:
        bends = (after - before) / (left + right)
        first, last = first - (bends * left).slice(axis, 0, 1), last + (bends * right).slice(axis, length - 3, 1)
    return cat(cx, [first, (before * right + after * left) / (left + right), last], axis)
