"""Writes the steps that neither allocate nor check: those that a task may run as well as `run` itself."""

from __future__ import annotations

from collections.abc import Iterable

from anyshape._compiler.backend.codegen.catalog import Catalog
from anyshape._compiler.backend.codegen.entry import EntryWriter
from anyshape._compiler.backend.codegen.sizes import Sizes, c_type_of
from anyshape._compiler.backend.codegen.writer import Writer, c_type
from anyshape._compiler.backend.fuse import steps as st
from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.ir.graph import Program
from anyshape._compiler.ir.sizes import Size, Symbol, product, real, size


class StatementWriter(EntryWriter):
    def __init__(self, program: Program, catalog: Catalog, writer: Writer | None = None) -> None:
        super().__init__(program, writer)
        self._catalog = catalog
        self.writer.line("const ash_table *table = call->table;")

    def _pointer(self, buffer: Buffer) -> str:
        """It can be assigned to if a loop moves the buffer."""
        raise NotImplementedError

    def _address(self, buffer: Buffer, position: Size) -> str:
        return f"({c_type(buffer.dtype)} *){self._pointer(buffer)} + {self.sizes.text(position)}".removesuffix(" + 0")

    def _start(self, operand: st.Operand) -> str:
        return self._address(operand.buffer, operand.at.offset)

    def _try(self, call: str) -> None:
        self._write(f"ASH_TRY({call});")

    def _write(self, *lines: str) -> None:
        self.check_overflow()
        for line in lines:
            self.writer.line(line)

    def _block(self, steps: Iterable[st.Step]) -> None:
        for step in steps:
            self._step(step)
        self.check_overflow()

    def _step(self, step: st.Step) -> None:
        match step:
            case st.Kernel():
                name, number, parameters = self._catalog.kernel(step)
                arguments = [*map(self._pointer, parameters.buffers), *map(self.sizes.text, parameters.sizes)]
                self._launch(name, ", ".join(["call", str(number), *arguments]), parameters.defers)
            case st.Copy(target, source):
                self._write(self._copy(target, source))
            case st.SetPointer(pointer, target, position):
                self._write(f"{self._pointer(pointer)} = {self._address(target, position)};")
            case st.Swap(current, next):
                a, b = self._pointer(current), self._pointer(next)
                self._write(f"ASH_SWAP(void *, {a}, {b});")
                if current.kind is BufferKind.RESIZED:
                    self._write(f"ASH_SWAP(ash_block, {a}_block, {b}_block);")
            case st.Repeat():
                self._repeat(step)
            case _:
                raise AssertionError(f"a task cannot run a {type(step).__name__}")

    def _launch(self, function: str, arguments: str, defers: bool) -> None:
        self._try(f"{function}({arguments}{', 0' * defers})")

    def _copy(self, target: Buffer, source: st.Operand) -> str:
        amount = self.sizes.text(product(source.at.shape) * source.buffer.dtype.bytes)
        return f"__builtin_memcpy({self._pointer(target)}, {self._start(source)}, {amount});"

    def _repeat(self, step: st.Repeat) -> None:
        for symbol, value in step.varying.items():
            self.sizes.declare(symbol, self.sizes.text(value))
        if step.flag:
            head = f"while (*({self._address(step.flag, size(0))}))"
        else:
            assert step.index is not None and step.count is not None
            index, count = self.sizes.name(step.index), self.sizes.text(step.count)
            head = f"for ({self.writer.declaration('int64_t', index)} = 0; {index} < {count}; {index}++)"
        self.check_overflow()
        with self.writer.block(head):
            self._try("table->cancelled(call)")
            self._block(step.body)


class TaskWriter(StatementWriter):
    """Writes a task as a function over a struct. Afterwards, `buffers` and `symbols` name the struct's fields."""

    def __init__(self, program: Program, catalog: Catalog, task: st.Task) -> None:
        super().__init__(program, catalog)
        self._task = task
        indices = {step.index for step in task.steps if isinstance(step, st.Repeat) and step.index}
        self.sizes = captured = _CapturedSizes(self.writer, indices)
        self.symbols = captured.fields
        self.buffers: dict[Buffer, str] = {}

    def write(self, name: str) -> str:
        """The struct is called `NAME_captured`. It fills whole cache lines, since each iteration writes to it."""
        self.writer.line(f"{name}_captured *c = captured;")
        self._block(self._task.steps)
        self.writer.line("return ASH_CODE_OK;")
        fields = [f"void *{field};" for field in self.buffers.values()]
        fields += [f"{c_type_of(real(s) if s.real else size(s))} {field};" for s, field in self.symbols.items()]
        struct = f"typedef struct __attribute__((aligned(ASH_ALIGNMENT))) {{ {' '.join(fields)} }} {name}_captured;\n"
        return struct + self.writer.text(f"static int32_t {name}(ash_call *call, void *captured)")

    def _pointer(self, buffer: Buffer) -> str:
        return "c->" + self.buffers.setdefault(buffer.storage, f"x{len(self.buffers)}")


class _CapturedSizes(Sizes):
    def __init__(self, writer: Writer, local: set[Symbol]) -> None:
        super().__init__(writer)
        self._local = local
        self.fields: dict[Symbol, str] = {}

    def name(self, symbol: Symbol) -> str:
        name = super().name(symbol)
        return name if symbol in self._local else "c->" + self.fields.setdefault(symbol, name)
