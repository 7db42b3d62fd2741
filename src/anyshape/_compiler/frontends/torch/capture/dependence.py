"""What a graph's values depend on, and what its checks and branches ask of the sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from anyshape._compiler.ir.graph import Attention, Graph, If, Node, ops
from anyshape._compiler.ir.graph.dependence import affected
from anyshape._compiler.ir.sizes import TRUE, Cond, Symbol


def affected_outputs(graph: Graph, nodes: Set[Node], carried: Mapping[int, int]) -> set[int]:
    """The outputs that depend on the nodes, in one run or after others. `carried` maps parameters to outputs."""
    outputs: set[int] = set()
    while True:
        seeds = [graph.parameters[parameter] for parameter, output in carried.items() if output in outputs]
        found = affected(graph.nodes, seeds, nodes.__contains__)
        if (now := {place for place, value in enumerate(graph.outputs) if value in found}) == outputs:
            return outputs
        outputs = now


def decisions(graph: Graph) -> list[Node]:
    """The nodes that make an index, a flag or a size of floats that may come from a product."""
    inexact = affected(graph.nodes, (), lambda node: isinstance(node.op, ops.MatMul | ops.Conv | Attention))
    outermost = set(graph.nodes)
    return [
        node
        for node in graph.walk()
        if not node.op.regions
        and any(x.dtype.is_float and (x in inexact or node not in outermost) for x in node.inputs)
        and (node.op.binds or not all(x.dtype.is_float for x in node.outputs))
    ]


def requirements(graph: Graph, symbols: Set[Symbol]) -> dict[Cond, Node]:
    """Conditions on `symbols` alone that every call must meet, each with the check that asks for it."""
    found: dict[Cond, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Check):
            parts = node.op.cond.args if node.op.cond.op == "all" else [node.op.cond]
            found = found | {part: node for part in parts if part.symbols <= symbols and part not in found}
        elif isinstance(node.op, If):
            cond, (then, otherwise) = node.op.cond, (requirements(arm, symbols) for arm in node.op.regions)
            for own, other, elsewhere in ((then, otherwise, ~cond), (otherwise, then, cond)):
                for part, check in own.items():
                    if part in other or cond.symbols <= symbols:
                        found.setdefault(part if part in other else part | elsewhere, check)
    return found


def arms(graph: Graph, within: Cond = TRUE) -> Iterator[tuple[Node, bool, Cond]]:
    """Each side of each branch, and the condition on which it runs."""
    for node in graph.nodes:
        if isinstance(node.op, If):
            for side, region in ((True, node.op.then), (False, node.op.otherwise)):
                reached = within & (node.op.cond if side else ~node.op.cond)
                yield node, side, reached
                yield from arms(region, reached)
        else:
            for region in node.op.regions:
                yield from arms(region, within)
