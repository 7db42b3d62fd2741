"""Reading a tensor between its entries: along one axis, or at a grid of points."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul
from typing import Literal, TypeAlias

from anyshape._compiler.ir.graph import Builder, DType, Value, as_shape
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Real, Size, SizeLike, eq, maximum, real_function, to_int

Kernel: TypeAlias = Literal["nearest", "linear", "cubic", "lanczos"]
Border: TypeAlias = Literal["zeros", "border", "reflection"]

REACHES: dict[Kernel, int] = {"linear": 1, "cubic": 2, "lanczos": 3}
"""The distance from which each filter is 0."""


def _cubic_near(distance: Formula, a: float) -> Formula:
    return ((distance * (a + 2) - (a + 3)) * distance) * distance + 1


def _cubic_far(distance: Formula, a: float) -> Formula:
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def interpolation_taps(
    source: Formula, kernel: Kernel, cubic_a: float = -0.75, parts: tuple[Formula, Formula] | None = None
) -> list[tuple[Formula, Formula]]:
    """The whole coordinates, still as floats, that a point reads, each with its weight.

    `parts` may split `source` into a whole number and the rest, in place of `floor`.
    """
    if kernel == "nearest":
        return [(source.map("round"), source.like(source.b.scalar(1, source.value.dtype)))]
    base, part = parts or (source.map("floor"), source - source.map("floor"))
    if kernel == "linear":
        return [(base, 1 - part), (base + 1, part)]
    near, far = (
        (_cubic_near(d, cubic_a) for d in (part, 1 - part)),
        (_cubic_far(d, cubic_a) for d in (part + 1, 2 - part)),
    )
    return [(base - 1, next(far)), (base, next(near)), (base + 1, next(near)), (base + 2, next(far))]


def _index(coordinate: Formula, length: Size) -> Formula:
    return coordinate.cast(DType.i64).clamp(0, length - 1)


def _inside(coordinate: Formula, length: Size) -> Formula:
    return (coordinate >= 0) & (coordinate < length)


def resample(
    b: Builder,
    x: Value,
    axis: int,
    source: Value,
    kernel: Kernel,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    stretch: Real | None = None,
) -> Value:
    """Reads `x` at the coordinates `source` along one axis.

    Taps beyond the ends read the edge, or with `exclude_outside` give their weight to the others. To antialias,
    `stretch` is the number of inputs per output, by which the kernel is widened if it exceeds 1.
    """
    axis, data = axis % x.rank, Formula(b, x)
    length = x.shape[axis]
    b.require((length >= 1) | eq(source.shape[0], 0), "cannot resize a dim of size 0")
    if stretch is not None:
        taps, weights = _wide_taps(Formula(b, source), kernel, cubic_a, stretch)
        if exclude_outside:
            weights = _inside(taps, length).choose(weights, 0)
        weights = (weights / weights.sum(1, keep=True)).cast(x.dtype).reshape(*taps.shape, *[1] * (x.rank - axis - 1))
        return (data.gather(axis, _index(taps, length)) * weights).sum(axis + 1).value
    pairs = interpolation_taps(Formula(b, source), kernel, cubic_a)
    if exclude_outside:
        pairs = [(tap, _inside(tap, length).choose(weight, 0)) for tap, weight in pairs]
        total = reduce(add, (weight for _, weight in pairs))
        pairs = [(tap, weight / total) for tap, weight in pairs]
    terms = (data.gather(axis, _index(tap, length)) * weight.cast(x.dtype).along(axis, x.rank) for tap, weight in pairs)
    return reduce(add, terms).value


def _wide_taps(source: Formula, kernel: Kernel, cubic_a: float, stretch: Real) -> tuple[Formula, Formula]:
    scale = real_function("max", stretch, 1.0)
    reach = scale * float(REACHES[kernel])
    steps = positions(source.b, maximum(to_int(reach * 2.0, "ceil"), 0) + 1).cast(source.value.dtype)
    taps = (source.unsqueeze(1) - reach).map("ceil") + steps
    return taps, filter_at(abs(taps - source.unsqueeze(1)) / scale, kernel, cubic_a)


def filter_at(distance: Formula, kernel: Kernel, cubic_a: float) -> Formula:
    """The weight of a tap at a distance that is not negative."""
    if kernel == "linear":
        return (1 - distance).clamp(0)
    if kernel == "lanczos":
        angles = [distance * math.pi, distance * (math.pi / REACHES[kernel])]
        own, window = (angle.eq(0).choose(1, angle.map("sin") / angle) for angle in angles)
        return (distance < REACHES[kernel]).choose(own * window, 0)
    far = (distance < 2).choose(_cubic_far(distance, cubic_a), 0)
    return (distance < 1).choose(_cubic_near(distance, cubic_a), far)


def grid_sample(b: Builder, x: Value, grid: Value, kernel: Kernel, border: Border, align_corners: bool) -> Value:
    """`x[n, c, *space]` at `grid[n, *points, len(space)]`, whose coordinates run from -1 to 1, last axis first."""
    space = x.shape[2:]
    points = Formula(b, b.conform(grid, [x.shape[0], *grid.shape[1:-1], len(space)], "the sampling grid"))
    axes = []
    for axis, length in enumerate(space):
        b.require(length >= 1, "cannot sample a dim of size 0")
        unit = points.pick(-1, len(space) - 1 - axis) + 1
        source = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        if kernel == "cubic":
            taps = interpolation_taps(source, kernel)
            axes.append([(_confine(tap, length, border, align_corners), weight) for tap, weight in taps])
        else:
            axes.append(interpolation_taps(_confine(source, length, border, align_corners), kernel))
    data, batch = Formula(b, x).move_axis(1, -1), positions(b, x.shape[0], 0, grid.rank - 1)
    terms = []
    for corner in itertools.product(*axes):
        coordinates, weights = zip(*corner)
        inside = reduce(and_, map(_inside, coordinates, space)).unsqueeze(-1)
        read = data.gather(0, batch, *map(_index, coordinates, space))
        terms.append(inside.choose(read * reduce(mul, weights).cast(x.dtype).unsqueeze(-1), 0))
    return reduce(add, terms).move_axis(-1, 1).value


def _confine(source: Formula, length: Size, border: Border, align_corners: bool) -> Formula:
    if border == "reflection":
        margin, span = (0.0, maximum(length - 1, 1)) if align_corners else (0.5, length)
        folded = source.apply("rem", abs(source + margin), 2 * span)
        source = folded.clamp(high=-folded + 2 * span) - margin
    return source if border == "zeros" else source.clamp(0, length - 1)


def affine_grid(b: Builder, theta: Value, space: Sequence[SizeLike], align_corners: bool) -> Value:
    """The grid `[n, *space, len(space)]` for the transforms `theta[n, len(space), len(space) + 1]`."""
    lengths, rank = as_shape(space), len(space)
    matrix = Formula(b, b.conform(theta, [theta.shape[0], rank, rank + 1], "the affine transforms"))
    columns = [matrix.pick(2, column).reshape(theta.shape[0], *[1] * rank, rank) for column in range(rank + 1)]
    result = columns[rank]
    for axis, length in enumerate(lengths):
        doubled = (positions(b, length, axis, rank + 1) * 2 - (length - 1)).cast(theta.dtype)
        result = result + doubled / (maximum(length - 1, 1) if align_corners else length) * columns[rank - 1 - axis]
    return result.value
