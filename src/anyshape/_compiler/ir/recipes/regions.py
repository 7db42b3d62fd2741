"""Pooling regions of interest to a fixed grid of bins.

The work is laid out as `[region, row of bins, column of bins, row in the bin, column in the bin, channel]`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Literal

import numpy as np

from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Real, Size, SizeLike, eq, maximum, size

_RANK = 5  # of indices, which have no channels
_IN_BIN = (3, 4)


@dataclass(frozen=True)
class Regions:
    """`corners` has a row of left, top, right and bottom for each region, which lies in the image that `images` gives.

    `features` is `[image, row, column, channel]`. If each bin has channels of its own, which is known as position-
    sensitive pooling, the bin's row and column follow the image.
    """

    features: Formula
    images: Formula
    corners: Formula
    bins: tuple[Size, Size]

    @staticmethod
    def of(
        b: Builder,
        x: Value,
        images: Value,
        corners: Value,
        scale: Real | float,
        bins: Sequence[SizeLike],
        *,
        by_position: bool = False,
    ) -> Regions:
        """From `x[image, channel, row, column]`, and corners that `scale` takes to its rows and columns."""
        (batch, channels, height, width), (count,), (rows, columns) = x.shape, images.shape, map(size, bins)
        b.require((rows >= 1) & (columns >= 1), "cannot pool regions to ", rows, " by ", columns, " bins")
        b.require(((height >= 1) & (width >= 1)) | eq(count, 0), "cannot pool regions of an empty image")
        features = Formula(b, x)
        if by_position:
            b.require(eq(channels % (rows * columns), 0), "the bins cannot share ", channels, " channels evenly")
            features = features.reshape(batch, channels // (rows * columns), rows, columns, height, width)
        return Regions(
            features.move_axis(1, -1),
            Formula(b, b.checked_index(images, batch, wrap=False, what="a region's image")),
            Formula(b, b.conform(corners, [count, 4], "the corners of the regions")) * scale,
            (rows, columns),
        )

    @property
    def b(self) -> Builder:
        return self.features.b

    @property
    def by_position(self) -> bool:
        return self.features.rank > 4

    def length(self, axis: int) -> Size:
        """Of the images. Here and below, axis 0 runs down and axis 1 across."""
        return self.features.shape[axis - 3]

    def ends(self, axis: int) -> tuple[Formula, Formula]:
        return self.corners.pick(1, 1 - axis).along(0, _RANK), self.corners.pick(1, 3 - axis).along(0, _RANK)

    def bin(self, axis: int) -> Formula:
        return positions(self.b, self.bins[axis], 1 + axis, _RANK)

    def steps(self, axis: int, count: SizeLike) -> Formula:
        return positions(self.b, count, _IN_BIN[axis], _RANK)

    def read(self, row: Formula, column: Formula) -> Formula:
        bins = [self.bin(0), self.bin(1)] if self.by_position else []
        return self.features.gather(0, self.images.along(0, _RANK), *bins, row, column)

    def one_by_one(self, pool: Callable[[Regions], Formula]) -> Formula:
        """For bins whose work depends on the region. Taken together, each would cost as much as the largest."""

        def iteration(index: Size, _: Sequence[Value]) -> list[Value]:
            one = replace(self, images=self.images.slice(0, index, 1), corners=self.corners.slice(0, index, 1))
            return [pool(one).squeeze(0).value]

        return Formula(self.b, self.b.for_loop(self.images.shape[0], [], iteration)[0])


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


def _samples(regions: Regions, axis: int, ratio: int, aligned: bool) -> _Samples:
    start, end = (x - 0.5 if aligned else x for x in regions.ends(axis))
    length, dtype = regions.length(axis), start.value.dtype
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

    def pool(regions: Regions) -> Formula:
        down, across = (_samples(regions, axis, ratio, aligned) for axis in range(2))
        terms = [
            regions.read(row, column) * (high * wide).unsqueeze(-1)
            for (row, high), (column, wide) in itertools.product(down.taps, across.taps)
        ]
        inside, counts = (down.inside & across.inside).unsqueeze(-1), [down.count.reshape(), across.count.reshape()]
        if mode == "max":
            largest = inside.choose(functools.reduce(Formula.clamp, terms), 0).reduce("max", *_IN_BIN)
            return ((counts[0] > 0) & (counts[1] > 0)).choose(largest, 0)
        total, count = inside.choose(functools.reduce(add, terms), 0).sum(*_IN_BIN), counts[0] * counts[1]
        return total / (count if regions.by_position else count.clamp(1))

    return (pool(regions) if ratio > 0 else regions.one_by_one(pool)).move_axis(-1, 1).value


@dataclass(frozen=True)
class _Window:
    """Along one axis: the entries of each bin, padded to the longest with entries that are not `inside`."""

    entries: Formula
    inside: Formula
    count: Formula


def _window(regions: Regions, axis: int, *, inclusive: bool) -> _Window:
    """`inclusive` says whether the region's last entry, and the image's, can be part of a bin."""
    start, end = map(_nearest_whole, regions.ends(axis))
    length, bin_ = regions.length(axis), regions.bin(axis).cast(start.value.dtype)
    width = (end - start + int(inclusive)).clamp(1) / regions.bins[axis]
    first, stop = (
        (start + offset).cast(DType.i64).clamp(0, length - int(not inclusive))
        for offset in ((bin_ * width).map("floor"), ((bin_ + 1) * width).map("ceil"))
    )
    entries = first + regions.steps(axis, _largest_count(stop - first))
    return _Window(entries.clamp(high=length - 1), entries < stop, stop - first)


def _nearest_whole(x: Formula) -> Formula:
    """A tie goes away from 0."""
    whole = x.map("trunc")
    return whole + ((x - whole) * 2).map("trunc")


def _with_channels(x: Formula) -> Formula:
    """What is the same throughout a bin, shaped as the pooled result."""
    return x.squeeze(-1)


def max_pool(regions: Regions) -> tuple[Value, Value]:
    """The largest entry of each bin, ignoring NaN, and its first flat position. An empty bin gives 0 and -1."""
    lowest = np.finfo(regions.features.value.dtype.numpy).min

    def pool(regions: Regions, *, gives_places: bool) -> Formula:
        down, across = (_window(regions, axis, inclusive=True) for axis in range(2))
        read = regions.read(down.entries, across.entries)
        competes = (down.inside & across.inside).unsqueeze(-1) & (read > lowest)
        largest = competes.choose(read, lowest).reduce("max", *_IN_BIN, keep=True).clamp(lowest)
        if not gives_places:
            return _with_channels((down.count > 0) & (across.count > 0)).choose(largest.squeeze(*_IN_BIN), 0)
        flat, beyond = down.entries * regions.length(1) + across.entries, DType.i64.highest
        first = (competes & read.eq(largest)).choose(flat.unsqueeze(-1), beyond).reduce("min", *_IN_BIN)
        return (first < beyond).choose(first, -1)

    # In two loops, so that the positions cost nothing unless they are used.
    values, places = (regions.one_by_one(functools.partial(pool, gives_places=wanted)) for wanted in (False, True))
    return values.move_axis(-1, 1).value, places.move_axis(-1, 1).value


def average_pool(regions: Regions) -> Value:
    """The mean of each bin's entries, or 0 if it has none."""

    def pool(regions: Regions) -> Formula:
        down, across = (_window(regions, axis, inclusive=False) for axis in range(2))
        inside = (down.inside & across.inside).unsqueeze(-1)
        total = inside.choose(regions.read(down.entries, across.entries), 0).sum(*_IN_BIN)
        return total / _with_channels(down.count * across.count).clamp(1).cast(total.value.dtype)

    return regions.one_by_one(pool).move_axis(-1, 1).value
