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
    of_states = {symbol for state in program.graph.parameters[len(program.inputs) :] for symbol in state.type.symbols}
    return [symbol for symbol in program.sizes if symbol not in of_states]


def _replaced(program: Program, sizes: dict[Symbol, Size]) -> Program:
    inputs = [dataclasses.replace(x, symbol=sizes[x.symbol].symbol) if x.symbol in sizes else x for x in program.inputs]
    return dataclasses.replace(program, graph=Rewriter(program.graph, sizes=sizes).run(), inputs=tuple(inputs))


def _narrow_inputs(program: Program, conds: list[Cond]) -> Program | None:
    numbers = {x.symbol for x in program.inputs}
    about: dict[Symbol, list[Cond]] = {}
    for cond in conds:
        for symbol in cond.symbols:
            about.setdefault(symbol, []).append(cond)
    sizes = {}
    for symbol in _free_sizes(program):
        narrow = symbol
        for cond in about.get(symbol, ()):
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
    of_inputs = set(program.sizes)
    equations = [cond for cond in conds if cond.op == "zero" and cond.symbols <= of_inputs]
    # By name, which a size keeps when its bounds narrow.
    places = {symbol.name: place for place, symbol in enumerate(_free_sizes(program))}
    numbers = {x.symbol.name for x in program.inputs if x.symbol is not None}
    entry = dataclasses.replace(program, graph=Graph(program.graph.parameters, (), ()))
    sizes: dict[Symbol, Size] = {}
    for equation in equations:
        for step in _eliminations(substitute(equation, sizes), places, numbers):
            stale = {symbol: value for symbol, value in sizes.items() if not value.symbols.isdisjoint(step)}
            longer = step | sizes | {symbol: substitute(value, step) for symbol, value in stale.items()}
            # Giving two sizes one name cannot hide either.
            if all(value.symbol for value in step.values()) or _tells_its_sizes(_replaced(entry, longer)):
                sizes = longer
                break
    return _replaced(program, sizes) if sizes else None


def _eliminations(equation: Cond, places: dict[str, int], numbers: set[str]) -> Iterator[dict[Symbol, Size]]:
    """Substitutions that make the equation hold, and keep the bounds of the size that they remove.

    `places` orders the sizes that may change. Those in `numbers` are arguments, and so must stay.
    """
    removable = [symbol for symbol in equation.symbols if symbol.name in places and symbol.name not in numbers]
    for symbol, value in _solutions(equation, sorted(removable, key=lambda symbol: places[symbol.name])):
        other = value.symbol
        if other is not None and other.name in places:
            low = max((end for end in (symbol.low, other.low) if end is not None), default=None)
            high = min((end for end in (symbol.high, other.high) if end is not None), default=None)
            both = Symbol(other.name, low, high)
            yield {old: size(both) for old in (symbol, other) if old is not both}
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
    bound: dict[Symbol, tuple[int, int]] = {}  # each with its place in the order of binding
    solved = {}
    for at, node in enumerate(nodes):
        bound.update((symbol, (at, position)) for position, symbol in enumerate(node.op.binds))
        if isinstance(node.op, ops.Check):
            latest = sorted(bound.keys() & node.op.cond.symbols, key=bound.__getitem__)[-1:]
            for symbol, value in _solutions(node.op.cond, latest):
                if last_use.get(symbol, 0) > at:
                    solved[node] = symbol, value
                    del bound[symbol]

    @rule(ops.Check)
    def use_equation(b: Rewriter, op: ops.Check) -> tuple[()] | None:
        if b.node not in solved:
            return None
        symbol, value = solved[b.node]
        b.require(op.cond, *op.message)
        b.define(symbol, b.updated(value))
        return ()

    return dataclasses.replace(program, graph=Rewriter(program.graph, [use_equation]).run()) if solved else None
