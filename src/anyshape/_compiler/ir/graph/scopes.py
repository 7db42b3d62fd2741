"""The part of the builder that places nodes: sharing, symbols, checks and regions."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape._compiler.ir.graph.control import For, If, While
from anyshape._compiler.ir.graph.ir import Graph, Node, Op, Source, Value
from anyshape._compiler.ir.graph.ops import Check, Item, Message, Nonzero, Reshape
from anyshape._compiler.ir.graph.types import DType, TensorType
from anyshape._compiler.ir.sizes import TRUE, Cond, Facts, Size, SizeLike, Symbol, eq, size
from anyshape._errors import CompileError

_Key: TypeAlias = tuple[object, tuple[Value, ...]]  # an op and its inputs


class Rejected(CompileError):
    """The path being built fails for every input that reaches it. `eager` is the source program's own error."""

    def __init__(self, message: Message, source: Source | None, eager: Exception | None = None) -> None:
        super().__init__("".join(map(str, message)) + (f" (at {source})" if source else ""))
        self.message, self.source, self.eager = message, source, eager


@dataclass
class _Scope:
    facts: Facts = field(default_factory=Facts)
    shared: ChainMap[_Key, Node] = field(default_factory=ChainMap)
    parameters: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)

    def find(self, key: _Key) -> Node | None:
        for shared in self.shared.maps:  # several times as fast as ChainMap.get
            if key in shared:
                return shared[key]
        return None


class ScopedBuilder:
    """Appends nodes to the innermost open region. New nodes are marked with `source`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        """`taken` names symbols that are in use and that no parameter's shape will show."""
        self.source: Source | None = None
        self._scope = _Scope()
        self._taken = {*taken, *(dtype.name for dtype in DType)}  # no size is called `u8`
        self._counter = itertools.count()

    @property
    def facts(self) -> Facts:
        return self._scope.facts

    def parameter(self, type: TensorType) -> Value:
        self._taken.update(symbol.name for symbol in type.symbols)
        self._scope.parameters.append(Value(type))
        return self._scope.parameters[-1]

    def fresh(
        self, low: int | None = 0, high: int | None = None, limit: Size | None = None, *, real: bool = False
    ) -> Symbol:
        name = next(name for number in self._counter if (name := f"u{number}") not in self._taken)
        return Symbol(name, low, high, limit, real=real)

    def find(self, op: Op, *inputs: Value) -> Node | None:
        """The node in scope that already does this. Reading the same data again binds the same symbol."""
        return None if op.unique else self._scope.find(self._key(op, inputs))

    def place(self, op: Op, *inputs: Value) -> Node:
        scope, key = self._scope, self._key(op, inputs)
        node = None if op.unique else scope.find(key)
        if node is None:
            node = scope.shared[key] = self._new_node(op, inputs)
            scope.nodes.append(node)
            for symbol in op.binds:
                self._taken.add(symbol.name)
        return node

    def _new_node(self, op: Op, inputs: tuple[Value, ...]) -> Node:
        return Node(op, inputs, self.source)

    def emit(self, op: Op, *inputs: Value) -> Value:
        return self.place(op, *inputs).output

    @staticmethod
    def _key(op: Op, inputs: tuple[Value, ...]) -> _Key:
        if isinstance(op, Item):
            return (Item, op.message and op.symbol), inputs
        return (Nonzero if isinstance(op, Nonzero) else op), inputs

    def require(self, cond: Cond, *message: str | SizeLike, raises: type[Exception] | None = None) -> None:
        """Checks `cond` at run time unless it is known. Sizes in the message are shown with their values.

        `raises` is the type of the error that the source program meets where the check fails.
        """
        cond = self.facts.simplify(cond)
        if cond.proved:
            return
        parts = tuple(part if isinstance(part, str) else size(part) for part in message)
        if cond.refuted:
            raise Rejected(parts, self.source, raises("".join(map(str, parts))) if raises else None)
        self.place(Check(cond, parts))
        self._scope.facts = self.facts.assume(cond)

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The innermost region as it stands."""
        return Graph(tuple(self._scope.parameters), tuple(self._scope.nodes), tuple(outputs))

    @contextmanager
    def region(self, assume: Cond = TRUE) -> Iterator[None]:
        """Opens a nested region, to be taken with `finish` before it closes. Otherwise its nodes are dropped."""
        outer, source = self._scope, self.source
        self._scope = _Scope(outer.facts.assume(assume), outer.shared.new_child())
        try:
            yield
        finally:
            self._scope, self.source = outer, source

    def conditional(
        self, cond: Cond, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> tuple[Value, ...]:
        """Builds each reachable branch once. A branch that is `Rejected` becomes a check."""
        cond = self.facts.simplify(cond)
        if cond.proved or cond.refuted:
            return tuple(then() if cond.proved else otherwise())
        branches = [
            self._attempt(cond, lambda: self.finish(then())),
            self._attempt(~cond, lambda: self.finish(otherwise())),
        ]
        match branches:
            case [Graph() as first, Graph() as second]:
                return self.place(If(cond, first, second, self._escapes(first, second))).outputs
            case [Graph() as branch, Rejected() as failure]:
                self._rule_out(~cond, failure)
            case [Rejected() as failure, Graph() as branch]:
                self._rule_out(cond, failure)
            case _:
                raise branches[0]  # type: ignore[misc]
        for node in branch.nodes:
            self._scope.nodes.append(node)
            self._scope.shared[self._key(node.op, node.inputs)] = node
        return branch.outputs

    def _attempt(self, cond: Cond, build: Callable[[], Graph]) -> Graph | Rejected:
        with self.region(cond):
            try:
                return build()
            except Rejected as failure:
                # Symbols bound in the region have no value where the check will stand.
                local = self.finish([]).bound_symbols
                parts = (str(p) if isinstance(p, Size) and p.symbols & local else p for p in failure.message)
                return Rejected(tuple(parts), failure.source, failure.eager)

    def _rule_out(self, cond: Cond, failure: Rejected) -> None:
        source, self.source = self.source, failure.source
        self.require(~cond, *failure.message)
        self.source = source

    def _escapes(self, then: Graph, otherwise: Graph) -> tuple[tuple[int, int, Symbol], ...]:
        local = then.bound_symbols | otherwise.bound_symbols
        symbols: dict[tuple[Size, Size], Symbol] = {}
        escapes = []
        for index, (a, b) in enumerate(zip(then.outputs, otherwise.outputs, strict=True)):
            for axis, dims in enumerate(zip(a.shape, b.shape, strict=False)):
                if (dims[0].symbols | dims[1].symbols) & local:
                    if dims not in symbols:
                        symbols[dims] = self.fresh()
                    escapes.append((index, axis, symbols[dims]))
        return tuple(escapes)

    def for_loop(
        self, count: SizeLike, carried: Sequence[Value], body: Callable[[Size, Sequence[Value]], Sequence[Value]]
    ) -> tuple[Value, ...]:
        """`body(index, carried)` gives the next carried values, then any values to stack."""
        index = self.fresh(limit=size(count) - 1)
        with self.region():
            parameters = [self.parameter(value.type) for value in carried]
            outputs = list(body(size(index), parameters))
            outputs[: len(carried)] = map(self._carry, outputs, (value.type for value in carried))
            graph = self.finish(outputs)
        return self.place(For(size(count), index, graph), *carried).outputs

    def while_loop(
        self,
        flag: Value,
        carried: Sequence[Value],
        body: Callable[[Sequence[Value]], Sequence[Value]],
        growing: Sequence[tuple[int, int]] = (),
    ) -> tuple[Value, ...]:
        """`body(carried)` gives the next flag and carried values. It is built again while more dims prove to vary.

        `growing` has the place and the axis of those that are known to.
        """
        varying = {place: self.fresh() for place in growing}
        while True:
            with self.region():
                for index, value in enumerate(carried):
                    dims = (size(varying.get((index, axis), dim)) for axis, dim in enumerate(value.shape))
                    self.parameter(TensorType(value.dtype, tuple(dims)))
                graph = self.finish(body(tuple(self._scope.parameters)))
                changed = [
                    (index, axis)
                    for index, (before, after) in enumerate(zip(graph.parameters, graph.outputs[1:], strict=True))
                    for axis, dims in enumerate(zip(before.shape, after.shape, strict=False))
                    if (index, axis) not in varying and not self.facts.prove(eq(*dims))
                ]
            if not changed:
                return self.place(While(graph, tuple(varying.values())), flag, *carried).outputs
            varying.update((place, self.fresh()) for place in changed)

    def _carry(self, value: Value, type: TensorType) -> Value:
        for got, wanted in zip(value.shape, type.shape, strict=True):
            self.require(eq(got, wanted), "a dim carried round a loop changes from ", wanted, " to ", got)
        return value if value.shape == type.shape else self.emit(Reshape(type.shape), value)
