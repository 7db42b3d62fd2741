"""Orders a region's nodes into as few alternating stages as their dependencies allow."""

from __future__ import annotations

from collections.abc import Collection

from anyshape._compiler.ir.graph import Attention, Graph, Node, PackedAttention, ops
from anyshape._compiler.passes.delegation.subgraph import is_free, symbols_used, values_used

_HEAVY = (ops.MatMul, ops.Conv, Attention, PackedAttention)


def stages(graph: Graph, delegated: Collection[Node]) -> list[list[Node]]:
    """Even stages are ours and odd ones the engine's. Each node takes the first stage at which it can run."""
    binders = {symbol: node for node in graph.nodes for symbol in node.op.binds}
    ready: dict[Node | None, int] = {}
    checked = 0  # nothing moves up past a check
    result: list[list[Node]] = []
    for node in graph.nodes:
        before = [*(value.node for value in values_used(node)), *map(binders.get, symbols_used(node))]
        earliest = max([checked, *(ready.get(other, 0) for other in before)])
        stage = earliest + (earliest % 2 != (node in delegated))
        ready[node] = earliest if is_free(node) else stage
        checked = stage if node.op.has_effect else checked
        result += [[] for _ in range(stage + 1 - len(result))]
        result[stage].append(node)
    return result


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
