"""Drops the states that no result depends on, such as a count of calls that is only reported."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from anyshape._compiler.ir.graph import Graph, If, Node, Value, prune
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
    for node in list(live.walk()):
        if isinstance(node.op, If):
            node.op, node.outputs = _narrowed(node, needed)
    parameters = tuple(value for value in graph.parameters if value not in dead)
    return prune(replace(live, parameters=parameters)), tuple(map(parameters.index, updates))


def _live(graph: Graph, needed: set[Value | Symbol], guards: Set[Node]) -> Graph:
    needed.update(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        op = node.op
        must_run = not needed.isdisjoint(op.symbols) if node in guards else op.has_effect
        if not must_run and needed.isdisjoint(node.outputs) and needed.isdisjoint(op.binds):
            continue
        if isinstance(op, If):
            # A branch gives all that either arm changes, so each of its results is judged alone.
            needed.update(node.outputs[index] for index, _, symbol in op.escapes if symbol in needed)
            op, outputs = _narrowed(node, needed)
            symbols = op.cond.symbols
        else:
            needed.update(outputs := node.outputs)
            symbols = op.symbols
        symbols = symbols.union(op.binds, *(value.type.symbols for value in outputs))
        needed.update(node.inputs, symbols, *map(_limits, symbols))
        kept.append(node)
        for region in op.regions:
            _live(region, needed, guards)
    return replace(graph, nodes=tuple(reversed(kept)))


def _narrowed(node: Node, needed: Set[Value | Symbol]) -> tuple[If, tuple[Value, ...]]:
    """The op and the outputs of a branch, with only the needed results."""
    op = node.op
    assert isinstance(op, If)
    places = [place for place, value in enumerate(node.outputs) if value in needed]
    then, otherwise = (replace(arm, outputs=tuple(arm.outputs[place] for place in places)) for arm in op.regions)
    escapes = tuple((places.index(place), axis, symbol) for place, axis, symbol in op.escapes if place in places)
    return If(op.cond, then, otherwise, escapes), tuple(node.outputs[place] for place in places)


def _limits(symbol: Symbol) -> frozenset[Symbol]:
    inner = frozenset() if symbol.limit is None else symbol.limit.symbols
    return inner.union(*map(_limits, inner))
