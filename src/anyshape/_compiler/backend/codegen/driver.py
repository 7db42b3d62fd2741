"""Writes the program, which takes the steps of a call in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from anyshape._compiler.backend.codegen.catalog import Catalog
from anyshape._compiler.backend.codegen.frames import FrameWriter
from anyshape._compiler.backend.codegen.statements import StatementWriter, TaskWriter
from anyshape._compiler.backend.codegen.writer import array
from anyshape._compiler.backend.fuse import steps as st
from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.layout import LaidOutProgram
from anyshape._compiler.backend.memory import MemoryPlan
from anyshape._compiler.backend.memory.placement import Segment
from anyshape._compiler.ir.graph import DType, Node, ops
from anyshape._compiler.ir.sizes import Size, Symbol, maximum, product, select

_WITH_A_VARIABLE = (BufferKind.RESULT, BufferKind.RESIZED, BufferKind.GROWN, BufferKind.POINTER, BufferKind.HOST)


class RunWriter(StatementWriter):
    writer: FrameWriter

    def __init__(self, layout: LaidOutProgram, plan: MemoryPlan, catalog: Catalog) -> None:
        super().__init__(layout.program, catalog, FrameWriter())
        self._layout, self._plan = layout, plan
        self._tasks: list[str] = []
        self._swapped: set[Buffer] = set()
        self._blocks: dict[int, str] = {}
        self._pointers: dict[Buffer, str] = {}
        self._segments: dict[st.Step, list[Segment]] = defaultdict(list)
        for segment in plan.segments:
            self._segments[segment.before].append(segment)

    def write(self, steps: Sequence[st.Step]) -> str:
        writer = self.writer
        writer.line("variables *f = (variables *)frame;")
        with writer.block("switch (frame->place)"):
            writer.line("case 0:")
            self.read_sizes("frame->threads")
            self._declare_memory(steps)
            for number, growth in self._layout.growths.items():
                if growth.length is not None:
                    self._try(f"table->reserve(call, {number}, {self.sizes.text(growth.length)})")
                self.sizes.declare(growth.capacity, f"call->states[{number}].capacity")
            self._block(steps)
        if len(self.program.variants) > 1:
            (variant,) = (name for x, name in self._pointers.items() if x.kind is BufferKind.RESULT and x.number == 0)
            writer.line(f"call->variant = (int32_t)*(const int64_t *){variant};")
        writer.line("return ASH_CODE_OK;")
        return "\n".join(['#include "ash_regions.h"\n', *self._tasks, writer.functions()])

    def _launch(self, function: str, arguments: str, defers: bool) -> None:
        if defers:
            self._write(self.writer.may_stop(f"{function}({arguments}, frame->deferred)"))
        else:
            super()._launch(function, arguments, defers)

    def _declare_memory(self, steps: Sequence[st.Step]) -> None:
        writer, empty = self.writer, "(ash_block){0}"
        for block in dict.fromkeys(segment.block for segment in self._plan.segments):
            self._blocks[block] = writer.define("ash_block", "block", empty)
        for buffer in dict.fromkeys(buffer for step in st.all_steps(steps) for buffer in step.buffers):
            if buffer.kind in _WITH_A_VARIABLE:
                stem = "result" if buffer.kind is BufferKind.RESULT else "buffer"
                name = self._pointers[buffer] = writer.define("void *", stem, "0")
                if buffer.kind is BufferKind.RESIZED:
                    writer.line(f"{writer.declaration('ash_block', f'{name}_block')} = {empty};")
                elif buffer.kind is BufferKind.GROWN:
                    writer.declaration("ash_block", f"{name}_blocks[2]")
                    writer.line(f"{name}_blocks[0] = {name}_blocks[1] = {empty};")
        self._swapped = {x for step in st.all_steps(steps) if isinstance(step, st.Swap) for x in step.buffers}

    def _pointer(self, buffer: Buffer) -> str:
        match buffer.kind:
            case BufferKind.INPUT:
                return f"call->inputs[{buffer.number}].data"
            case BufferKind.STATE:
                return f"call->states[{buffer.number}].data"
            case BufferKind.WEIGHT:
                assert buffer.array is not None
                return f"(const void *)(call->weights + {self._catalog.weights.offset(buffer.array)})"
        return self._pointers[buffer.storage]

    def _place(self, segment: Segment) -> None:
        amounts = [self.largest(need.amount for need in slot.needs) for slot in segment.slots]
        slots = self.writer.fresh("slots")
        self.writer.declaration("void *", f"{slots}[{len(amounts)}]")
        block = self._blocks[segment.block]
        self._try(f"ash_place(call, &{block}, {segment.repeats:d}, {array(amounts)}, {len(amounts)}, {slots})")
        for index, slot in enumerate(segment.slots):
            for buffer in slot.buffers:
                place = f"{slots}[{index}]"
                if buffer in self._swapped:
                    place = self.writer.define("void *", "carried", place)
                self._pointers[buffer] = place

    def _step(self, step: st.Step) -> None:
        for segment in self._segments.get(step, ()):
            self._place(segment)
        text = self.sizes.text
        match step:
            case st.Direct(node, operands):
                self._direct(node, operands)
            case st.DrawKey(key):
                self.sizes.declare(key, "(int64_t)table->random_key(call)")
            case st.Reserve(buffer, shape) if buffer.kind is BufferKind.RESULT:
                self._try(f"ash_result(call, {buffer.number}, {array(map(text, shape))}, &{self._pointers[buffer]})")
            case st.Reserve(buffer, shape):
                name, amount = self._pointers[buffer], text(product(shape) * buffer.dtype.bytes)
                self._try(f"ash_place(call, &{name}_block, 1, {array([amount])}, 1, &{name})")
            case st.MakeRoom():
                self._make_room(step)
            case st.Assign(values):
                self._assign(values)
            case st.Branch():
                self._branch(step)
            case st.Concurrent(tasks):
                self._run_pair(tasks)
            case st.Commit():
                self._commit(step)
            case _:
                super()._step(step)

    def _make_room(self, step: st.MakeRoom) -> None:
        """A full room at least doubles, so that an entry is copied about once, however long the loop runs."""
        op, shape, text = step.op, step.shape, self.sizes.text
        old = shape[op.axis]
        self.sizes.declare(op.capacity, text(select(op.needed > old, maximum(2 * old, op.needed), old)))
        text(step.target.bytes)  # checks it for overflow
        entry = product(shape[op.axis + 1 :]) * step.target.dtype.bytes
        extents = map(text, [product(shape[: op.axis]), entry * op.length, entry * old, entry * op.capacity])
        name = self._pointer(step.target)
        self._try(f"ash_grow(call, {name}_blocks, {self._pointer(step.source)}, {', '.join(extents)}, &{name})")

    def _run_pair(self, tasks: Sequence[st.Task]) -> None:
        loops, swapped = [], []
        for task in tasks:
            name, function = f"task{len(self._tasks)}", TaskWriter(self.program, self._catalog, task)
            self._tasks.append(function.write(name))
            values = [
                *(f"(void *){self._pointer(x)}" for x in function.buffers),
                *map(self.sizes.name, function.symbols),
            ]
            type = f"{name}_captured"
            captured = self.writer.define(type, "captured", f"({type}){{{', '.join(values)}}}")
            work = ", ".join(map(self.sizes.text, [task.iterations, task.work]))
            loops.append(f"{{{name}, &{captured}, {work}, {task.weight_bytes}}}")
            swapped += [
                f"{self._pointer(buffer)} = {captured}.{field};"
                for buffer, field in function.buffers.items()
                if buffer in self._swapped
            ]
        self._try(f"ash_run_pair(call, (const ash_loop_task[]){{{', '.join(loops)}}})")
        self._write(*swapped)

    def _assign(self, values: dict[Symbol, Size]) -> None:
        new = [self.writer.define("const int64_t", "next", self.sizes.text(value)) for value in values.values()]
        self._write(*(f"{self.sizes.name(symbol)} = {name};" for symbol, name in zip(values, new, strict=True)))

    def _direct(self, node: Node, operands: list[st.Operand]) -> None:
        match op := node.op:
            case ops.Check(cond, message):
                self.require(cond, message, node.source)
            case ops.Item(symbol, message):
                self.sizes.declare(symbol, f"*({self._start(operands[0])})")
                if message is not None:
                    self.require_bounds(symbol, message, node.source)
            case ops.Nonzero(count):
                (mask,) = operands
                arguments = f"{self._start(mask)}, {self.sizes.text(mask.at.shape[0])}"
                self.check_overflow()
                self.sizes.declare(count, f"ash_count_true({arguments})")
            case ops.HostCall():
                self._call_host(node, op, operands[: len(node.inputs)], operands[len(node.inputs) :])

    def _call_host(self, node: Node, op: ops.HostCall, arguments: list[st.Operand], results: list[st.Operand]) -> None:
        def described(operand: st.Operand) -> str:
            shape, unknown = operand.at.shape, operand.buffer.kind is BufferKind.HOST and operand in results
            dims = ", ".join([] if unknown else map(self.sizes.text, shape)) or "0"
            code = list(DType).index(operand.buffer.dtype)
            return f"{{{0 if unknown else self._start(operand)}, {code}, {len(shape)}, {{{dims}}}}}"

        listed = ", ".join(map(described, [*arguments, *results])) or "{0}"
        values = self.writer.define("ash_value *", "values", f"(ash_value[]){{{listed}}}")
        first = len(arguments)
        host, step = self._catalog.host(node, op)
        self._try(f"table->host(call, {host}, {values}, {first}, {values} + {first}, {len(results)})")
        self._try(f"ash_finish(call, {step}, 0, 0)")
        unbound = set(op.binds)
        for place, result in enumerate(results, first):
            if result.buffer.kind is BufferKind.HOST:
                self.writer.line(f"{self._pointers[result.buffer]} = {values}[{place}].data;")
                for axis, dim in enumerate(result.at.shape):
                    got = f"{values}[{place}].dims[{axis}]"
                    if dim.symbol in unbound:
                        unbound.remove(dim.symbol)
                        self.sizes.declare(dim.symbol, got)
                        self.require_bounds(dim.symbol, (f"'{op.engine}' gave a dim of ", dim), node.source)
                    self.refuse_if(f"{got} != {self.sizes.text(dim)}", (f"'{op.engine}' gave a dim other than ", dim))

    def _branch(self, step: st.Branch) -> None:
        cond = self.sizes.text(step.cond)
        self.check_overflow()
        for symbol in step.escapes:
            self.sizes.declare(symbol, "0")
        for head, block in ((f"if ({cond})", step.then), ("else", step.otherwise)):
            with self.writer.block(head):
                self._block(block)

    def _commit(self, step: st.Commit) -> None:
        """Everything that can fail comes first."""
        lines = []
        for target, source in step.updates:
            growth = self._layout.growths.get(target.number) if target.kind is BufferKind.STATE else None
            state = f"call->states[{target.number}]"
            if growth is None:
                assert source is not None
                lines.append(self._copy(target, source))
            elif source is None:
                assert growth.length is not None
                lines.append(f"{state}.length = {self.sizes.text(growth.length)};")
            else:
                shape, axis = source.at.shape, growth.axis
                extents = product(shape[:axis]), shape[axis], product(shape[axis + 1 :]) * target.dtype.bytes
                rows, length, entry = map(self.sizes.text, extents)
                self._try(f"table->reserve(call, {target.number}, {length})")
                lines.append(f"ash_write_state(&{state}, {self._start(source)}, {rows}, {length}, {entry});")
        self._write(*lines)
