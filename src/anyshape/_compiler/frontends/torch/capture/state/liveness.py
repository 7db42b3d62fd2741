"""Drops the states that no result depends on, such as a count of calls that is only reported."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from anyshape._compiler.ir.graph import Graph, Node, Value, prune
from anyshape._compiler.ir.sizes import Symbol


def live_graph(
    graph: Graph, news: Mapping[Value, Value], optional: Set[Value], guards: Set[Node]
) -> tuple[Graph, tuple[int, ...]]:
    """The pruned graph, with an output for each parameter that has a new value, and the places of those parameters.

    The `optional` parameters may go. `guards` check them as they are loaded, and are no reason to keep one.
    """
    dead = set(optional)
    while True:
        updates = {old: new for old, new in news.items() if new is not old and old not in dead}
        needed: set[Value | Symbol] = set()
        live = _live(replace(graph, outputs=(*graph.outputs, *updates.values())), needed, guards)
        if not (revived := {old for old in dead if old in needed or not needed.isdisjoint(old.type.symbols)}):
            break
        dead -= revived
    parameters = tuple(value for value in graph.parameters if value not in dead)
    return prune(replace(live, parameters=parameters)), tuple(map(parameters.index, updates))


def _live(graph: Graph, needed: set[Value | Symbol], guards: Set[Node]) -> Graph:
    needed.update(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        op = node.op
        must_run = not needed.isdisjoint(op.symbols) if node in guards else op.has_effect
        if must_run or not needed.isdisjoint(node.outputs) or not needed.isdisjoint(op.binds):
            symbols = op.symbols.union(op.binds, *(value.type.symbols for value in node.outputs))
            needed.update(node.inputs, symbols, *map(_limits, symbols))
            kept.append(node)
            for region in op.regions:
                _live(region, needed, guards)
    return replace(graph, nodes=tuple(reversed(kept)))


def _limits(symbol: Symbol) -> frozenset[Symbol]:
    inner = frozenset() if symbol.limit is None else symbol.limit.symbols
    return inner.union(*map(_limits, inner))
