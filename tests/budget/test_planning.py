"""The parts of the search that need no build."""

import itertools
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from anyshape._comparing import relative_rms_error
from anyshape._compiler.budget.margin import expected_worst
from anyshape._compiler.budget.planning import Option, fastest_within, predicted_error, predicted_seconds
from anyshape._compiler.budget.running import Sample
from anyshape._compiler.budget.search import Search
from anyshape._compiler.ir.graph import Quantization

INT16, INT8 = Quantization.w16a16, Quantization.w8a8


def menu(seconds, error):
    return {None: Option(seconds, 0), INT16: Option(seconds / 1.6, error / 35), INT8: Option(seconds / 2.5, error)}


def test_the_budget_goes_to_the_layer_that_saves_most_for_its_error():
    menus = [menu(1, 0.01), menu(4, 0.01), menu(4, 0.05)]
    assert fastest_within(menus, 0.011) == (INT16, INT8, INT16)
    assert fastest_within(menus, 0) == (None, None, None)
    assert fastest_within(menus, 1) == (INT8, INT8, INT8)


def test_a_precision_that_is_slower_or_gives_nan_is_never_planned():
    menus = [{None: Option(1, 0), INT16: Option(1.1, 1e-9), INT8: Option(0.5, math.inf)}]
    assert fastest_within(menus, 0.5) == (None,)


@pytest.mark.parametrize("seed", range(5))
def test_plans_are_within_the_budget_and_near_the_best(seed):
    draw = random.Random(seed)
    menus = [menu(draw.uniform(1, 3), draw.lognormvariate(-5, 1)) for _ in range(7)]
    plan = fastest_within(menus, 0.01)
    allowed = [x for x in itertools.product(*menus) if predicted_error(menus, x) <= 0.01]
    assert plan in allowed
    assert predicted_seconds(menus, plan) <= 1.05 * min(predicted_seconds(menus, x) for x in allowed)


def test_the_margin_grows_with_the_spread_and_shrinks_with_more_samples():
    steady, spread = [1.0] * 8, [0.1, 1.0] * 4
    assert 1 < expected_worst(steady, 100) < expected_worst(steady, 1) < expected_worst(steady, 0)
    assert expected_worst(spread, 8) > expected_worst(steady, 8)
    assert expected_worst([0.1, math.inf], 8) == math.inf


@pytest.mark.parametrize("beside", [0, np.nan, -np.inf, -1e9, np.finfo(np.float32).min])
def test_fills_and_nan_hide_no_error(beside):
    assert relative_rms_error(np.float32([3, 4.5, beside]), np.float32([3, 4, beside])) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("got", "wanted"), [([np.nan, 1.0], [2.0, 1.0]), ([1e-9], [0.0]), ([1.0], [1.0, 1.0]), ([1000, 2], [1000, 3])]
)
def test_a_new_nan_a_shape_or_an_integer_that_differs_is_beyond_any_tolerance(got, wanted):
    assert relative_rms_error(np.array(got), np.array(wanted)) == math.inf


class LikeLayer:
    name, region = "matmul", None


def test_one_outstanding_call_shows_which_of_many_like_layers_is_to_blame():
    """The typical call is so long that layers must share runs, and the culprit hardly shows in it."""
    layers = [LikeLayer() for _ in range(60)]
    culprit = layers[17]
    typical, short = (Sample([np.ones(rows)], [np.ones(1)], rows * 1e-3, rows > 1) for rows in (30, 1))

    def errors(chosen, episodes):
        return [
            math.hypot(*(0.05 if layer is culprit and sample is short else 2e-4 for layer in chosen))
            for (sample,) in episodes
        ]

    probe = SimpleNamespace(errors=errors, arms=lambda layer: [INT16], extend=lambda arms: None)
    search = Search(probe, {layer: {None: 1, INT16: 0.6} for layer in layers}, [(typical,), (short,)], seconds=0.1)
    assert set(layers) - set(search.run(0.01).precisions) == {culprit}
