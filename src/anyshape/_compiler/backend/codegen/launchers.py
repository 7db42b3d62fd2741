"""A C function for each kernel: it hands its nests to the routine that drives them, and reports to the profile."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from anyshape._compiler.backend import loops
from anyshape._compiler.backend.codegen.loops import write_procedure
from anyshape._compiler.backend.codegen.parameters import Parameters
from anyshape._compiler.backend.codegen.writer import Writer, c_type
from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.expressions import Load, Nest, Reduction, walk
from anyshape._compiler.backend.fuse.steps import Kernel, Operand
from anyshape._compiler.backend.kernels import LibraryKernel, record_of
from anyshape._compiler.backend.kernels.record import Address, Field, Scratch, SharedScratch
from anyshape._compiler.backend.kernels.routines import ROUTINES
from anyshape._compiler.backend.loops.ir import BLOCK_SYMBOLS, Array, Procedure, plain_names
from anyshape._compiler.ir.graph import Node
from anyshape._compiler.ir.sizes import Expr, Size, size

NAME = "KERNEL"
"""Stands for the function's name until it is known whether an equal function exists."""

_BLOCK = tuple(map(plain_names, BLOCK_SYMBOLS))
_BLOCK_DECLARATIONS = ", ".join(f"int64_t {name}" for name in _BLOCK)


@dataclass(frozen=True)
class Function:
    head: str
    text: str
    parameters: Parameters


@dataclass(frozen=True)
class Launch:
    """The C that runs a kernel, and for the profile its work and the factors of the bytes that it moves."""

    statement: str
    flops: str
    traffic: dict[Buffer, list[Size]]


@dataclass(frozen=True)
class _Callback:
    block_type: str
    body: Writer
    short_row: int | None


def write_kernel(kernel: Kernel) -> Function:
    function = FunctionWriter()
    return function.finish(function.launch(kernel))


class FunctionWriter:
    """Writes the function of one step. The kernels that it launches share its parameters, in one context."""

    def __init__(self) -> None:
        self.parameters = Parameters()
        self._callbacks: dict[str, _Callback] = {}

    def launch(self, kernel: Kernel, rows: str | None = None, scratch_per_thread: Size | None = None) -> Launch:
        """A stage of a chain computes only `rows`, an `ash_rows`, on `band->thread`, in the chain's scratch."""
        node = kernel.node
        if node is None:
            assert kernel.nest is not None
            statement, flops = self._loops(kernel.nest, rows)
        elif record := record_of(node.op):
            statement = self._library_call(kernel, node, record, rows, scratch_per_thread)
            flops = self._as_double(*record.flops(node))
        else:
            statement, flops = self._routine_call(kernel, node), "0"
        return Launch(statement, flops, _traffic(kernel))

    def finish(self, launch: Launch, helpers: Callable[[], str] = str) -> Function:
        """`helpers` writes further functions, once all the parameters are known."""
        parameters = self.parameters
        traffic = " + ".join(self._as_double(*factors) for factors in launch.traffic.values()) or "0"
        launcher = Writer()
        launcher.line(self.context())
        launcher.line(launch.statement)
        launcher.line(f"return ash_finish(call, step, {launch.flops}, {traffic});")
        declarations = ["ash_call *call", "int32_t step", *parameters.declarations()]
        head = f"int32_t {NAME}({', '.join(declarations)}{', ash_deferred *deferred' * parameters.defers})"
        text = self._callbacks_text() + helpers() + launcher.text(f"ASH_NOINLINE {head}")
        return Function(head, text, parameters)

    def context(self) -> str:
        arrays = self.parameters.temporaries
        made = "".join(f"{c_type(array.dtype)} {array.name}[{array.length}];\n  " for array in arrays)
        return f"{made}const {NAME}_context context = {{{', '.join(['call', *self._fields()])}}};"

    def _fields(self, qualifier: str = "") -> dict[str, str]:
        """The name and the declaration of each thing in the context."""
        parameters = self.parameters
        fields = dict(zip(parameters.names, parameters.declarations(qualifier), strict=True))
        return fields | {x.name: f"{c_type(x.dtype)} *{qualifier}{x.name}" for x in parameters.temporaries}

    def _callback(self, procedure: Procedure, buffers: Mapping[Array, Buffer], block_type: str = "const float") -> str:
        name = f"{NAME}_block{len(self._callbacks)}"
        self._callbacks[name] = _Callback(
            block_type, write_procedure(procedure, buffers, self.parameters), procedure.short_row
        )
        return name

    def _library_callback(self, nest: Nest, block_type: str = "const float") -> str:
        procedure, buffers = loops.lower(nest)
        return self._callback(loops.optimize_callback(procedure), buffers, block_type)

    def _callbacks_text(self) -> str:
        """`restrict` is honoured only on parameters, so each body is a function of its own."""
        fields = self._fields()
        members = "".join(f" {declaration};" for declaration in fields.values())
        parts = [f"typedef struct {{ ash_call *call;{members} }} {NAME}_context;\n"]
        declarations = ", ".join(["ash_call *call", "const ash_table *table", *self._fields("restrict ").values()])
        arguments = ", ".join([*(f"c->{name}" for name in ["call", "call->table", *fields]), "block", *_BLOCK[:-2]])
        for name, callback in self._callbacks.items():
            block, call = f"{callback.block_type} *", f"{name}_body({arguments}, column, columns);"
            if width := callback.short_row:
                call = f"if (columns == {width}) {name}_body({arguments}, 0, {width});\n  else {call}"
            parts += [
                callback.body.text(
                    f"ASH_INLINE void {name}_body({declarations},\n    {block}restrict block, {_BLOCK_DECLARATIONS})"
                ),
                f"static void {name}(const void *context, {block}block, {_BLOCK_DECLARATIONS}) {{\n",
                f"  const {NAME}_context *c = context;\n  {call}\n}}\n",
            ]
        return "".join(parts)

    def size(self, expr: Expr | int) -> str:
        return self.parameters.size(size(expr) if isinstance(expr, int) else expr)

    def _as_double(self, *factors: Size | int) -> str:
        fixed = math.prod(int(factor) for factor in factors if size(factor).constant is not None)
        return " * ".join([repr(float(fixed)), *(self.size(factor) for factor in factors if size(factor).symbols)])

    def _pointer(self, operand: Operand) -> str:
        name = self.parameters.buffer(operand.buffer)
        return name if operand.at.offset == 0 else f"{name} + {self.size(operand.at.offset)}"

    def _library_call(
        self, kernel: Kernel, node: Node, record: LibraryKernel, rows: str | None, scratch_per_thread: Size | None
    ) -> str:
        assert kernel.nest is not None and kernel.scratch is not None
        needs, scratch = record.scratch(node), self.parameters.buffer(kernel.scratch, written=True)
        fields = record.arguments(node, [operand.at for operand in kernel.operands])
        if rows:
            fields |= {"first_row": f"{rows}.first", "rows": f"{rows}.count"}
        fields["epilogue"] = self._library_callback(kernel.nest)
        if kernel.bias:
            fields["bias"] = self._library_callback(kernel.bias, "float")
        fields["context"] = "&context"
        per_thread = needs.per_tile if scratch_per_thread is None else scratch_per_thread
        arguments = self._arguments(kernel, record.name, fields)
        arguments += f", (ash_scratch){{{scratch} + {self.size(needs.shared)}, {self.size(per_thread)}}}"
        stacked = None if rows else self._stacked_scratch(kernel, node, record)
        if stacked is None:
            return f"ash_run(call, {'band->thread' if rows else 'ASH_ALL_THREADS'}, &ash_{record.name}, {arguments});"
        self.parameters.defers = True
        amounts = f"{self.size(stacked.shared)}, {self.size(stacked.per_tile)}"
        arguments += f", sizeof context, (ash_stacked_scratch){{{amounts}}}"
        deferring = f"ash_run_or_defer(call, deferred, &ash_{record.name}_stacking, {arguments})"
        return f"if ({deferring}) return ASH_DEFERRED;"

    def _stacked_scratch(self, kernel: Kernel, node: Node, record: LibraryKernel) -> Scratch | None:
        """None unless other calls may have the same operands but for the first, and the context can be moved."""
        is_common = all(x.buffer.kind in (BufferKind.WEIGHT, BufferKind.INPUT) for x in kernel.operands[1:])
        return record.stacked_scratch(node) if is_common and not self.parameters.temporaries else None

    def _routine_call(self, kernel: Kernel, node: Node) -> str:
        routine = ROUTINES[type(node.op)]
        self.parameters.buffer(kernel.operands[-1].buffer, written=True)
        arguments = self._arguments(kernel, routine.name, routine.arguments(node))
        scratch, shared, per_tile = "0", routine.scratch(node), routine.tile_scratch(node)
        if kernel.scratch is not None and shared is not None and per_tile != 0:
            start = self.parameters.buffer(kernel.scratch, written=True)
            scratch = f"{start} + {self.size(shared)}, {self.size(per_tile)}"
        return f"ash_run(call, ASH_ALL_THREADS, &ash_{routine.name}, {arguments}, (ash_scratch){{{scratch}}});"

    def _arguments(self, kernel: Kernel, name: str, fields: Mapping[str, Field]) -> str:
        def text(field: Field) -> str:
            match field:
                case tuple():
                    return f"{{{', '.join(map(text, field))}}}"
                case Address(place):
                    return self._pointer(kernel.operands[place])
                case SharedScratch():
                    assert kernel.scratch is not None
                    return f"(void *){self.parameters.buffer(kernel.scratch, written=True)}"
                case str():
                    return field
            return self.size(field)

        listed = "".join(f"\n      .{field} = {text(value)}," for field, value in fields.items())
        return f"&(const ash_{name}_args){{{listed}\n  }}"

    def _loops(self, nest: Nest, band_rows: str | None) -> tuple[str, str]:
        lowered, buffers = loops.lower(nest)
        stages = loops.optimize(lowered)
        on_the_pool, on_one_thread, works = [], [], []
        for stage in stages:
            tasks = stage.procedure.tasks
            assert tasks is not None
            block = self._callback(stage.procedure, buffers)
            polling = self._callback(stage.polling, buffers) if stage.polling else block
            rows, columns = self.size(tasks.rows), self.size(tasks.columns)
            work = " + ".join(self._as_double(*factors) for factors in tasks.work)
            space = f"{rows}, {columns}, {work}, {tasks.fewest_rows}, {tasks.cuts_columns:d}"
            on_the_pool.append(f"ash_loop(call, {block}, {polling}, &context, {space});")
            first, count = (f"{band_rows}.first", f"{band_rows}.count") if stage is stages[-1] else ("0", rows)
            # Loads are hoisted on the promise that a block is never empty.
            on_one_thread.append(
                f"if ({count} && {columns} > 0) {block}(&context, 0, 0, 0, {first}, {count}, 0, {columns});"
            )
            works.append(work)
        statement = "\n  ".join(on_the_pool)
        if band_rows is not None:
            statement = (
                f"if (band->thread == ASH_ALL_THREADS) {{ {statement} }}\n  else {{ {' '.join(on_one_thread)} }}"
            )
        return statement, " + ".join(works)


def _traffic(kernel: Kernel) -> dict[Buffer, list[Size]]:
    """For each buffer, factors of the bytes that the kernel reads or writes."""
    found = {x.buffer: [size(x.buffer.dtype.bytes), *x.at.shape] for x in kernel.operands}
    if nest := kernel.nest:
        parts = list(walk(nest.body))
        reduced = [loop for part in parts if isinstance(part, Reduction) for loop in part.loops]
        extent_of = {x.counter: x.extent for x in [*nest.batch, *nest.rows, *nest.within, nest.columns, *reduced]}
        for part in parts:
            if isinstance(part, Load):
                extents = [extent for counter, extent in extent_of.items() if counter in part.position.symbols]
                found.setdefault(part.buffer, [size(part.dtype.bytes), *extents])
    return found
