"""The algebra against Python's own arithmetic over whole small ranges, and against z3 over unbounded ones."""

import contextlib
import itertools
import math
import random

import numpy as np
import pytest
import z3

from anyshape._compiler.ir.sizes import (
    Facts,
    Symbol,
    evaluate,
    lower_bound,
    real,
    real_compare,
    real_function,
    size,
    substitute,
    to_int,
    upper_bound,
)
from sizes.expressions import AS_INTEGERS, AS_SIZES, AS_Z3, Trees, build, to_z3

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]


def small_symbols(rng):
    """Three symbols, of which the last may be limited by the first, and every value that they can take."""
    lows = [rng.choice([-3, 0, 0, 1, 1, 2]) for _ in range(3)]
    a, b = (Symbol(name, low, low + rng.randint(1, 6)) for name, low in zip("ab", lows))
    limited = rng.random() < 0.3
    c = Symbol("c", lows[2], lows[2] + 3, size(a) + 1 if limited else None)
    points = itertools.product(*(range(symbol.low, symbol.high + 1) for symbol in (a, b, c)))
    return (a, b, c), [point for point in points if not limited or point[2] <= point[0] + 1]


def as_size(tree, symbols):
    return build(tree, AS_SIZES, {symbol.name: size(symbol) for symbol in symbols})


def defined(trees, symbols, points):
    """Each point at which no divisor is 0, with the trees' values there."""
    for point in points:
        with contextlib.suppress(ZeroDivisionError):
            values = [build(tree, AS_INTEGERS, dict(zip("abc", point))) for tree in trees]
            yield dict(zip(symbols, point)), *values


@pytest.mark.parametrize("seed", SEEDS)
def test_sizes_and_their_bounds_at_every_point(seed):
    trees = Trees(seed)
    for _ in range(150):
        tree, (symbols, points) = trees.integer(3), small_symbols(trees.rng)
        expr = as_size(tree, symbols)
        low, high = lower_bound(expr), upper_bound(expr)
        for values, expected in defined([tree], symbols, points):
            assert evaluate(expr, values) == expected, (tree, expr, values)
            assert low <= expected <= high, (tree, expr, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_facts_at_every_point_where_they_hold(seed):
    trees = Trees(seed)
    for _ in range(100):
        given = [trees.condition(0), trees.condition(1), trees.condition(1), trees.integer(2)]
        symbols, points = small_symbols(trees.rng)
        first, second, claim, expr = (as_size(tree, symbols) for tree in given)
        facts = Facts().assume(first).assume(second)
        proved, simpler = facts.prove(claim), (facts.simplify(claim), facts.simplify(expr))
        for values, first_holds, second_holds, *expected in defined(given, symbols, points):
            if first_holds and second_holds:
                assert [evaluate(x, values) for x in simpler] == expected, (given, values)
                assert expected[0] or not proved, (given, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_substituting_numbers_is_evaluating(seed):
    trees = Trees(seed)
    for _ in range(100):
        tree, (symbols, points) = trees.integer(3), small_symbols(trees.rng)
        for values, expected in defined([tree], symbols, points[::17]):
            assert substitute(as_size(tree, symbols), values) == expected, (tree, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_unbounded_sizes_against_z3(seed):
    trees = Trees(seed, linear=True)
    symbols = Symbol("a", 1), Symbol("b", 0), Symbol("c", None)
    unknowns = {name: z3.Int(name) for name in "abc"}
    answers = []
    for _ in range(30):
        tree, assumed, claim = trees.integer(3), trees.condition(1), trees.condition(2)
        expr, expected = as_size(tree, symbols), build(tree, AS_Z3, unknowns)
        facts = Facts().assume(as_size(assumed, symbols))
        decided = to_z3(facts.simplify(as_size(claim, symbols))) == build(claim, AS_Z3, unknowns)
        holds = [to_z3(expr) == expected, z3.Implies(build(assumed, AS_Z3, unknowns), decided)]
        holds += [expected >= low for low in [lower_bound(expr)] if low != -math.inf]
        holds += [expected <= high for high in [upper_bound(expr)] if high != math.inf]
        solver = z3.Solver()
        solver.set("rlimit", 2_000_000)
        answers.append(solver.check(unknowns["a"] >= 1, unknowns["b"] >= 0, z3.Not(z3.And(holds))))
        assert answers[-1] != z3.sat, (tree, assumed, claim, solver.model())
    assert answers.count(z3.unsat) >= 25


@pytest.mark.parametrize("divisor", [2, 3, 8])
def test_a_select_on_a_remainder_at_every_point(divisor):
    trees = Trees(divisor)
    for slope, jump in itertools.product([-2, -1, 0, 1], [0, 1, divisor]):
        base, remainder = trees.integer(1), ("%", trees.integer(1), divisor)
        tree = "if", ("==", remainder, 0), base, ("+", base, ("+", ("*", remainder, slope), jump))
        symbols, points = small_symbols(trees.rng)
        for values, expected in defined([tree], symbols, points):
            assert evaluate(as_size(tree, symbols), values) == expected, (tree, values)


REAL_STEPS = [
    (lambda x, c: x + c,) * 2,
    (lambda x, c: c - x,) * 2,
    (lambda x, c: x * c,) * 2,
    (lambda x, c: x / c,) * 2,
    (lambda x, c: real_function("sqrt", real_function("abs", x)), lambda x, c: math.sqrt(abs(x))),
    (lambda x, c: real_function("single", x), lambda x, c: float(np.float32(x))),
    (lambda x, c: real_function("max", x, c), max),
    (lambda x, c: real_function("round", x), lambda x, c: float(round(x))),
]
ROUNDINGS = {"trunc": int, "floor": math.floor, "ceil": math.ceil, "round": round}


@pytest.mark.parametrize("seed", SEEDS)
def test_doubles_round_as_in_python(seed):
    rng = random.Random(seed)
    for _ in range(100):
        low = rng.choice([-20, 0, 1])
        n = Symbol("n", low, low + 60)
        expr, values = real(n), {value: float(value) for value in range(low, low + 61)}
        for symbolic, plain in rng.choices(REAL_STEPS, k=rng.randint(1, 3)):
            constant = rng.choice([0.1, 0.5, 0.7, 1.5, 2.0, 3.0, -2.0, 49.0])
            expr, values = symbolic(expr, constant), {value: plain(x, constant) for value, x in values.items()}
        rounding, limit = rng.choice(list(ROUNDINGS)), rng.choice([0.0, 2.5, 7.0])
        whole, below = to_int(expr, rounding), real_compare("lt", expr, limit)
        for value, expected in values.items():
            assert evaluate(expr, {n: value}) == expected, (expr, value)
            assert evaluate(below, {n: value}) == (expected < limit), (expr, limit, value)
            assert evaluate(whole, {n: value}) == ROUNDINGS[rounding](expected), (expr, rounding, value)
            assert lower_bound(whole) <= ROUNDINGS[rounding](expected) <= upper_bound(whole), (expr, rounding, value)
