"""Size expressions in C, computed once for each block that needs them and checked for overflow."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyshape._compiler.backend.codegen import functions
from anyshape._compiler.backend.codegen.writer import Writer, literal
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import REAL_FUNCTIONS, Atom, Cond, Expr, Interpreter, Real, Size, Symbol

_WORD = 2**63
_MOST_FLAT_TERMS = 3
# clang tries to vectorise a chain of `overflow |= ...` in time cubic in its length. An empty asm statement cuts it.
_LONGEST_CHAIN = 16
_COMPARISONS = {"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "ne": "{} != {}"}
_COMPARISONS |= {"not_lt": "!({} < {})", "not_le": "!({} <= {})"}


@dataclass(frozen=True)
class _Integer:
    """C text, and a bound on its magnitude. It has type `ash_wide` if that bound is beyond 64 bits."""

    text: str
    magnitude: int

    @property
    def wide(self) -> bool:
        return self.magnitude > _WORD


class Sizes(Interpreter):
    """Writes a variable for each expression. `unchecked` says that `overflow` may have been set since it was reset."""

    def __init__(self, writer: Writer) -> None:
        super().__init__(self._operations_in_c(), self._variable)
        self._writer = writer
        self._names: dict[Symbol, str] = {}
        self._narrowings = 0
        self.unchecked = False

    def name(self, symbol: Symbol) -> str:
        if symbol not in self._names:
            stem = re.sub("[^A-Za-z0-9]", "", symbol.name)[:16]
            self._names[symbol] = self._writer.fresh(f"size_{stem}_").removesuffix("_0")
        return self._names[symbol]

    def declare(self, symbol: Symbol, value: str) -> None:
        variable = self._writer.declaration("double" if symbol.real else "int64_t", self.name(symbol))
        self._writer.line(f"{variable} = {value};")

    def text(self, expr: Expr) -> str:
        """A name or a literal: an int64_t, a double or a truth value."""
        if not isinstance(expr, Size):
            return str(self(expr))
        if (expr, DType.i64) not in self._writer.known:
            value = self(expr)
            narrow = self._writer.define("const int64_t", "s", self._narrow(value).text) if value.wide else value.text
            self._writer.known[expr, DType.i64] = narrow
        return str(self._writer.known[expr, DType.i64])

    def __call__(self, expr: Expr | Atom | Symbol) -> Any:
        writer = self._writer
        if expr not in writer.known:
            value = self.visit(expr)
            text = value.text if isinstance(value, _Integer) else value
            if " " in text and isinstance(value, _Integer):
                type = "ash_wide" if value.wide else "int64_t"
                value = _Integer(writer.define(f"const {type}", "s", text), value.magnitude)
            elif " " in text:
                value = writer.define("const int" if isinstance(expr, Cond) else "const double", "s", text)
            writer.known[expr] = value
        return writer.known[expr]

    def visit(self, expr: Expr | Atom | Symbol) -> Any:
        """A long polynomial is nested by Horner's rule. It is mostly a product of sums, so the parts then repeat."""
        if not isinstance(expr, Size) or len(expr.terms) <= _MOST_FLAT_TERMS:
            return super().visit(expr)
        coefficients = [coefficient for _, coefficient in expr.terms]
        content = math.gcd(*coefficients) * (1 if coefficients[0] > 0 else -1)
        if content != 1:
            primitive = Size({monomial: coefficient // content for monomial, coefficient in expr.terms})
            return self._multiply(_constant(content), self(primitive))
        counts = Counter(factor for monomial, _ in expr.terms for factor in dict.fromkeys(monomial))
        [(factor, count)] = counts.most_common(1)
        if count == 1:
            return super().visit(expr)
        slope, rest = expr.split(factor)
        product = self._multiply(self(factor), self(slope))
        return product if rest == 0 else _add(product, self(rest))

    def _variable(self, symbol: Symbol) -> _Integer | str:
        if symbol.real:
            return self.name(symbol)
        ends = [_WORD if end is None else min(abs(end), _WORD) for end in (symbol.low, symbol.high)]
        return _Integer(self.name(symbol), max(ends))

    def _narrow(self, value: _Integer) -> _Integer:
        if not value.wide:
            return value
        self.unchecked = True
        self._narrowings += 1
        if self._narrowings % _LONGEST_CHAIN == 0:
            self._writer.line('__asm__("" : "+r"(overflow));')
        return _Integer(f"ash_narrow({value.text}, &overflow)", _WORD)

    def _multiply(self, a: _Integer, b: _Integer) -> _Integer:
        if a.magnitude * b.magnitude >= 2**120:
            a, b = self._narrow(a), self._narrow(b)
        product = _arithmetic(a, "*", b, a.magnitude * b.magnitude)
        return self._narrow(product) if product.magnitude >= 2**120 else product

    def _floor_divide(self, a: _Integer, b: _Integer) -> _Integer:
        a, b = self._narrow(a), self._narrow(b)
        return _Integer(f"ash_floor_divide({a.text}, {b.text})", a.magnitude)

    def _truncate(self, value: str) -> _Integer:
        self.unchecked = True
        return _Integer(f"ash_truncate({value}, &overflow)", _WORD)

    def _operations_in_c(self) -> dict[str, Callable[..., Any]]:
        def either(template: str, *values: Any) -> _Integer:
            a, b = values[-2:]
            return _Integer(template.format(*values[:-2], a.text, b.text), max(a.magnitude, b.magnitude))

        return {
            "int": _constant,
            "float": lambda value: literal(value, DType.f64),
            "add": _add,
            "mul": self._multiply,
            "floordiv": self._floor_divide,
            "min": partial(either, "ASH_LESSER({}, {})"),
            "max": partial(either, "ASH_GREATER({}, {})"),
            "select": partial(either, "({} ? {} : {})"),
            "to_int": self._truncate,
            "to_real": lambda a: f"(double) {self._narrow(a).text}",
            "real_select": "{} ? {} : {}".format,
            **{f"real_{name}": partial(_real_function, name) for name in REAL_FUNCTIONS},
            **{f"real_{name}": template.format for name, template in _COMPARISONS.items()},
            "nonnegative": lambda a: f"{a.text} >= 0",
            "zero": lambda a: f"{a.text} == 0",
            "nonzero": lambda a: f"{a.text} != 0",
            "all": lambda *conds: " && ".join(conds) or "1",
            "any": lambda *conds: " || ".join(conds) or "0",
        }


def _constant(value: int) -> _Integer:
    if -_WORD <= value < _WORD:
        return _Integer(literal(value, DType.i64), abs(value))
    high, low = divmod(max(min(value, 2**120), -(2**120)), 2**62)
    return _Integer(f"((ash_wide){high} * {2**62} + {low})", abs(value) + 1)


def _add(a: _Integer, b: _Integer) -> _Integer:
    return _arithmetic(a, "+", b, a.magnitude + b.magnitude)


def _arithmetic(a: _Integer, operator: str, b: _Integer, magnitude: int) -> _Integer:
    """Products are written before sums, so no brackets are needed."""
    if magnitude < _WORD:
        return _Integer(f"{a.text} {operator} {b.text}", magnitude)
    left = a.text if a.wide or b.wide else f"(ash_wide)({a.text})" if " " in a.text else f"(ash_wide){a.text}"
    return _Integer(f"{left} {operator} {b.text}", max(magnitude, _WORD + 1))


def _real_function(name: str, *operands: str) -> str:
    if name == "single":
        return f"(float) {operands[0]}"
    return functions.call("rem" if name == "fmod" else name, DType.f64, DType.f64, *operands)


def c_type_of(expr: Expr) -> str:
    return "double" if isinstance(expr, Real) else "int64_t"
