"""The operators of object detectors."""

from __future__ import annotations

import math
from typing import Literal

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions, regions
from anyshape._compiler.ir.recipes.boxes import suppress
from anyshape._compiler.ir.sizes import maximum, minimum

_MODES: dict[str, Literal["mean", "max"]] = {"avg": "mean", "max": "max"}


@operator("NonMaxSuppression")
def non_max_suppression(
    b: NodeBuilder,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap_limit: Value | None = None,
    score_limit: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Works on a row for each image and class, which has only as many boxes as pass the score's limit in any row."""
    images, classes, count = scores.shape
    corners = Formula(b, b.conform(boxes, [images, count, 4], "the boxes of NonMaxSuppression"))
    first, second = corners.slice(2, 0, 2), corners.slice(2, 2, 2)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = first.clamp(high=second), first.clamp(second)
    ranked = Formula(b, scores).reshape(images * classes, count)
    if score_limit is None:
        order = recipes.sort_order(b, ranked.eq(ranked).choose(ranked, -math.inf).value, 1, descending=True)
        candidates = b.full(order.shape, True, DType.bool)
    else:
        passes = ranked > b.only(score_limit)
        longest = minimum(maximum(b.size(passes.cast(DType.i64).sum(1).reduce("max", 0).value), 0), count)
        best, order = recipes.top_k(b, passes.choose(ranked, -math.inf).value, 1, longest, largest=True)
        candidates = b.map("lt", b.only(score_limit), best)
    image = positions(b, images * classes, 0, 2) / classes
    sides = [end.pick(2, axis).gather(0, image, Formula(b, order)).value for end in (low, high) for axis in range(2)]
    threshold = b.constant(0, boxes.dtype) if overlap_limit is None else b.only(overlap_limit)
    kept = suppress(b, sides, candidates, threshold, b.constant(0, DType.i64) if most is None else b.only(most))
    row, place = recipes.coordinates(b, kept)
    columns = *recipes.unravel(b, row, [images, classes]), b.gather(order, 0, row, place)
    return b.concat([b.unsqueeze(column, 1) for column in columns], 1)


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
    transform = coordinate_transformation_mode or ("half_pixel" if b.opset >= 16 else "output_half_pixel")
    aligned = b.choice("coordinate_transformation_mode", transform, {"half_pixel": True, "output_half_pixel": False})
    found = regions.Regions(b, x, images, rois, spatial_scale, [output_height, output_width])
    return regions.align(found, sampling_ratio, b.choice("mode", mode, _MODES), aligned=aligned)


@operator("MaxRoiPool")
def max_roi_pool(
    b: NodeBuilder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0
) -> Value:
    rows = Formula(b, b.conform(rois, [rois.shape[0], 5], "the regions of MaxRoiPool"))
    found = regions.Regions(b, x, rows.pick(1, 0).value, rows.slice(1, 1, 4).value, spatial_scale, pooled_shape)
    return regions.max_pool(found)[0]
