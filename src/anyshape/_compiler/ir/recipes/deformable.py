"""Deformable convolution, whose window reads each of its taps at an offset of its own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul

from anyshape._compiler.ir.graph import Builder, DType, Value, ops
from anyshape._compiler.ir.recipes.convolution import convolution
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.recipes.resampling import interpolation_taps
from anyshape._compiler.ir.sizes import SizeLike, eq, product


def deformable_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    mask: Value | None,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[SizeLike],
    high: Sequence[SizeLike],
    groups: int,
    offset_groups: int,
) -> Value:
    """Samples `[batch, *places, tap, offset group, channel]`, and convolves that with a window of 1."""
    (batch, channels, *space), window, rank = x.shape, weight.shape[2:], x.rank - 2
    padded = [n + before + after for n, before, after in zip(space, low, high, strict=True)]
    places, taps = list(map(ops.window_count, padded, window, strides, dilations)), product(window)
    for length, count in zip(space, places, strict=True):
        b.require((length >= 1) & (count >= 1), "a deformable convolution does not fit a dim of size ", length)
    b.require(eq(channels, weight.shape[1] * groups), "the weights do not fit an input with ", channels, " channels")
    b.require(
        eq(channels % offset_groups, 0), f"{offset_groups} groups of offsets cannot share ", channels, " channels"
    )

    def by_tap(given: Value, parts: int, what: str) -> list[Formula]:
        given = b.conform(given, [batch, offset_groups * taps * parts, *places], f"the {what} of the convolution")
        split = Formula(b, given).reshape(batch, offset_groups, taps, parts, *places)
        return [split.pick(3, part).move_axis(2, -1).move_axis(1, -1) for part in range(parts)]

    tap, axes = positions(b, taps, -2, rank + 3), []
    for n, (length, shift) in enumerate(zip(space, by_tap(offsets, rank, "offsets"), strict=True)):
        own = tap.apply("rem", tap / product(window[n + 1 :]), window[n]) * dilations[n]
        point = (positions(b, places[n], 1 + n, rank + 3) * strides[n] + own - low[n]).cast(x.dtype) + shift
        pairs = interpolation_taps(point, "linear")
        axes.append(
            [(at.cast(DType.i64).clamp(0, length - 1), (at >= 0) & (at < length), share) for at, share in pairs]
        )
    data = Formula(b, x).move_axis(1, -1).reshape(batch, *space, offset_groups, channels // offset_groups)
    image, group = positions(b, batch, 0, rank + 3), positions(b, offset_groups, -1, rank + 3)
    terms = []
    for corner in itertools.product(*axes):
        at, inside, shares = zip(*corner, strict=True)
        term = data.gather(0, image, *at, group) * reduce(mul, shares).unsqueeze(-1)
        terms.append(reduce(and_, inside).unsqueeze(-1).choose(term, 0))
    samples = reduce(add, terms)
    if mask is not None:
        samples *= by_tap(mask, 1, "mask")[0].unsqueeze(-1)
    samples = samples.reshape(batch, *places, taps, groups, weight.shape[1]).swap_axes(-3, -2)
    columns = samples.reshape(batch, *places, channels * taps).move_axis(-1, 1)
    filters = Formula(b, weight).move_axis(1, -1).reshape(weight.shape[0], weight.shape[1] * taps, *[1] * rank)
    return convolution(b, columns.value, filters.value, bias, [1] * rank, [1] * rank, [0] * rank, [0] * rank, groups)
