"""The `quantized_decomposed` ops, and the sums of integers behind the quantised layers of `torch.ao`."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, OptionalDType, axis_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.reductions import extreme
from anyshape._compiler.frontends.torch.lowering.scalars import as_size
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value, constant_of
from anyshape._compiler.ir.graph.weights import LazyConstant
from anyshape._compiler.ir.recipes import levels


def _quantized(
    cx: Context, x: TorchValue, inverse: TorchValue, zero: Number, low: Number, high: Number, dtype: torch.dtype
) -> TorchValue:
    steps = (x.to(torch.promote_types(x.dtype, torch.float32)) * inverse).map("round")
    result = (steps + zero).clamp(low, high).to(dtype)
    # Training with quantisation leaves float weights that the model itself rounds.
    known = constant_of(result.value) if x.rank > 1 and x.value.constant is not None else None
    return result if known is None else result.like(cx.b.constant(known))


def _single(cx: Context, x: Number, dtype: torch.dtype) -> TorchValue:
    return as_tensor(cx.b, x, dtype).reshape()


@lowers("quantized_decomposed.quantize_per_tensor")
def quantize(
    cx: Context, input: TorchValue, scale: Number, zero_point: Number, quant_min: Number, quant_max: Number,
    dtype: torch.dtype,
) -> TorchValue:  # fmt: skip
    zero, low, high = (_single(cx, x, torch.int64) for x in (zero_point, quant_min, quant_max))
    return _quantized(cx, input, 1 / _single(cx, scale, torch.float64), zero, low, high, dtype)


@lowers("quantized_decomposed.quantize_per_channel")
def quantize_channels(
    cx: Context, input: TorchValue, scales: TorchValue, zero_points: TorchValue, axis: int, quant_min: int,
    quant_max: int, dtype: torch.dtype,
) -> TorchValue:  # fmt: skip
    inverse, zero = (x.along(axis_of(input, axis), input.rank) for x in (1 / scales, zero_points))
    return _quantized(cx, input, inverse, zero, quant_min, quant_max, dtype)


def _as_level(zero: TorchValue, dtype: DType) -> Value:
    """Zero points in the type of the levels, as the recipes want them, if they fit that."""
    b, low, high = zero.b, int(dtype.lowest), int(dtype.highest)
    if (known := constant_of(zero.value)) is not None:
        return b.constant(known, dtype if ((low <= known) & (known <= high)).all() else None)
    if zero.rank:
        return zero.value
    number = as_size(b.item(zero.value))
    b.require((number >= low) & (number <= high), "a zero point of ", number, " is not one of the levels")
    return b.cast(zero.value, dtype)


def _dequantized(x: TorchValue, scale: TorchValue, zero: TorchValue, axis: int, dtype: OptionalDType) -> TorchValue:
    """The scale and the zero point are 0-d, or else vectors along `axis`."""
    b, scale = x.b, scale.to(torch.float32)
    if x.value.dtype not in levels.BYTES or zero.dtype.is_floating_point:
        zero, scale = (y.along(axis, x.rank) if y.rank else y for y in (zero, scale))
        return ((x.to(torch.float32) - zero) * scale).to(dtype or torch.float32)
    known, level = constant_of(scale.value), _as_level(zero, x.value.dtype)
    weight = None if known is None else levels.quantized_weight(b, x.value, b.constant(known), level, axis)
    if weight is not None:
        return TorchValue(b, b.emit(LazyConstant(weight))).to(dtype)
    each = (y.along(axis, x.rank).value if y.rank else y.value for y in (scale, TorchValue(b, level)))
    return TorchValue(b, levels.dequantized(b, x.value, *each)).to(dtype)


@lowers("quantized_decomposed.dequantize_per_tensor")
def dequantize(
    cx: Context, input: TorchValue, scale: Number, zero_point: Number, quant_min: Number, quant_max: Number,
    dtype: torch.dtype, *, out_dtype: OptionalDType = None,
) -> TorchValue:  # fmt: skip
    return _dequantized(input, _single(cx, scale, torch.float32), _single(cx, zero_point, torch.int64), 0, out_dtype)


@lowers("quantized_decomposed.dequantize_per_channel")
def dequantize_channels(
    cx: Context, input: TorchValue, scales: TorchValue, zero_points: TorchValue | None, axis: int, quant_min: int,
    quant_max: int, dtype: torch.dtype, *, out_dtype: OptionalDType = None,
) -> TorchValue:  # fmt: skip
    zeros = cx.full(scales.shape, 0) if zero_points is None else zero_points
    return _dequantized(input, scales, zeros, axis_of(input, axis), out_dtype)


def _range(cx: Context, x: TorchValue) -> tuple[TorchValue, TorchValue]:
    """Widened to hold 0."""
    low, high = extreme(cx, "min", x, None, False), extreme(cx, "max", x, None, False)
    return low.clamp(high=0).reshape(1), high.clamp(0).reshape(1)


@lowers("quantized_decomposed.choose_qparams")
def choose_parameters(
    cx: Context, input: TorchValue, quant_min: int, quant_max: int, eps: float, dtype: torch.dtype
) -> tuple[TorchValue, TorchValue]:
    low, high = _range(cx, input)
    scale = ((high - low) / (quant_max - quant_min)).clamp(eps)
    return scale.to(torch.float64), (quant_min - (low / scale).map("round")).clamp(quant_min, quant_max).to(torch.int64)


@lowers("quantized_decomposed.choose_qparams_symmetric")
def choose_symmetric_parameters(
    cx: Context, input: TorchValue, quant_min: int, quant_max: int, eps: float, dtype: torch.dtype
) -> tuple[TorchValue, TorchValue]:
    low, high = _range(cx, input)
    scale = (high.clamp(-low) / ((quant_max - quant_min) / 2)).clamp(eps)
    return scale.to(torch.float64), cx.full([1], 128 if dtype == torch.uint8 else 0, torch.int64)


# These take levels, their zero point, and constant int16 weights less theirs. The sums are exact, and come as floats.


@lowers("integer_linear")
def integer_linear(cx: Context, input: TorchValue, zero_point: Number, weight: TorchValue) -> TorchValue:
    zero, weights = _single(cx, zero_point, input.dtype), constant_of(weight.value)
    assert weights is not None
    return cx.tensor(levels.exact_product(cx.b, input.value, zero.value, weights.T)).to(torch.float32)


@lowers("integer_convolution")
def integer_convolution(
    cx: Context, input: TorchValue, zero_point: Number, weight: TorchValue, stride: Sequence[int],
    padding: Sequence[int], dilation: Sequence[int], groups: int, output_padding: Sequence[int] | None,
) -> TorchValue:  # fmt: skip
    """With an `output_padding` it is transposed, and the weights are a transposed convolution's."""
    b, zero, weights = cx.b, _single(cx, zero_point, input.dtype).value, constant_of(weight.value)
    assert weights is not None
    window = (stride, dilation, padding, padding, groups)
    if output_padding is None and levels.has_exact_kernel(weight.value, groups):
        return cx.tensor(levels.exact_convolution(b, input.value, zero, weights, *window)).to(torch.float32)
    by_output = weights if output_padding is None else weights.swapaxes(0, 1)
    dtype = DType.f32 if levels.has_whole_sums(by_output) else DType.i32
    x, filters = b.cast(levels.centered(b, input.value, zero), dtype), b.constant(weights, dtype)
    if output_padding is None:
        return cx.tensor(recipes.convolution(b, x, filters, None, *window)).to(torch.float32)
    return cx.tensor(recipes.transposed_convolution(b, x, filters, None, *window, output_padding)).to(torch.float32)
