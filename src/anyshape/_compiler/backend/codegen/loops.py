"""Prints a procedure of the loop IR as C. Every decision has been taken by then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from anyshape._compiler.backend.codegen import functions
from anyshape._compiler.backend.codegen.parameters import Parameters, Positions
from anyshape._compiler.backend.codegen.writer import Writer, c_type, literal
from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Size, Symbol

_PRAGMAS = {ir.Width.SCALAR: "ASH_PLAIN_LOOP ", ir.Width.UNROLLED: "", ir.Width.VECTOR: "ASH_VECTOR_LOOP "}


def write_procedure(procedure: ir.Procedure, buffers: Mapping[ir.Array, Buffer], parameters: Parameters) -> Writer:
    """The body of a function of `block, stride, batch, row, rows, column, columns`, and of `parameters`."""
    printer = _Printer(buffers, parameters)
    parameters.temporaries.update(dict.fromkeys(array for array in procedure.arguments if array.length))
    if any(isinstance(statement, ir.Poll) for statement in ir.walk(procedure.body)):
        printer.writer.line("int64_t until_poll = ASH_POLL_STEPS;")
    printer.block(procedure.body)
    return printer.writer


def _scalar(value: ir.Scalar) -> str:
    return value.name if isinstance(value, ir.Variable) else literal(value.value, value.dtype)


def _macro(combiner: ops.Combiner) -> str:
    return f"ASH_{combiner.upper()}"


class _Printer:
    def __init__(self, buffers: Mapping[ir.Array, Buffer], parameters: Parameters) -> None:
        self.writer = Writer()
        self.writer.known.update({symbol: ir.plain_names(symbol) for symbol in ir.BLOCK_SYMBOLS})
        self._buffers, self._parameters = buffers, parameters
        self._size = Positions(self.writer, parameters)

    def block(self, block: ir.Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, s: ir.Statement) -> None:
        line = self.writer.line
        match s:
            case ir.If():
                self._if(s)
            case ir.Assignment(result):
                line(f"const {c_type(result.dtype)} {result.name} = {self._right_side(s)};")
            case ir.Store():
                place, value = f"{self._array(s.array, written=True)}[{self._size(s.position)}]", _scalar(s.value)
                line(f"{place} = {f'{_macro(s.combiner)}({place}, {value})' if s.combiner else value};")
            case ir.Prefetch():
                line(f"ASH_PREFETCH({self._array(s.array)} + {self._size(s.position)}, {self._size(s.count)});")
            case ir.Allocate(array, initial):
                line(f"{c_type(array.dtype)} {array.name}[{array.length}];")
                if initial:
                    line(f"for (int at = 0; at < {array.length}; at++) {array.name}[at] = {_scalar(initial)};")
            case ir.Bind(symbol, value):
                self._bind(symbol, self._size(value) if isinstance(value, Size) else _scalar(value))
            case ir.Unravel():
                self._unravel(self._size(s.position), s.axes)
            case ir.For():
                self._for(s)
            case ir.ReduceIntoLanes():
                operands = _macro(s.combiner), _scalar(s.identity), s.lanes.name, s.values.name, self._size(s.count)
                line(f"ASH_REDUCE_INTO_LANES({', '.join(operands)});")
            case ir.ReduceLanes():
                line(f"ASH_REDUCE_LANES({_macro(s.combiner)}, {s.lanes.name});")
            case ir.Poll():
                line(f"ASH_POLL({self._size(s.steps)});")
            case _:
                raise AssertionError(f"{type(s).__name__} has no form in C")

    def _right_side(self, s: ir.Assignment) -> str:
        match s:
            case ir.Compute():
                return functions.call(s.function, s.operands[-1].dtype, s.result.dtype, *map(_scalar, s.operands))
            case ir.FromSizes():
                return self._size(s.expr)
            case ir.Load():
                return f"{self._array(s.array)}[{self._size(s.position)}]"
            case ir.LoadPacked():
                index = ", ".join(map(self._size, s.index))
                return f"ash_packed_element({self._array(s.array)}, {s.format.c_name}, {s.depth}, {index})"
        raise AssertionError(f"{type(s).__name__} has no form in C")

    def _array(self, array: ir.Array, *, written: bool = False) -> str:
        if array in self._buffers:
            return self._parameters.buffer(self._buffers[array], written=written)
        if array.length is None and array.dtype != DType.f32:  # the block, which is declared as floats
            return f"((const {c_type(array.dtype)} *){array.name})"
        return array.name

    def _bind(self, symbol: Symbol, value: str) -> None:
        """Names depend on order alone, so that procedures of one form get the same text."""
        self.writer.known[symbol] = self.writer.define("int64_t", "i", value)

    def _if(self, choice: ir.If) -> None:
        cond, result = self._size(choice.cond), choice.result
        self.writer.line(f"{c_type(result.dtype)} {result.name};")
        for head, arm in ((f"if ({cond})", choice.then), ("else", choice.otherwise)):
            statements, value = ir.split_yield(arm)
            with self.writer.block(head):
                self.block(statements)
                self.writer.line(f"{result.name} = {_scalar(value)};")

    def _for(self, loop: ir.For) -> None:
        start, stop = self._size(loop.start), self._size(loop.stop)
        self._unravel(start, loop.collapsed)
        name = self.writer.fresh("i")
        advance = f"{name}++" if loop.step == 1 else f"{name} += {loop.step}"
        with self.writer.block(f"{_PRAGMAS[loop.width]}for (int64_t {name} = {start}; {name} < {stop}; {advance})"):
            self.writer.known[loop.counter] = name
            self.block(loop.body)
            self._advance(loop.collapsed)

    def _unravel(self, position: str, axes: Sequence[ir.Axis]) -> None:
        for axis in reversed(axes[1:]):
            extent = self._size(axis.extent)
            self._bind(axis.counter, f"({position}) % {extent}")
            position = f"({position}) / {extent}"
        if axes:
            self._bind(axes[0].counter, position)

    def _advance(self, axes: Sequence[ir.Axis]) -> None:
        """Steps to the next index like an odometer, which spares a division for each."""
        if not axes:
            return
        *outer, last = axes
        name = self.writer.known[last.counter]
        if not outer:
            self.writer.line(f"{name}++;")
            return
        with self.writer.block(f"if (++{name} == {self._size(last.extent)})"):
            self.writer.line(f"{name} = 0;")
            self._advance(outer)
