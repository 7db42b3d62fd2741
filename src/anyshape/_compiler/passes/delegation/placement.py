"""Decides in which stage each of a region's nodes runs."""

from __future__ import annotations

from collections.abc import Collection

from anyshape._compiler.ir.graph import Attention, Graph, Node, PackedAttention, ops
from anyshape._compiler.passes.delegation.subgraph import is_free, symbols_used, values_used
from anyshape._compiler.passes.stages import Side, Stages

_HEAVY = (ops.MatMul, ops.Conv, Attention, PackedAttention)


def place_nodes(graph: Graph, delegated: Collection[Node]) -> Stages[Node]:
    binders = {symbol: node for node in graph.nodes for symbol in node.op.binds}
    stages: Stages[Node] = Stages()
    checked = 0  # nothing moves up past a check
    for node in graph.nodes:
        operands = [*(value.node for value in values_used(node)), *map(binders.get, symbols_used(node))]
        earliest = max(checked, stages.after(operands))
        if is_free(node):
            stages.share(node, earliest)
        else:
            stage = stages.place(node, earliest, Side.ENGINE if node in delegated else Side.HOST)
            checked = stage if node.op.has_effect else checked
    return stages


def size_preludes(graph: Graph) -> set[Node]:
    """The light work that leads from a region's inputs to a size or a check.

    We must read its result before going on, so handing it over would cost a further subgraph and gain nothing.
    """
    costly: set[Node | None] = set()
    for node in graph.nodes:
        if isinstance(node.op, _HEAVY) or node.op.regions or any(x.node in costly for x in node.inputs):
            costly.add(node)
    leading: set[Node | None] = set()
    for node in reversed(graph.nodes):
        if node not in costly and (node.op.binds or node in leading):
            leading.update(value.node for value in node.inputs)
    return {node for node in graph.nodes if node in leading}
