"""A C function for each kernel: it hands its nests to the routine that drives them, and reports to the profile."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.codegen import functions
from anyshape._compiler.backend.codegen.loops import fold_length, has_long_fold, write_nest
from anyshape._compiler.backend.codegen.parameters import Parameters
from anyshape._compiler.backend.codegen.writer import Writer, c_type
from anyshape._compiler.backend.fuse.expressions import Apply, Expression, Load, Nest, Reduction, walk
from anyshape._compiler.backend.fuse.steps import Kernel, Operand
from anyshape._compiler.backend.kernels import Format
from anyshape._compiler.backend.layout.ops import Convolution, PackedMatMul
from anyshape._compiler.ir.graph import Attention, DType, PackedAttention, ops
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


def write_kernel(kernel: Kernel) -> Function:
    return _KernelWriter(kernel).write()


class _KernelWriter:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._parameters = Parameters()
        self._bodies: dict[str, tuple[str, Writer]] = {}
        self._preamble = ""

    def write(self) -> Function:
        kernel, parameters = self._kernel, self._parameters
        op = kernel.node.op if kernel.node else None
        if kernel.nest:
            whole_rows = op is None and not _is_divisible(kernel.nest)
            self._bodies["block"] = "const float", write_nest(kernel.nest, parameters, whole_rows=whole_rows)
            if op is None and has_long_fold(kernel.nest):
                polling = write_nest(kernel.nest, parameters, whole_rows=whole_rows, polling=True)
                self._bodies["polling"] = "const float", polling
        if kernel.bias:
            self._bodies["bias"] = "float", write_nest(kernel.bias, parameters, whole_rows=False)
        match op:
            case None:
                start, flops = self._loop()
            case ops.MatMul() | PackedMatMul():
                start, flops = self._matmul(*kernel.operands)
            case Convolution():
                start, flops = self._convolution(op, *kernel.operands)
            case Attention() | PackedAttention():
                start, flops = self._attention(op, *kernel.operands)
            case _:
                start, flops = self._by_rows(op, *kernel.operands)
        traffic = " + ".join(self._as_double(*factors) for factors in _traffic(kernel)) or "0"
        launcher = Writer()
        launcher.line(f"const {NAME}_context context = {{{', '.join(['call', *parameters.names])}}};")
        launcher.line(start)
        launcher.line(f"return ash_finish(call, step, {flops}, {traffic});")
        head = f"int32_t {NAME}({', '.join(['ash_call *call', 'int32_t step', *parameters.declarations()])})"
        return Function(head, self._callbacks() + launcher.text(f"ASH_NOINLINE {head}"), parameters)

    def _callbacks(self) -> str:
        """`restrict` is honoured only on parameters, so each body is a function of its own."""
        parameters = self._parameters
        fields = "".join(f" {declaration};" for declaration in parameters.declarations())
        parts = [f"typedef struct {{ ash_call *call;{fields} }} {NAME}_context;\n", self._preamble]
        declarations = ", ".join(["ash_call *call", "const ash_table *table", *parameters.declarations("restrict ")])
        arguments = ", ".join(
            [*(f"c->{name}" for name in ["call", "call->table", *parameters.names]), "block", *_BLOCK]
        )
        for role, (type, body) in self._bodies.items():
            name = f"{NAME}_{role}"
            parts += [
                body.text(
                    f"ASH_INLINE void {name}_body({declarations},\n    {type} *restrict block, {_BLOCK_DECLARATIONS})"
                ),
                f"static void {name}(const void *context, {type} *block, {_BLOCK_DECLARATIONS}) {{\n",
                f"  const {NAME}_context *c = context;\n  {name}_body({arguments});\n}}\n",
            ]
        return "".join(parts)

    def _size(self, expr: Expr | int) -> str:
        return self._parameters.size(size(expr) if isinstance(expr, int) else expr)

    def _sizes(self, entries: Iterable[Size | int]) -> str:
        return f"{{{', '.join(map(self._size, entries))}}}"

    def _as_double(self, *factors: Size | int) -> str:
        fixed = math.prod(int(factor) for factor in factors if size(factor).constant is not None)
        return " * ".join([repr(float(fixed)), *(self._size(factor) for factor in factors if size(factor).symbols)])

    def _pointer(self, operand: Operand, *, written: bool = False) -> str:
        name = self._parameters.buffer(operand.buffer, written=written)
        return name if operand.at.offset == 0 else f"{name} + {self._size(operand.at.offset)}"

    def _call(self, routine: str, **fields: object) -> str:
        assert self._kernel.scratch is not None
        fields |= {"scratch": self._parameters.buffer(self._kernel.scratch, written=True)}
        fields |= {"epilogue": f"{NAME}_block", "context": "&context"}
        listed = "".join(f"\n      .{name} = {value}," for name, value in fields.items())
        return f"ash_{routine}(call, &(const ash_{routine}_args){{{listed}\n  }});"

    def _loop(self) -> tuple[str, str]:
        nest = self._kernel.nest
        assert nest is not None
        rows, columns = product(loop.extent for loop in nest.rows), nest.columns.extent
        within = [loop.extent for loop in nest.within]
        costs = [self._as_double(_cost(nest.body), *within)]
        for fold in (part for part in walk(nest.body) if isinstance(part, Reduction)):
            work = self._as_double(_cost(fold.operands[0]), fold_length(fold), *within)
            costs.append(work if nest.columns.counter in fold.counters else f"{work} / {self._size(columns)}")
        cost = " + ".join(costs)
        arguments = f"{self._size(rows)}, {self._size(columns)}, {0 if nest.serial else cost}, {_is_divisible(nest):d}"
        blocks = f"{NAME}_block, {NAME}_{'polling' if 'polling' in self._bodies else 'block'}"
        return f"ash_loop(call, {blocks}, &context, {arguments});", f"({cost}) * {self._as_double(rows, columns)}"

    def _matrix(self, operand: Operand, format: Format) -> str:
        strides = self._sizes(operand.at.strides[-2:])[1:] if format is Format.STRIDED else "0, 0}"
        return f"{{{self._pointer(operand)}, {format.c_name}, {strides}"

    def _matmul(self, a: Operand, b: Operand) -> tuple[str, str]:
        node = self._kernel.node
        assert node is not None
        *batch, rows, columns = node.output.shape
        format = node.op.format if isinstance(node.op, PackedMatMul) else Format.STRIDED
        start = self._call(
            "matmul",
            a=self._pointer(a),
            a_stride=self._size(a.at.strides[-2]),
            b=self._matrix(b, format),
            rows=self._size(rows),
            columns=self._size(columns),
            depth=self._size(a.at.shape[-1]),
            batch=self._sizes(batch or [1, 1]),
            a_batch_stride=self._sizes(a.at.strides[:2] if batch else [0, 0]),
            b_batch_stride=self._sizes(b.at.strides[:2] if batch else [0, 0]),
        )
        return start, self._as_double(2, *a.at.shape, columns)

    def _convolution(self, op: Convolution, x: Operand, filter: Operand) -> tuple[str, str]:
        assert self._kernel.node is not None
        form, shape = op.form, self._kernel.node.output.shape
        pixels = range(len(shape) - 1)
        pixel_stride = x.at.merged_stride(pixels) if product(x.at.shape[:-1]) != 1 else size(form.channels)
        assert pixel_stride is not None

        def spatial(entries: Sequence[Size | int], default: int = 1) -> str:
            return self._sizes([default, default, *entries][-3:])

        start = self._call(
            "convolution",
            input=self._pointer(x),
            pixel_stride=self._size(pixel_stride),
            filter=self._matrix(filter, op.packed.format if op.packed else Format.STRIDED),
            batch=self._size(shape[0]),
            channels=form.channels,
            output_channels=form.output_channels,
            groups=form.groups,
            input_size=spatial(x.at.shape[1:-1]),
            output_size=spatial(shape[1:-1]),
            kernel=spatial(form.kernel),
            stride=spatial(form.strides),
            dilation=spatial(form.dilations),
            padding=spatial(op.low, 0),
        )
        return start, self._as_double(2 * form.depth, *shape)

    def _attention(self, op: Attention | PackedAttention, *operands: Operand) -> tuple[str, str]:
        query, key, value = (f"{{{self._pointer(x)}, {self._sizes(x.at.strides[:3])[1:]}" for x in operands[:3])
        (batch, heads, queries, depth), (_, key_heads, keys, value_depth) = operands[0].at.shape, operands[2].at.shape
        dims = {"batch": batch, "heads": heads, "key_heads": key_heads, "queries": queries, "keys": keys}
        dims |= {"depth": depth, "value_depth": value_depth}
        fields: dict[str, object] = {name: self._size(dim) for name, dim in dims.items()}
        fields |= {"hiding": f"ASH_HIDING_{op.hiding.upper()}", "zeroed_rows": f"ASH_ZEROED_{op.zeroed_rows.upper()}"}
        flops = self._as_double(2, batch, heads, queries, keys, depth + value_depth)
        if isinstance(op, PackedAttention):
            sequences = self._size(operands[3].at.shape[0] - 1)
            fields |= {"causal": int(op.causal), "offsets": self._pointer(operands[3]), "sequences": sequences}
            flops += f" / ASH_GREATER({sequences}, 1)"  # as if they were equally long
        else:
            fields |= {"bias": f"{NAME}_bias" if self._kernel.bias else 0}
            fields |= {} if op.causal is None else {"causal": 1, "causal_offset": self._size(op.causal)}
        return self._call("attention", query=query, key=key, value=value, scale=self._size(op.scale), **fields), flops

    def _by_rows(self, op: object, x: Operand, result: Operand) -> tuple[str, str]:
        """The routines that take one dense row at a time."""
        *outer, length = x.at.shape
        type, n, count = c_type(x.buffer.dtype), self._size(length), self._size(result.at.shape[-1])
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
        self._bodies["block"] = "const float", body
        cost = self._as_double(_TRANSCENDENTAL_COST, length)
        rows = self._size(product(outer))
        return f"ash_loop(call, {NAME}_block, {NAME}_block, &context, {rows}, 1, {cost}, 0);", "0"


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


def _traffic(kernel: Kernel) -> list[list[Size]]:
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
    return list(found.values())
