"""Integer sizes: polynomials over symbols and atoms, simplified as they are built."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TypeAlias

from anyshape._compiler.ir.sizes.bounds import lower_bound, never_negative, upper_bound
from anyshape._compiler.ir.sizes.condition import FALSE, TRUE, Cond, truth
from anyshape._compiler.ir.sizes.terms import Atom, Symbol
from anyshape._compiler.ir.sizes.text import show

Monomial: TypeAlias = tuple[Atom | Symbol, ...]
_CACHE = 1 << 16


class Size:
    """An integer expression. `==` is structural, `<` and its kin give a `Cond`, and `//` and `%` are Python's.

    Dividing by 0 gives an unspecified value: whoever divides by a size that may be 0 checks it or discards the result.
    """

    def __init__(self, terms: dict[Monomial, int]) -> None:
        items = [item for item in terms.items() if item[1]]
        if len(items) > 1:
            items.sort(key=lambda item: (-len(item[0]), [factor.order for factor in item[0]]))
        self.terms: tuple[tuple[Monomial, int], ...] = tuple(items)
        self.constant: int | None = None if items and items[0][0] else items[0][1] if items else 0
        self._hash = hash(self.terms if self.constant is None else self.constant)

    @cached_property
    def factors(self) -> tuple[Atom | Symbol, ...]:
        return tuple(dict.fromkeys(factor for monomial, _ in self.terms for factor in monomial))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(factor.symbols for factor in self.factors))

    @cached_property
    def depth(self) -> int:
        return max((factor.depth for factor in self.factors), default=0)

    @cached_property
    def order(self) -> str:
        return "+".join("*".join([str(c), *(f"({factor.order})" for factor in monomial)]) for monomial, c in self.terms)

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def factor(self) -> Atom | Symbol | None:
        """The lone symbol or atom that this size is, if it is one."""
        if len(self.terms) == 1 and len(self.terms[0][0]) == 1 and self.terms[0][1] == 1:
            return self.terms[0][0][0]
        return None

    @property
    def symbol(self) -> Symbol | None:
        factor = self.factor
        return factor if isinstance(factor, Symbol) else None

    def split(self, factor: Atom | Symbol) -> tuple[Size, Size]:
        """`slope` and `rest` such that this is `slope * factor + rest`, and no term of `rest` has the factor."""
        slope = {_without(monomial, (factor,)): c for monomial, c in self.terms if factor in monomial}
        return Size(slope), Size({monomial: c for monomial, c in self.terms if factor not in monomial})  # type: ignore[arg-type]

    def exact_quotient(self, divisor: SizeLike) -> Size | None:
        """The polynomial whose product with `divisor` is this one, if there is one."""
        divisor, quotient, rest = size(divisor), size(0), self
        while rest != 0:
            if divisor == 0 or (step := _multiples(Size(dict(rest.terms[:1])), divisor)) == 0:
                return None
            quotient, rest = quotient + step, rest - step * divisor
        return quotient

    def __add__(self, other: SizeLike) -> Size:
        return _add(self, size(other)) if isinstance(other, _SIZE_LIKE) else NotImplemented

    def __mul__(self, other: SizeLike) -> Size:
        return _multiply(self, size(other)) if isinstance(other, _SIZE_LIKE) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: SizeLike) -> Size:
        return self + -size(other) if isinstance(other, _SIZE_LIKE) else NotImplemented

    def __rsub__(self, other: SizeLike) -> Size:
        return -self + other

    def __floordiv__(self, other: SizeLike) -> Size:
        return _floor_div(self, size(other))

    def __rfloordiv__(self, other: SizeLike) -> Size:
        return size(other) // self

    def __mod__(self, other: SizeLike) -> Size:
        return self - self // other * other

    def __rmod__(self, other: SizeLike) -> Size:
        return size(other) % self

    def __abs__(self) -> Size:
        return maximum(self, -self)

    def __ge__(self, other: SizeLike) -> Cond:
        return _nonnegative(self - other)

    def __gt__(self, other: SizeLike) -> Cond:
        return _nonnegative(self - other - 1)

    def __le__(self, other: SizeLike) -> Cond:
        return _nonnegative(size(other) - self)

    def __lt__(self, other: SizeLike) -> Cond:
        return _nonnegative(size(other) - self - 1)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size):
            return self is other or self.terms == other.terms
        return isinstance(other, int) and self.constant == other

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple[dict[Monomial, int]]]:
        return Size, (dict(self.terms),)

    def __int__(self) -> int:
        if self.constant is None:
            raise TypeError(f"the size {self} is not known at compile time")
        return self.constant

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} has no truth value")

    def __repr__(self) -> str:
        return show(self)


SizeLike: TypeAlias = Size | Symbol | int
_SIZE_LIKE = (Size, int, Symbol)


def size(value: SizeLike | Atom) -> Size:
    return value if isinstance(value, Size) else _lift(value)


@lru_cache(maxsize=_CACHE, typed=True)
def _lift(value: int | Symbol | Atom) -> Size:
    return Size({(value,): 1}) if isinstance(value, Symbol | Atom) else Size({(): value.__index__() + 0})


def product(sizes: Iterable[SizeLike]) -> Size:
    return math.prod(map(size, sizes), start=size(1))


def ceil_div(numerator: SizeLike, divisor: SizeLike) -> Size:
    """For a positive divisor."""
    return (size(numerator) + divisor - 1) // divisor


@lru_cache(maxsize=_CACHE)
def _add(a: Size, b: Size) -> Size:
    terms = dict(a.terms)
    for monomial, coefficient in b.terms:
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return Size(terms)


@lru_cache(maxsize=_CACHE)
def _multiply(a: Size, b: Size) -> Size:
    terms: dict[Monomial, int] = {}
    for left, left_coefficient in a.terms:
        for right, right_coefficient in b.terms:
            monomial = tuple(sorted(left + right, key=lambda factor: factor.order)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
    return Size(terms)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def _multiples(numerator: Size, divisor: Size) -> Size:
    """The terms of `numerator` that the divisor's leading term divides, divided by it."""
    leading, coefficient = divisor.terms[0]
    quotients = ((_without(monomial, leading), c) for monomial, c in numerator.terms if c % coefficient == 0)
    return Size({monomial: c // coefficient for monomial, c in quotients if monomial is not None})


@lru_cache(maxsize=_CACHE)
def _floor_div(numerator: Size, divisor: Size) -> Size:
    if divisor == 0:
        return size(0)
    if divisor.constant is not None:
        if divisor.constant < 0:
            return -numerator // -divisor
        whole = _multiples(numerator - numerator.offset, divisor) + numerator.offset // divisor.constant
        return whole + _divide_by_constant(numerator - whole * divisor, divisor.constant)
    if (exact := numerator.exact_quotient(divisor)) is not None:
        return exact
    whole = _multiples(numerator, divisor)
    rest = numerator - whole * divisor
    if len(rest.terms) >= len(numerator.terms):
        whole, rest = size(0), numerator
    if never_negative(rest) and lower_bound(divisor - rest) >= 1:
        return whole
    return whole + size(Atom("floordiv", rest, divisor))


def _divide_by_constant(numerator: Size, divisor: int) -> Size:
    if (known := _constant_quotient(numerator, divisor)) is not None:
        return size(known)
    # (g*x + y) // (g*d) is (x + y // g) // d, which is simpler wherever y // g is a constant.
    for common in sorted({math.gcd(c, divisor) for monomial, c in numerator.terms if monomial} - {1}, reverse=True):
        coarse = _multiples(numerator, size(common))
        if (carry := _constant_quotient(numerator - coarse * common, common)) is not None:
            return (coarse + carry) // (divisor // common)
    inner = (numerator - numerator.offset).factor
    if isinstance(inner, Atom) and inner.op == "floordiv" and inner.args[1].constant is not None:
        return (inner.args[0] + inner.args[1] * numerator.offset) // (inner.args[1] * divisor)
    return size(Atom("floordiv", numerator, size(divisor)))


def _constant_quotient(numerator: Size, divisor: int) -> int | None:
    low, high = lower_bound(numerator), upper_bound(numerator)
    if isinstance(low, int) and isinstance(high, int) and low // divisor == high // divisor:
        return low // divisor
    return None


def _content(value: Size) -> int:
    return math.gcd(*(c for monomial, c in value.terms if monomial))


@lru_cache(maxsize=_CACHE)
def _nonnegative(value: Size) -> Cond:
    if never_negative(value):
        return TRUE
    if never_negative(-value - 1):
        return FALSE
    common = _content(value)
    return Cond("nonnegative", Size({monomial: c // common for monomial, c in value.terms}))


@lru_cache(maxsize=_CACHE)
def _zero(value: Size) -> Cond:
    if value.constant is not None:
        return truth(value.constant == 0)
    common = _content(value)
    if value.offset % common or never_negative(value - 1) or never_negative(-value - 1):
        return FALSE
    if never_negative(value) and never_negative(-value):
        return TRUE
    common *= 1 if value.terms[0][1] > 0 else -1
    return Cond("zero", Size({monomial: c // common for monomial, c in value.terms}))


def eq(a: SizeLike, b: SizeLike) -> Cond:
    return _zero(size(a) - b)


def ne(a: SizeLike, b: SizeLike) -> Cond:
    return ~eq(a, b)


def minimum(first: SizeLike, *others: SizeLike) -> Size:
    result = size(first)
    for other in others:
        result = _extreme("min", result, size(other))
    return result


def maximum(first: SizeLike, *others: SizeLike) -> Size:
    result = size(first)
    for other in others:
        result = _extreme("max", result, size(other))
    return result


def _extreme(op: str, a: Size, b: Size) -> Size:
    if never_negative(a - b):
        return a if op == "max" else b
    if never_negative(b - a):
        return b if op == "max" else a
    return size(Atom(op, *sorted([a, b], key=lambda arg: (arg.constant is not None, arg.order))))


def select(cond: Cond, then: SizeLike, otherwise: SizeLike) -> Size:
    then, otherwise = size(then), size(otherwise)
    if cond.proved or then == otherwise:
        return then
    if cond.refuted:
        return otherwise
    if cond.op == "nonzero":
        return select(~cond, otherwise, then)
    if cond.op == "zero" and (then - otherwise).exact_quotient(cond.args[0]) is not None:
        return otherwise
    if cond in (then >= otherwise, then > otherwise):
        return maximum(then, otherwise)
    if cond in (then <= otherwise, then < otherwise):
        return minimum(then, otherwise)
    if cond.op == "zero" and (extra := _unless_divisible(cond.args[0], otherwise - then)) is not None:
        return then + extra
    return size(Atom("select", cond, then, otherwise))


def _unless_divisible(tested: Size, extra: Size) -> Size | None:
    """`extra` where the remainder `tested` is not 0, and 0 where it is. So padding to a multiple needs no select."""
    for remainder in (tested, -tested):
        divisor = upper_bound(remainder) + 1
        if not isinstance(divisor, int) or lower_bound(remainder) < 0 or -divisor not in dict(remainder.terms).values():
            continue
        slope = _multiples(Size(dict(extra.terms[:1])), remainder)
        if slope.constant is None or (jump := (extra - slope * remainder).constant) is None:
            continue
        shortfall = divisor * ceil_div(remainder, divisor) - remainder
        if divisor == 2 or slope * divisor + jump == 0:
            return (slope * (divisor - 1) + jump) * shortfall
    return None
