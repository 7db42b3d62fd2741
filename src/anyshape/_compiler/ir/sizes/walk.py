"""The one walk over scalar expressions. It imports none of their constructors, so the prover can use it too."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

from anyshape._compiler.ir.sizes.terms import Atom, Symbol, Term
from anyshape._format.formulas import Operations

if TYPE_CHECKING:
    from anyshape._compiler.ir.sizes.interpret import Expr


class Interpreter:
    """Maps expressions into another domain, each distinct part once.

    `operations` has a function for `int`, `float`, `add`, `mul`, and each `op` of an `Atom`, `Real` or `Cond`: see
    `ON_NUMBERS` for the full list.
    """

    def __init__(self, operations: Operations, symbol: Callable[[Symbol], Any]) -> None:
        self._operations, self._symbol = operations, symbol
        self._done: dict[Expr | Atom | Symbol, Any] = {}

    def __call__(self, expr: Expr | Atom | Symbol) -> Any:
        if expr not in self._done:
            self._done[expr] = self.visit(expr)
        return self._done[expr]

    def visit(self, expr: Expr | Atom | Symbol) -> Any:
        operations = self._operations
        if isinstance(expr, Symbol):
            return self._symbol(expr)
        if not isinstance(expr, Term):
            terms = []
            for monomial, coefficient in expr.terms or [((), 0)]:
                scale = [] if coefficient == 1 and monomial else [operations["int"](coefficient)]
                terms.append(reduce(operations["mul"], scale + [self(factor) for factor in monomial]))
            return reduce(operations["add"], terms)
        if expr.op == "constant":
            return operations["float"](expr.args[0])
        if expr.op == "symbol":
            return self(expr.args[0])
        return operations[expr.op](*map(self, expr.args))
