"""Which of a graph's values depend on some others."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from anyshape._compiler.ir.graph.control import If
from anyshape._compiler.ir.graph.ir import Node, Value
from anyshape._compiler.ir.sizes import Symbol


def affected(nodes: Iterable[Node], seeds: Iterable[Value], is_seed: Callable[[Node], bool]) -> set[Value | Symbol]:
    """The values and symbols that depend on the seeds, or on a node that is one."""
    found: set[Value | Symbol] = set(seeds)

    def depends(node: Node) -> bool:
        if is_seed(node) or not found.isdisjoint(node.inputs) or not found.isdisjoint(node.op.symbols):
            return True
        return any(not found.isdisjoint(x.outputs) or any(map(depends, x.nodes)) for x in node.op.regions)

    def visit(nodes: Iterable[Node]) -> None:
        for node in nodes:
            op = node.op
            if isinstance(op, If) and not is_seed(node) and found.isdisjoint(op.cond.symbols):
                visit((*op.then.nodes, *op.otherwise.nodes))
                pairs = zip(op.then.outputs, op.otherwise.outputs, strict=True)
                found.update(x for x, pair in zip(node.outputs, pairs, strict=True) if not found.isdisjoint(pair))
                found.update(symbol for index, _, symbol in op.escapes if node.outputs[index] in found)
            elif depends(node):
                found.update(node.outputs, op.binds)

    visit(nodes)
    return found
