"""Drops what a loop carries or stacks for nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from anyshape._compiler.ir.graph import For, Graph, Rewriter, Value, While, rule
from anyshape._compiler.ir.sizes import Symbol


def is_read(b: Rewriter, position: int) -> bool:
    """Whether anything needs this result of the node being copied, or a size that is bound with it."""
    result = b.node.outputs[position]
    bound = result.type.symbols.intersection(b.node.op.binds)
    return result in b.graph.users or bool(bound and bound & _symbols_read(b.graph))


def _symbols_read(graph: Graph) -> set[Symbol]:
    return {symbol for node in graph.walk() for symbol in node.op.symbols}


def stand_in(b: Rewriter, result: Value) -> Value:
    """Takes the place of a result that nothing reads."""
    return Value(b.updated_type(result.type))


def _live(b: Rewriter, body: Graph, results: Sequence[Value], always: Sequence[Value]) -> tuple[list[int], Graph]:
    """The positions of the results that matter, and the body that computes them after `always`."""
    live = {position for position in range(len(results)) if is_read(b, position)}
    while True:
        outputs = (*always, *(results[position] for position in sorted(live)))
        needed: set[Value | Symbol] = set(outputs)
        nodes = []
        for node in reversed(body.nodes):
            if node.op.has_effect or not needed.isdisjoint((*node.outputs, *node.op.binds)):
                whole = Graph((), (node,), ())
                needed.update(whole.users, _symbols_read(whole))
                nodes.append(node)
        carried = {position for position, parameter in enumerate(body.parameters) if parameter in needed}
        if carried <= live:
            parameters = tuple(x for position, x in enumerate(body.parameters) if position in live)
            return sorted(live), Graph(parameters, tuple(reversed(nodes)), outputs)
        live |= carried


@rule(For, While)
def drop_unread_loop_values(b: Rewriter, op: For | While, *inputs: Value) -> Sequence[Value] | None:
    flags = 1 if isinstance(op, While) else 0
    results = b.node.outputs
    live, body = _live(b, op.body, op.body.outputs[flags:], op.body.outputs[:flags])
    if len(live) == len(results):
        return None
    carried = [inputs[flags + position] for position in live if position < len(op.body.parameters)]
    outputs = b.copy_op(dataclasses.replace(op, body=body), [*inputs[:flags], *carried])
    kept = dict(zip(live, outputs, strict=True))
    return [kept.get(position) or stand_in(b, result) for position, result in enumerate(results)]


RULES = (drop_unread_loop_values,)
