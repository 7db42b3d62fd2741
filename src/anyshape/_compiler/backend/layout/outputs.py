"""Gives every output of a region a tensor of its own, which can then be computed straight into its destination."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyshape._compiler.backend.indexing import VIEWS
from anyshape._compiler.backend.layout.growth import is_grown
from anyshape._compiler.backend.layout.operands import dense
from anyshape._compiler.backend.layout.ops import Dense, Overwrite
from anyshape._compiler.ir.graph import For, Graph, If, Node, Rewriter, Value, While, ops
from anyshape._compiler.ir.sizes import size

_PLACED_ELSEWHERE = (*VIEWS, ops.Constant, ops.HostCall, Overwrite, While)


def own_outputs(graph: Graph) -> Graph:
    return _Owner(graph).run()


def holder(output: Value) -> Value:
    """The value whose elements, in row-major order, are the output's."""
    value = output
    while isinstance(value.op, ops.Reshape):
        (value,) = value.inputs
    # A result is allocated, with its dims, when its holder is computed.
    return value if output.type.symbols <= value.type.symbols and not isinstance(value.op, If) else output


def _is_placed_elsewhere(value: Value) -> bool:
    """Of a counted loop's results, only the stacked ones can be written to any destination."""
    if value.node is not None and isinstance(value.op, For):
        return value in value.node.outputs[: len(value.inputs)]
    return isinstance(value.op, _PLACED_ELSEWHERE)


class _Owner(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._loops = {node.op.body: node.op for node in graph.walk() if isinstance(node.op, For | While)}
        self._input_sizes = {symbol for value in graph.parameters for symbol in value.type.symbols}
        self._patches = {node: places for loop in self._loops.values() for node, places in _patches(loop)}

    def copy(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """A stacked row may also be one carried value, which the next iteration then reads from the stack."""
        outputs, loop = super().copy(graph, arguments), self._loops.get(graph)
        own = set(self.finish([]).nodes)
        first_stacked = len(graph.parameters) if isinstance(loop, For) else len(outputs)
        taken: set[tuple[Value, bool]] = set()
        for place, output in enumerate(outputs):
            if isinstance(output.op, Overwrite) and (graph is self.graph or is_grown(output)):
                continue
            value, is_stacked = holder(output), place >= first_stacked
            is_free = value.node in own and not _is_placed_elsewhere(value) and (value, is_stacked) not in taken
            if not is_free or self._may_overflow(graph, place, value, output):
                self.source = output.node.source if output.node else None
                value = outputs[place] = self.emit(Dense(place), output)
            taken.add((value, is_stacked))
        return outputs

    def _may_overflow(self, graph: Graph, place: int, value: Value, output: Value) -> bool:
        """Whether `value` has the size of its destination only by a check, which may come after it is computed."""
        loop = self._loops.get(graph)
        if isinstance(loop, While) and place > 0:
            dims = zip(graph.parameters[place - 1].shape, graph.outputs[place].shape, strict=True)
            if any(old != new and old.symbol not in loop.varying for old, new in dims):
                return True
        is_checked_first = graph is self.graph and value.type.symbols <= self._input_sizes
        return value.type.elements != output.type.elements and not is_checked_first

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(node.op, For | While):
            inputs = [dense(self, x) for x in inputs]
        elif node in self._patches:
            self.source = node.source
            inputs = [self.emit(Dense(), x) if place in self._patches[node] else x for place, x in enumerate(inputs)]
        return super().copy_node(node, inputs)


def _patches(loop: For | While) -> Iterator[tuple[Node, list[int]]]:
    """The nodes that replace part of a carried value, each with the inputs that are computed from its old contents.

    Once those are stored, as the new row in `table[i] = table[i - 1] + x`, the node can write over the old contents.
    """
    outputs = loop.body.outputs[1:] if isinstance(loop, While) else loop.body.outputs
    for old, new in zip(loop.body.parameters, outputs, strict=False):
        node = holder(new).node
        kept = _kept_inputs(node, old) if node else []
        if node and kept:
            derived = {old}
            for earlier in loop.body.nodes:
                if not derived.isdisjoint(earlier.inputs):
                    derived.update(earlier.outputs)
            yield node, [place for place, x in enumerate(node.inputs) if place not in kept and x in derived]


def _kept_inputs(node: Node, old: Value) -> list[int]:
    """The inputs that put elements of `old` where they were."""
    if isinstance(node.op, ops.Scatter):
        return [0] if holder(node.inputs[0]) is old else []
    if not isinstance(node.op, ops.Concat):
        return []
    kept, start = [], size(0)
    for place, piece in enumerate(node.inputs):
        length = piece.shape[node.op.axis]
        if piece.op == ops.Slice(node.op.axis, start, length, size(1)) and piece.inputs[0] is old:
            kept.append(place)
        start += length
    return kept
