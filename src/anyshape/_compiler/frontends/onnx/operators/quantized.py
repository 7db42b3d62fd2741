"""Quantisation, and operators on quantised tensors. Products and convolutions are exact in integers where their weights
are constants. Other quantised operators are computed in floats.
"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from anyshape._compiler.frontends.onnx.files import stored_type, type_name
from anyshape._compiler.frontends.onnx.nodes import FLOAT8, MICROSOFT, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.levels import check_zero_point
from anyshape._compiler.frontends.onnx.operators.windows import convolution, exact_convolution
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Array, DType, Value, constant_of, ops
from anyshape._compiler.ir.graph.weights import LazyConstant
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.recipes.levels import (
    BYTES,
    centered,
    dequantized,
    exact_product,
    has_exact_kernel,
    has_whole_sums,
    quantized_weight,
    stored_array,
)
from anyshape._compiler.ir.sizes import ceil_div

_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def quantized(
    b: NodeBuilder, x: Value, scale: Value, zero: Value, ends: tuple[int, int] | None = None, precision: int = 0
) -> Value:
    """`precision` is the element type to divide in, by default the scale's."""

    def as_asked(term: Value) -> Value:
        return b.convert(term, precision) if precision else b.cast(term, scale.dtype)

    steps = Formula(b, as_asked(b.map("div", as_asked(x), b.broadcast(as_asked(scale), x.shape)))).map("round")
    low, high = ends or (zero.dtype.lowest, zero.dtype.highest)
    return (steps + b.broadcast(b.cast(zero, steps.value.dtype), x.shape)).clamp(low, high).cast(zero.dtype).value


def _spread(b: NodeBuilder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point, shaped to broadcast with `x`."""
    if block_size:
        axis = b.axis(axis, x.rank)
        blocks = ops.with_dim(x.shape, axis, ceil_div(x.shape[axis], block_size))
        parameter = b.conform(parameter, blocks, f"the blocks of {b.op_type}")
        repeated = recipes.repeat_each(b, parameter, [block_size if n == axis else 1 for n in range(x.rank)])
        return b.slice(repeated, axis, 0, x.shape[axis])
    if parameter.type.elements == 1 or not -x.rank <= axis < x.rank:
        return b.only(parameter)
    return b.along(parameter, axis % x.rank, x.rank)


@operator("QuantizeLinear", ignores={"saturate": FLOAT8})
@operator("QuantizeLinear", domain=MICROSOFT)
def quantize(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Value:
    element_type = output_dtype or b.stored_type(2)
    dtype = stored_type(element_type or TensorProto.UINT8) if zero is None else zero.dtype
    name = type_name(element_type) if element_type else dtype.value
    if dtype.is_float:
        b.refuse(f"the element type {name} is not supported")
    zero = b.scalar(0, dtype) if zero is None else _spread(b, zero, x, axis, block_size)
    levels = quantized(b, x, _spread(b, scale, x, axis, block_size), zero, _NARROW_RANGES.get(name), precision)
    # Training with quantisation leaves float weights that the file itself rounds.
    known = constant_of(levels) if x.rank > 1 and isinstance(x.op, ops.Constant) else None
    return levels if known is None else b.constant(known)


@operator("DequantizeLinear")
@operator("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    if weight := quantized_weight(b, x, scale, zero, axis, block_size):
        result = b.emit(LazyConstant(weight))
    else:
        zero, scale = zero and _spread(b, zero, x, axis, block_size), _spread(b, scale, x, axis, block_size)
        if x.dtype in BYTES:
            check_zero_point(b, x, zero)
        result = dequantized(b, x, scale, zero)
    return b.convert(result, output_dtype) if output_dtype else result


@operator("DynamicQuantizeLinear")
def quantize_dynamically(b: NodeBuilder, x: Value) -> tuple[Value, Value, Value]:
    values, axes = Formula(b, x), range(x.rank)
    low, high = values.reduce("min", *axes).clamp(high=0), values.reduce("max", *axes).clamp(low=0)
    scale = high.eq(low).choose(1, (high - low) / 255)
    zero = (-low / scale).clamp(0, 255).map("round").cast(DType.u8)
    return quantized(b, x, scale.value, zero.value), scale.value, zero.value


def _per_row(b: NodeBuilder, parameter: Value) -> Value:
    return b.unsqueeze(parameter, 1) if parameter.rank == 1 and parameter.shape[0] != 1 else _plain(b, parameter)


def _plain(b: NodeBuilder, parameter: Value) -> Value:
    return b.only(parameter) if parameter.type.elements == 1 else parameter


def _centered_weights(b: NodeBuilder, x: Value, weights: Value, zero: Value | None) -> Array | None:
    """If they are constant bytes that meet bytes, and are not empty."""
    if x.dtype not in BYTES or weights.dtype not in BYTES or 0 in weights.shape or stored_array(weights) is None:
        return None
    return constant_of(b.cast(centered(b, weights, zero), DType.i16))


def _centered_pair(b: NodeBuilder, dtype: DType, *levels_and_zeros: tuple[Value, Value | None]) -> list[Value]:
    return [b.cast(centered(b, x, zero), dtype) for x, zero in levels_and_zeros]


@operator("MatMulInteger")
def integer_product(
    b: NodeBuilder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    return _product(b, x, y, x_zero, y_zero, DType.i32)


def _product(b: NodeBuilder, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None, fallback: DType) -> Value:
    """In i32, or else in `fallback` if the weights are not a constant matrix."""
    x_zero, y_zero = x_zero and _per_row(b, x_zero), y_zero and _plain(b, y_zero)
    if y.rank == 2 and (weights := _centered_weights(b, x, y, y_zero)) is not None:
        check_zero_point(b, x, x_zero)
        return exact_product(b, x, x_zero, weights)
    return b.matmul(*_centered_pair(b, fallback, (x, x_zero), (y, y_zero)))


def scaled_product(b: NodeBuilder, product: Value, x_scale: Value, y_scale: Value) -> Value:
    scale = b.map("mul", _per_row(b, x_scale), _plain(b, y_scale))
    return b.map("mul", b.cast(product, scale.dtype), b.broadcast(scale, product.shape))


@operator("QLinearMatMul")
def quantized_product(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    product = scaled_product(b, _product(b, x, y, x_zero, y_zero, DType.f32), x_scale, y_scale)
    return quantized(b, product, _per_row(b, scale), _per_row(b, zero))


@operator("ConvInteger")
def integer_convolution(
    b: NodeBuilder, x: Value, weight: Value, x_zero: Value | None = None, zero: Value | None = None, **geometry: Any
) -> Value:
    return b.cast(_convolution(b, x, weight, x_zero, zero, DType.i32, geometry), DType.i32)


def _convolution(
    b: NodeBuilder, x: Value, weight: Value, x_zero: Value | None, zero: Value | None, fallback: DType, geometry: Any
) -> Value:
    """In i32, or in floats where their sums are as exact, or else in `fallback`."""
    x_zero, zero = x_zero and b.only(x_zero), zero and b.along(zero, 0, weight.rank)
    if (weights := _centered_weights(b, x, weight, zero)) is not None:
        if has_exact_kernel(weight, geometry.get("group", 1)):
            return exact_convolution(b, x, x_zero, weights, **geometry)
        if has_whole_sums(weights):
            fallback = DType.f32
    return convolution(b, *_centered_pair(b, fallback, (x, x_zero), (weight, zero)), **geometry)


@operator("QLinearConv")
def quantized_convolution(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **geometry: Any,
) -> Value:
    sums = _convolution(b, x, weight, x_zero, weight_zero, DType.f32, geometry)
    sums = b.cast(recipes.with_bias(b, sums, bias and b.cast(bias, sums.dtype)), DType.f32)
    step = b.map("mul", b.only(x_scale), b.along(weight_scale, 1, x.rank))
    return quantized(b, b.map("mul", sums, b.broadcast(step, sums.shape)), b.only(scale), b.only(zero))
