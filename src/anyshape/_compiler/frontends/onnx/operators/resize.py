"""Resizing and sampling.

Lengths and coordinates are computed in float32, as ONNX Runtime does: the precision decides ties.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add, mul

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.shapes import axis_flags, by_axis, dims_from
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import (
    Real,
    Size,
    all_of,
    eq,
    maximum,
    real,
    real_compare,
    real_function,
    real_select,
    to_int,
)

_KERNELS = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
_EXACT_QUOTIENT = 1 << 22
_CROP = "tf_crop_and_resize"
_POLICIES = {"stretch": None, "not_larger": "min", "not_smaller": "max"}
_NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    _CROP,
)
# A coordinate this close to the middle between two entries is a tie.
_TIE = 1e-6
# ONNX Runtime's kernel for channels-last bytes has this many steps between two entries.
_FIXED_POINT = 1024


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


def _copy_if_unchanged(b: NodeBuilder, plan: list[_Axis]) -> list[_Axis]:
    """Scales that change no length, as 1.1 does not change 4, count as 1."""
    unchanged = all_of(eq(axis.new, axis.old) for axis in plan)
    if b.facts.assume(all_of(axis.old >= 1 for axis in plan)).prove(~unchanged):
        return plan
    return [replace(axis, scale=real_select(unchanged, 1, axis.scale)) for axis in plan]


def _source(b: NodeBuilder, axis: _Axis, mode: str, start: Real, end: Real) -> Formula:
    """The input coordinate of each output entry."""
    place, last, several = positions(b, axis.new).cast(DType.f32), axis.old - 1, axis.new > 1
    steps, centred = maximum(axis.new - 1, 1), (place + 0.5) / axis.scale
    match mode:
        case "half_pixel":
            return centred - 0.5
        case "half_pixel_symmetric":
            kept = _single(real(axis.new) / _single(axis.scale * axis.old))
            offset = _single(real(axis.old) / 2 * _single(1 - kept))
            return ((place.cast(DType.f64) + 0.5) / axis.scale + offset - 0.5).cast(DType.f32)
        case "pytorch_half_pixel":
            return place.apply("where", several, centred - 0.5, 0)
        case "tf_half_pixel_for_nn":
            return place.apply("where", real_compare("eq", axis.scale, 1), place, centred)
        case "align_corners":
            return place * last / steps
        case "asymmetric":
            return place / axis.scale
    return place * (end - start) * last / steps + real_select(several, start, _single(start + end) / 2) * last


def _nearest(source: Formula, axis: _Axis, mode: str | None) -> Formula:
    """Before opset 11 there is no `mode`: an axis that shrinks rounds up, and any other rounds down."""
    below = source.map("floor")
    match mode:
        case None:
            return source.apply("where", real_compare("lt", axis.scale, 1), source.map("ceil"), below)
        case "round_prefer_floor":
            return (source - below - 0.5 > _TIE).choose(below + 1, below)
        case "round_prefer_ceil":
            return (source - below - 0.5 < -_TIE).choose(below, below + 1)
    return source.map(mode)


def _repeats(axis: _Axis, mode: str, rounding: str | None) -> int | None:
    """How often each entry is repeated, if that is all that nearest-neighbour resizing does."""
    scale = axis.scale.constant
    regular = rounding in {"asymmetric": ("floor", None), "half_pixel": _NEAREST_MODES[:2]}.get(mode, ())
    return int(scale) if regular and scale and scale.is_integer() and axis.new == axis.old * int(scale) else None


def _linear_on_integers(b: NodeBuilder, x: Value, sources: Sequence[Formula | None], second_scale: Real) -> Value:
    """ONNX Runtime truncates a weighted sum of corners, so even the order of its terms shows in the result."""

    def interpolate(together: range, fixed_point: bool = False) -> list[Value]:
        data = Formula(b, x).cast(DType.f64 if fixed_point else DType.f32)
        for n, source in enumerate(sources):
            if source is not None and n not in together:
                data = data.like(recipes.resample(b, data.value, n, source.value, "linear"))
        taps = []
        for n in together:
            source = positions(b, x.shape[n]).cast(DType.f32) if (given := sources[n]) is None else given
            taps.append(_linear_taps(source, x.shape[n], fixed_point))
        terms = []
        for corner in itertools.product(*taps):
            read = data
            for n, (index, _) in zip(together, corner, strict=True):
                read = read.gather(n, index)
            weights = [weight.along(n, x.rank) for n, (_, weight) in zip(together, corner, strict=True)]
            terms.append(functools.reduce(mul, reversed(weights)) * read)
        return [functools.reduce(add, terms).cast(x.dtype).value]

    if x.rank != 4:
        return interpolate(range(max(x.rank - 3, 0), x.rank))[0]
    return b.conditional(
        real_compare("eq", second_scale, 1),
        lambda: interpolate(range(2, 4)),
        lambda: interpolate(range(1, 3), fixed_point=x.dtype.bytes == 1),
    )[0]


def _linear_taps(source: Formula, length: Size, fixed_point: bool) -> list[tuple[Formula, Formula]]:
    """The two entries around each coordinate, with their weights."""
    source = source.clamp(0, length - 1)
    if fixed_point:
        source = (source.cast(DType.f64) * _FIXED_POINT).map("floor") / _FIXED_POINT
    below = source.map("floor")
    above = (below + 1).clamp(high=length - 1)
    pairs = [(below, above - source), (above, source - below)]
    return [(tap.cast(DType.i64).clamp(0, length - 1), below.eq(above).choose(0.5, weight)) for tap, weight in pairs]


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
    nearest_mode: str | None = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if b.opset < 11 and roi is not None:
        return upsample(b, x, roi, mode=mode)
    kernel, rank, count = b.choice("mode", mode, _KERNELS), x.rank, len(axes) if axes else x.rank
    transform = b.one_of("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS)
    b.one_of("nearest_mode", nearest_mode, (*_NEAREST_MODES, None))
    extreme = b.choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, _POLICIES)
    if antialias and kernel == "nearest":
        b.refuse("antialias needs the mode 'linear' or 'cubic'")

    def spread(entries: Value, defaults: list[Size] | list[float]) -> Value:
        return by_axis(b, b.conform(entries, [count], "an input of Resize"), axes, defaults)

    if sizes is not None and sizes.type.elements != 0:
        plan = list(map(_by_size, x.shape, dims_from(b, spread(sizes, list(x.shape)), rank)))
        if scales is not None:
            b.require(eq(scales.type.elements, 0), "Resize got both scales and sizes")
        if extreme:
            plan = _copy_if_unchanged(b, _keeping_aspect(b, plan, axes, extreme))
    elif scales is not None:
        plan = [_by_scale(b, *pair) for pair in zip(x.shape, b.reals(spread(scales, [1.0] * rank), rank), strict=True)]
        plan = _copy_if_unchanged(b, plan)
    else:
        b.refuse("it has neither scales nor sizes")
    if antialias:  # ONNX Runtime then copies along each axis that keeps its length.
        plan = [_copy_if_unchanged(b, [axis])[0] for axis in plan]
    starts, ends = [real(0)] * rank, [real(1)] * rank
    if transform == _CROP and roi is not None:
        box = Formula(b, b.reshape(roi, [2, count]))
        starts, ends = (b.reals(spread(box.pick(0, n).value, [float(n)] * rank), rank) for n in (0, 1))

    sources: list[Formula | None] = [None] * rank
    for n, (axis, start, end) in enumerate(zip(plan, starts, ends, strict=True)):
        if axis.new != axis.old or (axis.scale.constant, start.constant, end.constant) != (1, 0, 1):
            b.require((axis.old >= 1) | eq(axis.new, 0), "cannot resize a dim of size 0")
            sources[n] = _source(b, axis, transform, start, end)
    changed = [(n, plan[n], source) for n, source in enumerate(sources) if source is not None]

    result = x
    if kernel == "nearest":
        for n, axis, source in changed:
            if repeats := _repeats(axis, transform, nearest_mode):
                result = recipes.repeat_each(b, result, [repeats if other == n else 1 for other in range(rank)])
            else:
                index = _nearest(source, axis, nearest_mode).cast(DType.i64).clamp(0, axis.old - 1)
                result = b.gather(result, n, index.value)
    elif changed and kernel == "linear" and not (x.dtype.is_float or antialias or exclude_outside):
        result = _linear_on_integers(b, x, sources, plan[min(1, rank - 1)].scale)
    elif changed:
        # ONNX Runtime antialiases integers from the last axis on, and rounds after each.
        rounds_each_axis = antialias and not x.dtype.is_float
        result = x if x.dtype.is_float else b.cast(x, DType.f32)
        for n, axis, source in reversed(changed) if rounds_each_axis else changed:
            stretch = 1 / axis.scale if antialias else None
            result = recipes.resample(b, result, n, source.value, kernel, cubic_coeff_a, bool(exclude_outside), stretch)
            if rounds_each_axis:
                result = (Formula(b, result) + 0.5).map("floor").clamp(x.dtype.lowest, x.dtype.highest).value
        if not x.dtype.is_float:
            result = Formula(b, result).map("round").clamp(x.dtype.lowest, x.dtype.highest).cast(x.dtype).value
    for n, axis, source in changed if transform == _CROP else ():
        result = ((source < 0) | (source > axis.old - 1)).along(n, rank).choose(extrapolation_value, result).value
    return result


@operator("Upsample")
def upsample(b: NodeBuilder, x: Value, scales: Value | list[float], *, mode: str = "nearest") -> Value:
    factors = scales if isinstance(scales, Value) else b.constant(scales, DType.f32)
    return resize(b, x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=None)


@operator("GridSample")
def grid_sample(
    b: NodeBuilder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    border = b.one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    return recipes.grid_sample(b, x, grid, b.choice("mode", mode, _KERNELS), border, bool(align_corners))


@operator("AffineGrid")
def affine_grid(b: NodeBuilder, theta: Value, shape: Value, *, align_corners: int = 0) -> Value:
    dims = dims_from(b, shape, b.output_rank(shape.type.elements))
    return recipes.affine_grid(b, theta, dims[2:], bool(align_corners))
