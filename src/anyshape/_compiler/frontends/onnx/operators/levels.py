"""What ONNX adds to the recipes for integer levels."""

from __future__ import annotations

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder
from anyshape._compiler.ir.graph import Quantization, Value, ops
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.graph.weights import LazyConstant


def check_zero_point(b: NodeBuilder, x: Value, zero: Value | None) -> None:
    if zero is not None and zero.dtype != x.dtype:
        b.refuse(f"its zero point is {zero.dtype.value}, but the levels are {x.dtype.value}")


def typed_weights(b: NodeBuilder, x: Value, quantization: Quantization = Quantization.w4a16) -> Value:
    """The right-hand side of a product, as a quantised tensor if an integer kernel takes its levels as they are."""
    weight = stored_levels(x)
    if weight and x.rank == 2 and weight.suits_nibble_kernels:
        return b.emit(ops.Quantize(quantization), b.emit(LazyConstant(weight)))
    return x
