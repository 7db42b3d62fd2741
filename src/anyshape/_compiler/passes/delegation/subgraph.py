"""Cutting some of a region's nodes out as a program of their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from anyshape._compiler.ir.graph import DType, For, Graph, Input, Node, Program, TensorType, Value, ops
from anyshape._compiler.ir.sizes import Symbol
from anyshape._compiler.passes.stages import Dataflow

VIEWS = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice)
_SOURCES = (ops.Constant, ops.Scalar, ops.Iota)


@dataclass(frozen=True)
class Subgraph:
    """The program's inputs are `tensors`, and then the `scalars` that no whole dim of those gives."""

    program: Program
    tensors: tuple[Value, ...]
    scalars: tuple[Symbol, ...]


def is_free(node: Node | None) -> bool:
    """Whether to repeat a node on each side of a boundary, which costs less than passing its result across."""
    return node is not None and (isinstance(node.op, ops.Broadcast) or _needs_no_tensor(node))


def _needs_no_tensor(node: Node | None) -> bool:
    while node is not None and isinstance(node.op, (*VIEWS, ops.Cast, ops.Quantize)):
        node = node.inputs[0].node
    return node is not None and isinstance(node.op, _SOURCES)


def _within(node: Node) -> Iterator[Node]:
    for region in node.op.regions:
        yield from region.walk()
    yield node


def values_used(node: Node) -> list[Value]:
    """The values from outside that a node, or a region of it, reads."""
    nodes = list(_within(node))
    regions = [region for inner in nodes for region in inner.op.regions]
    local = {x for inner in nodes for x in inner.outputs} | {x for region in regions for x in region.parameters}
    used = [*(x for inner in nodes for x in inner.inputs), *(x for region in regions for x in region.outputs)]
    return [value for value in dict.fromkeys(used) if value not in local]


def symbols_used(node: Node) -> set[Symbol]:
    """The symbols from outside that a node, or a region of it, depends on."""
    used: set[Symbol] = set()
    local: set[Symbol] = set()
    for inner in _within(node):
        used.update(inner.op.symbols, *(value.type.symbols for value in (*inner.inputs, *inner.outputs)))
        used.update(*(symbol.limit.symbols for symbol in inner.op.binds if symbol.limit is not None))
        local.update(inner.op.binds, [inner.op.index] if isinstance(inner.op, For) else [])
    return used - local


DATAFLOW: Dataflow[Node, Value] = Dataflow(values_used, lambda value: value.node, is_free)


def cut_out(nodes: Sequence[Node], outputs: Sequence[Value]) -> Subgraph:
    cut = DATAFLOW.cut(nodes)
    tensors = cut.inputs
    symbols = set().union(*map(symbols_used, cut.nodes)) - {dim.symbol for value in tensors for dim in value.shape}
    scalars = sorted(symbols, key=lambda symbol: symbol.order)
    numbers = [Value(TensorType(DType.f64 if symbol.real else DType.i64, ())) for symbol in scalars]
    inputs = [Input(f"input_{n}") for n in range(len(tensors))]
    inputs += [Input(f"size_{symbol.name}", is_number=True, symbol=symbol) for symbol in scalars]
    graph = Graph((*tensors, *numbers), tuple(cut.nodes), tuple(outputs))
    return Subgraph(Program(graph, tuple(inputs), (), ()), tuple(tensors), tuple(scalars))
