"""Computing only the rows that a slice keeps, as when a model reads the first or the last token."""

from __future__ import annotations

import dataclasses

from anyshape._compiler.ir.graph import (
    Attention,
    Graph,
    Node,
    Normalize,
    Program,
    Rewriter,
    Softmax,
    Value,
    ops,
    optional,
    rule,
)
from anyshape._compiler.passes.simplify.matching import regions_of, reshaped
from anyshape._compiler.passes.simplify.rows import Rows, rebuilt, rows_of_inputs

# Fusion already spares the unread part of anything else.
_COSTLY = (ops.MatMul, ops.Conv, Attention, Normalize, Softmax, ops.Reduce, ops.Scan, ops.ArgSort, ops.Fourier)


def push_slices(program: Program) -> Program | None:
    """None if there is no work to save."""
    graph = program.graph
    plans: dict[Node, dict[Node, Rows]] = {}
    for region in regions_of(graph):
        local, claimed = set(region.nodes), set[Node]()
        for node in reversed(region.nodes):
            if isinstance(node.op, ops.Slice) and node not in claimed:
                plan = _feeding_only(graph, local, node, node.op)
                if any(isinstance(member.op, _COSTLY) for member in plan):
                    plans[node] = plan
                    claimed.update(plan)

    @rule(ops.Slice)
    def slice_first(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
        return _narrowed(b, plans[b.node]) if b.node in plans else None

    if not plans:
        return None
    rewriter = Rewriter(graph, optional(slice_first))
    narrowed = rewriter.run()
    return dataclasses.replace(program, graph=narrowed) if rewriter.fired else None


def _feeding_only(graph: Graph, local: set[Node], root: Node, cut: ops.Slice) -> dict[Node, Rows]:
    """The nodes whose other rows nothing reads, each after its users."""
    (source,) = root.inputs
    plan: dict[Node, Rows] = {}
    wanted: dict[Value, list[Rows]] = {}
    pending = [(source, Rows(cut.axis, source.shape[cut.axis]))] if source.shape[cut.axis] not in (0, 1) else []
    while pending:
        value, rows = pending.pop()
        wanted.setdefault(value, []).append(rows)
        node = value.node
        if node is None or node not in local or wanted[value] != [rows] * len(graph.users[value]):
            continue
        if isinstance(node.op, Attention) and rows.axis == 2 and (cut.step != 1 or value.shape[2] != rows.length):
            continue  # A causal offset could not follow the rows.
        if _trimmed(node, rows, cut) is not None:
            plan[node] = rows
        elif (found := rows_of_inputs(node, rows)) is not None:
            plan[node] = rows
            pending += [(x, inner) for x, inner in zip(node.inputs, found, strict=True) if inner is not None]
    return plan


def _trimmed(node: Node, rows: Rows, cut: ops.Slice) -> ops.Conv | None:
    """The convolution with less padding, if the rows that are cut are there only for that padding."""
    op, space = node.op, rows.axis - 2
    if not isinstance(op, ops.Conv) or space < 0 or cut.step != 1 or node.output.shape[rows.axis] != rows.length:
        return None
    low = op.low[space] - op.strides[space] * cut.start
    high = op.high[space] - op.strides[space] * (rows.length - cut.start - cut.length)
    if not ((low >= 0) & (high >= 0) & (cut.length >= 1)).proved:
        return None
    return dataclasses.replace(op, low=ops.with_dim(op.low, space, low), high=ops.with_dim(op.high, space, high))


def _narrowed(b: Rewriter, plan: dict[Node, Rows]) -> Value:
    """The work moves down to the slice being copied, since the slice may not move up past a check."""
    cut = b.node.op
    assert isinstance(cut, ops.Slice)
    start, length, step = map(b.updated, (cut.start, cut.length, cut.step))
    done: dict[Value, Value] = {}

    def kept(value: Value, rows: Rows | None) -> Value:
        if rows is None or value in done:
            return done.get(value) or b.copies[value]
        whole, rows = b.updated_type(value.type).shape, rows.copied(b)
        shape, axis = rows.apart(whole)
        part = b.slice(reshaped(b, b.copies[value], shape), axis, start, length, step)
        return reshaped(b, part, rows.resized(whole, length))

    for node, rows in reversed(plan.items()):
        b.source = node.source
        op = _trimmed(node, rows, cut) or node.op
        if isinstance(op, Attention) and op.causal is not None and rows.axis == 2:
            op = dataclasses.replace(op, causal=op.causal + cut.start)
        inputs = list(map(kept, node.inputs, rows_of_inputs(node, rows) or [None] * len(node.inputs)))
        shape = tuple(map(b.updated, rows.resized(node.output.shape, cut.length)))
        done[node.output] = rebuilt(b, op, inputs, shape)
    return done[b.node.inputs[0]]
