"""Finds sizes at which conditions hold, or shows that there are none.

Small ranges are searched whole with numpy. Large ones are sampled, and z3 is asked only if no sample fits.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from anyshape._compiler.ir.graph import Array
from anyshape._compiler.ir.sizes import ON_NUMBERS, REAL_FUNCTIONS, Cond, Interpreter, Size, Symbol, size

Point: TypeAlias = dict[Symbol, float]

_LARGEST_GRID = 1 << 15
_SAMPLES = 1 << 11
_LARGEST_SAMPLE = 1 << 15  # products of four stay inside 64 bits
_Z3_STEPS = 200_000
_UNBOUNDED = 1 << 40


def _on_doubles(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: np.asarray(function(*args), np.float64)


_ON_ARRAYS: dict[str, Any] = {
    **ON_NUMBERS,
    **{f"real_{name}": _on_doubles(function) for name, function in REAL_FUNCTIONS.items()},
    "floordiv": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
    "real_select": np.where,
    "to_int": lambda a: np.where(np.isfinite(a), a, 0).astype(np.int64),
    "to_real": lambda a: np.asarray(a, np.float64),
    "real_not_lt": lambda a, b: ~np.less(a, b),
    "real_not_le": lambda a, b: ~np.less_equal(a, b),
    "all": lambda *conds: reduce(np.logical_and, conds, np.True_),
    "any": lambda *conds: reduce(np.logical_or, conds, np.False_),
}


class Search:
    """The points, among those tried, at which all of `conds` hold. If `complete`, there are no others."""

    def __init__(self, conds: Iterable[Cond], symbols: Iterable[Symbol] = ()) -> None:
        self._conds = list(conds)
        self._symbols = _with_limits({*symbols, *(symbol for cond in self._conds for symbol in cond.symbols)})
        self._conds += [Cond("nonnegative", s.limit - size(s)) for s in self._symbols if s.limit is not None]
        self.complete = math.prod(map(_span, self._symbols)) <= _LARGEST_GRID
        self._columns = _grid(self._symbols) if self.complete else _samples(self._symbols)
        self.count = len(next(iter(self._columns.values()), [0]))
        kept = np.flatnonzero(self.values(Cond("all", *self._conds)))
        self._columns = {symbol: column[kept] for symbol, column in self._columns.items()}
        self.count = len(kept)
        self.ruled_out = self.complete and not self.count
        if not self.count and not self.complete:
            self._ask_z3()

    def values(self, expr: Size | Cond) -> Array:
        """An expression at each point."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(Interpreter(_ON_ARRAYS, self._columns.__getitem__)(expr), [self.count])

    def point(self, index: int) -> Point:
        return {symbol: column[index].item() for symbol, column in self._columns.items()}

    def _ask_z3(self) -> None:
        import z3

        context = z3.Context()
        unknowns = {symbol: z3.Int(symbol.order, context) for symbol in self._symbols}
        solver = z3.SimpleSolver(context)
        solver.set("rlimit", _Z3_STEPS)
        solver.add(*map(Interpreter(_z3_operations(z3, context), unknowns.__getitem__), self._conds))
        for symbol, unknown in unknowns.items():
            solver.add([] if symbol.low is None else [unknown >= symbol.low])
            solver.add([] if symbol.high is None else [unknown <= symbol.high])
        verdict = solver.check()
        self.ruled_out = verdict == z3.unsat
        if verdict == z3.sat:
            found = {symbol: solver.model().eval(unknown, True).as_long() for symbol, unknown in unknowns.items()}
            if all(abs(value) < 1 << 62 for value in found.values()):
                self._columns, self.count = {symbol: np.array([value]) for symbol, value in found.items()}, 1
                self.count = int(self.values(Cond("all", *self._conds))[0])  # z3 knows nothing of the doubles
                self._columns = {symbol: column[: self.count] for symbol, column in self._columns.items()}


def _z3_operations(z3: Any, context: Any) -> dict[str, Callable[..., Any]]:
    """Doubles are left out: whatever is computed from them is a new unknown."""
    return {
        **dict.fromkeys(ON_NUMBERS, lambda *_: None),
        **{f"real_{op}": lambda *_: z3.FreshBool(ctx=context) for op in ("lt", "le", "eq", "ne", "not_lt", "not_le")},
        **{op: ON_NUMBERS[op] for op in ("nonnegative", "zero", "nonzero")},
        "int": lambda value: z3.IntVal(value, context),
        "add": operator.add,
        "mul": operator.mul,
        "floordiv": lambda a, b: a / b if z3.is_int_value(b) else z3.If(b > 0, a / b, -a / -b),
        "min": lambda a, b: z3.If(a < b, a, b),
        "max": lambda a, b: z3.If(a > b, a, b),
        "select": z3.If,
        "to_int": lambda _: z3.FreshInt(ctx=context),
        "all": lambda *conds: z3.And(*conds, context),
        "any": lambda *conds: z3.Or(*conds, context),
    }


def _with_limits(symbols: set[Symbol]) -> tuple[Symbol, ...]:
    while more := {inner for s in symbols if s.limit is not None for inner in s.limit.symbols} - symbols:
        symbols |= more
    return tuple(sorted(symbols, key=lambda symbol: symbol.order))


def _span(symbol: Symbol) -> float:
    if symbol.low is None or symbol.high is None or max(symbol.high, -symbol.low) > _LARGEST_SAMPLE:
        return math.inf
    return symbol.high - symbol.low + 1


@lru_cache(maxsize=16)
def _grid(symbols: tuple[Symbol, ...]) -> dict[Symbol, Array]:
    axes = np.meshgrid(*(np.arange(int(_span(symbol))) + (symbol.low or 0) for symbol in symbols), indexing="ij")
    return {symbol: axis.ravel() for symbol, axis in zip(symbols, axes, strict=True)}


@lru_cache(maxsize=64)
def _samples(symbols: tuple[Symbol, ...]) -> dict[Symbol, Array]:
    """Log-uniform distances from the low end, with a scale for each point, so that some are small in every size."""
    random = np.random.default_rng(0)
    scale = np.linspace(0, 1, _SAMPLES) * math.log(_LARGEST_SAMPLE)
    columns: dict[Symbol, Array] = {}
    for symbol in symbols:
        distance = np.expm1(random.random(_SAMPLES) * scale)
        if symbol.low is None:
            distance *= random.choice([-1, 1], _SAMPLES)
        whole = np.clip(distance.astype(np.int64) + (symbol.low or 0), None, symbol.high or _UNBOUNDED)
        columns[symbol] = distance if symbol.real else np.minimum(whole, 0) if symbol.high == 0 else whole
    return columns


def related(facts: Iterable[Cond], symbols: frozenset[Symbol]) -> list[Cond]:
    """The facts that bear on the symbols, directly or through one another."""
    rest, found = list(facts), []
    while near := [fact for fact in rest if fact.symbols & symbols]:
        found += near
        rest = [fact for fact in rest if not fact.symbols & symbols]
        symbols = symbols.union(*(fact.symbols for fact in near))
    return found


def possible(cond: Cond, facts: Sequence[Cond]) -> bool:
    """False only if the condition is proved to hold nowhere that the facts do."""
    return not cond.refuted and _possible(cond, tuple(related(facts, cond.symbols)))


@lru_cache(maxsize=1 << 12)
def _possible(cond: Cond, facts: tuple[Cond, ...]) -> bool:
    own = [fact for fact in facts if fact.symbols <= cond.symbols]
    if Search([cond, *own]).ruled_out:
        return False
    return len(own) == len(facts) or not Search([cond, *facts]).ruled_out


def extent(symbol: Symbol, facts: Sequence[Cond], inside: int) -> tuple[int | None, int | None]:
    """Bounds that hold wherever the facts do, as tight as can be proved. They hold at the value `inside`."""
    high = _least(-size(symbol), None if symbol.high is None else -symbol.high, -inside, facts)
    return _least(size(symbol), symbol.low, inside, facts), None if high is None else -high


def _least(value: Size, low: int | None, above: int, facts: Sequence[Cond]) -> int | None:
    below, reach = -_UNBOUNDED if low is None else low, 1
    if possible(value <= below, facts):
        return low
    while above - below > 1:
        middle, reach = max((above + below) // 2, above - reach), reach * 4
        below, above = (below, middle) if possible(value <= middle, facts) else (middle, above)
    return above
