"""Products and convolutions whose operands are integer levels.

Bytes by constant bytes are an exact product of u8 by i16, which gives i32. The weights have their zero point
subtracted beforehand. That of the activations is taken from the sums: (x - z) . w = x . w - z * sum(w).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anyshape._compiler.frontends.onnx.nodes import Dequantized, NodeBuilder
from anyshape._compiler.ir.graph import Array, DType, Quantization, Value, ops
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.graph.weights import LazyConstant, stored_weight

BYTES = DType.i8, DType.u8
_DEEPEST = (1 << 31) // (255 * 255)  # so that a sum fits an i32 whatever the values


def stored_array(x: Value) -> Array | None:
    weight = stored_weight(x)
    return None if weight is None else weight.array()


def unsigned(b: NodeBuilder, x: Value) -> Value:
    """Adds 128 to an i8, which changes no difference between a level and its zero point."""
    return b.map("xor", b.emit(ops.Cast(DType.u8, bitwise=True), x), 128) if x.dtype == DType.i8 else x


def unsigned_with_zero(b: NodeBuilder, x: Value, zero: Value | None) -> tuple[Value, Value]:
    if zero is not None and zero.dtype != x.dtype:
        b.refuse(f"its zero point is {zero.dtype.value}, but the levels are {x.dtype.value}")
    return unsigned(b, x), unsigned(b, b.scalar(0, x.dtype) if zero is None else zero)


def less_zero_point(b: NodeBuilder, sums: Value, zero: Value, totals: Array) -> Value:
    """`totals` has the sum of each output's weights, shaped to broadcast."""
    excess = b.map("mul", b.cast(zero, DType.i32), b.constant(totals, DType.i32))
    return b.map("sub", sums, b.broadcast(excess, sums.shape))


def exact_product(b: NodeBuilder, x: Value, zero: Value | None, weights: Array) -> Value:
    x, zero = unsigned_with_zero(b, x, zero)
    return less_zero_point(b, b.matmul(x, b.constant(weights, DType.i16)), zero, weights.sum(0, np.int64))


class ExactOperands(NamedTuple):
    """Float operands as integers. Their sums times `scales`, which has one for each output, are the float result."""

    x: Value
    zero: Value | None
    weights: Array
    scales: Value


def exact_operands(b: NodeBuilder, x: Value, weight: Value, output_axis: int) -> ExactOperands | None:
    """If both were dequantised from bytes: `x` as a whole, and the constant weights as a whole or by output."""
    left, right = _dequantized(b, x), stored_levels(weight)
    if left is None or right is None:
        return None
    right = right.transposed([*(axis for axis in range(weight.rank) if axis != output_axis), output_axis])
    if not right.depth <= min(right.block_depth, _DEEPEST) or right.zeros.dtype.kind == "f":
        return None
    levels, scales, zeros = right.part(0, right.shape[-1])
    weights = np.moveaxis(levels.astype(np.int16) - zeros.astype(np.int16), -1, output_axis)
    return ExactOperands(left.levels, left.zero, weights, b.map("mul", left.scale, b.constant(scales.ravel())))


def _dequantized(b: NodeBuilder, x: Value) -> Dequantized | None:
    if isinstance(x.op, ops.Transpose | ops.Reshape) and (inner := _dequantized(b, x.inputs[0])):
        return inner._replace(levels=b.emit(x.op, inner.levels))
    return b.dequantized.get(x)


def typed_weights(b: NodeBuilder, x: Value, quantization: Quantization = Quantization.w4a16) -> Value:
    """The right-hand side of a product, as a quantised tensor if an integer kernel takes its levels as they are."""
    weight = stored_levels(x)
    if weight and x.rank == 2 and weight.suits_nibble_kernels:
        return b.emit(ops.Quantize(quantization), b.emit(LazyConstant(weight)))
    return x
