"""Resizing and sampling.

Lengths and coordinates are computed in float32, as ONNX Runtime does: the precision decides ties.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, Refused, operator
from anyshape._compiler.frontends.onnx.operators.shapes import axis_flags, by_axis, dims_from
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Real, Size, eq, maximum, real, real_compare, real_function, real_select, to_int

_KERNELS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
_EXACT_QUOTIENT = 1 << 22
_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    old: Size
    new: Size
    scale: Real


def _single(value: Real) -> Real:
    return real_function("single", value)


def _by_scale(b: NodeBuilder, old: Size, scale: Real) -> _Axis:
    b.require(real_compare("lt", 0, scale), "the scales of Resize must be positive")
    factor = round(1 / scale.constant) if scale.constant else 0
    if (
        factor > 1
        and _single(real(1 / factor)) is scale
        and old % factor == 0
        and (real_compare("lt", 1, scale * factor)).proved
    ):
        # The reciprocal was rounded up, by too little to reach the next whole number.
        b.require(old // factor <= _EXACT_QUOTIENT, "Resize cannot compute a length of ", old // factor, " in float32")
        return _Axis(old, old // factor, scale)
    is_exact = scale.constant is not None and (scale.constant * 1024).is_integer()
    return _Axis(old, maximum(to_int(real(old) * scale if is_exact else _single(real(old) * scale)), 0), scale)


def _by_size(old: Size, new: Size) -> _Axis:
    factor = real(1) if new == old else None if old == 0 else new.exact_quotient(old)
    return _Axis(old, new, _single(real(new) / old) if factor is None or factor.symbols else real(factor))


def _keeping_aspect(b: NodeBuilder, plan: list[_Axis], axes: list[int] | None, extreme: str) -> list[_Axis]:
    listed = [flag.proved for flag in axis_flags(b, axes or range(len(plan)), len(plan))]
    scale = functools.reduce(
        functools.partial(real_function, extreme), (axis.scale for axis, used in zip(plan, listed) if used)
    )
    scaled = (_Axis(axis.old, maximum(to_int(_single(scale * axis.old) + 0.5), 0), scale) for axis in plan)
    return [new if used else old for old, new, used in zip(plan, scaled, listed, strict=True)]


def _source(b: NodeBuilder, axis: _Axis, mode: str, start: Real, end: Real) -> Formula:
    """The input coordinate of each output entry."""
    place, last, several = positions(b, axis.new).cast(DType.f32), axis.old - 1, axis.new > 1
    steps, centred = maximum(axis.new - 1, 1), (place + 0.5) / axis.scale
    match mode:
        case "half_pixel":
            return centred - 0.5
        case "half_pixel_symmetric":
            return centred - 0.5 + real(axis.old) / 2 * (1 - real(axis.new) / (axis.scale * axis.old))
        case "pytorch_half_pixel":
            return place.apply("where", several, centred - 0.5, 0)
        case "tf_half_pixel_for_nn":
            return centred
        case "align_corners":
            return place * last / steps
        case "asymmetric":
            return place / axis.scale
        case "tf_crop_and_resize":
            return place * ((end - start) * last) / steps + real_select(several, start, (start + end) / 2) * last
    raise Refused(f"coordinate_transformation_mode={mode!r} is not supported")


def _nearest(b: NodeBuilder, source: Formula, mode: str) -> Formula:
    function, shift = b.choice(
        "nearest_mode",
        mode,
        {
            "round_prefer_floor": ("ceil", -0.5),
            "round_prefer_ceil": ("floor", 0.5),
            "floor": ("floor", 0),
            "ceil": ("ceil", 0),
        },
    )
    return (source + shift).map(function).cast(DType.i64)


def _repeats(axis: _Axis, mode: str, rounding: str) -> int | None:
    """How often each entry is repeated, if that is all that nearest-neighbour resizing does."""
    scale = axis.scale.constant
    regular = (mode, rounding) == ("asymmetric", "floor") or (mode == "half_pixel" and rounding.startswith("round"))
    return int(scale) if regular and scale and scale.is_integer() and axis.new == axis.old * int(scale) else None


@operator("Resize")
def resize(
    b: NodeBuilder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if b.opset < 11 and roi is not None:
        return upsample(b, x, roi, mode=mode)
    kernel, transform, rank = b.choice("mode", mode, _KERNELS), coordinate_transformation_mode, x.rank
    count = len(axes) if axes else rank

    def spread(entries: Value, defaults: list[Size] | list[float]) -> Value:
        return by_axis(b, b.conform(entries, [count], "an input of Resize"), axes, defaults)

    if sizes is not None and sizes.type.elements != 0:
        plan = list(map(_by_size, x.shape, dims_from(b, spread(sizes, list(x.shape)), rank)))
        policies = {"stretch": None, "not_larger": "min", "not_smaller": "max"}
        if extreme := b.choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            plan = _keeping_aspect(b, plan, axes, extreme)
    elif scales is not None:
        plan = [_by_scale(b, *pair) for pair in zip(x.shape, b.reals(spread(scales, [1.0] * rank), rank), strict=True)]
    else:
        b.refuse("it has neither scales nor sizes")
    starts, ends = [real(0)] * rank, [real(1)] * rank
    if transform == _CROP and roi is not None:
        box = Formula(b, b.reshape(roi, [2, count]))
        starts, ends = (b.reals(spread(box.pick(0, n).value, [float(n)] * rank), rank) for n in (0, 1))

    result = x if kernel == "nearest" or x.dtype.is_float else b.cast(x, DType.f32)
    outside = []
    for n, (axis, start, end) in enumerate(zip(plan, starts, ends, strict=True)):
        if axis.new == axis.old and (axis.scale.constant, start.constant, end.constant) == (1, 0, 1):
            continue
        b.require((axis.old >= 1) | eq(axis.new, 0), "cannot resize a dim of size 0")
        source = _source(b, axis, transform, start, end)
        if transform == _CROP:
            outside.append(((source < 0) | (source > axis.old - 1)).along(n, rank))
        if kernel != "nearest":
            stretch = 1 / axis.scale if antialias else None
            result = recipes.resample(b, result, n, source.value, kernel, cubic_coeff_a, bool(exclude_outside), stretch)
        elif repeats := _repeats(axis, transform, nearest_mode):
            result = recipes.repeat_each(b, result, [repeats if other == n else 1 for other in range(rank)])
        else:
            result = b.gather(result, n, _nearest(b, source, nearest_mode).clamp(0, axis.old - 1).value)
    for mask in outside:
        result = mask.choose(extrapolation_value, result).value
    if result.dtype != x.dtype:
        result = Formula(b, result).map("round").clamp(x.dtype.lowest, x.dtype.highest).value
    return b.cast(result, x.dtype)


@operator("Upsample")
def upsample(b: NodeBuilder, x: Value, scales: Value | list[float], *, mode: str = "nearest") -> Value:
    factors = scales if isinstance(scales, Value) else b.constant(scales, DType.f32)
    shrinks = mode == "nearest" and any(s.constant is not None and s.constant < 1 for s in b.reals(factors, x.rank))
    rounding = "ceil" if shrinks else "floor"
    return resize(b, x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)


@operator("GridSample")
def grid_sample(
    b: NodeBuilder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    border = b.choice("padding_mode", padding_mode, {name: name for name in ("zeros", "border", "reflection")})
    return recipes.grid_sample(b, x, grid, b.choice("mode", mode, _KERNELS), border, bool(align_corners))


@operator("AffineGrid")
def affine_grid(b: NodeBuilder, theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    dims = dims_from(b, shape, b.output_rank(shape.type.elements))
    return recipes.affine_grid(b, theta, dims[2:], bool(align_corners))
