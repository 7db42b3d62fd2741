"""Makes the kernels that compute a node into its buffer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.elements import Elements, block_nest, plain_nest
from anyshape._compiler.backend.fuse.expressions import Apply, Nest, Store
from anyshape._compiler.backend.fuse.grouping import Group, Grouping, follow
from anyshape._compiler.backend.fuse.steps import THREADS, Kernel, Operand
from anyshape._compiler.backend.indexing import Index, base_of, counters, flat, strided
from anyshape._compiler.backend.kernels import record_of
from anyshape._compiler.backend.kernels.routines import ROUTINES
from anyshape._compiler.backend.layout.ops import Overwrite
from anyshape._compiler.ir.graph import DType, Node, Shape, Value, ops
from anyshape._compiler.ir.sizes import Size, Symbol, size


class KernelMaker:
    """`stored` gives a value's buffer, or None if it has none. `keys` has the key of each random draw."""

    def __init__(
        self, grouping: Grouping, stored: Callable[[Value], Buffer | None], keys: Mapping[Node, Symbol]
    ) -> None:
        self._grouping, self._stored, self._keys = grouping, stored, keys
        self._members: dict[Group, list[Node]] = defaultdict(list)
        for node, group in reversed(grouping.group_of.items()):
            self._members[group].append(node)

    def operand(self, value: Value) -> Operand:
        buffer, at = self._stored(base_of(value)), strided(value)
        assert buffer is not None and at is not None, f"the layout stage left {value} unreadable"
        return Operand(buffer, at)

    def fill(self, node: Node, target: Buffer) -> Iterator[Kernel]:
        """For a node that has groups."""
        op, value, groups = node.op, node.output, self._grouping.groups[node]
        if isinstance(op, ops.Concat | Overwrite):
            start = op.start if isinstance(op, Overwrite) else size(0)
            for group in groups:
                yield from self._write(node, group, target, _placed(value.shape, op.axis, start))
                start += group.value.shape[op.axis]
        else:
            yield from self._write(node, groups[0], target, lambda index: flat(index, value.shape))
        if isinstance(op, ops.Scatter) and 0 not in node.inputs[1].shape:
            nest = Elements(self._stored, self._keys).scatter(node, target)
            yield Kernel(None, [*self._members[groups[1]], node], [], nest)

    def _write(self, node: Node, group: Group, target: Buffer, position: Callable[[Index], Size]) -> Iterator[Kernel]:
        producer, value = group.producer, group.value
        if 0 in value.shape:
            return
        shape = producer.output.shape if producer else value.shape
        index = follow(group.path, counters("i", shape))
        element = Elements(self._stored, self._keys, producer.output if producer else None).at(value, index)
        body = Store(value.dtype, (element,), target, position(index))
        fused = list(dict.fromkeys([*self._members[group], node]))
        if producer is None:
            yield Kernel(None, fused, nest=plain_nest(body, shape))
            return
        record = record_of(producer.op)
        assert record is not None
        count, scratch = record.operand_count(producer.op, producer.inputs), record.scratch(producer)
        yield Kernel(
            producer,
            fused,
            operands=[self.operand(x) for x in producer.inputs[:count]],
            nest=block_nest(body, shape, record.batch_axes(producer)),
            bias=self._bias(producer.inputs[count:]) if producer.inputs[count:] else None,
            scratch=Buffer(BufferKind.PLANNED, DType.u8, scratch.shared + scratch.per_tile * size(THREADS)),
        )

    def routine(self, node: Node) -> Kernel:
        """For a sort, a scan or the like, once its result has a buffer."""
        routine = ROUTINES[type(node.op)]
        shared, tiles = routine.scratch(node), routine.tile_scratch(node) * size(THREADS)
        scratch = None if shared is None else Buffer(BufferKind.PLANNED, DType.u8, shared + tiles)
        return Kernel(node, [node], [self.operand(x) for x in (*node.inputs, node.output)], scratch=scratch)

    def _bias(self, masks: Sequence[Value]) -> Nest:
        elements, index = Elements(self._stored, self._keys), counters("i", masks[0].shape)
        operands = tuple(elements.at(x, index) for x in masks)
        return block_nest(Apply(masks[0].dtype, operands, "accumulate"), masks[0].shape, 2)


def _placed(shape: Shape, axis: int, start: Size) -> Callable[[Index], Size]:
    return lambda index: flat(ops.with_dim(index, axis, index[axis] + start), shape)
