"""Products and convolutions whose operands are integer levels.

Bytes by constant bytes are an exact product of u8 by i16, which gives i32. The weights have their zero point
subtracted beforehand. That of the activations is taken from the sums: (x - z) . w = x . w - z * sum(w).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import Array, Builder, DType, Value, ops
from anyshape._compiler.ir.graph.levels import QuantizedWeight, stored_levels
from anyshape._compiler.ir.graph.weights import stored_weight
from anyshape._compiler.ir.recipes.convolution import convolution
from anyshape._compiler.ir.recipes.formula import Formula
from anyshape._compiler.ir.sizes import SizeLike

BYTES = DType.i8, DType.u8
_DEEPEST = (1 << 31) // (255 * 255)  # so that a sum fits an i32 whatever the values
_WHOLE_FLOATS = 1 << 24


def stored_array(x: Value) -> Array | None:
    weight = stored_weight(x)
    return None if weight is None else weight.array()


def centered(b: Builder, x: Value, zero: Value | None) -> Value:
    wide = b.cast(x, DType.i32)
    if zero is not None:
        wide = b.map("sub", wide, b.broadcast(b.cast(zero, DType.i32), x.shape))
    return wide


def dequantized(b: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    """Bytes with one scale and zero point come out in the form that `exact_operands` knows."""
    if x.dtype.is_float:  # It was stored in a narrower float.
        exact = x if zero is None else b.map("sub", x, zero)
    else:
        if x.dtype in BYTES and scale.rank == 0 and (zero is None or (zero.rank == 0 and zero.dtype == x.dtype)):
            x, zero = unsigned_with_zero(b, x, zero)
        exact = b.cast(centered(b, x, zero), scale.dtype)
    return b.map("mul", exact, b.broadcast(scale, x.shape))


def quantized_weight(
    b: Builder, x: Value, scale: Value, zero: Value | None, axis: int, block_size: int = 0
) -> QuantizedWeight | None:
    """What dequantising makes of constant bytes, if those may be a layer's weights."""
    if x.dtype not in BYTES or x.rank < 2 or 0 in x.shape or scale.dtype != DType.f32:
        return None
    levels, scales, zeros = (stored_array(part) for part in (x, scale, zero or b.scalar(0, x.dtype)))
    if levels is None or scales is None or zeros is None or zeros.dtype != levels.dtype:
        return None
    blocks = list(levels.shape)
    if (block_size or scales.size > 1) and not -x.rank <= axis < x.rank:
        return None
    if block_size:
        blocks = [block_size if n == axis % x.rank else 1 for n in range(x.rank)]
    elif scales.size > 1:
        blocks[axis] = 1
    counts = [-(-length // block) for length, block in zip(levels.shape, blocks)]
    if not block_size and scales.size == math.prod(counts):
        scales, zeros = scales.reshape(counts), zeros.reshape(counts) if zeros.size == scales.size else zeros
    if list(scales.shape) != counts or (zeros.size > 1 and zeros.shape != scales.shape):
        return None
    least, most = (-8, 7) if x.dtype == DType.i8 else (0, 15)
    bits = 4 if least <= levels.min() and levels.max() <= most else 8
    zeros = zeros if zeros.size > 1 else np.broadcast_to(zeros.reshape(()), counts)
    return QuantizedWeight(levels.shape, levels, scales, zeros, tuple(blocks), bits)


def unsigned_with_zero(b: Builder, x: Value, zero: Value | None) -> tuple[Value, Value]:
    """Adds 128 to an i8, which changes no difference between a level and its zero point."""

    def unsigned(y: Value) -> Value:
        return b.map("xor", b.emit(ops.Cast(DType.u8, bitwise=True), y), 128) if y.dtype == DType.i8 else y

    return unsigned(x), unsigned(b.scalar(0, x.dtype) if zero is None else zero)


def _less_zero_point(b: Builder, sums: Value, zero: Value, totals: Array) -> Value:
    """`totals` has the sum of each output's weights, shaped to broadcast."""
    excess = b.map("mul", b.cast(zero, DType.i32), b.constant(totals, DType.i32))
    return b.map("sub", sums, b.broadcast(excess, sums.shape))


def exact_product(b: Builder, x: Value, zero: Value | None, weights: Array) -> Value:
    x, zero = unsigned_with_zero(b, x, zero)
    return _less_zero_point(b, b.matmul(x, b.constant(weights, DType.i16)), zero, weights.sum(0, np.int64))


def has_exact_kernel(weight: Value, groups: int) -> bool:
    """A depthwise convolution has too few products for each output to gain from integers."""
    return 3 <= weight.rank <= 5 and not (groups > 1 and weight.shape[1] == 1)


def has_whole_sums(weights: Array) -> bool:
    """Whether float32 holds each sum of a convolution of bytes by these exactly."""
    return bool(np.abs(weights).reshape(len(weights), -1).sum(1, np.int64).max() * 255 <= _WHOLE_FLOATS)


def exact_convolution(
    b: Builder,
    x: Value,
    zero: Value | None,
    weights: Array,
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[SizeLike],
    high: Sequence[SizeLike],
    groups: int,
) -> Value:
    """The padding is the zero point. Where that is 0, as after a ReLU, it later becomes the convolution's own."""
    (x, zero), none = unsigned_with_zero(b, x, zero), [0] * len(strides)
    padded = b.pad(x, [0, 0, *low], [0, 0, *high], zero)
    sums = convolution(b, padded, b.constant(weights, DType.i16), None, strides, dilations, none, none, groups)
    return _less_zero_point(b, sums, zero, weights.sum(tuple(range(1, weights.ndim)), np.int64, keepdims=True)[:, 0])


class ExactOperands(NamedTuple):
    """Float operands as integers. Their sums times `scales`, which has one for each output, are the float result."""

    x: Value
    zero: Value
    weights: Array
    scales: Formula

    def scaled(self, sums: Value, output_axis: int) -> Value:
        return (self.scales.like(sums).cast(DType.f32) * self.scales.along(output_axis, sums.rank)).value


def exact_operands(b: Builder, x: Value, weight: Value, output_axis: int) -> ExactOperands | None:
    """If both were dequantised from bytes: `x` as a whole, and the constant weights as a whole or by output."""
    if (right := stored_levels(weight)) is None or (left := _before_dequantizing(b, x)) is None:
        return None
    right = right.transposed([*(axis for axis in range(weight.rank) if axis != output_axis), output_axis])
    if not right.depth <= min(right.block_depth, _DEEPEST) or right.zeros.dtype.kind == "f":
        return None
    levels, scales, zeros = right.part(0, right.shape[-1])
    weights = np.moveaxis(levels.astype(np.int16) - zeros.astype(np.int16), -1, output_axis)
    return ExactOperands(left[0], left[1], weights, Formula(b, left[2]) * b.constant(scales.ravel()))


def dequantized_product(b: Builder, x: Value, weight: Value) -> Value | None:
    """`x @ weight` in integers, if both were dequantised."""
    if weight.rank != 2 or (exact := exact_operands(b, x, weight, 1)) is None:
        return None
    return exact.scaled(exact_product(b, exact.x, exact.zero, exact.weights), -1)


def _before_dequantizing(b: Builder, x: Value) -> tuple[Value, Value, Value] | None:
    """The u8 levels, zero point and scale."""
    if isinstance(x.op, ops.Transpose | ops.Reshape):
        inner = _before_dequantizing(b, x.inputs[0])
        return inner and (b.emit(x.op, inner[0]), inner[1], inner[2])
    if x.op != ops.Map("mul") or x.inputs[0].op != ops.Cast(DType.f32):
        return None
    if (difference := x.inputs[0].inputs[0]).op != ops.Map("sub"):
        return None
    levels, zero, scale = difference.inputs[0], _unstretched(difference.inputs[1]), _unstretched(x.inputs[1])
    is_of_bytes = all(y.op == ops.Cast(DType.i32) and y.inputs[0].dtype == DType.u8 for y in (levels, zero))
    if not is_of_bytes or zero.type.elements != 1 or scale.type.elements != 1:
        return None
    return levels.inputs[0], b.reshape(zero.inputs[0], ()), b.reshape(scale, ())


def _unstretched(x: Value) -> Value:
    return _unstretched(x.inputs[0]) if isinstance(x.op, ops.Broadcast | ops.Reshape) else x
