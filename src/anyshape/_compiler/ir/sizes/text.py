"""Scalar expressions as formulas: what users read, and what a manifest holds (`_format/formulas.py`)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from anyshape._compiler.ir.sizes.terms import Atom, Symbol, Term

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.size import Size

_INFIX = {
    "floordiv": "//",
    "real_add": " + ",
    "real_sub": " - ",
    "real_mul": "*",
    "real_div": "/",
    "real_pow": "**",
    "real_lt": " < ",
    "real_le": " <= ",
    "real_eq": " == ",
    "real_ne": " != ",
    "all": " and ",
    "any": " or ",
}
_RELATIONS = {"nonnegative": (">=", "<="), "zero": ("==", "=="), "nonzero": ("!=", "!=")}
_show_term: ContextVar[Callable[[Term], str] | None] = ContextVar("show_term", default=None)


@contextmanager
def abbreviated(shorten: Callable[[str], str]) -> Iterator[None]:
    """Has each term shown once, and through `shorten`. In full, text is exponentially long where terms are shared."""
    known: dict[int, tuple[Term, str]] = {}

    def show_once(term: Term) -> str:
        if id(term) not in known:
            known[id(term)] = term, shorten(_in_full(term))
        return known[id(term)][1]

    token = _show_term.set(show_once)
    try:
        yield
    finally:
        _show_term.reset(token)


def show(expr: Size | Term | Symbol | float) -> str:
    show_term = _show_term.get()
    return show_term(expr) if show_term and isinstance(expr, Term) else _in_full(expr)


def _in_full(expr: Size | Term | Symbol | float) -> str:
    if isinstance(expr, float | Symbol):
        return repr(expr)
    if not isinstance(expr, Term):
        return _polynomial(expr)
    if not expr.args:
        return "true" if expr.op == "all" else "false"
    if expr.op in ("constant", "symbol", "to_real"):
        return show(expr.args[0])
    if expr.op in _RELATIONS:
        return _relation(expr.args[0], *_RELATIONS[expr.op])
    if expr.op in ("all", "any"):
        return _INFIX[expr.op].join(f"({show(arg)})" if arg.op in ("all", "any") else show(arg) for arg in expr.args)
    if expr.op in _INFIX:
        return _INFIX[expr.op].join(_operand(show(arg)) for arg in expr.args)
    name = "int" if expr.op == "to_int" else expr.op.removeprefix("real_")
    return f"{name}({', '.join(map(show, expr.args))})"


def _operand(text: str) -> str:
    return text if text.replace(".", "").replace("_", "").isalnum() else f"({text})"


def _relation(difference: Size, forward: str, backward: str) -> str:
    if (remainder := _remainder(difference - difference.offset)) is not None:
        return f"{remainder} {forward} {-difference.offset}"
    positive = type(difference)({monomial: c for monomial, c in difference.terms if monomial and c > 0})
    if positive == 0:
        return f"{difference.offset - difference} {backward} {difference.offset}"
    return f"{positive} {forward} {positive - difference}"


def _remainder(size: Size) -> str | None:
    for factor in size.factors:
        if isinstance(factor, Atom) and factor.op == "floordiv":
            numerator, divisor = factor.args
            if size.split(factor) == (-divisor, numerator):
                return f"{_operand(show(numerator))}%{_operand(show(divisor))}"
    return None


def _polynomial(size: Size) -> str:
    if (remainder := _remainder(size)) is not None:
        return remainder
    text = ""
    for monomial, coefficient in sorted(size.terms, key=lambda term: term[1] < 0):
        alone = len(monomial) == 1 and abs(coefficient) == 1 and (coefficient > 0 or text)
        factors = [
            f"({show(factor)})" if isinstance(factor, Atom) and factor.op == "floordiv" and not alone else show(factor)
            for factor in monomial
        ]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        sign = (" - " if coefficient < 0 else " + ") if text else "-" if coefficient < 0 else ""
        text += sign + "*".join(factors)
    return text or "0"
