"""What is known at one point of a program beyond the symbols' own bounds: branches taken and checks passed."""

from __future__ import annotations

import math
from typing import Any

from anyshape._compiler.ir.sizes.bounds import never_negative
from anyshape._compiler.ir.sizes.condition import FALSE, TRUE, Cond
from anyshape._compiler.ir.sizes.interpret import ON_EXPRESSIONS, E, Expr, Interpreter, Substitution
from anyshape._compiler.ir.sizes.real import real
from anyshape._compiler.ir.sizes.size import Size, size
from anyshape._compiler.ir.sizes.terms import Atom, Symbol


class Facts:
    """An immutable set of conditions that hold."""

    def __init__(self, conds: tuple[Cond, ...] = ()) -> None:
        self.conds = conds
        self._simplifier = _Simplifier(self)
        self._narrowed: Substitution | None = None
        self._decided: dict[Cond, bool] = {}

    def assume(self, cond: Cond) -> Facts:
        parts = [part for part in (cond.args if cond.op == "all" else [cond]) if part not in self.conds]
        return Facts((*self.conds, *parts)) if parts else self

    def simplify(self, expr: E) -> E:
        """An expression over the same symbols that is equal wherever the facts hold."""
        return self._simplifier(expr) if self.conds else expr

    def prove(self, cond: Cond) -> bool:
        if cond not in self._decided:
            self._decided[cond] = self._prove(cond)
        return self._decided[cond]

    def _prove(self, cond: Cond) -> bool:
        if cond.proved or cond in self.conds:
            return True
        if cond.op in ("all", "any"):
            return (all if cond.op == "all" else any)(map(self.prove, cond.args))
        related = [known for known in self.conds if known.symbols & cond.symbols]
        if not related:
            return False
        if self._narrowed is None:
            self._narrowed = Substitution(self._narrowings())
        if self._narrowed(cond).proved:
            return True
        if cond.op == "nonnegative":
            return any(never_negative(cond.args[0] - slack) for known in related for slack in _slacks(known))
        if cond.op == "nonzero":
            return self.prove(cond.args[0] > 0) or self.prove(cond.args[0] < 0)
        return cond.op == "zero" and self.prove(cond.args[0] >= 0) and self.prove(cond.args[0] <= 0)

    def _narrowings(self) -> dict[Symbol, Size]:
        ranges: dict[Symbol, tuple[float, float]] = {}
        for slack in (slack for cond in self.conds for slack in _slacks(cond)):
            varying = slack - slack.offset
            if symbol := varying.symbol or (-varying).symbol:
                own = (
                    -math.inf if symbol.low is None else symbol.low,
                    math.inf if symbol.high is None else symbol.high,
                )
                low, high = ranges.get(symbol, own)
                ranges[symbol] = (max(low, -slack.offset), high) if varying.symbol else (low, min(high, slack.offset))
        return {symbol: _within(symbol, low, high) for symbol, (low, high) in ranges.items()}


def _within(symbol: Symbol, low: float, high: float) -> Size:
    if low >= high:
        return size(int(low))
    return size(Symbol(symbol.name, *(int(end) if math.isfinite(end) else None for end in (low, high)), symbol.limit))  # type: ignore[arg-type, call-arg]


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
