"""How much room a size needs, over all the calls that one bucket holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from anyshape._compiler.ir.graph import Graph, If, ops
from anyshape._compiler.ir.graph.rewrite import symbols_of
from anyshape._compiler.ir.sizes import Size, Substitution, Symbol, evaluate, size, substitute, upper_bound
from anyshape._errors import CompileError

Bucket: TypeAlias = Mapping[Symbol, int]
"""Holds every call in which none of these sizes is larger."""

_MOST_POINTS = 4096


class CannotPad(CompileError):
    """No fixed-shape form of an op is known to give the unpadded result."""

    def __init__(self, op: str, reason: str, source: object) -> None:
        super().__init__(f"buckets: cannot give {op} a fixed shape: {reason}" + (f" (at {source})" if source else ""))
        self.reason = reason


def with_limits(symbols: Iterable[Symbol]) -> set[Symbol]:
    """The symbols, and those that their limits depend on."""
    found = set(symbols)
    return found.union(*(with_limits(symbol.limit.symbols) for symbol in found if symbol.limit is not None))


def shaping_symbols(graph: Graph) -> set[Symbol]:
    """The symbols that bear on how large some tensor may be."""
    values = [*graph.parameters, *(value for node in graph.walk() for value in node.outputs)]
    return with_limits(frozenset().union(*(value.type.symbols for value in values)))


class Capacities:
    """`narrow` gives an expression as it is within the bucket, only to reason about: its symbols are its own."""

    def __init__(self, graph: Graph, bucket: Bucket) -> None:
        symbols = sorted(with_limits(symbols_of(graph)), key=lambda symbol: symbol.depth)
        ranges = {symbol: (symbol.low, bucket.get(symbol, symbol.high)) for symbol in symbols if not symbol.real}
        self.narrow = _narrowing(ranges)
        for symbol, slope, rest in sorted(_checked_limits(graph), key=lambda limit: -limit[1]):  # lower limits first
            most, (low, high) = upper_bound(self.narrow(rest)), ranges[symbol]
            if isinstance(most, int) and slope > 0 and low is None:
                ranges[symbol] = (-(most // slope), high)
            elif isinstance(most, int) and slope < 0 and high is None:
                ranges[symbol] = (low, most // -slope if low is None else max(most // -slope, low))
            if ranges[symbol] != (low, high):
                self.narrow = _narrowing(ranges)
        for op in (node.op for node in graph.walk() if isinstance(node.op, If)):
            for index, axis, symbol in op.escapes:
                most = max(upper_bound(self.narrow(branch.outputs[index].shape[axis])) for branch in op.regions)
                ranges[symbol] = (symbol.low, most if isinstance(most, int) else symbol.high)
                self.narrow = _narrowing(ranges)
        self._known: dict[Size, int | None] = {}

    def of(self, dim: Size) -> int | None:
        """None if it has no bound. A dim that varies gets at least 1, so that index 0 can always be read."""
        if dim not in self._known:
            narrowed = self.narrow(dim)
            most = _largest(narrowed)
            self._known[dim] = None if most is None else max(most, 0 if narrowed.constant is not None else 1)
        return self._known[dim]


def _largest(dim: Size) -> int | None:
    """The prover's bound is safe but may be loose, which wastes work, so few enough points are all tried."""
    symbols = list(dim.symbols)
    ranges = [range(x.low, x.high + 1) for x in symbols if x.low is not None and x.high is not None and x.limit is None]
    bound = upper_bound(dim)
    if len(ranges) == len(symbols) and math.prod(r.stop - r.start for r in ranges) <= _MOST_POINTS:
        values = (evaluate(dim, dict(zip(symbols, point))) for point in itertools.product(*map(reversed, ranges)))
        first = next(values)
        return first if first == bound else max([first, *values])
    return bound if isinstance(bound, int) else None


def _narrowing(ranges: Mapping[Symbol, tuple[int | None, int | None]]) -> Substitution:
    """Each symbol comes after those in its limit."""
    narrowed: dict[Symbol, Size] = {}
    for symbol, (low, high) in ranges.items():
        limit = None if symbol.limit is None else substitute(symbol.limit, narrowed)
        narrowed[symbol] = size(low if low is not None and low == high else Symbol(symbol.name, low, high, limit))
    return Substitution(narrowed)


def _checked_limits(graph: Graph) -> Iterator[tuple[Symbol, int, Size]]:
    """For sizes read from data, each `slope * symbol + rest >= 0` without which the call would fail."""
    for region in [graph, *(region for node in graph.walk() for region in node.op.regions)]:
        read = {node.op.symbol for node in region.nodes if isinstance(node.op, ops.Item)}
        for cond in (node.op.cond for node in region.nodes if isinstance(node.op, ops.Check)):
            for part in cond.args if cond.op == "all" else [cond]:
                for sign in {"nonnegative": [1], "zero": [1, -1]}.get(part.op, []):
                    for symbol in sorted(part.symbols & read, key=lambda symbol: symbol.order):
                        slope, rest = (part.args[0] * sign).split(symbol)
                        if slope.constant and symbol not in rest.symbols:
                            yield symbol, slope.constant, rest
