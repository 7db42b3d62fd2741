"""Marks the products of counted loops, which read the same weights again in each iteration."""

from __future__ import annotations

from anyshape._compiler.backend.kernels import Format, record_of
from anyshape._compiler.backend.kernels.matmul import PackedMatMul
from anyshape._compiler.backend.kernels.resident import ResidentMatMul
from anyshape._compiler.ir.graph import For, Graph, Node, Rewriter, Value, rewrite, rule
from anyshape._compiler.ir.sizes import size

_FEWEST_COLUMNS = 16  # narrower products have a form of their own


def mark_resident_products(graph: Graph) -> Graph:
    loop_of: dict[Node, For] = {
        inner: node.op
        for node in graph.walk()
        if isinstance(node.op, For)
        for inner in node.op.body.nodes
        if isinstance(inner.op, PackedMatMul) and inner.op.format is Format.F32 and inner.op.columns >= _FEWEST_COLUMNS
    }
    loop_bytes = {loop.body: _weight_bytes(loop.body) for loop in set(loop_of.values())}

    @rule(PackedMatMul)
    def resident_product(b: Rewriter, op: PackedMatMul, *inputs: Value) -> Value | None:
        loop = loop_of.get(b.node)
        if loop is None:
            return None
        return b.emit(
            ResidentMatMul(op.format, op.columns, b.updated(size(loop.index)), loop_bytes[loop.body]), *inputs
        )

    return rewrite(graph, [resident_product], once=True) if loop_of else graph


def _weight_bytes(body: Graph) -> int:
    weights = {x for node in body.walk() if record_of(node.op) for x in node.inputs}
    return sum(x.constant.nbytes for x in weights if x.constant is not None)
