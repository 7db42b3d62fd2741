"""The layers that the budget chooses a precision for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from anyshape._compiler.ir.graph import Attention, DType, For, Graph, Node, PackedAttention, Program, While
from anyshape._compiler.ir.sizes import Size, Symbol, size
from anyshape._compiler.passes.quantize.decisions import decided_by
from anyshape._compiler.passes.quantize.layers import layer_weight

_ITERATIONS = size(Symbol("iterations"))  # of a `While`, which only data decides


@dataclass(frozen=True, eq=False)
class Layer:
    """An attention, or all the products by one weight in one region, which share its packed copy.

    The region runs `repeats` times in a call that reaches it. A layer that feeds a `decision` stays in float32.
    """

    nodes: tuple[Node, ...]
    region: Graph
    repeats: Size
    decision: Node | None

    @property
    def is_attention(self) -> bool:
        return _is_attention(self.nodes[0])

    @property
    def weights(self) -> int:
        return 0 if self.is_attention else int(self.nodes[0].inputs[1].type.elements)

    @property
    def name(self) -> str:
        """Such as `matmul 384x1536`. Layers of one name play the same part in their blocks."""
        node = self.nodes[0]
        if self.is_attention:
            return "attention"
        return f"{type(node.op).__name__.lower()} {'x'.join(map(str, node.inputs[1].shape))}"


def find_layers(program: Program) -> list[Layer]:
    """In the order in which they run."""
    groups: dict[tuple[Graph, Size, object], list[Node]] = defaultdict(list)
    for node, region, repeats in _nodes(program.graph, size(1)):
        if _is_attention(node):
            groups[region, repeats, node].append(node)
        elif layer_weight(node) is not None:
            groups[region, repeats, node.inputs[1]].append(node)
    decisions = decided_by(program)
    return [
        Layer(tuple(nodes), region, repeats, next(filter(None, map(decisions.get, nodes)), None))
        for (region, repeats, _), nodes in groups.items()
    ]


def _is_attention(node: Node) -> bool:
    return isinstance(node.op, Attention | PackedAttention) and node.output.dtype == DType.f32


def _nodes(graph: Graph, repeats: Size) -> Iterator[tuple[Node, Graph, Size]]:
    for node in graph.nodes:
        count = node.op.count if isinstance(node.op, For) else _ITERATIONS if isinstance(node.op, While) else 1
        for region in node.op.regions:
            yield from _nodes(region, repeats * count)
        yield node, graph, repeats
