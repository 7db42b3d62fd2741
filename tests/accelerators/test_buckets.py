import itertools
from collections import Counter

import numpy as np
import pytest

from accelerators.graphs import SAMPLES, assert_padded_run_agrees, assert_run_agrees, program_of, weights
from anyshape import CompileError
from anyshape._compiler.ir.graph import Source, as_shape, evaluate_program, ops, verify
from anyshape._compiler.passes.buckets import bucketed, fix_shapes, plan_buckets
from anyshape._compiler.passes.buckets.search import least_waste


@pytest.mark.parametrize("name", SAMPLES)
def test_padding_never_reaches_a_result(name):
    sample = SAMPLES[name]
    bucket = {symbol: symbol.high for symbol in sample.program.sizes}
    fixed = fix_shapes(sample.program, bucket)
    verify(fixed, "padding")
    assert not any(value.type.symbols for node in fixed.graph.walk() for value in node.outputs)
    assert_padded_run_agrees(sample, fixed, lambda arguments: evaluate_program(fixed, arguments))


@pytest.mark.parametrize("name", SAMPLES)
def test_dispatcher_gives_the_unpadded_results_inside_and_beyond_the_buckets(name):
    sample = SAMPLES[name]
    sizes = sample.program.sizes
    program = bucketed(sample.program, [{x.name: x.low for x in sizes}, {x.name: x.high - 1 for x in sizes}])
    verify(program, "bucketing")
    assert not program.notes["buckets"]["covers_bounds"]
    assert_run_agrees(sample, lambda arguments: evaluate_program(program, arguments))


def linear(**bounds):
    return program_of(lambda b, x: [b.matmul(x, weights(b, 4, 4))], "b s 4", **bounds)


def test_a_grid_is_every_combination_cheapest_first():
    notes = plan_buckets(linear(b=(1, 8), s=(1, 64)), {"b": [8, 1], "s": [64, 16]}).notes
    assert [(x["b"], x["s"]) for x in notes["sizes"]] == [(1, 16), (1, 64), (8, 16), (8, 64)]
    assert notes["covers_bounds"]


def test_a_sample_gives_the_buckets_that_waste_least_and_the_waste():
    shapes = [{"b": 1, "s": s} for s in [8] * 10 + [10] * 10 + [60, 64]]
    notes = plan_buckets(linear(b=(1, 8), s=(1, None)), {"sample": shapes, "count": 2}).notes
    assert notes["sizes"] == [{"b": 1, "s": 10}, {"b": 1, "s": 64}]
    assert notes["waste"] == pytest.approx(24 / 328, abs=1e-4)


def test_buckets_need_not_include_the_corner_that_no_call_is_near():
    sample = Counter({(1, 500): 5, (1, 400): 1, (64, 10): 5, (60, 12): 1})
    assert sorted(least_waste(sample, 2, lambda p: p[0] * p[1])) == [(1, 500), (64, 12)]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 20])
def test_the_choice_over_one_size_is_the_best_possible(count):
    sample = Counter((int(n),) for n in np.random.default_rng(count).integers(1, 14, 40))

    def total(corners):
        return sum(calls * min(c for c in corners if c >= point)[0] ** 2 for point, calls in sample.items())

    others = itertools.combinations(sorted(sample)[:-1], min(count, len(sample)) - 1)
    assert total(least_waste(sample, count, lambda p: p[0] ** 2)) == min(total([*c, max(sample)]) for c in others)


def test_a_count_alone_covers_the_bounds():
    notes = plan_buckets(linear(b=(1, 8), s=(1, 512)), 3).notes
    assert len(notes["sizes"]) == 3
    assert notes["covers_bounds"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"s": [16], "t": [4]}, "unknown size 't'; the model's sizes are b, s"),
        ({"b": [2]}, "'s' has no upper bound"),
        ({"b": [9], "s": [4]}, "'b' must be a whole number from 1 to 8; got 9"),
        ({"s": [2.5]}, "got 2.5"),
        ({"s": []}, "from 1 to 64 of them"),
        ([], "from 1 to 64 of them"),
        ([16, 32], "expected sizes by name"),
        ("s=16", "expected sizes by name"),
        ({"sample": [{"s": 3}]}, "a sample is given as"),
        ({"sample": [], "count": 2}, "a sample is given as"),
        ({"sample": [{"s": 3}], "count": 0}, "from 1 to 64 of them"),
    ],
)
def test_bad_requests(request_, message):
    with pytest.raises(CompileError, match=message):
        plan_buckets(linear(b=(1, 8), s=(1, None)), request_)


def test_a_size_without_a_bound_is_refused_by_op_and_line():
    def count_up(b, x):
        b.source = Source("model.py:7")
        return [b.iota(abs(b.item(b.reduce("add", x, [0]))))]

    with pytest.raises(CompileError, match=r"cannot give Iota a fixed shape: .* no upper bound \(at model.py:7\)"):
        bucketed(program_of(count_up, "i64: n", n=(1, 4)), 1)


def test_a_window_that_varies_is_refused():
    none = as_shape([0])
    program = program_of(lambda b, x, w: [b.emit(ops.Conv((1,), (1,), none, none), x, w)], "1 1 9", "1 1 k", k=(1, 4))
    with pytest.raises(CompileError, match="cannot give Conv a fixed shape: the size of its window varies"):
        bucketed(program, 1)
