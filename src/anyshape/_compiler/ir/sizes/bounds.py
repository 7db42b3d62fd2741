"""Bounds on polynomials: the prover behind every comparison.

A bound holds wherever no divisor is 0. It is found by eliminating one atom at a time, outermost first, which keeps
the correlations that intervals lose. Work is limited by the shape of the expression, never by time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from anyshape._compiler.ir.sizes.terms import Atom, Symbol, Term
from anyshape._compiler.ir.sizes.witnesses import is_ever_less, is_ever_negative

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.size import Size

Bound: TypeAlias = int | float  # a float only where infinite
Interval: TypeAlias = tuple[Bound, Bound]
Bounder: TypeAlias = Callable[["Size"], Bound]

_UNKNOWN: Interval = (-math.inf, math.inf)
_MOST_ELIMINATIONS = 9
_CACHE = 1 << 17


def upper_bound(size: Size) -> Bound:
    return -lower_bound(-size)


@lru_cache(maxsize=_CACHE)
def never_negative(size: Size) -> bool:
    """Whether that is proved. It is `lower_bound(size) >= 0`, but stops at the first proof and skips false leads."""
    return (size.depth == 0 or not is_ever_negative(size)) and any(x >= 0 for x in _bounds(size, _bound_by_sign))


def _bound_by_sign(size: Size) -> Bound:
    return 0 if never_negative(size) else -math.inf


@lru_cache(maxsize=_CACHE)
def is_at_least(a: Size, b: Size) -> bool:
    """`(a >= b).proved`, for a search in which most pairs fail."""
    return not is_ever_less(a, b) and never_negative(a - b)


@lru_cache(maxsize=_CACHE)
def lower_bound(size: Size) -> Bound:
    return max(_bounds(size, lower_bound))


def _bounds(size: Size, bound: Bounder) -> Iterator[Bound]:
    """Lower bounds, the cheapest first. `bound` gives one for each simpler size that this one is reduced to."""
    if size.constant is not None:
        yield size.constant
        return
    yield _interval_bound(size)
    eliminable = [factor for factor in size.factors if factor.depth]
    if not eliminable:
        yield _corner_bound(size, bound)
    elif len(_nested_factors(size)) <= _MOST_ELIMINATIONS:
        yield from _eliminations(size, max(eliminable, key=lambda factor: (factor.depth, factor.order)), bound)


@lru_cache(maxsize=_CACHE)
def _nested_factors(size: Size) -> frozenset[Atom | Symbol]:
    found = {factor for factor in size.factors if factor.depth}
    for factor in list(found):
        for inner in factor.args if isinstance(factor, Atom) else [factor.limit]:
            if inner is not None and not isinstance(inner, Term):
                found |= _nested_factors(inner)
    return frozenset(found)


def _times(a: Bound, b: Bound) -> Bound:
    return 0 if a == 0 or b == 0 else a * b


def _floor_div(a: Bound, b: Bound) -> Bound:
    return a if isinstance(a, float) else 0 if isinstance(b, float) else a // b


def _interval_bound(size: Size) -> Bound:
    total: Bound = 0
    for monomial, coefficient in size.terms:
        low: Bound = coefficient
        high: Bound = coefficient
        for factor in monomial:
            corners = [_times(a, b) for a in (low, high) for b in _factor_interval(factor)]
            low, high = min(corners), max(corners)
        total += low
    return total


def _corner_bound(size: Size, bound: Bounder) -> Bound:
    """Moves a symbol in which `size` is monotonic to the end of its range. This proves `b*s >= s` from `b >= 1`."""
    if all(len(monomial) < 2 for monomial, _ in size.terms):
        return -math.inf
    for factor in size.factors:
        if (worst := _at_worst_end(*size.split(factor), factor)) is not None:
            return bound(worst)
    return -math.inf


def _at_worst_end(slope: Size, rest: Size, factor: Atom | Symbol) -> Size | None:
    low, high = _factor_interval(factor)
    if isinstance(low, int) and never_negative(slope):
        return slope * low + rest
    if isinstance(high, int) and never_negative(-slope):
        return slope * high + rest
    return None


def _eliminations(size: Size, factor: Atom | Symbol, bound: Bounder) -> Iterator[Bound]:
    slope, rest = size.split(factor)
    if (worst := _at_worst_end(slope, rest, factor)) is not None:
        yield bound(worst)
    if isinstance(factor, Symbol):
        assert factor.limit is not None
        if never_negative(-slope):
            yield bound(slope * factor.limit + rest)
    elif factor.op == "floordiv":
        yield _through_quotient(slope, rest, factor, bound)
    elif factor.op != "to_int":
        cases = (bound(slope * case + rest) for case in factor.args[-2:])
        if (factor.op == "max" and never_negative(slope)) or (factor.op == "min" and never_negative(-slope)):
            yield from cases
        elif (first := next(cases)) > -math.inf:
            yield min(first, next(cases))


def _through_quotient(slope: Size, rest: Size, quotient: Atom, bound: Bounder) -> Bound:
    """Bounds `slope * quotient + rest` from `divisor * quotient = numerator - r`, where `0 <= r < divisor`."""
    numerator, divisor = quotient.args
    if not never_negative(divisor):
        return -math.inf
    if never_negative(-slope):
        worst = numerator
    elif never_negative(slope):
        worst = numerator - divisor + 1
    else:
        return -math.inf
    if (multiple := slope.exact_quotient(divisor)) is not None:
        return bound(multiple * worst + rest)
    # The size is an integer, so it is at least the quotient of its product with the divisor, rounded up.
    rounded_up = slope * worst + divisor * rest + divisor - 1
    return _bound_by_sign(rounded_up) if divisor.constant is None else _floor_div(bound(rounded_up), divisor.constant)


@lru_cache(maxsize=_CACHE)
def _factor_interval(factor: Atom | Symbol) -> Interval:
    if isinstance(factor, Symbol):
        high = math.inf if factor.high is None else factor.high
        if factor.limit is not None:
            high = min(high, upper_bound(factor.limit))
        return -math.inf if factor.low is None else factor.low, high
    if factor.op == "to_int":
        low, high = real_interval(factor.args[0])
        return (
            math.trunc(low) if math.isfinite(low) else -math.inf,
            math.trunc(high) if math.isfinite(high) else math.inf,
        )
    (a_low, a_high), (b_low, b_high) = ((lower_bound(arg), upper_bound(arg)) for arg in factor.args[-2:])
    if factor.op == "floordiv":
        if b_low < 0:
            most = max(abs(a_low), abs(a_high))
            return -most, most
        least, most = max(b_low, 1), max(b_high, 1)
        return _floor_div(a_low, most if a_low >= 0 else least), _floor_div(a_high, least if a_high >= 0 else most)
    pick_low = max if factor.op == "max" else min
    pick_high = min if factor.op == "min" else max
    return pick_low(a_low, b_low), pick_high(a_high, b_high)


def _single(end: Bound) -> Bound:
    return float(np.float32(end)) if end < 2**127 else math.inf


def real_interval(real: Term) -> Interval:
    """Rounding is monotonic, so the ends of a range may be computed in doubles like any other point."""
    if real.op == "constant":
        return (real.args[0], real.args[0]) if math.isfinite(real.args[0]) else _UNKNOWN
    if real.op == "to_real":
        return float(lower_bound(real.args[0])), float(upper_bound(real.args[0]))
    if real.op == "symbol":
        return _UNKNOWN
    ranges = [real_interval(arg) for arg in real.args[-2:]]
    if _UNKNOWN in ranges:  # which includes everything that may be NaN
        return _UNKNOWN
    (low, high), (other_low, other_high) = ranges[0], ranges[-1]
    match real.op:
        case "real_add":
            return low + other_low, high + other_high
        case "real_sub":
            return low - other_high, high - other_low
        case "real_mul":
            corners = [_times(a, b) for a in (low, high) for b in (other_low, other_high)]
            return min(corners), max(corners)
        case "real_div" if low >= 0 and 0 < other_low < math.inf:
            return low / other_high, high / other_low
        case "real_sqrt" if low >= 0:
            return math.sqrt(low), math.sqrt(high)
        case "real_single" if -(2**127) < low < 2**127 and (high < 2**127 or low >= 0):
            return _single(low), _single(high)
        case "real_pow" if low >= 0 and other_low >= 0:
            return 0.0, math.inf
        case "real_floor" | "real_ceil" | "real_trunc" | "real_round":
            return (math.floor(low) if math.isfinite(low) else low, math.ceil(high) if math.isfinite(high) else high)
        case "real_min" | "real_max" | "real_select":
            return min(low, other_low), max(high, other_high)
    return _UNKNOWN
