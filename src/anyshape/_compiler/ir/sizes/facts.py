"""What is known at one point of a program beyond the symbols' own bounds: branches taken and checks passed."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any

from anyshape._compiler.ir.sizes.bounds import is_at_least, never_negative
from anyshape._compiler.ir.sizes.condition import FALSE, TRUE, Cond
from anyshape._compiler.ir.sizes.interpret import ON_EXPRESSIONS, E, Expr, substitute
from anyshape._compiler.ir.sizes.real import real
from anyshape._compiler.ir.sizes.size import Size, size
from anyshape._compiler.ir.sizes.terms import Atom, Symbol
from anyshape._compiler.ir.sizes.walk import Interpreter

_MOST_TRIED = 32  # of the facts under one key, so that a proof costs no more in a long program


class Facts:
    """An immutable set of conditions that hold. `Facts()` is the empty one."""

    def __init__(self) -> None:
        self.conds: tuple[Cond, ...] = ()
        # The latest facts that use a symbol, and the latest that use exactly some set of symbols.
        self._latest: dict[Symbol | frozenset[Symbol], tuple[Cond, ...]] = {}
        self._ranges: dict[Symbol, tuple[float, float]] = {}
        self._decided: dict[Cond, bool] = {}

    def assume(self, cond: Cond) -> Facts:
        parts = [part for part in (cond.args if cond.op == "all" else [cond]) if part not in self.conds]
        if not parts:
            return self
        more = Facts()
        more.conds, more._latest, more._ranges = (*self.conds, *parts), dict(self._latest), dict(self._ranges)
        for part in parts:
            for key in _keys(part):
                more._latest[key] = (*more._latest.get(key, ()), part)[-_MOST_TRIED:]
            for slack in _slacks(part):
                more._narrow(slack)
        return more

    def _narrow(self, slack: Size) -> None:
        """Notes a fact that compares one symbol with a constant."""
        varying = slack - slack.offset
        if symbol := varying.symbol or (-varying).symbol:
            own = -math.inf if symbol.low is None else symbol.low, math.inf if symbol.high is None else symbol.high
            low, high = self._ranges.get(symbol, own)
            self._ranges[symbol] = (max(low, -slack.offset), high) if varying.symbol else (low, min(high, slack.offset))

    @cached_property
    def _simplifier(self) -> _Simplifier:
        return _Simplifier(self)

    def simplify(self, expr: E) -> E:
        """An expression over the same symbols that is equal wherever the facts hold."""
        return self._simplifier(expr) if self.conds else expr

    def exact_quotient(self, numerator: Size, divisor: Size) -> Size | None:
        """As `Size.exact_quotient`, by the divisor or by what one known equation makes of it."""
        equations = [known.args[0] for known in self._latest.get(divisor.symbols, ()) if known.op == "zero"]
        forms = [divisor, *(divisor + sign * zero for zero in equations for sign in (1, -1))]
        return next((found for form in forms if (found := numerator.exact_quotient(form)) is not None), None)

    def prove(self, cond: Cond) -> bool:
        if cond not in self._decided:
            self._decided[cond] = self._prove(cond)
        return self._decided[cond]

    def _prove(self, cond: Cond) -> bool:
        if cond.proved or cond in self.conds:
            return True
        if cond.op in ("all", "any"):
            return (all if cond.op == "all" else any)(map(self.prove, cond.args))
        related = {known for key in _keys(cond) for known in self._latest.get(key, ())}
        if not related:
            return False
        narrowed = {symbol: _within(symbol, *self._ranges[symbol]) for symbol in cond.symbols if symbol in self._ranges}
        if narrowed and _holds_within(cond, tuple(narrowed.items())):
            return True
        if cond.op == "nonnegative":
            return any(is_at_least(cond.args[0], slack) for known in related for slack in _slacks(known))
        if cond.op == "nonzero":
            return self.prove(cond.args[0] > 0) or self.prove(cond.args[0] < 0)
        return cond.op == "zero" and self.prove(cond.args[0] >= 0) and self.prove(cond.args[0] <= 0)


def _keys(cond: Cond) -> list[Symbol | frozenset[Symbol]]:
    return [*cond.symbols, cond.symbols]


@lru_cache(maxsize=1 << 14)
def _holds_within(cond: Cond, narrowed: tuple[tuple[Symbol, Size], ...]) -> bool:
    return substitute(cond, dict(narrowed)).proved


@lru_cache(maxsize=1 << 12)  # The same symbol each time, so that what has been proved about it is found again.
def _within(symbol: Symbol, low: float, high: float) -> Size:
    if low >= high:
        return size(int(low))
    return size(Symbol(symbol.name, *(int(end) if math.isfinite(end) else None for end in (low, high)), symbol.limit))  # type: ignore[arg-type, call-arg]


@lru_cache(maxsize=1 << 14)
def _slacks(cond: Cond) -> list[Size]:
    """Sizes that are not negative where `cond` holds."""
    if cond.op == "nonnegative":
        return [cond.args[0]]
    if cond.op == "zero":
        return [cond.args[0], -cond.args[0]]
    if cond.op == "nonzero":
        return [side - 1 for side in (cond.args[0], -cond.args[0]) if never_negative(side)]
    return []


class _Simplifier(Interpreter):
    def __init__(self, facts: Facts) -> None:
        super().__init__(ON_EXPRESSIONS, lambda symbol: real(symbol) if symbol.real else size(symbol))
        self._facts = facts

    def visit(self, expr: Expr | Atom | Symbol) -> Any:
        prove = self._facts.prove
        if isinstance(expr, Size) and expr.depth == 0:
            return expr
        if isinstance(expr, Atom) and expr.op in ("min", "max"):
            a, b = map(self, expr.args)
            for high, low in ((a, b), (b, a)):
                if prove(high >= low):
                    return high if expr.op == "max" else low
        result = super().visit(expr)
        if isinstance(expr, Cond):
            if prove(expr) or prove(result):
                return TRUE
            if prove(~expr) or prove(~result):
                return FALSE
        return result
