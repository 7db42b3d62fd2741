"""Lays a growing state out with room to spare, so that appending to it copies nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.layout.ops import Overwrite
from anyshape._compiler.ir.graph import Graph, Node, Program, Rewriter, TensorType, Value, ops, prune
from anyshape._compiler.ir.sizes import Size, Symbol, eq, size


@dataclass(frozen=True)
class Growth:
    """A state's graph parameter has `capacity` entries along `axis`. The call leaves `length` of them in use."""

    axis: int
    capacity: Symbol
    length: Size | None  # None unless the update is written in place


def grow_in_place(program: Program) -> tuple[Graph, dict[int, Growth]]:
    """The new graph, and the growth of each growing state by its number."""
    graph, first = program.graph, len(program.inputs)
    updates = dict(zip(program.updates, graph.outputs[len(program.results) :], strict=True))
    rewriter = _Appender(graph)
    growths, arguments = {}, []
    for index, old in enumerate(graph.parameters):
        axis = program.states[index - first].growing if index >= first else None
        if axis is None:
            arguments.append(rewriter.parameter(old.type))
            continue
        capacity = Symbol(f"capacity[{index - first}]")
        room = rewriter.parameter(TensorType(old.dtype, ops.with_dim(old.shape, axis, size(capacity))))
        arguments.append(room)
        new = updates.get(index, old)
        # Room is made before the call starts, so the new length must follow from the inputs.
        appends = new.op == ops.Concat(axis) and new.inputs[0] is old and new.type.symbols <= set(program.sizes)
        if appends and new.node is not None:
            rewriter.rooms[new.node] = room
        growths[index - first] = Growth(axis, capacity, new.shape[axis] if appends else None)
    for number, growth in growths.items():
        in_use = graph.parameters[first + number].shape[growth.axis]
        arguments[first + number] = rewriter.slice(arguments[first + number], growth.axis, 0, in_use)
    outputs = rewriter.copy(graph, arguments)
    _check_lengths(rewriter, program, dict(zip(program.updates, outputs[len(program.results) :], strict=True)))
    for place, index in enumerate(program.updates, len(program.results)):
        if index - first in growths and growths[index - first].length is not None:
            outputs[place] = outputs[place].inputs[0]
    return prune(rewriter.finish(outputs)), growths


def _check_lengths(b: Rewriter, program: Program, updates: dict[int, Value]) -> None:
    """Refuses a call that would leave a state outside its type: too long, or unlike one that shares its size."""
    b.source = None
    first_with: dict[Symbol, tuple[str, Size]] = {}
    for index, state in enumerate(program.states, len(program.inputs)):
        if state.growing is None:
            continue
        old = program.graph.parameters[index]
        symbol, length = old.shape[state.growing].symbol, updates.get(index, old).shape[state.growing]
        assert symbol is not None
        problem = f"state '{state.name}', dim {state.growing}: the call would leave ", length, f", but '{symbol}' "
        if symbol.high is not None:
            b.require(length <= symbol.high, *problem, f"must be from 0 to {symbol.high}")
        other, expected = first_with.setdefault(symbol, (state.name, length))
        b.require(eq(length, expected), *problem, "would be ", expected, f" (from state '{other}')")


class _Appender(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.rooms: dict[Node, Value] = {}

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        if node not in self.rooms:
            return super().copy_node(node, inputs)
        assert isinstance(node.op, ops.Concat)
        self.source, axis, room = node.source, node.op.axis, self.rooms[node]
        length = inputs[0].shape[axis]
        for piece in inputs[1:]:
            room = self.emit(Overwrite(axis, length), room, piece)
            length += piece.shape[axis]
        return [self.slice(room, axis, 0, length)]
