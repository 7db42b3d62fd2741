"""A size's text is how a manifest stores it, so reading the text gives the size's value."""

import itertools

import pytest

from anyshape._compiler.ir.sizes import (
    REAL_FUNCTIONS,
    Symbol,
    evaluate,
    real,
    real_compare,
    real_function,
    real_select,
    select,
    size,
    to_int,
)
from anyshape._format.formulas import work_out
from sizes.expressions import AS_SIZES, Trees, build


def assert_reads_back(expr, symbols, values):
    for point in itertools.product(values, repeat=len(symbols)):
        named = {symbol.name: value for symbol, value in zip(symbols, point)}
        assert work_out(str(expr), named) == evaluate(expr, dict(zip(symbols, point))), (expr, named)


@pytest.mark.parametrize("names", [["a", "b", "c"], ["lambda", "min", "µ"], ["inf", "_0", "e5"]])
def test_integer_formulas_read_back(names):
    symbols, trees = [Symbol(name, None) for name in names], Trees(0, names)
    for _ in range(60):
        expr = build(trees.integer(3), AS_SIZES, dict(zip(names, map(size, symbols))))
        assert_reads_back(expr, symbols, [-7, 2, 13])


@pytest.mark.parametrize("name", REAL_FUNCTIONS)
def test_formulas_in_doubles_read_back(name):
    n = Symbol("n")
    others = [real(n) + 0.5] if name in ("add", "sub", "mul", "div", "pow", "fmod", "min", "max") else []
    value = real_function(name, real(n) * 0.7 + 1e-05, *others)
    assert_reads_back(to_int(value * 1e9), [n], [0, 1, 10])
    assert_reads_back(select(~real_compare("lt", value, 2.5), n, 7), [n], [0, 1, 10])
    assert_reads_back(to_int(real_select(size(n) > 3, value, float("inf"))), [n], [0, 10])


@pytest.mark.parametrize("text", ["m", "n +", "n.real", "open(n)", "[n]", "'n'", "n if n else 1", "max(n, key=n)"])
def test_anything_else_has_no_value(text):
    assert work_out(text, {"n": 1}) is None
