"""Finds the work that a discrete decision depends on, such as an argmax, a threshold or a branch.

However small an error is, it tips such a decision for some input, and what follows is then off by any amount. No
margin covers that, so this work is never rounded.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from anyshape._compiler.ir.graph import For, Graph, If, Node, Program, Value, While, ops
from anyshape._compiler.passes.quantize.pieces import pieces_meet, under_views

_STEP_FUNCTIONS = frozenset(["floor", "ceil", "trunc", "round", "rem"])
_HUGE = 1e9  # a comparison with this much looks for overflow or for a mask's fill, and rounding tips neither


def decided_by(program: Program) -> dict[Node, Node]:
    """For each node that feeds a decision, in this call or through state in a later one, one such decision."""
    graph, carried = program.graph, _carried(program)
    found: dict[Node, Node] = {}
    seen: set[Value] = set()
    for decision in graph.walk():
        pending = list(decision.inputs) if _is_decision(decision, graph) else []
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += carried.get(value, ())
                if value.node is not None and not value.node.op.regions:
                    found[value.node] = decision
                    pending += value.inputs
    return found


def _carried(program: Program) -> dict[Value, list[Value]]:
    """The values that each state, parameter of a loop and result of a region can take."""
    graph = program.graph
    sources: dict[Value, list[Value]] = defaultdict(list)
    for index, update in zip(program.updates, graph.outputs[len(program.results) :], strict=True):
        sources[graph.parameters[index]].append(update)
    for node in graph.walk():
        for target, source in _passed_on(node):
            sources[target].append(source)
    return sources


def _passed_on(node: Node) -> Iterator[tuple[Value, Value]]:
    if isinstance(node.op, If):
        for arm in node.op.regions:
            yield from zip(node.outputs, arm.outputs, strict=True)
    elif isinstance(node.op, For | While):
        body, flags = node.op.body, int(isinstance(node.op, While))
        for targets in (body.parameters, node.outputs):
            yield from zip(targets, node.inputs[flags:], strict=False)
            yield from zip(targets, body.outputs[flags:], strict=False)


def _is_decision(node: Node, graph: Graph) -> bool:
    op = node.op
    if op.regions or not any(x.dtype.is_float for x in node.inputs):
        return False
    if isinstance(op, ops.Map) and op.function in ops.COMPARISONS:
        return not _tests_finiteness(node) and not all(_joins_pieces(node, x, graph) for x in graph.users[node.output])
    is_step = isinstance(op, ops.Map) and op.function in _STEP_FUNCTIONS
    return is_step or bool(op.binds) or not all(x.dtype.is_float for x in node.outputs)


def _tests_finiteness(comparison: Node) -> bool:
    left, right = comparison.inputs
    bounds = (op.array for x in (left, right) if isinstance(op := under_views(x).op, ops.Constant))
    return left is right or any(np.all(np.abs(array) >= _HUGE) for array in bounds)


def _joins_pieces(comparison: Node, user: Node | None, graph: Graph) -> bool:
    """Whether `user` is a function of what is compared, in pieces that meet, as a leaky ReLU's do."""
    if user is not None and user.op == ops.Map("not"):
        return all(_joins_pieces(comparison, x, graph) for x in graph.users[user.output])
    if user is None or user.op != ops.Map("where") or not user.output.dtype.is_float:
        return False
    return pieces_meet(comparison.output, user.output)
