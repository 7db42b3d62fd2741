"""Pooling regions of interest to a fixed grid of bins.

A loop takes one region at a time, since the work in a bin depends on its region's size. That work is laid out as
`[row of bins, column of bins, row in the bin, column in the bin, channel]`. Axis 0 runs down, and axis 1 across.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add
from typing import Literal

import numpy as np

from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Real, Size, SizeLike, eq, maximum, size

_RANK = 4  # of indices, which have no channels
_IN_BIN = (2, 3)


class Regions:
    """Regions of `x[image, channel, row, column]`. Each lies in one of `images`.

    Its row of `corners`, times `scale`, is its left, top, right and bottom. `by_position` gives each bin channels of
    its own, which is known as position-sensitive pooling.
    """

    def __init__(
        self,
        b: Builder,
        x: Value,
        images: Value,
        corners: Value,
        scale: Real | float,
        bins: Sequence[SizeLike],
        *,
        by_position: bool = False,
    ) -> None:
        (batch, channels, height, width), (count,), (rows, columns) = x.shape, images.shape, map(size, bins)
        b.require((rows >= 1) & (columns >= 1), "cannot pool regions to ", rows, " by ", columns, " bins")
        b.require(((height >= 1) & (width >= 1)) | eq(count, 0), "cannot pool regions of an empty image")
        features = Formula(b, x)
        if by_position:
            b.require(eq(channels % (rows * columns), 0), "the bins cannot share ", channels, " channels evenly")
            features = features.reshape(batch, channels // (rows * columns), rows, columns, height, width)
        self.b, self.bins, self.lengths, self.by_position = b, (rows, columns), (height, width), by_position
        self.features = features.move_axis(1, -1)
        self.images = Formula(b, b.checked_index(images, batch, wrap=False, what="a region's image"))
        self.corners = Formula(b, b.conform(corners, [count, 4], "the corners of the regions")) * scale

    def each(self, pool: Callable[[Size], Formula]) -> Value:
        """Stacks `pool(region)`, and moves its channels before its bins."""
        (pooled,) = self.b.for_loop(self.images.shape[0], [], lambda region, _: [pool(region).value])
        return self.b.move_axis(pooled, -1, 1)

    def ends(self, region: Size, axis: int) -> tuple[Formula, Formula]:
        corners = self.corners.pick(0, region)
        return corners.pick(0, 1 - axis), corners.pick(0, 3 - axis)

    def bin(self, axis: int) -> Formula:
        return positions(self.b, self.bins[axis], axis, _RANK)

    def steps(self, axis: int, count: SizeLike) -> Formula:
        return positions(self.b, count, _IN_BIN[axis], _RANK)

    def read(self, region: Size, row: Formula, column: Formula) -> Formula:
        bins = [self.bin(0), self.bin(1)] if self.by_position else []
        return self.features.gather(0, self.images.pick(0, region), *bins, row, column)


def _largest_count(counts: Formula) -> Size:
    count = counts.b.item(counts.cast(DType.i64).reduce("max", *range(counts.rank)).value)
    assert isinstance(count, Size)
    return maximum(count, 0)


@dataclass(frozen=True)
class _Samples:
    """Along one axis: the two entries around each sample with their weights, and how many samples a bin has."""

    taps: list[tuple[Formula, Formula]]
    inside: Formula
    count: Formula


def _samples(regions: Regions, region: Size, axis: int, ratio: int, aligned: bool) -> _Samples:
    start, end = (x - 0.5 if aligned else x for x in regions.ends(region, axis))
    length, dtype = regions.lengths[axis], start.value.dtype
    width = (end - start if aligned else (end - start).clamp(1)) / regions.bins[axis]
    count = width.like(regions.b.scalar(ratio, dtype)) if ratio > 0 else width.map("ceil")
    step = regions.steps(axis, ratio if ratio > 0 else _largest_count(count)).cast(dtype)
    point = start + regions.bin(axis).cast(dtype) * width + (step + 0.5) * width / count
    inside, point = (point >= -1) & (point <= length), point.clamp(0, length - 1)
    whole = point.map("floor")
    pairs = [(whole, 1 - (point - whole)), (whole + 1, point - whole)]
    return _Samples([(tap.cast(DType.i64).clamp(0, length - 1), weight) for tap, weight in pairs], inside, count)


def align(regions: Regions, ratio: int, mode: Literal["mean", "max"] = "mean", *, aligned: bool) -> Value:
    """Samples each bin bilinearly, at `ratio` points a side, or about one for each entry if that is not positive.

    With `aligned`, entries lie at the centres of pixels. The max is over a sample's four weighted entries too. A bin
    without samples gives 0, or NaN if it is position-sensitive.
    """

    def pool(region: Size) -> Formula:
        down, across = (_samples(regions, region, axis, ratio, aligned) for axis in range(2))
        terms = [
            regions.read(region, row, column) * (high * wide).unsqueeze(-1)
            for (row, high), (column, wide) in itertools.product(down.taps, across.taps)
        ]
        inside = (down.inside & across.inside).unsqueeze(-1)
        if mode == "max":
            largest = inside.choose(functools.reduce(Formula.clamp, terms), 0).reduce("max", *_IN_BIN)
            return ((down.count > 0) & (across.count > 0)).choose(largest, 0)
        total, count = inside.choose(functools.reduce(add, terms), 0).sum(*_IN_BIN), down.count * across.count
        return total / (count if regions.by_position else count.clamp(1))

    return regions.each(pool)


@dataclass(frozen=True)
class _Window:
    """Along one axis: the entries of each bin, padded to the longest with entries that are not `inside`."""

    entries: Formula
    inside: Formula
    count: Formula


def _window(regions: Regions, region: Size, axis: int, *, inclusive: bool) -> _Window:
    """`inclusive` says whether the region's last entry, and the image's, can be part of a bin."""
    start, end = map(_nearest_whole, regions.ends(region, axis))
    length, bin_ = regions.lengths[axis], regions.bin(axis).cast(start.value.dtype)
    width = (end - start + int(inclusive)).clamp(1) / regions.bins[axis]
    first, stop = (
        (start + offset).cast(DType.i64).clamp(0, length - int(not inclusive))
        for offset in ((bin_ * width).map("floor"), ((bin_ + 1) * width).map("ceil"))
    )
    entries = first + regions.steps(axis, _largest_count(stop - first))
    return _Window(entries.clamp(high=length - 1), entries < stop, (stop - first).squeeze(-1))


def _nearest_whole(x: Formula) -> Formula:
    """A tie goes away from 0."""
    whole = x.map("trunc")
    return whole + ((x - whole) * 2).map("trunc")


def max_pool(regions: Regions) -> tuple[Value, Value]:
    """The largest entry of each bin, ignoring NaN, and its first flat position. An empty bin gives 0 and -1."""
    lowest = np.finfo(regions.features.value.dtype.numpy).min

    def pool(region: Size, *, gives_places: bool) -> Formula:
        down, across = (_window(regions, region, axis, inclusive=True) for axis in range(2))
        read = regions.read(region, down.entries, across.entries)
        competes = (down.inside & across.inside).unsqueeze(-1) & (read > lowest)
        largest = competes.choose(read, lowest).reduce("max", *_IN_BIN, keep=True)
        if not gives_places:
            return ((down.count > 0) & (across.count > 0)).choose(largest.squeeze(*_IN_BIN), 0)
        flat, beyond = down.entries * regions.lengths[1] + across.entries, DType.i64.highest
        first = (competes & read.eq(largest)).choose(flat.unsqueeze(-1), beyond).reduce("min", *_IN_BIN)
        return (first < beyond).choose(first, -1)

    # In two loops, so that the places cost nothing unless they are used.
    values, places = (regions.each(functools.partial(pool, gives_places=wanted)) for wanted in (False, True))
    return values, places


def average_pool(regions: Regions) -> Value:
    """The mean of each bin's entries, or 0 if it has none."""

    def pool(region: Size) -> Formula:
        down, across = (_window(regions, region, axis, inclusive=False) for axis in range(2))
        inside = (down.inside & across.inside).unsqueeze(-1)
        total = inside.choose(regions.read(region, down.entries, across.entries), 0).sum(*_IN_BIN)
        return total / (down.count * across.count).clamp(1).cast(total.value.dtype)

    return regions.each(pool)
