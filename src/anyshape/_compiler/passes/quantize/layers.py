"""Finds the layers that can be computed in integers, and gives their weights a quantised type."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Graph,
    Node,
    Op,
    PackedAttention,
    Program,
    Quantization,
    Rewriter,
    Value,
    ops,
    rewrite,
    rule,
)
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.graph.weights import Weight, weight_of

LAYER_OPS = (ops.MatMul, ops.Conv, Attention, PackedAttention)


def layer_weight(node: Node) -> Weight | None:
    """The weights of a product or convolution, if they are float constants that an integer kernel can take.

    Those that their file has quantised are not rounded again.
    """
    if not isinstance(node.op, ops.MatMul | ops.Conv):
        return None
    weights = node.inputs[1]
    if weights.dtype != DType.f32 or weights.type.quantization or stored_levels(weights) or weights.type.symbols:
        return None
    if isinstance(node.op, ops.MatMul):
        has_kernel = weights.rank == 2
    else:
        is_depthwise = node.op.groups > 1 and weights.shape[1] == 1
        has_kernel = weights.rank <= 5 and not is_depthwise
    return weight_of(weights) if has_kernel else None


def has_integer_products(graph: Graph) -> bool:
    return any(
        node.op.in_int16
        if isinstance(node.op, Attention | PackedAttention)
        else isinstance(node.op, ops.MatMul | ops.Conv) and _are_quantized(*node.inputs)
        for node in graph.walk()
    )


def _are_quantized(x: Value, weights: Value) -> bool:
    return bool(weights.type.quantization) or (x.dtype, weights.dtype) == (DType.u8, DType.i16)


def quantize_layers(program: Program, choices: Mapping[Node, Quantization]) -> Program:
    @rule(*LAYER_OPS)
    def quantized_layer(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        return emit_quantized(b, op, inputs, choices[b.node]) if b.node in choices else None

    return dataclasses.replace(program, graph=rewrite(program.graph, [quantized_layer], once=True))


def emit_quantized(b: Rewriter, op: Op, inputs: Sequence[Value], quantization: Quantization) -> Value:
    """An attention has no weights, and just one integer form."""
    if isinstance(op, Attention | PackedAttention):
        return b.emit(dataclasses.replace(op, in_int16=True), *inputs)
    x, weights = inputs
    return b.emit(op, x, b.emit(ops.Quantize(quantization), weights))
