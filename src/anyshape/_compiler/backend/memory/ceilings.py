"""Upper bounds on sizes that depend on data, as formulas of the sizes that do not."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias, TypeGuard

from anyshape._compiler.ir.sizes import Atom, Size, Symbol, lower_bound, maximum, minimum, select, size, upper_bound

End: TypeAlias = Size | None


class Ceilings:
    """`choices` gives the values that a symbol takes from one branch or another."""

    def __init__(self, known: Collection[Symbol], choices: Mapping[Symbol, Sequence[Size]]) -> None:
        self._known, self._choices = frozenset(known), choices
        self._ends: dict[tuple[Size, bool], End] = {}

    def __call__(self, value: Size) -> End:
        """None if there is no bound."""
        return self._end(value, True)

    def culprit(self, value: Size) -> Symbol:
        """A symbol that keeps `value` from having a bound."""
        unknown = sorted(value.symbols - self._known, key=lambda symbol: symbol.order)
        return next((symbol for symbol in unknown if self(size(symbol)) is None), unknown[0])

    def _end(self, value: Size, high: bool) -> End:
        if value.symbols <= self._known:
            return value
        if (value, high) not in self._ends:
            end = self._by_factors(value, high)
            if end is None and isinstance(bound := upper_bound(value) if high else lower_bound(value), int):
                end = size(bound)
            self._ends[value, high] = end
        return self._ends[value, high]

    def _by_factors(self, value: Size, high: bool) -> End:
        """Moves one factor to its worst end, as the prover does for numbers."""
        unknown = [factor for factor in value.factors if not factor.symbols <= self._known]
        factor = max(unknown, key=lambda factor: (factor.depth, factor.order))
        slope, rest = value.split(factor)
        rises = lower_bound(slope) >= 0
        if rises or upper_bound(slope) <= 0:
            end = self._factor_end(factor, high == rises)
            return None if end is None else self._end(slope * end + rest, high)
        if factor in slope.factors:  # term by term, which is looser
            ends = [self._end(Size(dict([term])), high) for term in value.terms] if len(value.terms) > 1 else [None]
            return None if None in ends else sum(filter(_exists, ends), size(0))
        ends = [self._factor_end(factor, side) for side in (False, True)]
        return _outer([None if end is None else self._end(slope * end + rest, high) for end in ends], high)

    def _factor_end(self, factor: Atom | Symbol, high: bool) -> End:
        if isinstance(factor, Symbol):
            if factor in self._choices:
                return _outer([self._end(choice, high) for choice in self._choices[factor]], high)
            own = factor.high if high else factor.low
            limit = self._end(factor.limit, True) if high and factor.limit is not None else None
            return _inner([None if own is None else size(own), limit], high)
        if factor.op == "floordiv" and lower_bound(divisor := factor.args[1]) >= 0:
            end = self._end(factor.args[0], high)
            if end is None or divisor.symbols <= self._known:
                return None if end is None else end // divisor
            return _outer([end, size(0)], high)
        if factor.op in ("min", "max", "select"):
            ends = [self._end(arg, high) for arg in factor.args[-2:]]
            if factor.op == "select" and factor.args[0].symbols <= self._known and None not in ends:
                return select(factor.args[0], *filter(_exists, ends))
            return _inner(ends, high) if factor.op == ("min" if high else "max") else _outer(ends, high)
        bound = upper_bound(size(factor)) if high else lower_bound(size(factor))
        return size(bound) if isinstance(bound, int) else None


def _exists(end: End) -> TypeGuard[Size]:
    return end is not None


def _outer(ends: Sequence[End], high: bool) -> End:
    """An end that holds for whichever of several values is taken."""
    found = [end for end in ends if end is not None]
    return (maximum if high else minimum)(*found) if len(found) == len(ends) else None


def _inner(ends: Sequence[End], high: bool) -> End:
    """The tightest of several ends that all hold."""
    found = [end for end in ends if end is not None]
    return (minimum if high else maximum)(*found) if found else None
