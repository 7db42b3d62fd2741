"""Gives every output of a region a tensor of its own, which can then be computed straight into its destination."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.backend.indexing import VIEWS
from anyshape._compiler.backend.layout.operands import dense
from anyshape._compiler.backend.layout.ops import Dense, Overwrite
from anyshape._compiler.ir.graph import For, Graph, If, Node, Rewriter, Value, While, ops

_PLACED_ELSEWHERE = (*VIEWS, ops.Constant, ops.HostCall, Overwrite, For, While)


def own_outputs(graph: Graph) -> Graph:
    return _Owner(graph).run()


def holder(output: Value) -> Value:
    """The value whose elements, in row-major order, are the output's."""
    value = output
    while isinstance(value.op, ops.Reshape):
        (value,) = value.inputs
    # A result is allocated, with its dims, when its holder is computed.
    return value if output.type.symbols <= value.type.symbols and not isinstance(value.op, If) else output


class _Owner(Rewriter):
    def copy(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        outputs = super().copy(graph, arguments)
        own = set(self.finish([]).nodes)
        taken: set[Value] = set()
        for place, output in enumerate(outputs):
            if graph is self.graph and isinstance(output.op, Overwrite):
                continue
            value = holder(output)
            if value in taken or value.node not in own or isinstance(value.op, _PLACED_ELSEWHERE):
                self.source = output.node.source if output.node else None
                value = outputs[place] = self.emit(Dense(place), output)
            taken.add(value)
        return outputs

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, For | While):
            inputs = [dense(self, x) for x in inputs]
        return super().copy_node(node, inputs)
