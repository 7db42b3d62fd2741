"""Turns a graph, once it is known what is stored, into steps over buffers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.chains import form_chains
from anyshape._compiler.backend.fuse.concurrency import pair_loops
from anyshape._compiler.backend.fuse.grouping import Grouping
from anyshape._compiler.backend.fuse.kernel_steps import KernelMaker
from anyshape._compiler.backend.fuse.steps import (
    Assign,
    Branch,
    Commit,
    Copy,
    Direct,
    DrawKey,
    MakeRoom,
    Repeat,
    Reserve,
    SetPointer,
    Step,
    Swap,
)
from anyshape._compiler.backend.layout import LaidOutProgram
from anyshape._compiler.backend.layout.growth import Grow, is_grown
from anyshape._compiler.backend.layout.ops import Overwrite
from anyshape._compiler.backend.layout.outputs import holder
from anyshape._compiler.ir.graph import (
    For,
    Graph,
    If,
    Node,
    Shape,
    Value,
    While,
    ops,
)
from anyshape._compiler.ir.sizes import Size, Symbol, size


def schedule(layout: LaidOutProgram) -> list[Step]:
    steps = _Scheduler(layout.graph).program(layout)
    form_chains(steps)
    pair_loops(steps)
    return steps


@dataclass(frozen=True)
class _Carried:
    """The body reads a carried value from `current`, and computes its next one into `next`, if that is given."""

    current: Buffer
    next: Buffer | None


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._grouping = Grouping(graph)
        self._users = graph.users
        self._buffers: dict[Value, Buffer] = {}
        self._weights: dict[ops.Constant, Buffer] = {}
        self._destinations: dict[Value, tuple[Buffer, Shape]] = {}
        self._keys: dict[Node, Symbol] = {}
        self._steps: list[Step] = []
        self._kernels = KernelMaker(self._grouping, self._stored, self._keys)

    def program(self, layout: LaidOutProgram) -> list[Step]:
        graph, program = layout.graph, layout.program
        for index, value in enumerate(graph.parameters):
            state = index - len(program.inputs)
            kind, number = (BufferKind.INPUT, index) if state < 0 else (BufferKind.STATE, state)
            self._buffers[value] = Buffer(kind, value.dtype, value.type.elements, number)
        results = graph.outputs[: len(program.results)]
        steps = self._region(
            graph, [Buffer(BufferKind.RESULT, x.dtype, x.type.elements, n) for n, x in enumerate(results)]
        )
        updates = [
            (
                self._buffers[graph.parameters[index]],
                None if isinstance(new.op, Overwrite) else self._kernels.operand(new),
            )
            for index, new in zip(program.updates, graph.outputs[len(results) :], strict=True)
        ]
        return [*steps, Commit(updates)] if updates else steps

    def _region(self, graph: Graph, destinations: Sequence[Buffer | None]) -> list[Step]:
        outer, self._steps = self._steps, []
        for output, buffer in zip(graph.outputs, destinations, strict=False):
            if buffer is not None:
                self._destinations[holder(output)] = buffer, output.shape
        for node in graph.nodes:
            self._node(node)
        steps, self._steps = self._steps, outer
        return steps

    def _stored(self, value: Value) -> Buffer | None:
        if isinstance(op := value.op, ops.Constant):
            if op not in self._weights:
                self._weights[op] = Buffer(BufferKind.WEIGHT, value.dtype, value.type.elements, array=op.array)
            return self._weights[op]
        return self._buffers.get(value)

    def _target(self, value: Value) -> Buffer:
        """Where a value is about to be written."""
        if value not in self._destinations:
            return Buffer(BufferKind.PLANNED, value.dtype, value.type.elements)
        buffer, shape = self._destinations[value]
        if buffer.kind in (BufferKind.RESULT, BufferKind.RESIZED):
            self._steps.append(Reserve(buffer, shape))
        return buffer

    def _node(self, node: Node) -> None:
        op = node.op
        if isinstance(op, ops.Random):
            self._keys[node] = Symbol(f"key[{len(self._keys)}]", None)
            self._steps.append(DrawKey(self._keys[node]))
        if node in self._grouping.groups:
            self._fill(node)
        elif isinstance(op, If):
            self._branch(node, op)
        elif isinstance(op, For):
            self._counted_loop(node, op)
        elif isinstance(op, While):
            self._while_loop(node, op)
        elif isinstance(op, Grow):
            (room,), grown = node.inputs, node.output
            self._buffers[grown] = Buffer(BufferKind.GROWN, grown.dtype, grown.type.elements)
            self._steps.append(MakeRoom(op, self._buffers[grown], self._buffers[room], room.shape))
        elif isinstance(op, ops.Check | ops.Item):
            self._steps.append(Direct(node, [self._kernels.operand(x) for x in node.inputs]))
        elif isinstance(op, ops.Scan | ops.ArgSort | ops.Nonzero | ops.Spectrum | ops.Fourier | ops.HostCall):
            self._routine(node)

    def _routine(self, node: Node) -> None:
        operands = [self._kernels.operand(x) for x in node.inputs]
        if isinstance(node.op, ops.Nonzero):
            self._steps.append(Direct(node, operands))
        for x in node.outputs:
            by_host = isinstance(node.op, ops.HostCall) and x.type.symbols.intersection(node.op.binds)
            self._buffers[x] = Buffer(BufferKind.HOST, x.dtype, x.type.elements) if by_host else self._target(x)
        if isinstance(node.op, ops.HostCall):
            self._steps.append(Direct(node, operands + [self._kernels.operand(x) for x in node.outputs]))
        else:
            self._steps.append(self._kernels.routine(node))

    def _fill(self, node: Node) -> None:
        target = self._buffers[node.inputs[0]] if isinstance(node.op, Overwrite) else self._target(node.output)
        self._steps.extend(self._kernels.fill(node, target))
        self._buffers[node.output] = target

    def _branch(self, node: Node, op: If) -> None:
        escaping = {index for index, _, _ in op.escapes}
        targets = [
            self._destinations[x][0]
            if x in self._destinations
            else Buffer(BufferKind.RESIZED if index in escaping else BufferKind.PLANNED, x.dtype, x.type.elements)
            for index, x in enumerate(node.outputs)
        ]
        then, otherwise = (self._region(region, targets) for region in op.regions)
        for steps, region in ((then, op.then), (otherwise, op.otherwise)):
            steps.append(Assign({symbol: region.outputs[index].shape[axis] for index, axis, symbol in op.escapes}))
        self._steps.append(Branch(op.cond, then, otherwise, op.binds))
        self._buffers.update(zip(node.outputs, targets, strict=True))

    def _counted_loop(self, node: Node, op: For) -> None:
        """Rows are computed in their place in the stack. A carried value that is also a row is read from there."""
        body, count = op.body, len(node.inputs)
        stacks = [self._target(x) for x in node.outputs[count:]]
        rows = {
            holder(row): Buffer(BufferKind.POINTER, row.dtype, row.type.elements, aliases=(stack,))
            for row, stack in zip(body.outputs[count:], stacks, strict=True)
        }
        carried = [
            self._carry(op, first, parameter, new, rows.get(holder(new)))
            for first, parameter, new in zip(node.inputs, body.parameters, body.outputs, strict=False)
        ]
        steps: list[Step] = [
            SetPointer(row, stack, row.elements * op.index) for row, stack in zip(rows.values(), stacks, strict=True)
        ]
        steps += self._region(body, [*(value.next for value in carried), *rows.values()])
        steps += map(self._advance, carried, body.outputs)
        self._steps.append(Repeat(steps, [*_buffers_of(carried), *stacks], op.index, op.count))
        self._buffers.update(zip(node.outputs, [*(value.current for value in carried), *stacks], strict=True))
        for result in node.outputs[:count]:
            # A later kernel may write over the stack, so the last row is copied out.
            if self._buffers[result].kind is BufferKind.POINTER and result in self._users:
                copy = Copy(self._target(result), self._kernels.operand(result))
                self._steps.append(copy)
                self._buffers[result] = copy.target

    def _while_loop(self, node: Node, op: While) -> None:
        (first_flag, *firsts), (_, *news) = node.inputs, op.body.outputs
        flag = Buffer(BufferKind.PLANNED, first_flag.dtype, size(1))
        self._steps.append(Copy(flag, self._kernels.operand(first_flag)))
        carried = [self._carry(op, *values) for values in zip(firsts, op.body.parameters, news, strict=True)]
        steps = self._region(op.body, [flag, *(value.next for value in carried)])
        steps += [*map(self._advance, carried, news), Assign(_dims_of(op, news))]
        self._steps.append(Repeat(steps, [flag, *_buffers_of(carried)], flag=flag, varying=_dims_of(op, firsts)))
        self._buffers.update(zip(node.outputs, (value.current for value in carried), strict=True))

    def _carry(
        self, op: For | While, first: Value, parameter: Value, new: Value, row: Buffer | None = None
    ) -> _Carried:
        """Gives a carried value its buffers and its `first` contents. `row` is where `new` is stacked, if it is."""
        dtype, elements = parameter.dtype, parameter.type.elements
        kind = BufferKind.RESIZED if parameter.type.symbols.intersection(op.binds) else BufferKind.PLANNED
        own = Buffer(kind, dtype, elements)
        if kind is BufferKind.RESIZED:
            self._steps.append(Reserve(own, first.shape))
        self._steps.append(Copy(own, self._kernels.operand(first)))
        if row is not None:
            carried = _Carried(Buffer(BufferKind.POINTER, dtype, elements, aliases=(own, row)), row)
            self._steps.append(SetPointer(carried.current, own, size(0)))
        elif is_grown(new):
            carried = _Carried(own, None)
        else:
            spare = Buffer(kind, dtype, elements)
            own.aliases, carried = (spare,), _Carried(own, spare)
        self._buffers[parameter] = carried.current
        return carried

    def _advance(self, carried: _Carried, new: Value) -> Step:
        """The step that makes `new` the current value."""
        if carried.next is None or carried.next.kind is BufferKind.POINTER:
            return SetPointer(carried.current, carried.next or self._buffers[new], size(0))
        return Swap(carried.current, carried.next)


def _buffers_of(carried: Sequence[_Carried]) -> list[Buffer]:
    return [buffer for value in carried for buffer in (value.current, value.next) if buffer is not None]


def _dims_of(op: While, values: Sequence[Value]) -> dict[Symbol, Size]:
    pairs = zip(op.body.parameters, values, strict=True)
    dims = ((dim.symbol, given) for parameter, value in pairs for dim, given in zip(parameter.shape, value.shape))
    return {symbol: given for symbol, given in dims if symbol in op.varying}
