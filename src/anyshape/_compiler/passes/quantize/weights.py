"""`weights="int8"` and `weights="int4"`: one width for all the larger weights."""

from __future__ import annotations

from anyshape._compiler.ir.graph import Graph, Program, Quantization, Value, ops
from anyshape._compiler.passes.quantize.layers import layer_weight, quantize_layers

_FEWEST_WEIGHTS = 1 << 12  # a smaller matrix stays in the cache, so rounding would only cost it accuracy


def quantize_weights(program: Program, name: str) -> Program:
    """The last of several layers keeps 8 bits: its errors reach the results whole, and it is often a tied table."""
    graph = program.graph
    layers = [node for node in graph.walk() if (weight := layer_weight(node)) and weight.size >= _FEWEST_WEIGHTS]
    choices = dict.fromkeys(layers, Quantization.w8a16)
    if name == "int4":
        inner = _read_by_products(graph)
        choices |= dict.fromkeys([node for node in layers if node.output in inner] or layers, Quantization.w4a8)
    return quantize_layers(program, choices)


def _read_by_products(graph: Graph) -> set[Value]:
    """The values that a later product or convolution depends on."""
    found: set[Value] = set()
    for node in reversed(list(graph.walk())):
        if isinstance(node.op, ops.MatMul | ops.Conv) or not found.isdisjoint(node.outputs):
            found.update(node.inputs, *(region.outputs for region in node.op.regions))
    return found
