"""The builder that a trace uses: it proves more than the plain one, and can leave a region and come back to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point, Search, possible, related
from anyshape._compiler.ir.graph import Builder, DType, Graph, If, Node, Rejected, Value, constant_of, ops
from anyshape._compiler.ir.graph.contents import Contents
from anyshape._compiler.ir.sizes import (
    Atom,
    Cond,
    Expr,
    Facts,
    Real,
    Size,
    SizeLike,
    Symbol,
    eq,
    evaluate,
    lower_bound,
    real,
    select,
    size,
    truth,
    upper_bound,
)

GUESS = "dims that are equal in the example must be equal, but got "


class Handlers(Protocol):
    """The `except` clauses of the model that are around the present point."""

    def catches(self, kind: type[BaseException]) -> bool: ...

    def before_check(self, cond: Cond, failure: Rejected) -> None: ...


class TraceBuilder(Builder):
    def __init__(self, example: Point, guessed: frozenset[Symbol], handlers: Handlers) -> None:
        super().__init__(symbol.name for symbol in example)
        self.example, self.guessed = example, guessed
        self._handlers = handlers
        self._contents = Contents()
        self.made: list[Symbol] = []
        self._outermost = self._scope

    def fresh(self, *args: Any, **kwargs: Any) -> Symbol:
        self.made.append(super().fresh(*args, **kwargs))
        return self.made[-1]

    @property
    def facts(self) -> Facts:
        return self._scope.facts

    @facts.setter
    def facts(self, facts: Facts) -> None:
        self._scope.facts = facts

    def is_input(self, value: Value) -> bool:
        """Of the program, and not of a loop's body."""
        return value in self._outermost.parameters

    @property
    def scope(self) -> Any:
        return self._scope

    def new_scope(self) -> Any:
        with self.region():
            return self._scope

    @contextmanager
    def inside(self, scope: Any) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        try:
            yield
        finally:
            self._scope = outer

    def nodes_in_scope(self) -> list[Node]:
        """Those of the open regions, outermost first."""
        return [node for shared in reversed(self._scope.shared.maps) for node in shared.values()]

    def read_float(self, value: Value, symbol: Symbol) -> Real:
        self.place(ops.Item(symbol), value)
        return real(symbol)

    def place_if(self, cond: Cond, then: Graph, otherwise: Graph) -> tuple[Value, ...]:
        return self.place(If(cond, then, otherwise, self._escapes(then, otherwise))).outputs

    def known(self, cond: Cond) -> bool | None:
        """The answer, if it is the same wherever the facts hold."""
        cond = self.facts.simplify(cond)
        if not possible(~cond, self.facts.conds):
            return True
        return None if possible(cond, self.facts.conds) else False

    def require(self, cond: Cond, *message: str | SizeLike, raises: type[Exception] | None = None) -> None:
        if cond.symbols and self._handlers.catches(BaseException):
            parts = tuple(map(str, message))
            self._handlers.before_check(cond, Rejected(parts, self.source, raises("".join(parts)) if raises else None))
        super().require(cond, *message, raises=raises)

    def restrict(self, cond: Cond, *message: str | SizeLike) -> None:
        """As `require`, for a limit of the compiled model. Eager raises nothing here, so no `except` clause sees it."""
        super().require(cond, *message)

    def either(self, cond: Cond, then: Size, otherwise: Size) -> Size:
        """As `select`, but without one where a single formula serves both sides."""
        if then == otherwise:
            return then
        if (plain := self.facts.assume(cond).simplify(then)) == self.facts.assume(~cond).simplify(otherwise):
            return plain
        facts = self.facts.conds
        for value, elsewhere in sorted([(then, ~cond), (otherwise, cond)], key=lambda pair: pair[0].depth):
            if not possible(elsewhere & ~eq(then, otherwise), facts):
                return value
        # The size algebra has plain forms for a choice by parity between two constants.
        if cond.op in ("zero", "nonzero") and upper_bound(cond.args[0]) - lower_bound(cond.args[0]) == 1:
            sides = [self._only_value(value, side) for value, side in ((then, cond), (otherwise, ~cond))]
            if sides[0] is not None and sides[1] is not None:
                return select(cond, sides[0], sides[1])
        return select(cond, then, otherwise)

    def _only_value(self, value: Size, where: Cond) -> int | None:
        facts = [where, *related(self.facts.conds, where.symbols)]
        found = Search([where], value.symbols).values(value)
        return int(found[0]) if len(found) and not possible(~eq(value, int(found[0])), facts) else None

    def item(self, x: Value) -> Expr:
        """What sizes and constants alone decide is not read at run time."""
        if x.type.elements == 1:
            if (known := constant_of(x)) is not None:
                number = known.item()
                return truth(number) if x.dtype == DType.bool else real(number) if x.dtype.is_float else size(number)
            if (entries := self._contents(x)) is not None:
                return entries[0]
        return super().item(x)

    def checked_index(self, index: Value, length: SizeLike, *, wrap: bool, what: str = "index") -> Value:
        """A run of positions is checked on sizes alone, which lets a position table narrow the bounds."""
        table = index
        while isinstance(table.op, ops.Slice | ops.Reshape | ops.Broadcast | ops.Transpose | ops.Gather):
            table = table.inputs[0]
        if (ends := _ends(table)) and self.facts.prove((ends[0] >= 0) & (ends[1] < length)):
            return self.cast(index, DType.i64)
        ends = _ends(index)
        if ends is None or not self.facts.prove((ends[0] >= 0) & (index.type.elements >= 1)):
            return super().checked_index(index, length, wrap=wrap, what=what)
        padded = size(length).factor  # a mask that a model pads to the length that it needs
        for dim in padded.args[-2:] if isinstance(padded, Atom) and padded.op in ("max", "select") else [size(length)]:
            same = eq(ends[1] + 1, dim)
            if ends[0] == 0 and dim.symbols and same.symbols <= self.example.keys() and evaluate(same, self.example):
                self._guess(ends[1] + 1, dim)
        self.require(ends[1] < length, f"{what} ", ends[1], " is out of range for a dim of size ", length)
        return self.cast(index, DType.i64)

    def _meet(self, a: Size, b: Size, shapes: Sequence[Sequence[Size]]) -> Size:
        if (guess := self._guess(a, b)) is None:
            return super()._meet(a, b, shapes)
        return guess

    def broadcast(self, x: Value, shape: Sequence[SizeLike]) -> Value:
        for dim, wanted in zip(reversed(x.shape), map(size, reversed(shape)), strict=False):
            self._guess(dim, wanted)
        return super().broadcast(x, shape)

    def _guess(self, a: Size, b: Size) -> Size | None:
        """Where the user has not described two dims that meet, the example says which of them may be broadcast."""
        symbols = a.symbols | b.symbols
        if self._handlers.catches(RuntimeError):
            return None  # the model itself deals with dims that differ
        if a == b or 1 in (a, b) or not symbols & self.guessed or not symbols <= self.example.keys():
            return None
        if not all(evaluate(fact, self.example) for fact in self.facts.conds if fact.symbols <= self.example.keys()):
            return None
        first, second = evaluate(a, self.example), evaluate(b, self.example)
        if first == second:
            self.restrict(eq(a, b), GUESS, a, " and ", b)
            return min(a, b, key=lambda dim: (dim.depth, len(dim.symbols)))
        if 1 not in (first, second):
            return None
        one, other = (a, b) if first == 1 else (b, a)
        self.restrict(eq(one, 1) | eq(one, other), "cannot broadcast a dim of ", one, " to ", other)
        return other


def _ends(index: Value) -> tuple[Size, Size] | None:
    """The least and the greatest entry of an integer tensor that is not empty, if they follow from sizes."""
    if index.dtype != DType.i64:
        return None
    match index.op:
        case ops.Iota(length):
            return size(0), length - 1
        case ops.Scalar(Size() as value):
            return value, value
        case ops.Constant(array) if array.size:
            return size(int(array.min())), size(int(array.max()))
        case ops.Reshape() | ops.Broadcast() | ops.Transpose():
            return _ends(index.inputs[0])
        case ops.Map("add") if a := _ends(index.inputs[0]):
            b = _ends(index.inputs[1])
            if b and (a[0] == a[1] or b[0] == b[1]):
                return a[0] + b[0], a[1] + b[1]
    return None
