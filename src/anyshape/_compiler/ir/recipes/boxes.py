"""How boxes overlap, and dropping those that overlap a better one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.recipes.formula import Formula, positions

_LEAST_AREA = 1e-14


def suppress(
    b: Builder, corners: Sequence[Value], candidates: Value, threshold: Value, most: Value | None = None
) -> Value:
    """Non-maximum suppression in each row of boxes, which are in order, best first. Gives the mask of those kept.

    `corners` are two low coordinates and then the two high ones, each `[row, box]` like the mask `candidates`. Overlaps
    are compared in the type of `threshold`. A row keeps at `most` that many.
    """
    left, top, right, bottom = sides = [Formula(b, side) for side in corners]
    count = candidates.shape[1]
    area, place = (right - left) * (bottom - top), positions(b, count, 1, 2)

    def first_of(mask: Formula) -> Formula:
        return mask.choose(place, count).reduce("min", 1, keep=True).clamp(high=count)

    def goes_on(best: Formula, picked: Formula) -> Value:
        remains = (best < count).reduce("max", 0, 1)
        return (remains if most is None else remains & (picked < most)).value

    def iteration(carried: Sequence[Value]) -> list[Value]:
        """Keeps each row's box `best`. The boxes before it are settled, and a finished row has `count` there."""
        alive, best, picked = (Formula(b, value) for value in carried)
        *own, own_area = (x.gather_along(1, best.clamp(high=count - 1)) for x in (*sides, area))
        width = (right.clamp(high=own[2]) - left.clamp(own[0])).clamp(0)
        height = (bottom.clamp(high=own[3]) - top.clamp(own[1])).clamp(0)
        overlap = width * height / (own_area + area - width * height)
        alive &= ~((place > best) & (overlap.cast(threshold.dtype) > threshold))
        best, picked = first_of(alive & (place > best)), picked + 1
        return [goes_on(best, picked), alive.value, best.value, picked.value]

    best, picked = first_of(Formula(b, candidates)), Formula(b, b.constant(0, DType.i64))
    alive, end, _ = b.while_loop(goes_on(best, picked), [candidates, best.value, picked.value], iteration)
    return ((place < end) & alive).value


def rotated_overlaps(b: Builder, first: Value, second: Value) -> Value:
    """Intersection over union of every pair, for rows of centre, width, height and an angle in degrees.

    Seen from the second box, which is then upright, the shared area is the integral of `x dy` round the first, with
    both coordinates clamped to the second. That has no special case for edges that coincide.
    """
    (x, y, width, height, angle), (other_x, other_y, other_width, other_height, other_angle) = (
        [Formula(b, boxes).cast(DType.f64).pick(1, column).along(axis, 2) for column in range(5)]
        for axis, boxes in enumerate((first, second))
    )
    centre = _turned(x - other_x, y - other_y, other_angle)
    signs = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    reaches = [_turned(width * (across / 2), height * (down / 2), other_angle - angle) for across, down in signs]
    corners = [(centre[0] + across, centre[1] + down) for across, down in reaches]
    swept = [_swept(corners[n - 1], corners[n], abs(other_width) / 2, abs(other_height) / 2) for n in range(4)]
    shared, area, other_area = abs(sum(swept[1:], swept[0])), width * height, other_width * other_height
    is_flat = (area < _LEAST_AREA) | (other_area < _LEAST_AREA)
    return is_flat.choose(0, shared / (area + other_area - shared)).value


def _turned(x: Formula, y: Formula, degrees: Formula) -> tuple[Formula, Formula]:
    cos, sin = ((degrees * (math.pi / 180)).map(function) for function in ("cos", "sin"))
    return x * cos - y * sin, x * sin + y * cos


def _swept(start: Sequence[Formula], end: Sequence[Formula], x_limit: Formula, y_limit: Formula) -> Formula:
    """The integral of `x dy` along an edge, with each coordinate clamped to within its limit of 0."""
    rise = end[1] - start[1]
    ys = [y.clamp(-y_limit, y_limit) for _, y in (start, end)]
    xs = [start[0] + (end[0] - start[0]) * rise.eq(0).choose(0, (y - start[1]) / rise) for y in ys]
    least, most = xs[0].clamp(high=xs[1]), xs[0].clamp(xs[1])
    low, high = least.clamp(-x_limit, x_limit), most.clamp(-x_limit, x_limit)
    below, above = (most.clamp(high=-x_limit) - least).clamp(0), (most - least.clamp(x_limit)).clamp(0)
    mean = ((above - below) * x_limit + (high - low) * (high + low) / 2) / (most - least)
    return (most > least).choose(mean, low) * (ys[1] - ys[0])
