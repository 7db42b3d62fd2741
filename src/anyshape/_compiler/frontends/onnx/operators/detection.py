"""The operators of object detectors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from operator import add

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import maximum, size


@operator("NonMaxSuppression")
def suppress(
    b: NodeBuilder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap_limit: Value | None = None,
    score_limit: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Each iteration picks one box for every image and class, or -1, and rules out those that overlap it."""
    images, classes, count = scores.shape
    corners = Formula(b, b.conform(boxes, [images, count, 4], "the boxes of NonMaxSuppression"))
    first, second = corners.slice(2, 0, 2), corners.slice(2, 2, 2)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = first.clamp(high=second), first.clamp(second)
    area, image = (high - low).reduce("mul", 2), positions(b, images, 0, 3)
    limit = b.constant(0, DType.i64) if most is None else b.only(most)

    def goes_on(alive: Formula, picks: Value) -> Value:
        return (alive.reduce("max", 0, 1, 2) & (Formula(b, limit) > picks.shape[2])).value

    def first_largest(x: Formula) -> Formula:
        return x.like(recipes.arg_extreme(b, x.value, 2, largest=True))

    def iteration(carried: Sequence[Value]) -> list[Value]:
        alive = Formula(b, carried[0])
        best = first_largest(alive.choose(ranked, -math.inf))
        if score_limit is None:  # Boxes scored -inf tie with those that are ruled out.
            best = alive.gather_along(2, best).choose(best, first_largest(alive.cast(DType.u8)))
        top = high.gather(0, image, best).clamp(high=high.unsqueeze(1))
        shared = (top - low.gather(0, image, best).clamp(low.unsqueeze(1))).clamp(0).reduce("mul", 3)
        overlap = shared / (area.gather(0, image, best) + area.unsqueeze(1) - shared)
        picks = b.concat([carried[1], alive.reduce("max", 2, keep=True).choose(best, -1).value], 2)
        alive &= positions(b, count).ne(best) & ~(overlap > (b.only(overlap_limit) if overlap_limit else 0))
        return [goes_on(alive, picks), alive.value, picks]

    ranked = Formula(b, scores)
    if score_limit is None:
        ranked, alive = ranked.eq(ranked).choose(ranked, -math.inf), Formula(b, b.full(scores.shape, True, DType.bool))
    else:
        alive = ranked > b.only(score_limit)
    none = b.full([images, classes, 0], 0, DType.i64)
    _, picks = b.while_loop(goes_on(alive, none), [alive.value, none], iteration)
    places = recipes.coordinates(b, b.map("le", 0, picks))
    return b.concat([b.unsqueeze(column, 1) for column in (*places[:2], b.gather(picks, 0, *places))], 1)


@operator("RoiAlign")
def roi_align(
    b: NodeBuilder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    """Works on `[region, row, sample, column, sample, channel]`, with as many samples as the largest region needs."""
    transform = coordinate_transformation_mode or ("half_pixel" if b.opset >= 16 else "output_half_pixel")
    shift = b.choice("coordinate_transformation_mode", transform, {"half_pixel": 0.5, "output_half_pixel": 0})
    (regions,) = images.shape
    corners = Formula(b, b.conform(rois, [regions, 4], "the regions of RoiAlign")) * spatial_scale - shift
    taps, used, counts = [], [], []
    for n, (bins, length) in enumerate(zip((output_height, output_width), x.shape[2:], strict=True)):
        b.require(length >= 1, "RoiAlign cannot sample a dim of size 0")
        start, end = (corners.pick(1, column - n).along(0, 5) for column in (1, 3))
        width = (end - start if shift else (end - start).clamp(1)) / bins
        count = width.like(b.scalar(sampling_ratio, x.dtype)) if sampling_ratio > 0 else width.map("ceil")
        most = size(sampling_ratio) if sampling_ratio > 0 else maximum(b.size(count.reduce("max", 0).clamp(0).value), 0)
        bin_, sample = positions(b, bins, 1 + 2 * n, 5).cast(x.dtype), positions(b, most, 2 + 2 * n, 5).cast(x.dtype)
        point = start + bin_ * width + (sample + 0.5) * width / count.clamp(1)
        inside, point = (point >= -1) & (point <= length), point.clamp(0, length - 1)
        whole = point.map("floor")
        pairs = [(whole, 1 - (point - whole)), (whole + 1, point - whole)]
        taps.append([(tap.cast(DType.i64).clamp(0, length - 1), inside.choose(weight, 0)) for tap, weight in pairs])
        used.append(sample < count)
        counts.append(count.clamp(1))
    data, image = Formula(b, x).move_axis(1, -1), Formula(b, b.checked_index(images, x.shape[0], wrap=False))
    terms = [
        data.gather(0, image.along(0, 5), row, column) * (down * across).unsqueeze(-1)
        for (row, down), (column, across) in itertools.product(*taps)
    ]
    wanted = (used[0] & used[1]).unsqueeze(-1)
    if b.choice("mode", mode, {"avg": True, "max": False}):
        pooled = (wanted.choose(functools.reduce(add, terms), 0) / (counts[0] * counts[1]).unsqueeze(-1)).sum(2, 4)
    else:
        pooled = wanted.choose(functools.reduce(Formula.clamp, terms), -math.inf).reduce("max", 2, 4)
        pooled = wanted.reduce("max", 2, 4).choose(pooled, 0)
    return pooled.move_axis(-1, 1).value
