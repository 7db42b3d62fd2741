"""Reductions over runs of entries, and subsets of entries."""

from __future__ import annotations

import math
from itertools import pairwise

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, axis_of, flat, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import constant_pad, stack
from anyshape._compiler.frontends.torch.lowering.ops.reductions import difference
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import ops

_COMBINERS: dict[str, ops.Combiner] = {
    "sum": "add", "mean": "add", "prod": "mul", "min": "min", "amin": "min", "max": "max", "amax": "max",
}  # fmt: skip


@lowers("segment_reduce")
def segment_reduce(
    cx: Context,
    data: TorchValue,
    reduce: str,
    *,
    lengths: TorchValue | None = None,
    offsets: TorchValue | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Number | None = None,
) -> TorchValue:
    axis, given = axis_of(data, axis), lengths if offsets is None else offsets
    if given is None or given.rank != axis + 1 or reduce not in _COMBINERS:
        reject(cx, "segment_reduce needs a known reduction, and lengths or offsets whose last dim is its axis")
    given = given.like(cx.b.conform(given.value, [*data.shape[:axis], given.shape[-1]], "the segments")).to(torch.int64)
    edges = given if offsets is not None else constant_pad(cx, given.scan("add", -1), [1, 0])
    counts, length = difference(cx, edges), data.shape[axis]
    fits = flat(counts >= 0).reduce("min", 0) & flat((edges >= 0) & (edges <= length)).reduce("min", 0)
    if offsets is None and not unsafe:
        fits = fits & flat(counts.sum(-1).eq(length)).reduce("min", 0)
    cx.b.require(as_cond(number(fits)), "the segments do not fit a dim of size ", length)
    # One more segment at each end takes the entries that are in none.
    places = cx.iota(length).broadcast(data.shape[: axis + 1])
    segments = recipes.search_sorted(cx.b, edges.value, places.value, right=True)
    combiner, count = _COMBINERS[reduce], counts.shape[-1]
    first = ops.identity(combiner, data.value.dtype) if initial is None else initial
    start = cx.full(ops.with_dim(data.shape, axis, count + 2), first, data.dtype)
    totals = data.like(cx.b.scatter(start.value, 0, cx.b.along_axis(segments, axis), data.value, combiner))
    totals, counts = totals.slice(axis, 1, count), counts.reshape(*counts.shape, *[1] * (data.rank - counts.rank))
    return (counts > 0).choose(totals / counts, math.nan if initial is None else totals) if reduce == "mean" else totals


@lowers("combinations")
def combinations(cx: Context, input: TorchValue, r: int = 2, with_replacement: bool = False) -> TorchValue:
    if input.rank != 1 or r < 0:
        reject(cx, f"cannot take combinations of {r} from {input}")
    if not r:
        return cx.full([0], 0, input.dtype)
    places = [cx.iota(input.shape[0], axis, r) for axis in range(r)]
    rises = places[0] >= 0
    for before, after in pairwise(places):
        rises = rises & (before <= after if with_replacement else before < after)
    return input.gather(0, stack(cx, list(map(cx.tensor, recipes.coordinates(cx.b, rises.value))), 1))
