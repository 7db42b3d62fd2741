"""A rough count of a graph's work, as a formula of the sizes: multiply-adds, and otherwise elements touched."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from anyshape._compiler.ir.graph import Attention, For, If, Node, While, ops
from anyshape._compiler.ir.sizes import Size, Symbol, product, select, size, substitute

_FREE = (ops.Constant, ops.Scalar, ops.Reshape, ops.Broadcast, ops.Transpose, ops.Slice)


def work_of(nodes: Iterable[Node], known: Collection[Symbol]) -> Size:
    """In terms of the `known` symbols. A size read from data counts as its bound, and both its branches count."""
    total = sum((_node_work(node, known) for node in nodes), size(0))
    while unknown := [symbol for symbol in total.symbols if symbol not in known]:
        total = substitute(total, {x: x.limit if x.limit is not None else x.high or 1 for x in unknown})
    return total


def _node_work(node: Node, known: Collection[Symbol]) -> Size:
    match op := node.op:
        case If(cond, then, otherwise):
            first, second = work_of(then.nodes, known), work_of(otherwise.nodes, known)
            return select(cond, first, second) if cond.symbols.issubset(known) else first + second
        case For(count, _, body):
            return count * work_of(body.nodes, known)
        case While(body):
            return work_of(body.nodes, known)
        case ops.MatMul():
            return node.output.type.elements * node.inputs[0].shape[-1]
        case ops.Conv():
            return node.output.type.elements * product(node.inputs[1].shape[1:])
        case Attention():
            q, k, v = node.inputs[:3]
            return product(q.shape[:3]) * k.shape[2] * (q.shape[3] + v.shape[3])
    touched = node.inputs if isinstance(op, ops.Reduce) else () if isinstance(op, _FREE) else node.outputs
    return sum((value.type.elements for value in touched), size(0))
