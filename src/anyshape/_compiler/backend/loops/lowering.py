"""Turns a fused nest into a procedure of the plainest form: all its work is done for each element.

y[i, j] = x[i, j] - sum(x[i, r] for r in 0..n)

parallel for i in row..row + rows:
  parallel for j in column..column + columns:
    v0: f32 = reduce add over r < n:
      v1: f32 = x1[n*i + r]
      yield v1
    v2: f32 = x1[n*i + j]
    v3: f32 = sub(v2, v0)
    x0[n*i + j] = v3
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from anyshape._compiler.backend.fuse import expressions as ex
from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, Substitution, Symbol, product, size

BLOCK = "block"
"""The name of the argument that holds a library kernel's results."""


def lower(nest: ex.Nest) -> tuple[ir.Procedure, dict[ir.Array, Buffer]]:
    """The procedure, and the buffer behind each of its arguments other than the block."""
    lowering = _Lowering(nest)
    return lowering.procedure(), {array: buffer for buffer, array in lowering.arrays.items()}


def _axis(loop: ex.Loop) -> ir.Axis:
    """A merged loop gets a new counter, since it runs past the limit of its old one."""
    counter = Symbol(loop.counter.name, 0, None, loop.extent - 1) if loop.absorbed else loop.counter
    return ir.Axis(counter, loop.extent)


def _renaming(loops: Sequence[ex.Loop]) -> Substitution:
    replacements: dict[Symbol, Symbol | int] = {symbol: 0 for loop in loops for symbol in loop.absorbed}
    return Substitution(replacements | {loop.counter: _axis(loop).counter for loop in loops if loop.absorbed})


class _Lowering:
    def __init__(self, nest: ex.Nest) -> None:
        self.arrays: dict[Buffer, ir.Array] = {}
        self._nest = nest
        self._rows, self._columns = tuple(map(_axis, nest.rows)), _axis(nest.columns)
        last_row = product(axis.extent for axis in self._rows) - 1
        self._row = self._rows[0].counter if len(self._rows) == 1 else ir.local_symbol("line", last_row)
        self._loops = (*nest.batch, *nest.rows, *nest.within, nest.columns)
        self._renamed = _renaming(self._loops)
        self._block: ir.Array | None = None
        self._numbers = count()
        self._statements: list[ir.Statement] = []
        self._values: ChainMap[ex.Expression, ir.Scalar] = ChainMap()

    def procedure(self) -> ir.Procedure:
        nest = self._nest
        # Reductions come first, so that they share nothing with the rest and can be moved alone.
        for part in ex.walk(nest.body):
            if isinstance(part, ex.Reduction):
                self._value(part)
        self._effect(nest.body)
        body: ir.Block = tuple(self._statements)
        body = (ir.For(self._kind(nest.columns), self._columns.counter, ir.COLUMN, ir.COLUMN + ir.COLUMNS, body),)
        for loop in reversed(nest.within):
            body = ir.nested(self._kind(loop), [_axis(loop)], body)
        collapsed = self._rows if len(self._rows) > 1 else ()
        body = (ir.For(ir.Kind.PARALLEL, self._row, ir.ROW, ir.ROW + ir.ROWS, body, collapsed=collapsed),)
        if nest.batch:
            body = (ir.Unravel(ir.BATCH, tuple(map(_axis, nest.batch))), *body)
        arguments = (*self.arrays.values(), *([self._block] if self._block else []))
        return ir.Procedure(arguments, self._rows, self._columns, body)

    def _kind(self, loop: ex.Loop) -> ir.Kind:
        return ir.Kind.ORDERED if loop in self._nest.ordered else ir.Kind.PARALLEL

    def _array(self, buffer: Buffer) -> ir.Array:
        return self.arrays.setdefault(buffer.storage, ir.Array(f"x{len(self.arrays)}", buffer.dtype))

    def _in_block(self, dtype: DType) -> tuple[ir.Array, Size]:
        self._block = ir.Array(BLOCK, dtype)
        return self._block, (size(self._row) - ir.ROW) * ir.STRIDE + self._columns.counter - ir.COLUMN

    def _variable(self, dtype: DType) -> ir.Variable:
        return ir.Variable(f"v{next(self._numbers)}", dtype)

    def _emit(self, statement: ir.Assignment) -> ir.Variable:
        self._statements.append(statement)
        return statement.result

    def _effect(self, e: ex.Expression) -> None:
        match e:
            case ex.Let():
                self._bind(e)
                self._effect(e.operands[1])
            case ex.Store():
                array, value = self._array(e.buffer), self._value(e.operands[0])
                self._statements.append(ir.Store(array, self._renamed(e.position), value, e.combiner))
            case ex.Apply(function="accumulate"):
                self._add_to_score(*map(self._value, e.operands))
            case _:
                raise AssertionError(f"{e} writes nothing")

    def _add_to_score(self, bias: ir.Scalar, kept: ir.Scalar | None = None) -> None:
        place = self._in_block(DType.f32)
        if kept is None:
            self._statements.append(ir.Store(*place, bias, "add"))
            return
        score = self._emit(ir.Load(self._variable(DType.f32), *place))
        score = self._emit(ir.Compute(self._variable(DType.f32), "where", (kept, score, ir.Constant(0, DType.f32))))
        score = self._emit(ir.Compute(self._variable(DType.f32), "add", (score, bias)))
        self._statements.append(ir.Store(*place, score))

    def _bind(self, let: ex.Let) -> None:
        index = self._value(let.operands[0])
        self._statements.append(ir.Bind(let.symbol, index))

    def _value(self, e: ex.Expression) -> ir.Scalar:
        if e not in self._values:
            self._values[e] = self._compute(e)
        return self._values[e]

    def _compute(self, e: ex.Expression) -> ir.Scalar:
        renamed = self._renamed
        match e:
            case ex.Literal():
                return ir.Constant(e.value, e.dtype)
            case ex.Let():
                self._bind(e)
                return self._value(e.operands[1])
            case ex.Apply():
                operands = tuple(map(self._value, e.operands))
                return self._emit(ir.Compute(self._variable(e.dtype), e.function, operands))
            case ex.OfSizes():
                return self._emit(ir.FromSizes(self._variable(e.dtype), renamed(e.expr)))
            case ex.Produced():
                return self._emit(ir.Load(self._variable(e.dtype), *self._in_block(e.dtype)))
            case ex.Load():
                return self._emit(ir.Load(self._variable(e.dtype), self._array(e.buffer), renamed(e.position)))
            case ex.PackedLoad():
                matrix = self._array(e.buffer), e.matrix.format, e.matrix.depth
                return self._emit(ir.LoadPacked(self._variable(e.dtype), *matrix, tuple(map(renamed, e.index))))
            case ex.Choice():
                return self._emit(ir.If(self._variable(e.dtype), renamed(e.cond), *map(self._yielding, e.operands)))
            case ex.Reduction():
                result = self._variable(e.dtype)
                with self._inside(e.loops):
                    body = self._yielding(e.operands[0])
                return self._emit(ir.Reduce(result, e.combiner, tuple(map(_axis, e.loops)), body, e.dtype))
        raise AssertionError(f"{e} has no place in its nest")

    def _yielding(self, e: ex.Expression) -> ir.Block:
        outer = self._statements, self._values
        self._statements, self._values = [], self._values.new_child()
        last = ir.Yield(self._value(e))
        block = (*self._statements, last)
        self._statements, self._values = outer
        return block

    @contextmanager
    def _inside(self, loops: Sequence[ex.Loop]) -> Iterator[None]:
        outer, self._renamed = self._renamed, _renaming([*self._loops, *loops])
        yield
        self._renamed = outer
