"""The invariants that every pass keeps.

1. A value is defined once, before its uses, in the region of the use or one around it.
2. A symbol is bound before its uses, in the same way.
3. Symbols that are in scope together have different names.
4. A node's output types are those that its op's shape rule gives.
5. A program has one graph parameter for each input and state. It updates each at most once, with a value of the same
   type but for a growing dim.
6. A state's dims are constants, except that a growing one is a symbol whose bounds start at 0.
"""

from __future__ import annotations

from collections.abc import Iterable

from anyshape._compiler.ir.graph.control import For, While
from anyshape._compiler.ir.graph.ir import Graph, Node, Value
from anyshape._compiler.ir.graph.ops import may_match
from anyshape._compiler.ir.graph.program import Program
from anyshape._compiler.ir.sizes import Size, Symbol


def verify(program: Program, after: str) -> None:
    graph = program.graph
    try:
        _holds(len(graph.parameters) == len(program.inputs) + len(program.states), 5, "the parameter count")
        _holds(len(set(program.updates)) == len(program.updates), 5, "the list of updates")
        growing = {index: state.growing for index, state in enumerate(program.states, len(program.inputs))}
        for index, new in zip(program.updates, graph.outputs[len(program.results) :], strict=True):
            old, axis = graph.parameters[index], growing.get(index)
            _holds(old.dtype == new.dtype and may_match(_fixed_dims(old, axis), _fixed_dims(new, axis)), 5, new)
        for index, axis in growing.items():
            _verify_state(graph.parameters[index], axis)
        _verify(graph, set(), _extended({}, program.sizes))
    except AssertionError as error:
        raise AssertionError(f"after {after}: {error}") from None


def _holds(condition: bool, invariant: int, where: object) -> None:
    if not condition:
        raise AssertionError(f"invariant {invariant} is broken at {where}")


def _fixed_dims(value: Value, growing: int | None) -> list[Size]:
    return [dim for axis, dim in enumerate(value.shape) if axis != growing]


def _verify_state(state: Value, growing: int | None) -> None:
    _holds(all(dim.constant is not None for dim in _fixed_dims(state, growing)), 6, state)
    if growing is not None:
        length = state.shape[growing].symbol
        _holds(length is not None and length.low == 0, 6, state)


def _extended(symbols: dict[str, Symbol], new: Iterable[Symbol]) -> dict[str, Symbol]:
    symbols = dict(symbols)
    for symbol in new:
        _holds(symbol.name not in symbols, 3, symbol)
        symbols[symbol.name] = symbol
    return symbols


def _verify(graph: Graph, values: set[Value], symbols: dict[str, Symbol]) -> None:
    values = values | set(graph.parameters)
    for node in graph.nodes:
        op = node.op
        _holds(values.issuperset(node.inputs) and values.isdisjoint(node.outputs), 1, node)
        inner = [op.index] if isinstance(op, For) else op.binds if isinstance(op, While) else []
        for region in op.regions:
            _verify(region, values, _extended(symbols, inner))
        if op.binds:
            symbols = _extended(symbols, op.binds)
        used = op.symbols.union(*(value.type.symbols for value in node.outputs))
        _holds(all(symbols.get(symbol.name) is symbol for symbol in used), 2, node)
        _holds([x.type for x in Node(op, node.inputs, None).outputs] == [x.type for x in node.outputs], 4, node)
        values.update(node.outputs)
    _holds(values.issuperset(graph.outputs), 1, "a region's outputs")
