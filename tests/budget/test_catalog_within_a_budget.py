"""Models of every form keep to a tolerance at sizes and values that the compiler has not seen."""

import copy

import pytest
import torch
from torch.utils import _pytree as pytree

import anyshape
from anyshape._comparing import as_array, relative_rms_error
from anyshape._compiler.budget.costs import CostModel
from anyshape._compiler.budget.planning import INT8, INT16
from models.catalog import CASES, ZOO, load

TOLERANCE = 0.02
REFUSED = {"argument_list_of_any_length": "a list of any length as an argument"}


def as_if_integers_always_paid(costs, layer, calls):
    """These models are too small to gain anything."""
    shares = {None: 1, INT16: 0.6} | ({} if layer.is_attention else {INT8: 0.4})
    return {precision: share * (1 + layer.weights) for precision, share in shares.items()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:tolerance")
@pytest.mark.parametrize("name", [name for name in CASES + ZOO if name not in REFUSED])
def test_unseen_calls_stay_within(name, monkeypatch):
    case = load(name)
    if not any(weight.ndim > 1 for weight in case.model.parameters()):
        pytest.skip("it has no layers")
    monkeypatch.setattr(CostModel, "options", as_if_integers_always_paid)
    model = case.compile(tolerance=TOLERANCE)
    source = load(name).model
    for arguments in case.inputs:
        with torch.no_grad():
            sides = [pytree.tree_leaves(run(*copy.deepcopy(arguments))) for run in (model, source)]
        for got, wanted in zip(*sides, strict=True):
            if not isinstance(wanted, str | None):
                assert relative_rms_error(as_array(got), as_array(wanted)) <= TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_measured_is_refused_by_name(name):
    with pytest.raises(anyshape.CompileError, match=REFUSED[name]):
        load(name).compile(tolerance=TOLERANCE)
