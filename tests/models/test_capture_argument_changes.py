"""A change to a list, dict or cache among the arguments reaches the caller, or is refused."""

import copy
from dataclasses import dataclass

import pytest
import torch

import anyshape
from anyshape import CompileError, InputError
from models.calling import compiled_for

FLOATS = torch.tensor([0.5, -1.0, 2.0, 0.25])


def remembers(x, cache):
    cache["total"] = cache["total"] + x  # here
    return x * 2


def consumes(x, cache):
    return x + cache["queue"].pop()  # here


@pytest.mark.parametrize("model", [remembers, consumes])
def test_a_change_to_an_arguments_container_is_not_lost(model):
    example = FLOATS, {"total": FLOATS * 2, "queue": [FLOATS * 3]}
    with pytest.raises(CompileError, match=r"(?s)changes the \w+ in its argument 'cache'.*# here"):
        compiled_for(model, *example)

    def returning(x, cache):
        return model(x, cache), cache

    ours, theirs = copy.deepcopy(example), copy.deepcopy(example)
    torch.testing.assert_close(compiled_for(returning, *example)(*ours), returning(*theirs))


def updates_an_item(x, state):
    state["layers"][0] = state["layers"][0] + x
    return state["layers"][0]


def updates_on_some_calls(x, state):
    if x.sum() > 0:
        state["layers"] = [state["layers"][0] * 2]
    return x, {"state": state}


def reorders(x, state):
    state["layers"] = state.pop("layers")
    return state


@pytest.mark.parametrize("model", [updates_an_item, updates_on_some_calls, reorders])
def test_a_returned_change_reaches_the_callers_container(model, tmp_path):
    ours, theirs = ({"layers": [FLOATS.clone()], "gain": 2} for _ in range(2))
    anyshape.compile(model, (FLOATS, ours)).save(tmp_path / "model.ash")
    compiled = anyshape.load(tmp_path / "model.ash")
    for x in (FLOATS.abs(), -FLOATS.abs(), FLOATS.abs()):
        torch.testing.assert_close(compiled(x, state=ours), model(x, theirs))
        torch.testing.assert_close(ours, theirs)
        assert list(ours) == list(theirs)
        if model is reorders:
            break


def test_the_items_that_a_model_leaves_alone_stay_the_callers():
    def model(x, state):
        state["total"] += x
        state["last"] = x * 2
        return state

    total = torch.zeros_like(FLOATS)
    state = {"total": total, "last": FLOATS * 1}
    compiled = anyshape.compile(model, (FLOATS, state))
    for _ in range(2):
        compiled(FLOATS, state)
    torch.testing.assert_close([total, state["last"]], [FLOATS * 2] * 2)


def test_a_changed_container_may_not_be_passed_twice():
    def model(a, b):
        a[0] = a[0] + 1
        return a, b[0] * 2

    compiled, both = anyshape.compile(model, ([FLOATS * 1], [FLOATS * 2])), [FLOATS]
    with pytest.raises(InputError, match="input 'a': the model changes a list that is passed twice"):
        compiled(both, both)


def test_an_attribute_of_an_argument_that_is_no_field_may_not_change():
    @dataclass
    class Stream:
        total: torch.Tensor

        def __post_init__(self):
            self.step = 0

    def model(stream):
        stream.step += 1  # here
        return stream

    with pytest.raises(CompileError, match=r"(?s)changes the Stream in its argument 'stream'.*# here"):
        compiled_for(model, Stream(FLOATS))


def test_a_change_must_be_in_one_place_of_the_results():
    def model(x, state):
        state[0] = state[0] + x  # here
        return (state[0], None) if x.sum() > 0 else (None, state[0])

    with pytest.raises(CompileError, match=r"(?s)changes the list in its argument 'state'.*# here"):
        compiled_for(model, FLOATS, [FLOATS * 2])


def test_a_changed_argument_beside_a_tied_one_is_refused():
    def model(past, totals):
        totals[0] = totals[0] + 1
        return past * 2, totals

    with pytest.raises(CompileError, match="also changes its argument 'totals'"):
        anyshape.compile(model, (torch.ones(2), [torch.ones(2)]), shapes=["2", "2"], state={"past": 0})


@pytest.mark.parametrize("past", [0, 3])
def test_a_cache_of_transformers_grows_as_in_eager(past):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2
    )
    llama, ours, ids = transformers.LlamaModel(config).eval(), transformers.DynamicCache(), torch.randint(50, (1, 3))
    with torch.no_grad():
        if past:
            llama(ids, past_key_values=ours)
        theirs = copy.deepcopy(ours)
        compiled = anyshape.compile(llama, (ids[:, :2],), kwargs={"past_key_values": ours})
        for _ in range(3 if past else 1):
            got, wanted = compiled(ids, past_key_values=ours), llama(ids, past_key_values=theirs)
            torch.testing.assert_close(got.last_hidden_state, wanted.last_hidden_state)
    torch.testing.assert_close([(x.keys, x.values) for x in ours.layers], [(x.keys, x.values) for x in theirs.layers])
