"""Lays out what grows, a state or a value carried by a loop, with spare capacity, so that appending copies nothing.

The contents are a slice of a larger tensor, the room. `cat([past, new])` becomes a write past the end of that slice:

    past = room[:length]
    room = Grow(room)                  # in a loop; the runtime makes room in a state before the call starts
    room = Overwrite(room, new)        # from `length` on
    both = room[:length + len(new)]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.layout.ops import Overwrite
from anyshape._compiler.ir.graph import DType, Graph, Node, Op, Program, Rewriter, TensorType, Value, While, ops, prune
from anyshape._compiler.ir.sizes import Size, Symbol, eq, size


@dataclass(frozen=True)
class Grow(Op):
    """The first `length` entries along `axis`, in a tensor with room for at least `needed`. Binds its `capacity`.

    If the input has that room, the output is the same memory. Either way, the input keeps its first entries.
    """

    axis: int
    length: Size
    needed: Size
    capacity: Symbol

    def infer(self, room: TensorType) -> TensorType:  # type: ignore[override]
        return _with_dim(room, self.axis, size(self.capacity))

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.capacity,)


@dataclass(frozen=True)
class Growth:
    """A state's graph parameter has `capacity` entries along `axis`. The call leaves `length` of them in use."""

    axis: int
    capacity: Symbol
    length: Size | None  # None unless the update is written in place


def appended(old: Value, new: Value, axis: int) -> Size | None:
    """How many entries `new` has after those of `old`, if it starts with them."""
    return new.shape[axis] - old.shape[axis] if new.op == ops.Concat(axis) and new.inputs[0] is old else None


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
        room = rewriter.parameter(_with_dim(old.type, axis, size(capacity)))
        arguments.append(room)
        new = updates.get(index, old)
        # Room is made before the call starts, so the new length must follow from the inputs.
        appends = appended(old, new, axis) is not None and new.type.symbols <= set(program.sizes)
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


def is_grown(value: Value) -> bool:
    """Whether it is the room of a carried value, after the writes of this iteration."""
    while isinstance(value.op, Overwrite):
        value = value.inputs[0]
    return isinstance(value.op, Grow)


def _with_dim(type: TensorType, axis: int, dim: Size) -> TensorType:
    return TensorType(type.dtype, ops.with_dim(type.shape, axis, dim))


def _growing_axes(op: While) -> dict[int, int]:
    """By position, the axis of each carried value that the body only appends to."""
    axes = {}
    for position, (old, new) in enumerate(zip(op.body.parameters, op.body.outputs[1:], strict=True)):
        varying = [axis for axis, dim in enumerate(old.shape) if dim.symbol in op.varying]
        if isinstance(new.op, ops.Concat) and new.inputs[0] is old and varying == [new.op.axis]:
            axes[position] = new.op.axis
    return axes


class _Appender(Rewriter):
    """`rooms` gives, for each concatenation that appends, the room whose first entries are its first input."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.rooms: dict[Node, Value] = {}
        self._in_loops: set[Node] = set()
        self._appended: dict[Value, ops.Slice] = {}

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op, self.source = node.op, node.source
        if isinstance(op, ops.Concat) and node in self.rooms:
            return [self._append(node, op.axis, inputs)]
        if isinstance(op, While) and _growing_axes(op):
            return self._loop(op, inputs)
        if isinstance(op, ops.Reshape) and inputs[0] in self._appended:
            # A front end writes two lengths that it has checked to be equal as a reshape, which would need a copy.
            (contents,), shape = inputs, self.updated_type(node.output.type).shape
            axis = self._appended[contents].axis
            if len(shape) == contents.rank and ops.with_dim(contents.shape, axis, shape[axis]) == shape:
                return [self._contents(contents.inputs[0], axis, shape[axis])]
        return super().copy_node(node, inputs)

    def _contents(self, room: Value, axis: int, length: Size) -> Value:
        op = ops.Slice(axis, size(0), length, size(1))
        contents = self.emit(op, room)
        self._appended[contents] = op
        return contents

    def _append(self, node: Node, axis: int, inputs: Sequence[Value]) -> Value:
        room, length = self.rooms[node], inputs[0].shape[axis]
        if node in self._in_loops:
            needed = sum((piece.shape[axis] for piece in inputs), size(0))
            room = self.emit(Grow(axis, length, needed, self.fresh()), room)
        for piece in inputs[1:]:
            room = self.emit(Overwrite(axis, length), room, piece)
            length += piece.shape[axis]
        return self._contents(room, axis, length)

    def _loop(self, op: While, inputs: Sequence[Value]) -> list[Value]:
        """Carries the room of each growing value. Sizes are carried as dims, so an empty tensor carries its length."""
        axes, old = _growing_axes(op), op.body.parameters
        capacities = {position: self.fresh() for position in axes}
        lengths = {position: old[position].shape[axis] for position, axis in axes.items()}

        def contents(carried: Sequence[Value]) -> list[Value]:
            values = list(carried[: len(old)])
            for position, axis in axes.items():
                values[position] = self._contents(values[position], axis, lengths[position])
            return values

        def empties(values: Sequence[Value]) -> list[Value]:
            return [self.full([values[position].shape[axis], 0], 0, DType.u8) for position, axis in axes.items()]

        types = [self.updated_type(value.type) for value in old]
        for position, axis in axes.items():
            types[position] = _with_dim(types[position], axis, size(capacities[position]))
        types += [TensorType(DType.u8, (length, size(0))) for length in lengths.values()]
        with self.region():
            parameters = [self.parameter(type) for type in types]
            for position in axes:
                concat = op.body.outputs[1 + position].node
                assert concat is not None
                self.rooms[concat] = parameters[position]
                self._in_loops.add(concat)
            flag, *new = self.copy(op.body, contents(parameters))
            rooms = [value.inputs[0] if position in axes else value for position, value in enumerate(new)]
            body = self.finish([flag, *rooms, *empties(new)])
        loop = While(body, (*op.varying, *capacities.values()))
        return contents(self.place(loop, *inputs, *empties(inputs[1:])).outputs)
