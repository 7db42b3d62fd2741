"""Turns a graph, once it is known what is stored, into steps over buffers."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.chains import form_chains
from anyshape._compiler.backend.fuse.grouping import Grouping
from anyshape._compiler.backend.fuse.kernel_steps import KernelMaker
from anyshape._compiler.backend.fuse.steps import (
    Assign,
    Branch,
    Commit,
    Copy,
    Direct,
    DrawKey,
    Kernel,
    Repeat,
    Reserve,
    Step,
)
from anyshape._compiler.backend.layout import LaidOutProgram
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
    return steps


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._grouping = Grouping(graph)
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

    def _region(self, graph: Graph, destinations: Sequence[Buffer] = ()) -> list[Step]:
        outer, self._steps = self._steps, []
        for output, buffer in zip(graph.outputs, destinations, strict=False):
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
        if buffer.kind is not BufferKind.PLANNED:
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
        elif isinstance(op, For | While):
            self._loop(node, op)
        elif isinstance(op, ops.Check | ops.Item):
            self._steps.append(Direct(node, [self._kernels.operand(x) for x in node.inputs]))
        elif isinstance(op, ops.Scan | ops.ArgSort | ops.Nonzero | ops.HostCall):
            self._routine(node)

    def _routine(self, node: Node) -> None:
        operands = [self._kernels.operand(x) for x in node.inputs]
        if isinstance(node.op, ops.Nonzero):
            self._steps.append(Direct(node, operands))
        for x in node.outputs:
            by_host = isinstance(node.op, ops.HostCall) and x.type.symbols.intersection(node.op.binds)
            self._buffers[x] = Buffer(BufferKind.HOST, x.dtype, x.type.elements) if by_host else self._target(x)
        operands = operands + [self._kernels.operand(x) for x in node.outputs]
        is_call = isinstance(node.op, ops.HostCall)
        self._steps.append(Direct(node, operands) if is_call else Kernel(node, [node], operands))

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

    def _loop(self, node: Node, op: For | While) -> None:
        """Each carried value has a buffer, to which the end of a turn copies its next value."""
        body = op.body
        types = [x.type for x in ([node.inputs[0]] if isinstance(op, While) else []) + list(body.parameters)]
        kinds = [BufferKind.RESIZED if x.symbols.intersection(op.binds) else BufferKind.PLANNED for x in types]
        carried = [Buffer(kind, x.dtype, x.elements) for kind, x in zip(kinds, types, strict=True)]
        visible = carried[len(carried) - len(body.parameters) :]
        self._buffers.update(zip(body.parameters, visible, strict=True))
        self._steps += self._carry(carried, node.inputs)
        steps = self._region(body) + self._carry(carried, body.outputs)
        self._buffers.update(zip(node.outputs, visible, strict=False))
        if isinstance(op, While):
            steps.append(Assign(_dims_of(op, body.outputs[1:])))
            self._steps.append(Repeat(steps, flag=carried[0], varying=_dims_of(op, node.inputs[1:])))
            return
        for stack, row in list(zip(node.outputs, body.outputs, strict=True))[len(carried) :]:
            self._buffers[stack] = Buffer(BufferKind.PLANNED, stack.dtype, stack.type.elements)
            steps.append(Copy(self._buffers[stack], row.type.elements * op.index, self._kernels.operand(row)))
        self._steps.append(Repeat(steps, [self._buffers[x] for x in node.outputs[len(carried) :]], op.index, op.count))

    def _carry(self, carried: list[Buffer], values: Sequence[Value]) -> list[Step]:
        steps: list[Step] = []
        for buffer, value in zip(carried, values, strict=False):
            if buffer.kind is BufferKind.RESIZED:
                steps.append(Reserve(buffer, value.shape))
            steps.append(Copy(buffer, size(0), self._kernels.operand(value)))
        return steps


def _dims_of(op: While, values: Sequence[Value]) -> dict[Symbol, Size]:
    pairs = zip(op.body.parameters, values, strict=True)
    dims = ((dim.symbol, given) for parameter, value in pairs for dim, given in zip(parameter.shape, value.shape))
    return {symbol: given for symbol, given in dims if symbol in op.varying}
