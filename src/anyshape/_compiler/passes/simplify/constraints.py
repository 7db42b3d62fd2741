"""A check that every call passes is a fact about the whole program, before the check as well as after it."""

from __future__ import annotations

import dataclasses
from bisect import bisect_left
from collections.abc import Iterator

from anyshape._compiler.ir.graph import Graph, Program, Rewriter, ops, rule
from anyshape._compiler.ir.graph.binding import observations
from anyshape._compiler.ir.sizes import Cond, Size, Symbol, bounded, lower_bound, size, substitute, upper_bound
from anyshape._errors import CompileError

_LARGEST = 1 << 40


def propagate_checks(program: Program) -> Program | None:
    """None if the top-level checks say nothing new."""
    conds = [
        part
        for node in program.graph.nodes
        if isinstance(node.op, ops.Check)
        for part in (node.op.cond.args if node.op.cond.op == "all" else [node.op.cond])
    ]
    return _narrow_inputs(program, conds) or _equate_inputs(program, conds) or _equate_data_sizes(program)


def _free_sizes(program: Program) -> list[Symbol]:
    """A state's size runs through every value from 0, whatever a call requires of it."""
    states = program.graph.parameters[len(program.inputs) :]
    return [symbol for symbol in program.sizes if not any(symbol in state.type.symbols for state in states)]


def _replaced(program: Program, sizes: dict[Symbol, Size]) -> Program:
    inputs = [dataclasses.replace(x, symbol=sizes[x.symbol].symbol) if x.symbol in sizes else x for x in program.inputs]
    return dataclasses.replace(program, graph=Rewriter(program.graph, sizes=sizes).run(), inputs=tuple(inputs))


def _narrow_inputs(program: Program, conds: list[Cond]) -> Program | None:
    numbers = {x.symbol for x in program.inputs}
    sizes = {}
    for symbol in _free_sizes(program):
        narrow = symbol
        for cond in conds:
            if symbol in cond.symbols:
                narrow = _narrowed(narrow, substitute(cond, {symbol: narrow}))
        if narrow is not symbol:
            sizes[symbol] = size(narrow) if symbol in numbers else bounded(symbol.name, narrow.low, narrow.high)
    return _replaced(program, sizes) if sizes else None


def _narrowed(symbol: Symbol, cond: Cond) -> Symbol:
    """Cuts from each end of the symbol's range the longest stretch on which the prover refutes the condition."""

    def fails(low: int | None, high: int | None) -> bool:
        return substitute(cond, {symbol: bounded(symbol.name, low, high)}).refuted

    low, high = symbol.low, symbol.high
    values = range(-_LARGEST if low is None else low, (_LARGEST if high is None else min(high, _LARGEST)) + 1)
    if values and fails(low, values[0]):
        cut = bisect_left(values, True, key=lambda end: not fails(symbol.low, end))
        if cut < len(values) and fails(low, values[cut - 1]):
            low, values = values[cut], values[cut:]
    if values and fails(values[-1], high):
        cut = bisect_left(values, True, key=lambda start: fails(start, symbol.high))
        if 0 < cut < len(values) and fails(values[cut], high):
            high = values[cut - 1]
    return Symbol(symbol.name, low, high)


def _solutions(cond: Cond, symbols: list[Symbol]) -> Iterator[tuple[Symbol, Size]]:
    """The ways to solve an equation for one of the symbols, the latest of them first."""
    for symbol in reversed(symbols) if cond.op == "zero" else ():
        slope, rest = cond.args[0].split(symbol)
        if slope in (1, -1) and symbol not in rest.symbols:
            yield symbol, -slope * rest


def _equate_inputs(program: Program, conds: list[Cond]) -> Program | None:
    """Spells input sizes in terms of others, so that the equations are checked on entry."""
    equations = [cond for cond in conds if cond.op == "zero" and cond.symbols <= set(program.sizes)]
    sizes: dict[Symbol, Size] = {}
    entry = dataclasses.replace(program, graph=Graph(program.graph.parameters, (), ()))
    for equation in equations:
        for step in _eliminations(entry, substitute(equation, sizes)):
            if _tells_its_sizes(changed := _replaced(entry, step)):
                entry, sizes = changed, step | {symbol: substitute(value, step) for symbol, value in sizes.items()}
                break
    return _replaced(program, sizes) if sizes else None


def _eliminations(program: Program, equation: Cond) -> Iterator[dict[Symbol, Size]]:
    """Substitutions that make the equation hold, and keep the bounds of the size that they remove."""
    free = _free_sizes(program)
    for symbol, value in _solutions(equation, [s for s in free if all(s is not x.symbol for x in program.inputs)]):
        if (other := value.symbol) is not None and other in free:
            low = max((end for end in (symbol.low, other.low) if end is not None), default=None)
            high = min((end for end in (symbol.high, other.high) if end is not None), default=None)
            yield dict.fromkeys([symbol, other], size(Symbol(other.name, low, high)))
        elif value.depth == 0 and _within(value, symbol):
            yield {symbol: value}


def _tells_its_sizes(program: Program) -> bool:
    try:
        observations(program)
    except CompileError:
        return False
    return True


def _within(value: Size, symbol: Symbol) -> bool:
    above = symbol.low is None or lower_bound(value) >= symbol.low
    return above and (symbol.high is None or upper_bound(value) <= symbol.high)


def _equate_data_sizes(program: Program) -> Program | None:
    """Once a size that was read from data has been checked to equal earlier ones, later nodes use those."""
    nodes = program.graph.nodes
    last_use = {symbol: at for at, node in enumerate(nodes) if not node.op.has_effect for symbol in node.op.symbols}
    born: list[Symbol] = []
    solved = {}
    for at, node in enumerate(nodes):
        born += node.op.binds
        if isinstance(node.op, ops.Check):
            latest = [symbol for symbol in born if symbol in node.op.cond.symbols][-1:]
            for symbol, value in _solutions(node.op.cond, latest):
                if last_use.get(symbol, 0) > at:
                    solved[node] = symbol, value
                    born.remove(symbol)

    @rule(ops.Check)
    def use_equation(b: Rewriter, op: ops.Check) -> tuple[()] | None:
        if b.node not in solved:
            return None
        symbol, value = solved[b.node]
        b.require(op.cond, *op.message)
        b.define(symbol, b.updated(value))
        return ()

    return dataclasses.replace(program, graph=Rewriter(program.graph, [use_equation]).run()) if solved else None
