"""Interpolation and grid sampling. Coordinates are computed in the tensor's precision and in PyTorch's order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Ints, as_list, number, per_axis, reject, sizes_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.scalars import as_real
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, as_tensor
from anyshape._compiler.frontends.torch.lowering.whole_resizing import Resizing
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.recipes.resampling import Border, Kernel
from anyshape._compiler.ir.sizes import FALSE, Cond, Real, Size, eq, real, real_select, to_int

_KERNELS: dict[str, Kernel] = {
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
    "lanczos": "lanczos",
    "nearest": "nearest",
}
_GRID_MODES = ("bilinear", "nearest", "bicubic")
_BORDERS: tuple[Border, ...] = ("zeros", "border", "reflection")
# Up to this height plus width, PyTorch resizes an image with a kernel that picks nearest entries in a way of its own.
_SMALL_IMAGE = 128


def _step(length: Size, count: Size, scale: Real | None, align_corners: bool) -> Real:
    """Inputs per output."""
    if align_corners:
        return real_select(count > 1, real(length - 1) / (count - 1), 0)
    return real(length) / count if scale is None else 1 / scale


def _nearest(
    cx: Context, x: TorchValue, axis: int, count: Size, scale: Real | None, exact: bool, is_small: Cond
) -> TorchValue:
    length = x.shape[axis]
    for factor in (1, 2, 4, 8, 16, 32):  # whose reciprocals are exact
        if count == length * factor and (scale is None or scale.constant == factor):
            return x.like(recipes.repeat_each(cx.b, x.value, [factor if n == axis else 1 for n in range(x.rank)]))
    place, step = cx.iota(count), _step(length, count, scale, False)
    small = large = _nearest_source(place, step, exact)
    if x.dtype == torch.float64 or exact:
        large = _general_nearest_source(place, step, exact, torch.promote_types(x.dtype, torch.float32))
    if scale is not None and not exact:  # A scale factor that keeps or doubles the size is ignored.
        small = small.apply("where", eq(count, length), place, small)
        small = small.apply("where", eq(count, 2 * length), place.apply("shr", place, 1), small)
    source = large if is_small.refuted or small is large else small.apply("where", is_small, small, large)
    return x.gather(axis, source.clamp(high=length - 1))


def _nearest_source(place: TorchValue, step: Real, exact: bool) -> TorchValue:
    single = place.to(torch.float32)
    return ((single + 0.5 if exact else single) * step).to(torch.int64)


def _general_nearest_source(place: TorchValue, step: Real, exact: bool, dtype: torch.dtype) -> TorchValue:
    """Doubles stand in for a fused multiply-add. Whatever `dtype` is, the result is rounded to float32 first."""
    wide, factor = place.to(torch.float64), as_tensor(place.b, step, dtype).to(torch.float64)
    source = ((wide + 0.5) * factor - 0.5).to(dtype).to(torch.float64).clamp(0) + 0.5 if exact else wide * factor
    return source.to(torch.float32).to(torch.int64)


def _smooth(
    cx: Context,
    x: TorchValue,
    axis: int,
    count: Size,
    scale: Real | None,
    kernel: Kernel,
    align_corners: bool,
    antialias: bool,
) -> TorchValue:
    length, place = x.shape[axis], cx.iota(count).to(x.dtype)
    if count == length and (scale is None or kernel == "linear"):
        return x
    step = _step(length, count, scale, align_corners)
    source = place * step if align_corners and not antialias else (place + 0.5) * step - 0.5
    if scale is not None and (kernel == "linear" or antialias):
        source = source.apply("where", eq(count, length), place, source)
    if antialias:
        return x.like(recipes.resample(cx.b, x.value, axis, source.value, kernel, -0.5, True, step))
    return x.like(
        recipes.resample(cx.b, x.value, axis, (source.clamp(0) if kernel == "linear" else source).value, kernel)
    )


def _resize(
    cx: Context,
    x: TorchValue,
    sizes: Sequence[Size],
    scales: Sequence[Real | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> TorchValue:
    if len(sizes) != x.rank - 2:
        reject(cx, f"{len(sizes)} sizes do not fit a tensor of rank {x.rank}")
    if mode == "lanczos" and (align_corners or not antialias):
        reject(cx, "lanczos interpolation needs antialias=True and align_corners=False")
    is_bytes, is_whole = x.dtype == torch.uint8 and x.rank == 4, antialias and _holds_whole_numbers(x.value)
    if not (x.dtype.is_floating_point or is_bytes or mode.startswith("nearest")):
        raise Unsupported(f"{mode} interpolation of {x.dtype}")
    is_small = sizes[0] + sizes[1] <= _SMALL_IMAGE if len(sizes) == 2 else FALSE
    for axis, count, scale in reversed(list(zip(range(2, x.rank), sizes, scales, strict=True))):
        cx.b.require((count >= 1) & (x.shape[axis] >= 1), "cannot resize a dim of size ", x.shape[axis], " to ", count)
        if mode.startswith("nearest"):
            x = _nearest(cx, x, axis, count, scale, mode != "nearest", is_small)
        elif not is_bytes and not is_whole:
            x = _smooth(cx, x, axis, count, scale, _KERNELS[mode], align_corners, antialias)
        elif count != (length := x.shape[axis]):
            resizing = Resizing(cx.b, length, count, _step(length, count, scale, align_corners), _KERNELS[mode])
            if is_bytes:
                x = x.like(resizing.bytes(x.value, axis, antialias=antialias, align_corners=align_corners))
            else:
                x = x.like(resizing.floats(x.value, axis))
    return x


def _holds_whole_numbers(x: Value) -> bool:
    """Whether it is integers cast to float32, which are most likely rounded again once they are resized."""
    while isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice):
        (x,) = x.inputs
    return x.op == ops.Cast(DType.f32) and not x.inputs[0].dtype.is_float


@lowers("F.interpolate")
def interpolate(
    cx: Context,
    input: TorchValue,
    size: Ints | None = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> TorchValue:
    rank = input.rank - 2
    if (size is None) == (scale_factor is None):
        reject(cx, "interpolate needs either a size or a scale factor")
    if mode not in (*_KERNELS, "nearest-exact", "area"):
        raise Unsupported(f"interpolation in mode '{mode}'")
    scales: Sequence[Real | None] = [None] * rank
    if size is None:
        factors = [as_real(number(factor)) for factor in as_list(scale_factor)] * (
            1 if isinstance(scale_factor, Sequence) else rank
        )
        sizes = [to_int(real(length) * factor) for length, factor in zip(input.shape[2:], factors, strict=True)]
        scales = scales if recompute_scale_factor else factors
    else:
        sizes = per_axis(size, rank)
    if mode == "area":
        return input.like(recipes.adaptive_average_pool(cx.b, input.value, sizes))
    return _resize(cx, input, sizes, scales, mode, bool(align_corners), antialias)


def _upsampling(names: str, mode: str, antialias: bool = False) -> None:
    @lowers(names)
    def lowering(cx: Context, input: TorchValue, output_size: Ints | None, *rest: Any, **named: Any) -> TorchValue:
        options = [*rest, *named.values()]
        align_corners = False if mode.startswith("nearest") else options.pop(0)
        if output_size is None:
            return interpolate(cx, input, None, options[0], mode, align_corners, antialias=antialias)
        scales = [None if scale is None else as_real(scale) for scale in (options + [None] * 3)[: input.rank - 2]]
        return _resize(cx, input, sizes_of(output_size), scales, mode, align_corners, antialias)


_upsampling("upsample_nearest1d upsample_nearest2d upsample_nearest3d", "nearest")
_upsampling("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", "nearest-exact")
_upsampling("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", "linear")
_upsampling("upsample_bicubic2d", "bicubic")
_upsampling("_upsample_bilinear2d_aa", "linear", antialias=True)
_upsampling("_upsample_bicubic2d_aa", "bicubic", antialias=True)
_upsampling("_upsample_lanczos2d_aa", "lanczos", antialias=True)


@lowers("F.grid_sample")
def grid_sample(
    cx: Context,
    input: TorchValue,
    grid: TorchValue,
    mode: str = "bilinear",
    padding_mode: Border = "zeros",
    align_corners: bool | None = None,
) -> TorchValue:
    return input.like(
        recipes.grid_sample(cx.b, input.value, grid.value, _KERNELS[mode], padding_mode, bool(align_corners))
    )


@lowers("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    cx: Context, input: TorchValue, grid: TorchValue, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> TorchValue:
    return grid_sample(cx, input, grid, _GRID_MODES[interpolation_mode], _BORDERS[padding_mode], align_corners)


@lowers("affine_grid_generator F.affine_grid")
def affine_grid(cx: Context, theta: TorchValue, size: Ints, align_corners: bool | None = None) -> TorchValue:
    return theta.like(recipes.affine_grid(cx.b, theta.value, sizes_of(size)[2:], bool(align_corners)))
