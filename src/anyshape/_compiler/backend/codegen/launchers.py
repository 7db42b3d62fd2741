"""A C function for each kernel: it hands its nests to the routine that drives them, and reports to the profile."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from anyshape._compiler.backend.codegen import functions
from anyshape._compiler.backend.codegen.loops import fold_length, has_long_fold, write_nest
from anyshape._compiler.backend.codegen.parameters import Parameters
from anyshape._compiler.backend.codegen.writer import Writer, c_type
from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.expressions import Apply, Expression, Load, Nest, Reduction, walk
from anyshape._compiler.backend.fuse.steps import Kernel, Operand
from anyshape._compiler.backend.kernels import LibraryKernel, record_of
from anyshape._compiler.backend.kernels.record import Address, Field, SharedScratch
from anyshape._compiler.ir.graph import DType, Node, ops
from anyshape._compiler.ir.sizes import Expr, Size, product, size

NAME = "KERNEL"
"""Stands for the function's name until it is known whether an equal function exists."""

_BLOCK = ("stride", "batch", "row", "rows", "column", "columns")
_BLOCK_DECLARATIONS = ", ".join(f"int64_t {name}" for name in _BLOCK)
_TRANSCENDENTAL_COST = 12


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


def write_kernel(kernel: Kernel) -> Function:
    function = FunctionWriter()
    return function.finish(function.launch(kernel))


class FunctionWriter:
    """Writes the function of one step. The kernels that it launches share its parameters, in one context."""

    def __init__(self) -> None:
        self.parameters = Parameters()
        self._bodies: dict[str, tuple[str, Writer]] = {}
        self._preamble = ""

    def launch(self, kernel: Kernel, rows: str | None = None, scratch_per_thread: Size | None = None) -> Launch:
        """A stage of a chain computes only `rows`, an `ash_rows`, on `band->thread`, in the chain's scratch."""
        node = kernel.node
        if node is None:
            assert kernel.nest is not None
            statement, flops = self._loop(kernel.nest, rows)
        elif record := record_of(node.op):
            statement = self._library_call(kernel, node, record, rows, scratch_per_thread)
            flops = self._as_double(*record.flops(node))
        else:
            statement, flops = self._by_rows(node.op, *kernel.operands)
        return Launch(statement, flops, _traffic(kernel))

    def finish(self, launch: Launch, helpers: Callable[[], str] = str) -> Function:
        """`helpers` writes further functions, once all the parameters are known."""
        parameters = self.parameters
        traffic = " + ".join(self._as_double(*factors) for factors in launch.traffic.values()) or "0"
        launcher = Writer()
        launcher.line(self.context())
        launcher.line(launch.statement)
        launcher.line(f"return ash_finish(call, step, {launch.flops}, {traffic});")
        head = f"int32_t {NAME}({', '.join(['ash_call *call', 'int32_t step', *parameters.declarations()])})"
        return Function(head, self._callbacks() + helpers() + launcher.text(f"ASH_NOINLINE {head}"), parameters)

    def context(self) -> str:
        return f"const {NAME}_context context = {{{', '.join(['call', *self.parameters.names])}}};"

    def _callback(self, body: Writer, block_type: str = "const float") -> str:
        name = f"{NAME}_block{len(self._bodies)}"
        self._bodies[name] = block_type, body
        return name

    def _callbacks(self) -> str:
        """`restrict` is honoured only on parameters, so each body is a function of its own."""
        parameters = self.parameters
        fields = "".join(f" {declaration};" for declaration in parameters.declarations())
        parts = [f"typedef struct {{ ash_call *call;{fields} }} {NAME}_context;\n", self._preamble]
        declarations = ", ".join(["ash_call *call", "const ash_table *table", *parameters.declarations("restrict ")])
        arguments = ", ".join(
            [*(f"c->{name}" for name in ["call", "call->table", *parameters.names]), "block", *_BLOCK]
        )
        for name, (type, body) in self._bodies.items():
            parts += [
                body.text(
                    f"ASH_INLINE void {name}_body({declarations},\n    {type} *restrict block, {_BLOCK_DECLARATIONS})"
                ),
                f"static void {name}(const void *context, {type} *block, {_BLOCK_DECLARATIONS}) {{\n",
                f"  const {NAME}_context *c = context;\n  {name}_body({arguments});\n}}\n",
            ]
        return "".join(parts)

    def size(self, expr: Expr | int) -> str:
        return self.parameters.size(size(expr) if isinstance(expr, int) else expr)

    def _as_double(self, *factors: Size | int) -> str:
        fixed = math.prod(int(factor) for factor in factors if size(factor).constant is not None)
        return " * ".join([repr(float(fixed)), *(self.size(factor) for factor in factors if size(factor).symbols)])

    def _pointer(self, operand: Operand, *, written: bool = False) -> str:
        name = self.parameters.buffer(operand.buffer, written=written)
        return name if operand.at.offset == 0 else f"{name} + {self.size(operand.at.offset)}"

    def _library_call(
        self, kernel: Kernel, node: Node, record: LibraryKernel, rows: str | None, scratch_per_thread: Size | None
    ) -> str:
        assert kernel.nest is not None and kernel.scratch is not None
        needs, scratch = record.scratch(node), self.parameters.buffer(kernel.scratch, written=True)

        def text(field: Field) -> str:
            match field:
                case tuple():
                    return f"{{{', '.join(map(text, field))}}}"
                case Address(place):
                    return self._pointer(kernel.operands[place])
                case SharedScratch():
                    return f"(void *){scratch}"
                case str():
                    return field
            return self.size(field)

        fields = record.arguments(node, [operand.at for operand in kernel.operands])
        if rows:
            fields |= {"first_row": f"{rows}.first", "rows": f"{rows}.count"}
        fields["epilogue"] = self._callback(write_nest(kernel.nest, self.parameters, whole_rows=False))
        if kernel.bias:
            fields["bias"] = self._callback(write_nest(kernel.bias, self.parameters, whole_rows=False), "float")
        fields["context"] = "&context"
        listed = "".join(f"\n      .{name} = {text(value)}," for name, value in fields.items())
        per_thread = needs.per_tile if scratch_per_thread is None else scratch_per_thread
        arguments = [
            "band->thread" if rows else "ASH_ALL_THREADS",
            f"&ash_{record.name}",
            f"&(const ash_{record.name}_args){{{listed}\n  }}",
            f"(ash_scratch){{{scratch} + {self.size(needs.shared)}, {self.size(per_thread)}}}",
        ]
        return f"ash_run(call, {', '.join(arguments)});"

    def _loop(self, nest: Nest, band_rows: str | None) -> tuple[str, str]:
        whole_rows = not _is_divisible(nest)
        block = polling = self._callback(write_nest(nest, self.parameters, whole_rows=whole_rows))
        rows, columns = product(loop.extent for loop in nest.rows), nest.columns.extent
        within = [loop.extent for loop in nest.within]
        costs = [self._as_double(_cost(nest.body), *within)]
        for fold in (part for part in walk(nest.body) if isinstance(part, Reduction)):
            work = self._as_double(_cost(fold.operands[0]), fold_length(fold), *within)
            costs.append(work if nest.columns.counter in fold.counters else f"{work} / {self.size(columns)}")
        cost = " + ".join(costs)
        flops = f"({cost}) * {self._as_double(rows, columns)}"
        if has_long_fold(nest):
            polling = self._callback(write_nest(nest, self.parameters, whole_rows=whole_rows, polling=True))
        arguments = f"{self.size(rows)}, {self.size(columns)}, {0 if nest.serial else cost}, {_is_divisible(nest):d}"
        whole = f"ash_loop(call, {block}, {polling}, &context, {arguments});"
        if band_rows is None:
            return whole, flops
        band = f"{block}(&context, 0, 0, 0, {band_rows}.first, {band_rows}.count, 0, {self.size(columns)});"
        return f"if (band->thread == ASH_ALL_THREADS) {whole}\n  else if ({band_rows}.count) {band}", flops

    def _by_rows(self, op: object, x: Operand, result: Operand) -> tuple[str, str]:
        """The routines that take one dense row at a time."""
        *outer, length = x.at.shape
        type, n, count = c_type(x.buffer.dtype), self.size(length), self.size(result.at.shape[-1])
        body = Writer()
        with body.block("for (int64_t line = row; line < row + rows; line++)"):
            body.line(f"const {type} *from = {self._pointer(x)} + line * {n};")
            body.line(f"{c_type(result.buffer.dtype)} *to = {self._pointer(result, written=True)} + line * {count};")
            each = f"for (int64_t at = 0; at < {n}; at++)"
            if isinstance(op, ops.ArgSort):
                self._preamble = f"ASH_DEFINE_SORT({NAME}_sort, {type}, ASH_{'DE' if op.descending else 'A'}SCENDING)\n"
                body.line(f"{NAME}_sort(call, from, {n}, to, {count});")
            elif isinstance(op, ops.Scan):
                body.line(f"{c_type(DType.f64) if x.buffer.dtype.is_float else type} total = 0;")
                body.line(f"{each} to[at] = total = at ? ASH_{op.combiner.upper()}(total, from[at]) : from[at];")
            else:
                body.line(f"{each} if (from[at]) *to++ = at;")
        block = self._callback(body)
        cost = self._as_double(_TRANSCENDENTAL_COST, length)
        rows = self.size(product(outer))
        return f"ash_loop(call, {block}, {block}, &context, {rows}, 1, {cost}, 0);", "0"


def _is_divisible(nest: Nest) -> bool:
    """Whether blocks may hold parts of rows. They may not if that would repeat work, or if rows are short anyway."""
    folds = [part for part in walk(nest.body) if isinstance(part, Reduction)]
    if nest.within or nest.serial or any(nest.columns.counter not in fold.counters for fold in folds):
        return False
    return (nest.columns.extent.constant or 1 << 30) > 64


def _cost(body: Expression) -> int:
    parts = list(walk(body, into_reductions=False))
    slow = sum(isinstance(part, Apply) and not functions.is_arithmetic(part.function) for part in parts)
    return len(parts) + _TRANSCENDENTAL_COST * slow


def _traffic(kernel: Kernel) -> dict[Buffer, list[Size]]:
    """For each buffer, factors of the bytes that the kernel reads or writes."""
    found = {x.buffer: [size(x.buffer.dtype.bytes), *x.at.shape] for x in kernel.operands}
    if nest := kernel.nest:
        parts = list(walk(nest.body))
        folded = [loop for part in parts if isinstance(part, Reduction) for loop in part.loops]
        loops = {loop.counter: loop.extent for loop in [*nest.batch, *nest.rows, *nest.within, nest.columns, *folded]}
        for part in parts:
            if isinstance(part, Load):
                extents = [extent for counter, extent in loops.items() if counter in part.position.symbols]
                found.setdefault(part.buffer, [size(part.dtype.bytes), *extents])
    return found
