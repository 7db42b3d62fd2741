"""Quantisation, and operators on quantised tensors.

A product of quantised matrices is an i32 `MatMul` of operands with their zero points subtracted, which is the form
that reaches the integer kernel. Other quantised operators are computed in floats.
"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from anyshape._compiler.frontends.onnx.files import stored_type, type_name
from anyshape._compiler.frontends.onnx.nodes import FLOAT8, MICROSOFT, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.windows import convolution
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value, constant_of, ops
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.sizes import ceil_div

_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}


def centered(b: NodeBuilder, x: Value, zero: Value | None) -> Value:
    wide = b.cast(x, DType.i32)
    if zero is not None:
        wide = b.map("sub", wide, b.broadcast(b.cast(zero, DType.i32), x.shape))
    return wide


def dequantized(b: NodeBuilder, x: Value, scale: Value, zero: Value | None) -> Value:
    if x.dtype.is_float:  # It was stored in a narrower float.
        exact = x if zero is None else b.map("sub", x, zero)
    else:
        exact = b.cast(centered(b, x, zero), scale.dtype)
    return b.map("mul", exact, b.broadcast(scale, x.shape))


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
    return quantized(b, x, _spread(b, scale, x, axis, block_size), zero, _NARROW_RANGES.get(name), precision)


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
    zero = zero and _spread(b, zero, x, axis, block_size)
    result = dequantized(b, x, _spread(b, scale, x, axis, block_size), zero)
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


def _folded(b: NodeBuilder, weights: Value) -> Value:
    known = constant_of(weights)
    return weights if known is None else b.constant(known)


@operator("MatMulInteger")
def integer_product(
    b: NodeBuilder, x: Value, y: Value, x_zero: Value | None = None, y_zero: Value | None = None
) -> Value:
    left, right = centered(b, x, x_zero and _per_row(b, x_zero)), centered(b, y, y_zero and _plain(b, y_zero))
    return b.matmul(left, _folded(b, right))


def scaled_product(b: NodeBuilder, product: Value, x_scale: Value, y_scale: Value) -> Value:
    scale = b.map("mul", _per_row(b, x_scale), _plain(b, y_scale))
    return b.map("mul", b.cast(product, scale.dtype), b.broadcast(scale, product.shape))


def product_of_dequantized(b: NodeBuilder, x: Value, y: Value) -> Value | None:
    """`x @ y` in integers, if both were dequantised from bytes by scales that do not vary along the summed axis."""
    left, right = _integers_and_scale(b, x), _integers_and_scale(b, y)
    if not left or not right or y.rank != 2 or left[1].type.elements != 1 or right[1].shape[0] != 1:
        return None
    # The sum must fit an i32 whatever the values.
    if (weights := constant_of(right[0])) is None or len(weights) * 255 * 255 >= 1 << 31:
        return None
    return scaled_product(b, b.matmul(left[0], b.constant(weights)), left[1], b.squeeze(right[1], 0))


def _integers_and_scale(b: NodeBuilder, x: Value) -> tuple[Value, Value] | None:
    """Undoes `dequantized`, through any transpose."""
    if isinstance(x.op, ops.Transpose):
        inner = _integers_and_scale(b, x.inputs[0])
        return inner and (b.transpose(inner[0], x.op.order), b.transpose(inner[1], x.op.order))
    if x.op != ops.Map("mul") or x.inputs[0].op != ops.Cast(DType.f32):
        return None
    (integers,), scale = x.inputs[0].inputs, x.inputs[1]
    widened = integers.inputs[0] if integers.op == ops.Map("sub") else integers
    if widened.op != ops.Cast(DType.i32) or widened.inputs[0].dtype not in (DType.i8, DType.u8):
        return None
    if integers is not widened and not _is_widened(integers.inputs[1], widened.inputs[0].dtype):
        return None
    return integers, scale.inputs[0] if isinstance(scale.op, ops.Broadcast) else scale


def _is_widened(zero: Value, dtype: DType) -> bool:
    while isinstance(zero.op, ops.Broadcast | ops.Reshape):
        (zero,) = zero.inputs
    return isinstance(zero.op, ops.Cast) and zero.inputs[0].dtype == dtype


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
    product = scaled_product(b, integer_product(b, x, y, x_zero, y_zero), x_scale, y_scale)
    return quantized(b, product, _per_row(b, scale), _per_row(b, zero))


@operator("ConvInteger")
def integer_convolution(
    b: NodeBuilder, x: Value, weight: Value, x_zero: Value | None = None, zero: Value | None = None, **geometry: Any
) -> Value:
    weight = _folded(b, centered(b, weight, zero and b.along(zero, 0, weight.rank)))
    return convolution(b, centered(b, x, x_zero and b.only(x_zero)), weight, **geometry)


def convolved_in_floats(b: NodeBuilder, x: Value) -> Value | None:
    """`x` as floats, if it is an integer convolution, perhaps with a bias. Only floats have a convolution kernel."""
    if x.dtype == DType.i32 and isinstance(x.op, ops.Conv):
        return b.emit(x.op, *(b.cast(operand, DType.f32) for operand in x.inputs))
    if (
        x.op == ops.Map("add")
        and isinstance(x.inputs[0].op, ops.Conv)
        and (sums := convolved_in_floats(b, x.inputs[0]))
    ):
        return b.map("add", sums, b.cast(x.inputs[1], DType.f32))
    return None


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
    image = b.cast(centered(b, x, b.only(x_zero)), DType.f32)
    filters = _folded(b, b.cast(centered(b, weight, b.along(weight_zero, 0, weight.rank)), DType.f32))
    sums = convolution(b, image, filters, bias and b.cast(bias, DType.f32), **geometry)
    step = b.map("mul", b.only(x_scale), b.along(weight_scale, 1, x.rank))
    return quantized(b, b.map("mul", sums, b.broadcast(step, sums.shape)), b.only(scale), b.only(zero))
