"""Statements about sizes."""

from __future__ import annotations

from collections.abc import Iterable

from anyshape._compiler.ir.sizes.terms import Term
from anyshape._compiler.ir.sizes.text import show

_OPPOSITE = {
    "zero": "nonzero",
    "nonzero": "zero",
    "real_lt": "real_not_lt",
    "real_not_lt": "real_lt",
    "real_le": "real_not_le",
    "real_not_le": "real_le",
    "real_eq": "real_ne",
    "real_ne": "real_eq",
}


class Cond(Term):
    """`nonnegative`, `zero` or `nonzero` of a size, a comparison of two reals, or `all` or `any` of conditions.

    A comparison is decided as it is built, so a condition is proved, refuted, or neither. It has no truth value.
    """

    __slots__ = ()

    @property
    def proved(self) -> bool:
        return self is TRUE

    @property
    def refuted(self) -> bool:
        return self is FALSE

    def __and__(self, other: Cond) -> Cond:
        return all_of([self, other])

    def __or__(self, other: Cond) -> Cond:
        return any_of([self, other])

    def __invert__(self) -> Cond:
        if self.op == "all":
            return any_of(~arg for arg in self.args)
        if self.op == "any":
            return all_of(~arg for arg in self.args)
        if self.op == "nonnegative":
            return Cond("nonnegative", -self.args[0] - 1)
        return Cond(_OPPOSITE[self.op], *self.args)

    def __bool__(self) -> bool:
        raise TypeError(f"the condition {self} has no truth value: ask for .proved or .refuted")

    def __repr__(self) -> str:
        return show(self)


TRUE = Cond("all")
FALSE = Cond("any")


def truth(value: bool) -> Cond:
    return TRUE if value else FALSE


def all_of(conds: Iterable[Cond]) -> Cond:
    return _join("all", conds, FALSE)


def any_of(conds: Iterable[Cond]) -> Cond:
    return _join("any", conds, TRUE)


def _join(op: str, conds: Iterable[Cond], absorbing: Cond) -> Cond:
    parts = {part for cond in conds for part in (cond.args if cond.op == op else [cond])}
    if absorbing in parts or any(part.op not in ("all", "any") and ~part in parts for part in parts):
        return absorbing
    return parts.pop() if len(parts) == 1 else Cond(op, *sorted(parts, key=lambda part: part.order))
