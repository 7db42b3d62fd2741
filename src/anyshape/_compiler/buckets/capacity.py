"""How much room a size needs, over all the calls that one bucket holds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from anyshape._compiler.graph import Graph
from anyshape._compiler.sizes import Size, Substitution, Symbol, evaluate, size, upper_bound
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
    def __init__(self, bucket: Bucket, symbols: Iterable[Symbol]) -> None:
        narrowed: dict[Symbol, Size] = {}
        for symbol in sorted(with_limits(symbols), key=lambda symbol: symbol.depth):
            if not symbol.real:
                high = bucket.get(symbol, symbol.high)
                limit = None if symbol.limit is None else Substitution(narrowed)(symbol.limit)
                settled = high is not None and high == symbol.low
                narrowed[symbol] = size(
                    high if settled and high is not None else Symbol(symbol.name, symbol.low, high, limit)
                )
        self.narrow = Substitution(narrowed)
        """An expression as it is within the bucket. Only to be reasoned about: its symbols are not the graph's."""
        self._known: dict[Size, int | None] = {}

    def is_fixed(self, dim: Size) -> bool:
        return self.narrow(dim).constant is not None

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
