"""Reads off a trace which sizes the model accepts: dims that are fixed or equal, and tighter bounds."""

from __future__ import annotations

import itertools

from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.dependence import requirements
from anyshape._compiler.frontends.torch.capture.symbolic.building import GUESS
from anyshape._compiler.frontends.torch.capture.symbolic.solver import extent, possible
from anyshape._compiler.ir.graph import Graph, Node, ops
from anyshape._compiler.ir.sizes import Cond, Size, Symbol, bounded, evaluate, lower_bound, ne, size, substitute
from anyshape._errors import CompileError


def narrowed(arguments: Arguments, graph: Graph) -> Arguments | None:
    """The arguments with what the graph's checks prove about them, or None if that is nothing new."""
    symbols = [symbol for symbol in arguments.sizes if not symbol.real]
    checks = requirements(graph, set(symbols))
    for cond, node in checks.items():
        if not evaluate(cond, arguments.sizes):
            assert isinstance(node.op, ops.Check)
            parts = (
                evaluate(x, arguments.sizes) if isinstance(x, Size) and x.symbols <= set(symbols) else x
                for x in node.op.message
            )
            raise CompileError(f"the model fails on the example: {''.join(map(str, parts))}\n  {node.source}")
    involved = [symbol for symbol in symbols if any(symbol in cond.symbols for cond in checks)]
    guessed = [symbol for symbol in involved if symbol in arguments.guessed]
    # What the model needs comes first: a dim that must be 1 need not equal those that it meets.
    needed = [cond for cond, node in checks.items() if getattr(node.op, "message", ())[:1] != (GUESS,)]
    replacements = (
        _solved(needed, guessed)
        or _solved(list(checks), guessed)
        or _equal(list(checks), involved, arguments)
        or _bounded(checks, involved, arguments)
    )
    return arguments.substituted(replacements) if replacements else None


def narrowed_alike(arguments: Arguments, graphs: list[Graph]) -> Arguments | None:
    """As `narrowed`, if each graph narrows the arguments in the same way."""
    try:
        found = [narrowed(arguments, graph) for graph in graphs]
    except CompileError:
        return None
    ranges = {x and repr(([slot.dims for slot in x.slots], [(s.name, s.low, s.high) for s in x.sizes])) for x in found}
    return found[0] if len(ranges) == 1 else None


def _solved(conds: list[Cond], guessed: list[Symbol]) -> dict[Symbol, Size]:
    """Eliminates guessed symbols, later ones first, by equations such as `m == 3` and `m == p + s`."""
    replacements: dict[Symbol, Size] = {}
    for cond in conds:
        if (cond := substitute(cond, replacements)).op != "zero":
            continue
        difference = cond.args[0]
        for symbol in difference.symbols:
            if lower_bound(size(symbol)) >= 1 and (quotient := difference.exact_quotient(symbol)) is not None:
                difference = quotient
        for symbol in reversed(guessed):
            slope, rest = difference.split(symbol)
            value = (-rest).exact_quotient(slope) if slope.constant else None
            if value is None or value.depth or symbol in value.symbols:
                continue
            if value.constant is not None or all(c > 0 for factors, c in value.terms if factors):
                replacements = {old: substitute(new, {symbol: value}) for old, new in replacements.items()}
                replacements[symbol] = value
                break
    return replacements


def _equal(conds: list[Cond], involved: list[Symbol], arguments: Arguments) -> dict[Symbol, Size]:
    replacements: dict[Symbol, Size] = {}
    for first, second in itertools.combinations(involved, 2):
        if second in arguments.guessed and arguments.sizes[first] == arguments.sizes[second]:
            are_related = any({first, second} <= cond.symbols for cond in conds)
            if (
                are_related
                and replacements.keys().isdisjoint((first, second))
                and not possible(ne(first, second), conds)
            ):
                replacements[second] = size(first)
    return replacements


def _bounded(checks: dict[Cond, Node], involved: list[Symbol], arguments: Arguments) -> dict[Symbol, Size]:
    replacements: dict[Symbol, Size] = {}
    for symbol in involved:
        low, high = extent(symbol, list(checks), int(arguments.sizes[symbol]))
        if low is not None and low == high and symbol not in arguments.guessed:
            raise _forced(symbol, low, checks)
        if (low, high) != (symbol.low, symbol.high):
            replacements[symbol] = bounded(symbol.name, low, high)
    return replacements


def _forced(symbol: Symbol, value: int, checks: dict[Cond, Node]) -> CompileError:
    conds = list(checks)
    last = next((cond for n, cond in enumerate(conds) if not possible(ne(symbol, value), conds[: n + 1])), conds[-1])
    op = checks[last].op
    assert isinstance(op, ops.Check)
    return CompileError(
        f"'{symbol}' is declared dynamic, but the model accepts only {symbol} = {value}:\n  {checks[last].source}\n"
        f"Otherwise: {''.join(map(str, op.message))}\n"
        f"Write {value} in place of '{symbol}' in shapes, or change that line."
    )
