"""The invariants that every pass keeps. Those that layout adds are in `backend/layout/verify.py`.

1. A value is defined before its uses, in the region of the use or one around it.
2. A symbol is bound before its uses, in the same way. A node uses those in its attributes, in its types, and in the
   limits of the symbols that it binds.
3. Symbols that are in scope together have different names.
4. A node's output types are those that its op's shape rule gives.
5. A program has one graph parameter for each input and state. It updates each at most once, with a value of the same
   type but for a growing dim.
6. A state's growing dim is a symbol whose bounds start at 0. Each other is a constant, or a symbol that is a dim of an
   input.
7. A value is defined once in the whole graph: as a parameter, or by the node that it names.
8. A branch has no parameters. A loop's body has one for each carried value, whose dims it keeps unless they vary.
9. Each symbol that varies in a `While` is a whole dim of a parameter of its body.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from anyshape._compiler.ir.graph.control import For, If, While
from anyshape._compiler.ir.graph.ir import Graph, Node, Value
from anyshape._compiler.ir.graph.ops import may_match
from anyshape._compiler.ir.graph.program import Program
from anyshape._compiler.ir.sizes import Size, Symbol


def verify(program: Program, after: str) -> None:
    graph = program.graph
    with blaming(after):
        holds(len(graph.parameters) == len(program.inputs) + len(program.states), 5, "the parameter count")
        holds(len(set(program.updates)) == len(program.updates), 5, "the list of updates")
        growing = {index: state.growing for index, state in enumerate(program.states, len(program.inputs))}
        for index, new in zip(program.updates, graph.outputs[len(program.results) :], strict=True):
            old, axis = graph.parameters[index], growing.get(index)
            holds(old.dtype == new.dtype and may_match(_fixed_dims(old, axis), _fixed_dims(new, axis)), 5, new)
        given = {dim for value in graph.parameters[: len(program.inputs)] for dim in value.shape if dim.symbol}
        for index, axis in growing.items():
            _verify_state(graph.parameters[index], axis, given)
        verify_graph(graph, program.sizes)


def verify_graph(graph: Graph, symbols: Iterable[Symbol]) -> None:
    """The invariants that need no program. `symbols` are bound outside the graph."""
    _Verifier().region(graph, symbols)


@contextmanager
def blaming(stage: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"after {stage}: {error}") from None


def holds(condition: bool, invariant: int, where: object) -> None:
    if not condition:
        source = f", from {where.source}" if isinstance(where, Node) and where.source else ""
        raise AssertionError(f"invariant {invariant} is broken at {where}{source}")


def _fixed_dims(value: Value, growing: int | None) -> list[Size]:
    return [dim for axis, dim in enumerate(value.shape) if axis != growing]


def _verify_state(state: Value, growing: int | None, given: set[Size]) -> None:
    holds(all(dim.constant is not None or dim in given for dim in _fixed_dims(state, growing)), 6, state)
    if growing is not None:
        length = state.shape[growing].symbol
        holds(length is not None and length.low == 0, 6, state)


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Value] = set()
        self._values: set[Value] = set()  # those in scope
        self._symbols: dict[str, Symbol] = {}

    def region(self, graph: Graph, symbols: Iterable[Symbol]) -> None:
        outer_count = len(self._symbols)
        self._bind(symbols)
        self._define(graph.parameters, None)
        for value in graph.parameters:
            self._use(value.type.symbols, value)
        for node in graph.nodes:
            self._node(node)
        holds(self._values.issuperset(graph.outputs), 1, "a region's outputs")
        self._values.difference_update(graph.parameters, *(node.outputs for node in graph.nodes))
        while len(self._symbols) > outer_count:
            self._symbols.popitem()

    def _node(self, node: Node) -> None:
        op = node.op
        holds(self._values.issuperset(node.inputs), 1, node)
        if op.regions:
            self._regions(node)
        if op.binds:
            self._bind(op.binds)
            self._use([used for bound in op.binds if bound.limit is not None for used in bound.limit.symbols], node)
        self._use(op.symbols, node)
        types = op.infer(*[value.type for value in node.inputs])
        holds((types if isinstance(types, tuple) else (types,)) == tuple(x.type for x in node.outputs), 4, node)
        for value in node.outputs:
            self._use(value.type.symbols, node)
        self._define(node.outputs, node)

    def _regions(self, node: Node) -> None:
        op = node.op
        inner: Sequence[Symbol] = ()
        if isinstance(op, If):
            holds(not op.then.parameters and not op.otherwise.parameters, 8, node)
        elif isinstance(op, For):
            inner = [op.index]
            _verify_carried(node, node.inputs, op.body.parameters, op.body.outputs[: len(node.inputs)], ())
        elif isinstance(op, While):
            inner = op.varying
            _verify_carried(node, node.inputs[1:], op.body.parameters, op.body.outputs[1:], op.varying)
            holds({dim.symbol for value in op.body.parameters for dim in value.shape}.issuperset(op.varying), 9, node)
        for region in op.regions:
            self.region(region, inner)

    def _define(self, values: Iterable[Value], node: Node | None) -> None:
        for value in values:
            holds(value not in self._defined and value.node is node, 7, node or value)
            self._defined.add(value)
            self._values.add(value)

    def _bind(self, symbols: Iterable[Symbol]) -> None:
        for symbol in symbols:
            holds(symbol.name not in self._symbols, 3, symbol)
            self._symbols[symbol.name] = symbol

    def _use(self, symbols: Iterable[Symbol], where: object) -> None:
        for symbol in symbols:
            holds(self._symbols.get(symbol.name) is symbol, 2, where)


def _verify_carried(
    loop: Node, first: Sequence[Value], parameters: Sequence[Value], later: Sequence[Value], varying: Sequence[Symbol]
) -> None:
    holds(len(first) == len(parameters) == len(later), 8, loop)
    for parameter, *given in zip(parameters, first, later, strict=True):
        kept = [axis for axis, dim in enumerate(parameter.shape) if dim.symbol not in varying]
        for value in given:
            holds(value.rank == parameter.rank, 8, loop)
            holds(may_match([value.shape[axis] for axis in kept], [parameter.shape[axis] for axis in kept]), 8, loop)
