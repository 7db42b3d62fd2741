"""The loop IR: structured statements over scalars and arrays.

A scalar is assigned once. Positions, bounds and conditions are sizes over local symbols, such as the counters of
loops. Statements are immutable and compare by structure, so two layers of one form give equal procedures.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeAlias

from anyshape._compiler.backend.indexing import Index, counter, counters_in
from anyshape._compiler.backend.kernels import Format
from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Cond, Expr, Size, Symbol, product, size

LANES = 16  # ASH_LANES
MOST_PARTIALS = 256
"""How many partial results a reduction of a whole tensor has at most."""
SHORT_LOOP = 8
"""A loop with fewer iterations than this cannot fill a vector."""

_LOCAL = str(counter("", size(2)))  # the mark on the name of every symbol that is bound inside a kernel


def local_symbol(name: str, limit: Size | None = None) -> Symbol:
    return Symbol(_LOCAL + name, 0, None, limit)


def plain_names(text: object) -> str:
    """The text without the marks on local symbols."""
    return str(text).replace(_LOCAL, "")


BLOCK_SYMBOLS = tuple(map(local_symbol, ["stride", "batch", "row", "rows", "column", "columns"]))
STRIDE, BATCH, ROW, ROWS, COLUMN, COLUMNS = map(size, BLOCK_SYMBOLS)
"""Which block of its space a procedure is asked for, and the distance between the rows of the array `block`."""


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: DType


@dataclass(frozen=True)
class Constant:
    value: float = field(compare=False)
    dtype: DType
    text: str = field(init=False)  # compared in place of the value, so that 0.0 and -0.0 differ

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", repr(self.value))


@dataclass(frozen=True)
class Array:
    """One with a `length` is local, or passes from one procedure of a kernel to the next. Arrays never overlap."""

    name: str
    dtype: DType
    length: int | None = None


@dataclass(frozen=True)
class Axis:
    """Its counter takes `extent` values, from `first` on."""

    counter: Symbol
    extent: Size
    first: Size = size(0)  # noqa: RUF009 (a size is immutable)


SINGLE = Axis(local_symbol("single", size(0)), size(1))


Scalar: TypeAlias = Variable | Constant
Name: TypeAlias = Variable | Array | Symbol
Block: TypeAlias = tuple["Statement", ...]


def _names(*parts: Scalar | Array | Expr) -> frozenset[Name]:
    named = [part for part in parts if isinstance(part, Variable | Array)]
    return counters_in(part for part in parts if isinstance(part, Expr)).union(named)


@dataclass(frozen=True)
class Statement:
    @property
    def defines(self) -> tuple[Name, ...]:
        """What the statements after it can use."""
        return ()

    @property
    def uses(self) -> frozenset[Name]:
        """What it mentions outside its blocks."""
        return frozenset()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """What only its blocks can use."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    def with_blocks(self, *blocks: Block) -> Self:
        return self

    @cached_property
    def free(self) -> frozenset[Name]:
        """What it needs from around it."""
        return self.uses.union(*(free_names(block).difference(self.binds) for block in self.blocks))


@dataclass(frozen=True)
class Assignment(Statement):
    result: Variable

    @property
    def defines(self) -> tuple[Name, ...]:
        return (self.result,)


@dataclass(frozen=True)
class Compute(Assignment):
    """One of the graph's functions, or `cast`, `bitcast`, or `random` of a key and a position."""

    function: str
    operands: tuple[Scalar, ...]

    @property
    def uses(self) -> frozenset[Name]:
        return _names(*self.operands)


@dataclass(frozen=True)
class FromSizes(Assignment):
    expr: Expr

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.expr)


@dataclass(frozen=True)
class Load(Assignment):
    array: Array
    position: Size

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.array, self.position)


@dataclass(frozen=True)
class LoadPacked(Assignment):
    """An element of a matrix that is packed for the kernel library."""

    array: Array
    format: Format
    depth: int
    index: Index

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.array, *self.index)


@dataclass(frozen=True)
class Store(Statement):
    """Writes a value, or combines it with what is there. An array of doubles also takes floats."""

    array: Array
    position: Size
    value: Scalar
    combiner: ops.Combiner | None = None

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.array, self.position, self.value)


@dataclass(frozen=True)
class Prefetch(Statement):
    """Asks for `count` elements from `position` on. It reads nothing."""

    array: Array
    position: Size
    count: Size

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.array, self.position, self.count)


@dataclass(frozen=True)
class Allocate(Statement):
    """Makes a local array, with `initial` in every element if that is given."""

    array: Array
    initial: Constant | None = None

    @property
    def defines(self) -> tuple[Name, ...]:
        return (self.array,)


@dataclass(frozen=True)
class Bind(Statement):
    """Names a size, or lets positions use an integer that has been computed."""

    symbol: Symbol
    value: Size | Scalar

    @property
    def defines(self) -> tuple[Name, ...]:
        return (self.symbol,)

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.value)


@dataclass(frozen=True)
class Unravel(Statement):
    """Sets the counters of `axes` to the index that has a row-major `position`."""

    position: Size
    axes: tuple[Axis, ...]

    @property
    def defines(self) -> tuple[Name, ...]:
        return tuple(axis.counter for axis in self.axes)

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.position)


@dataclass(frozen=True)
class Yield(Statement):
    """Ends a block of an `If` or a `Reduce`, and gives its value."""

    value: Scalar

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.value)


@dataclass(frozen=True)
class If(Assignment):
    cond: Cond
    then: Block
    otherwise: Block

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.cond)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise

    def with_blocks(self, *blocks: Block) -> Self:
        return replace(self, then=blocks[0], otherwise=blocks[1])


@dataclass(frozen=True)
class Reduce(Assignment):
    """Combines what `body` yields over `axes`, in an `accumulator` of that type. Passes turn it into loops."""

    combiner: ops.Combiner
    axes: tuple[Axis, ...]
    body: Block
    accumulator: DType

    @property
    def uses(self) -> frozenset[Name]:
        return _names(*(end for axis in self.axes for end in (axis.first, axis.extent))).difference(self.binds)

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return tuple(axis.counter for axis in self.axes)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, *blocks: Block) -> Self:
        return replace(self, body=blocks[0])

    @property
    def length(self) -> Size:
        return product(axis.extent for axis in self.axes)

    @property
    def identity(self) -> Constant:
        return Constant(ops.identity(self.combiner, self.result.dtype), self.result.dtype)


class Kind(enum.Enum):
    PARALLEL = "parallel"  # its iterations write different elements
    REDUCTION = "reduction"  # it runs over the terms of a reduction
    ORDERED = "ordered"  # its iterations may write the same element, as a scatter's do


class Width(enum.Enum):
    """How many iterations run at once."""

    SCALAR = "scalar"
    UNROLLED = "unrolled"  # all of a short loop's
    VECTOR = "vector"  # as many as the target's vectors hold


@dataclass(frozen=True)
class For(Statement):
    """Runs `counter` from `start` up to `stop`. The counters of `collapsed` follow it, as if by `Unravel`."""

    kind: Kind
    counter: Symbol
    start: Size
    stop: Size
    body: Block
    step: int = 1
    width: Width = Width.SCALAR
    collapsed: tuple[Axis, ...] = ()

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.start, self.stop)

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.counter, *(axis.counter for axis in self.collapsed)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_blocks(self, *blocks: Block) -> Self:
        return replace(self, body=blocks[0])

    @property
    def is_innermost(self) -> bool:
        return not any(isinstance(statement, For | Reduce) for statement in walk(self.body))


@dataclass(frozen=True)
class ReduceIntoLanes(Statement):
    """Combines `values[k]` into `lanes[k % LANES]`, in order, for each `k` below `count`."""

    combiner: ops.Combiner
    identity: Constant
    lanes: Array
    values: Array
    count: Size

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.lanes, self.values, self.count)


@dataclass(frozen=True)
class ReduceLanes(Statement):
    """Combines the upper half of `lanes` into the lower, again and again, until the first holds them all."""

    combiner: ops.Combiner
    lanes: Array

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.lanes)


@dataclass(frozen=True)
class Poll(Statement):
    """Counts `steps` of work. Once enough are done, it leaves the procedure if the call has been cancelled."""

    steps: Size

    @property
    def uses(self) -> frozenset[Name]:
        return _names(self.steps)


@dataclass(frozen=True)
class Tasks:
    """How the space of `rows` by `columns` may be cut into blocks that run at once.

    `work` counts the additions that all of it is worth. It is a sum of products, kept apart since they may overflow.
    A task should have `fewest_rows`, where there are so many.
    """

    rows: Size
    columns: Size
    work: tuple[tuple[Size, ...], ...]
    cuts_columns: bool
    fewest_rows: int = 1


@dataclass(frozen=True)
class Procedure:
    """Computes one block, which is never empty, of a space of `rows` by `columns`.

    No load from an argument sees what another iteration stores. `tasks` is None where a library kernel chooses the
    blocks. With a `short_row`, blocks of just so many columns, which are whole rows, get code of their own.
    """

    arguments: tuple[Array, ...]
    rows: tuple[Axis, ...]
    columns: Axis
    body: Block
    tasks: Tasks | None = None
    short_row: int | None = None

    def rewritten(self, rule: Rule) -> Procedure:
        return replace(self, body=rewrite(self.body, rule))


Rule: TypeAlias = Callable[[Statement], Iterable[Statement] | None]
"""Gives what replaces a statement, or None to keep it."""


def rewrite(block: Block, rule: Rule) -> Block:
    """Applies a rule once to every statement, inner ones first."""
    result: list[Statement] = []
    for statement in block:
        if statement.blocks:
            statement = statement.with_blocks(*(rewrite(inner, rule) for inner in statement.blocks))
        replacement = rule(statement)
        result.extend([statement] if replacement is None else replacement)
    return tuple(result)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, before those inside it."""
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)


def free_names(block: Block) -> frozenset[Name]:
    needed: set[Name] = set()
    for statement in reversed(block):
        needed.difference_update(statement.defines)
        needed.update(statement.free)
    return frozenset(needed)


def split_yield(block: Block) -> tuple[Block, Scalar]:
    last = block[-1]
    assert isinstance(last, Yield)
    return block[:-1], last.value


def nested(kind: Kind, axes: Iterable[Axis], body: Block) -> Block:
    """`body` inside a whole loop for each axis."""
    for axis in reversed(tuple(axes)):
        body = (For(kind, axis.counter, axis.first, axis.first + axis.extent, body),)
    return body


def is_short(extent: Size) -> bool:
    return extent.constant is not None and extent.constant < SHORT_LOOP
