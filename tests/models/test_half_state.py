"""`state_dtype="float16"`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional

import anyshape
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.passes import half_state

ROWS = {"shapes": ["s 4", "p 4"], "bounds": {"p": (0, None)}, "state": {"past": 1}, "state_dtype": "float16"}
EXAMPLE = torch.ones(2, 4), torch.ones(3, 4)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def in_calls(model, x, lengths):
    model.reset()
    return torch.cat([model(part) for part in x.split(lengths)])


def stored_types(model):
    return [state.dtype for state in model._manifest.states if state.growing_axis is not None]


def history(new, past):
    both = torch.cat([past, new])
    return both * 1, both


@pytest.fixture(scope="module")
def recorder():
    return anyshape.compile(history, EXAMPLE, **ROWS)


def test_entries_are_rounded_to_the_nearest_half(recorder):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ordered = np.unique(halves[np.isfinite(halves)])
    ties, edges = (ordered[1:] + ordered[:-1]) / 2, np.float32([65519, 1e-30])
    x = np.concatenate([halves, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    x = x.reshape(-1, 4)
    recorder.reset()
    got, want = recorder(x), x.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got), np.signbit(want))
    ((length, data),) = recorder._session.read_states()[1]
    assert length == len(x)
    np.testing.assert_array_equal(np.frombuffer(data, np.float16).reshape(x.shape), want)


@pytest.mark.parametrize("large", [65520, -1e30])
def test_an_entry_beyond_the_range_is_refused_and_leaves_the_state(recorder, large):
    recorder.reset()
    recorder(torch.ones(2, 4))
    with pytest.raises(anyshape.InputError, match="state 'past': a new entry is beyond 65504"):
        recorder(torch.tensor([[0, float("inf"), float("nan"), large]]))
    assert recorder(torch.zeros(1, 4))[:, 0].tolist() == [1, 1, 0]


def test_copies_and_pickles_keep_the_state(recorder):
    recorder.reset()
    recorder(noise(3, 4))
    copies = [copy.deepcopy(recorder), pickle.loads(pickle.dumps(recorder))]
    want = recorder(torch.ones(1, 4))
    assert all(torch.equal(other(torch.ones(1, 4)), want) for other in copies)


class Decoder(torch.nn.Module):
    """Two layers, whose caches are None at first."""

    def __init__(self, window=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(48, 5 * 16) for _ in range(2))
        self.keys, self.values, self.window = [None, None], [None, None], window

    def forward(self, x):
        for n, layer in enumerate(self.layers):
            q, k, v = layer(x).view(1, -1, 5, 16).transpose(1, 2).split([3, 1, 1], 1)
            if self.keys[n] is not None:
                k, v = torch.cat([self.keys[n], k], 2), torch.cat([self.values[n], v], 2)
            age = torch.arange(k.shape[2] - len(x), k.shape[2])[:, None] - torch.arange(k.shape[2])
            seen = (age >= 0) & (age <= self.window) if self.window else age >= 0
            self.keys[n], self.values[n] = (k[:, :, -self.window :], v[:, :, -self.window :]) if self.window else (k, v)
            x = x + functional.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True).transpose(1, 2).view(-1, 48)
        return x


def test_attention_reads_the_cache_as_it_is_stored():
    model, x = anyshape.compile(Decoder(), (noise(5, 48),), shapes=["s 48"], state_dtype="float16"), noise(700, 48)
    assert stored_types(model) == ["u16"] * 4
    whole = in_calls(model, x, [700])
    with torch.no_grad():
        assert 1e-6 < (whole - Decoder()(x)).norm() / whole.norm() < 1e-3
    assert torch.equal(in_calls(model, x, [1, 2, 130, 564, 1, 1, 1]), whole)
    nodes = model._manifest.notes["graph"]
    types = {number: type for node in nodes for number, type in node["outputs"]}
    attentions = [node for node in nodes if node["op"].startswith("Attention")]
    assert attentions and all(types[number].startswith("u16") for node in attentions for number in node["inputs"][1:3])


def test_a_sliding_window():
    model, x = anyshape.compile(Decoder(8), (noise(5, 48),), shapes=["s 48"], state_dtype="float16"), noise(40, 48)
    assert stored_types(model) == ["u16"] * 4
    torch.testing.assert_close(in_calls(model, x, [1, 2, 30, 1, 6]), in_calls(model, x, [40]), rtol=0, atol=1e-5)


def test_other_readers_of_new_entries_see_them_rounded_too():
    def running_maximum(new, past):
        new = new * 3
        earlier = torch.cat([torch.full((1, 4), -torch.inf), past]).amax(0)
        return torch.maximum(new.cummax(0).values, earlier), torch.cat([past, new])

    model, x = anyshape.compile(running_maximum, EXAMPLE, **ROWS), noise(20, 4)
    assert torch.equal(in_calls(model, x, [20]), (x * 3).half().float().cummax(0).values)
    assert torch.equal(in_calls(model, x, [7, 1, 12]), in_calls(model, x, [20]))


def test_the_check_allows_for_rounding_that_the_model_magnifies():
    def differences(new, past):
        both = torch.cat([past, new + 100])
        return both - 100, both

    model = anyshape.compile(differences, (noise(2, 4), noise(3, 4)), **ROWS)
    assert model._manifest.notes["verification"]["compared"]
    assert 0.01 < (model(noise(50, 4)) - noise(50, 4)).abs().max() <= 1 / 32


def test_the_check_allows_for_no_more(monkeypatch):
    rounded = half_state.to_halves
    monkeypatch.setattr(half_state, "to_halves", lambda b, x: rounded(b, Builder.map(b, "mul", x, 1.02)))
    with pytest.raises(anyshape.CompileError, match="differs from"):
        anyshape.compile(history, (noise(2, 4), noise(3, 4)), **ROWS)


def running_sum(new, past):
    both = torch.cat([past, new.cumsum(0) + past[-1:].sum(0)])
    return both * 1, both


def decaying(new, past):
    both = torch.cat([past * 0.9, new])
    return both * 1, both


class LastAndAll(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(4))

    def forward(self, new, past):
        sums = new.cumsum(0) + self.last
        self.last.copy_(sums[-1])
        return sums * 1, torch.cat([past, sums])


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (history, {"state": None}, "state_dtype: this model has no float32 state that grows"),
        (history, {"state_dtype": "bfloat16"}, "state_dtype: got 'bfloat16', expected 'float16' or None"),
        (history, {"tolerance": 0.01}, "tolerance and state_dtype cannot be combined"),
        (running_sum, {}, "the entries of 'past' are computed from its earlier ones"),
        (decaying, {}, "the entries of 'past' are computed from its earlier ones"),
        (LastAndAll(), {}, "the entries of 'past' are also kept in a state of fixed shape"),
    ],
)
def test_refusals(model, changes, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(model, EXAMPLE, **ROWS | changes)
