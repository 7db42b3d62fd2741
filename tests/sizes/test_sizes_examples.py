"""The forms and proofs that the other stages count on."""

import pickle

import pytest

from anyshape._compiler.ir.sizes import (
    Facts,
    Symbol,
    ceil_div,
    eq,
    maximum,
    minimum,
    parse_bounds,
    parse_dims,
    real,
    select,
    size,
    to_int,
)
from anyshape._errors import CompileError

b, s, p = size(Symbol("b", 1)), size(Symbol("s", 1, 512)), size(Symbol("p", 0))
i = size(Symbol("i", 0, None, s - 1))


@pytest.mark.parametrize(
    ("expr", "form"),
    [
        (b * s * 384 // (b * 12), "32*s"),
        ((p + s) * 64 // (p + s), "64"),
        (p // 4 * 4 + p % 4, "p"),
        (p // 2 // 3, "p//6"),
        ((2 * p + 1) // 4, "p//2"),
        ((p * s + i) // s, "p"),
        ((p * s + i) % s, "i"),
        (minimum(s, 512), "s"),
        (maximum(b * s, s), "b*s"),
        (select(eq(p, 1), 1, p), "p"),
        (select(p > s, s, p), "min(p, s)"),
        (to_int(real(s) * 2.0), "2*s"),
        (to_int(real(s) / 4, "ceil"), "(s + 3)//4"),
        (p % 3, "p%3"),
        (select(eq(p % 4, 0), p, p + 4 - p % 4), "4*((p + 3)//4)"),
        ((p + select(eq(p % 2, 0), 1, 2) - 3) // 2 + 1, "(p + 1)//2"),
    ],
)
def test_normal_forms(expr, form):
    assert str(expr) == form


@pytest.mark.parametrize(
    "cond",
    [
        b * s >= s,
        p >= p % 3,
        p % b < b,
        ceil_div(p, 8) * 8 >= p,
        ceil_div(p, 8) * 8 - p < 8,
        (s - 1) // 2 + 1 <= s,
        minimum(p, s) <= maximum(p, 3),
        i < s,
        p * s + i < (p + 1) * s,
        ~eq(2 * p, 7),
    ],
)
def test_proved(cond):
    assert cond.proved


@pytest.mark.parametrize("cond", [p >= 1, b * s > s, eq(p % 2, 0), eq(to_int(real(s) / 49 * 49), s)])
def test_unknown(cond):
    assert not cond.proved
    assert not cond.refuted


@pytest.mark.parametrize(
    ("given", "claim"),
    [
        ([p >= 4], p // 2 >= 2),
        ([~eq(p, 0)], p * s >= s),
        ([eq(p, s)], p <= 512),
        ([p + s <= 100], p < 100),
        ([p <= s, s <= p], eq(p, s)),
    ],
)
def test_facts(given, claim):
    facts = Facts()
    for cond in given:
        assert not facts.prove(claim)
        facts = facts.assume(cond)
    assert facts.prove(claim)


@pytest.mark.parametrize("expr", [s, s > 1, real(s)])
def test_an_expression_has_no_truth_value(expr):
    with pytest.raises(TypeError, match="no truth value"):
        bool(expr)


def test_pickling_keeps_identity():
    cond = minimum(i, p) // 2 < to_int(real(s) * 0.3)
    assert pickle.loads(pickle.dumps(cond)) is cond


def test_notation():
    names = {"b": b, "s": s, "in": p}
    assert parse_dims("b 3 in + s 2*s", names.__getitem__) == (b, 3, p + s, 2 * s)
    with pytest.raises(CompileError, match="cannot read 's/2'"):
        parse_dims("b s/2", names.__getitem__)
    with pytest.raises(CompileError, match="'s' needs"):
        parse_bounds({"s": (4, 2)})


def test_the_length_of_a_convolution_in_doubles_is_a_quotient():
    n = size(Symbol("n", 1))
    assert to_int(real(n - 3) / 2 + 1) == to_int(1 + real(n - 3) / 2, "floor") == (n - 1) // 2
    assert to_int(real(n) / 3 - 2, "ceil") == (n + 2) // 3 - 2
    assert to_int(real(n) / 3 - 2).factor.op == to_int(real(n) / 3 + 0.3).factor.op == "to_int"
