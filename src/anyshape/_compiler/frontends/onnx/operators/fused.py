"""The operators that ONNX Runtime's optimisers and quantisers put in files, other than attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from anyshape._compiler.frontends.onnx.attributes import keywords
from anyshape._compiler.frontends.onnx.nodes import MICROSOFT, OPERATORS, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.attention import at_positions
from anyshape._compiler.frontends.onnx.operators.indexing import gather
from anyshape._compiler.frontends.onnx.operators.levels import typed_weights
from anyshape._compiler.frontends.onnx.operators.linear import gemm, swapped
from anyshape._compiler.frontends.onnx.operators.norms import layer_norm, rms_norm
from anyshape._compiler.frontends.onnx.operators.quantized import (
    dequantize,
    integer_product,
    quantize_dynamically,
    quantized,
    scaled_product,
)
from anyshape._compiler.frontends.onnx.operators.recurrent import activation, recurrent
from anyshape._compiler.frontends.onnx.operators.windows import convolution
from anyshape._compiler.ir.graph import DType, Quantization, Value
from anyshape._compiler.ir.graph.levels import QuantizedWeight, unpack
from anyshape._compiler.ir.graph.weights import LazyConstant
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.recipes.levels import dequantized, quantized_weight, stored_array

_ALLOWS_INT8 = 4  # MatMulNBits's accuracy_level


def _plus(b: NodeBuilder, x: Value, *terms: Value | None) -> Value:
    for term in terms:
        x = x if term is None else b.map("add", x, b.broadcast(term, x.shape))
    return x


@operator("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: NodeBuilder, x: Value, bias: Value | None = None) -> Value:
    return b.map("gelu_tanh" if b.op_type == "FastGelu" else "gelu", _plus(b, x, bias))


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: NodeBuilder, x: Value, *, alpha: float = 1.702) -> Value:
    return b.map("silu", x) if alpha == 1 else b.map("mul", x, b.map("sigmoid", b.map("mul", x, alpha)))


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    b: NodeBuilder,
    x: Value,
    skip: Value,
    scale: Value,
    offset: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = _plus(b, x, bias, skip)
    return *layer_norm(b, total, scale, offset, epsilon=epsilon), total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    b: NodeBuilder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _plus(b, x, bias, skip)
    result, inverse_spread = rms_norm(b, total, scale, epsilon=epsilon)
    return result, b.full(inverse_spread.shape, 0, x.dtype), inverse_spread, total


@operator("EmbedLayerNormalization", domain=MICROSOFT, ignores={"mask_index_type": "ONNX Runtime counts regardless"})
def embed_layer_norm(
    b: NodeBuilder,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    offset: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = _plus(
        b,
        at_positions(b, word_table, ids),
        at_positions(b, position_table, places or b.iota(ids.shape[1])),
        segments and segment_table and at_positions(b, segment_table, segments),
    )
    present = Formula(b, b.full(ids.shape, 0, DType.i32) if mask is None else mask).eq(1)
    return layer_norm(b, total, scale, offset, epsilon=epsilon)[0], present.cast(DType.i32).sum(1).value, total


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    b: NodeBuilder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    x, y = (
        b.move_axis(operand, 0, -2) if moved else operand for operand, moved in ((x, transBatchA), (y, transBatchB))
    )
    return gemm(b, x, y, alpha=alpha, transA=transA, transB=transB)


def _activated(b: NodeBuilder, x: Value, name: str, parameters: Sequence[float]) -> Value:
    if name == "Clip":
        return Formula(b, x).clamp(*parameters).value
    return activation(b, name, *[iter(parameters)] * 2)(Formula(b, x)).value if name else x


@operator("FusedConv", domain=MICROSOFT)
def fused_convolution(
    b: NodeBuilder,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Value:
    return _activated(b, _plus(b, convolution(b, x, weight, bias, **geometry), addend), activation, activation_params)


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: NodeBuilder,
    *operands: Value,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    **options: Any,
) -> Value:
    if activation_alpha is None and activation_beta is not None:
        b.refuse("activation_beta needs activation_alpha")
    parameters = [given for given in (activation_alpha, activation_beta) if given is not None]
    return _activated(b, gemm(b, *operands, **options), activation, parameters)


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_product_to_float(
    b: NodeBuilder,
    x: Value,
    y: Value,
    x_scale: Value,
    y_scale: Value,
    x_zero: Value | None = None,
    y_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return _plus(b, scaled_product(b, integer_product(b, x, y, x_zero, y_zero), x_scale, y_scale), bias)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_product(
    b: NodeBuilder, x: Value, y: Value, y_scale: Value, y_zero: Value | None = None, bias: Value | None = None
) -> Value:
    steps, x_scale, x_zero = quantize_dynamically(b, x)
    return integer_product_to_float(b, steps, y, x_scale, y_scale, x_zero, y_zero, bias)


@operator("QGemm", domain=MICROSOFT)
def quantized_gemm(
    b: NodeBuilder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    addend: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    sums = _plus(b, integer_product(b, swapped(b, x, transA), swapped(b, y, transB), x_zero, y_zero), addend)
    result = scaled_product(b, sums, b.map("mul", x_scale, alpha), y_scale)
    return quantized(b, result, b.only(scale), b.only(zero)) if scale and zero else result


def _in_floats(b: NodeBuilder, triples: Sequence[Any], scale: Value, zero: Value | None, **attributes: Any) -> Value:
    """Runs the operator that this is the `QLinear` form of. `triples` are each input, its scale and its zero point."""
    operands = [
        dequantized(b, x, b.only(step), origin and b.only(origin)) for x, step, origin in zip(*[iter(triples)] * 3)
    ]
    with b.as_operator(b.op_type.removeprefix("QLinear"), attributes.pop("opset", 13)):
        result = OPERATORS["", b.op_type](b, *operands, **keywords(("", b.op_type), attributes))
    return quantized(b, result, b.only(scale), b.only(zero) if zero else b.scalar(0, triples[0].dtype))


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_binary(b: NodeBuilder, *inputs: Any) -> Value:
    return _in_floats(b, inputs[:6], inputs[6], inputs[7] if inputs[7:] else None)


@operator(
    *(f"QLinear{x}" for x in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")), domain=MICROSOFT
)
def quantized_unary(b: NodeBuilder, *inputs: Any, channels_last: int = 0, **attributes: Any) -> Value:
    b.one_of("channels_last", channels_last, [0])
    if b.op_type == "QLinearSoftmax":  # Its default does not depend on the opset, as Softmax's does.
        attributes.setdefault("axis", -1)
    return _in_floats(b, inputs[:3], inputs[3], inputs[4] if inputs[4:] else None, **attributes)


@operator("QLinearConcat", domain=MICROSOFT)
def quantized_concat(b: NodeBuilder, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    return _in_floats(b, triples, scale, zero, axis=axis)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(b: NodeBuilder, x: Value, *inputs: Any, **attributes: Any) -> tuple[Value, ...]:
    """Only the weights stay quantised: the activations keep their precision."""

    def widened(weights: Value, *parameters: Value) -> Value:
        scale, zero = (b.reshape(p, [weights.shape[0], 1, -1]) for p in parameters)
        return b.move_axis(dequantized(b, weights, scale, zero), 1, 2)

    with b.as_operator("LSTM", 14):
        return recurrent(
            b, x, widened(inputs[0], *inputs[7:9]), widened(inputs[1], *inputs[9:]), *inputs[2:7], **attributes
        )


def _few_bit_weight(
    b: NodeBuilder, packed: Value, scales: Value, zeros: Value | None, shape: tuple[int, int], block: int, bits: int
) -> Value:
    """The matrix `[depth, columns]`, of which the file has each column in a run of bytes."""
    b.one_of("bits", bits, [2, 4, 8])
    (depth, columns), blocks = shape, math.ceil(shape[0] / block)
    levels, steps, origins = (stored_array(x) for x in (packed, scales, zeros or b.scalar(1 << bits - 1, DType.u8)))
    if levels is None or steps is None or origins is None:
        b.refuse("packed weights that are not constants are not supported")
    levels, steps = levels.reshape(columns, -1), steps.reshape(columns, blocks)
    if levels.dtype != np.uint8 or levels.shape[1] * 8 < depth * bits:
        b.refuse(f"its weights must be uint8, and hold {depth} levels of {bits} bits for each of {columns} outputs")
    if zeros is not None:
        rows = origins.reshape(columns, -1)
        origins = (rows if zeros.dtype.is_float else unpack(rows, bits))[:, :blocks]
    levels, origins = levels[:, : math.ceil(depth * bits / 8)], np.broadcast_to(origins, steps.shape)
    return b.emit(
        LazyConstant(QuantizedWeight(shape, levels.T, steps.T, origins.T, (block, 1), max(bits, 4), 8 // bits))
    )


@operator("MatMulNBits", domain=MICROSOFT)
def few_bit_product(
    b: NodeBuilder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    if groups is not None:
        b.refuse("g_idx is not supported")
    weight = _few_bit_weight(b, packed, scales, zeros, (K, N), block_size, bits)
    quantization = Quantization.w4a8 if accuracy_level == _ALLOWS_INT8 else Quantization.w4a16
    return _plus(b, b.matmul(x, typed_weights(b, weight, quantization)), bias)


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_few_bits(
    b: NodeBuilder,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if b.axis(gather_axis, table.rank) != 0 or b.axis(quantize_axis, table.rank) == 0:
        b.refuse("it must gather along axis 0, and be quantised along another")
    if b.stored_type(0) == TensorProto.UINT8:
        if table.rank != 2 or table.type.symbols:
            b.refuse("a packed table must be a constant matrix")
        shape = int(table.shape[1]) * 8 // b.one_of("bits", bits, [2, 4, 8]), int(table.shape[0])
        return gather(
            b, b.transpose(_few_bit_weight(b, table, scales, zeros, shape, block_size, bits), [1, 0]), indices
        )
    if table.rank == 2 and (weight := quantized_weight(b, table, scales, zeros, quantize_axis, block_size)):
        return gather(b, b.emit(LazyConstant(weight)), indices)
    rows = [x and gather(b, x, indices) for x in (table, scales, zeros)]
    return dequantize(b, *rows, axis=quantize_axis % table.rank - table.rank, block_size=block_size)  # type: ignore[arg-type]
