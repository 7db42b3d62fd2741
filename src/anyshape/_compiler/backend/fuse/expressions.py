"""What a loop computes for one element. Positions are sizes over the loops' counters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.indexing import Index, counters_in
from anyshape._compiler.backend.layout.ops import Unpack
from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Cond, Expr, Size, Symbol


@dataclass(frozen=True)
class Loop:
    """Stands also for the `absorbed` loops around it, whose counters stay at 0 while its own runs on."""

    counter: Symbol
    extent: Size
    absorbed: tuple[Symbol, ...] = ()


@dataclass(eq=False)
class Expression:
    dtype: DType
    operands: tuple[Expression, ...]

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return ()

    @property
    def binds(self) -> frozenset[Symbol]:
        return frozenset()

    @cached_property
    def counters(self) -> frozenset[Symbol]:
        """The counters around it that its value depends on."""
        return counters_in(self.sizes).union(*(operand.counters for operand in self.operands)) - self.binds


@dataclass(eq=False)
class Literal(Expression):
    value: float


@dataclass(eq=False)
class OfSizes(Expression):
    expr: Expr

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return (self.expr,)


@dataclass(eq=False)
class Apply(Expression):
    """One of the graph's functions, or `cast`, `bitcast`, `random` of a key and a position, or `accumulate`.

    `accumulate` adds its first operand to an attention score. Where a second one is false, it replaces the score.
    """

    function: str


@dataclass(eq=False)
class Produced(Expression):
    """The element that a library kernel has just computed."""


@dataclass(eq=False)
class Load(Expression):
    buffer: Buffer
    position: Size

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return (self.position,)


@dataclass(eq=False)
class PackedLoad(Expression):
    buffer: Buffer
    matrix: Unpack
    index: Index

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return self.index


@dataclass(eq=False)
class Store(Load):
    """Writes its operand, or combines it with what is there."""

    combiner: ops.Combiner | None = None


@dataclass(eq=False)
class Choice(Expression):
    """The first operand where `cond` holds, and else the second. The other one is not evaluated."""

    cond: Cond

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return (self.cond,)


@dataclass(eq=False)
class Let(Expression):
    """The second operand, in which `symbol` has the value of the first."""

    symbol: Symbol

    @property
    def binds(self) -> frozenset[Symbol]:
        return frozenset([self.symbol])


@dataclass(eq=False)
class Reduction(Expression):
    """Combines its operand over `loops`. A reduction within it does not depend on those."""

    combiner: ops.Combiner
    loops: tuple[Loop, ...]

    @property
    def binds(self) -> frozenset[Symbol]:
        return frozenset(symbol for loop in self.loops for symbol in (loop.counter, *loop.absorbed))


@dataclass(eq=False)
class Nest:
    """Evaluates `body` over a block of a `[batch, rows, columns]` space, each side of which is some loops.

    The loops `within` run whole for each row, outside the columns. Blocks may run at once.

    A `serial` nest is a scatter: it updates part of its buffer, and its `ordered` loops may write an element twice.
    """

    body: Expression
    batch: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    within: tuple[Loop, ...]
    columns: Loop
    serial: bool = False
    ordered: tuple[Loop, ...] = ()


def walk(root: Expression, *, into_reductions: bool = True) -> Iterator[Expression]:
    """Every expression once, after its operands."""
    seen: set[Expression] = set()

    def visit(expression: Expression) -> Iterator[Expression]:
        if expression not in seen:
            seen.add(expression)
            if into_reductions or not isinstance(expression, Reduction):
                for operand in expression.operands:
                    yield from visit(operand)
            yield expression

    return visit(root)


def merged_loops(index: Sequence[Size], shape: Sequence[Size], uses: Sequence[Expr]) -> tuple[Loop, ...]:
    """A loop for each counter, joining neighbours that `uses` only ever see as one row-major position."""
    loops: list[Loop] = []
    for entry, dim in zip(index, shape, strict=True):
        if (symbol := entry.symbol) is None:
            continue
        if loops and all(_sees_as_one(expr, loops[-1].counter, symbol, dim) for expr in uses):
            outer = loops.pop()
            loops.append(Loop(symbol, outer.extent * dim, (*outer.absorbed, outer.counter)))
        else:
            loops.append(Loop(symbol, dim))
    return tuple(loops)


def _sees_as_one(expr: Expr, outer: Symbol, inner: Symbol, extent: Size) -> bool:
    if expr.symbols.isdisjoint([outer, inner]):
        return True
    if not isinstance(expr, Size):
        return False
    outer_step, rest = expr.split(outer)
    inner_step, rest = rest.split(inner)
    return outer_step == inner_step * extent and (rest.symbols | inner_step.symbols).isdisjoint([outer, inner])
