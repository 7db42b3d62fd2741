"""Each kind of cache of transformers, as an argument and as a result."""

import copy

import pytest
import torch
import transformers

import anyshape
from anyshape import InputError
from anyshape._format.containers import CONTAINERS
from models.evaluated import traced

SMALL = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "pad_token_id": 0}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
CONFIGS = {
    "mistral": SMALL | HEADS | {"sliding_window": 4},
    "gemma2": SMALL | HEADS | {"sliding_window": 4},
    "mamba": SMALL | {"state_size": 4},
    "lfm2": SMALL | HEADS | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")


def decoder(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name], initializer_range=0.3)
    model = transformers.AutoModel.from_config(config, trust_remote_code=False).eval().requires_grad_(False)
    keyword = "cache_params" if name == "mamba" else "past_key_values"

    def step(ids, cache=None):
        result = model(input_ids=ids, use_cache=True, **{keyword: cache})
        return result.last_hidden_state, result[keyword]

    return step


def tokens(batch, length):
    return torch.randint(1, 50, (batch, length))


def assert_same(got, wanted):
    torch.testing.assert_close(CONTAINERS.leaves(got), CONTAINERS.leaves(wanted), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("gemma2", ["b s", "b 1 p 8"]),
        ("lfm2", None),
        pytest.param("mistral", None, marks=slow),
        pytest.param("mamba", None, marks=slow),
    ],
)
def test_the_cache_that_one_call_returns_serves_the_next(name, shapes):
    step, ids = decoder(name), tokens(2, 6)
    first = traced(step, (ids,), ["b s"])
    later = traced(step, (tokens(2, 1), step(ids)[1]), shapes)
    for batch, lengths in [(1, (2, 1, 1, 1, 1)), (3, (9, 1, 1 if name == "mamba" else 5, 1))]:
        ours = theirs = None
        for length in lengths:
            ids = tokens(batch, length)
            got, wanted = first(ids) if ours is None else later(ids, ours), step(ids, theirs)
            assert_same(got, wanted)
            ours, theirs = got[1], wanted[1]


@pytest.mark.parametrize("name", ["mistral", pytest.param("lfm2", marks=slow)])
def test_the_callers_own_cache_moves_on_as_in_eager(name):
    step = decoder(name)
    compiled = anyshape.compile(step, (tokens(2, 1), step(tokens(2, 2))[1]))
    theirs = step(tokens(1, 1))[1]
    ours = copy.deepcopy(theirs)
    for call in (compiled, compiled, step, compiled, compiled, step):
        ids = tokens(1, 1)
        assert_same(call(ids, ours), step(ids, theirs))
        assert_same(ours, theirs)
    assert [int(x.get_seq_length()) for x in ours.layers] == [7, 7]
    if name == "mistral":
        ours.layers[1].sliding_window = 5
        with pytest.raises(InputError, match=r"'cache.layers\[1\].sliding_window': got 5, but .* compiled for 4"):
            compiled(ids, ours)
        with pytest.raises(InputError, match="got a value of type tuple, expected a DynamicCache"):
            compiled(ids, tuple((x.keys, x.values) for x in theirs.layers))


def test_a_cache_of_an_encoder_and_a_decoder():
    config = transformers.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model = transformers.T5Model(config).eval().requires_grad_(False)

    def step(ids, encoded, cache=None):
        result = model(decoder_input_ids=ids, encoder_outputs=(encoded,), past_key_values=cache, use_cache=True)
        return result.last_hidden_state, result.past_key_values

    encoded = torch.randn(2, 5, 16)
    compiled = traced(step, (tokens(2, 1), encoded, step(tokens(2, 3), encoded)[1]))
    encoded = torch.randn(3, 7, 16)
    theirs = step(tokens(3, 2), encoded)[1]
    ours = copy.deepcopy(theirs)
    for ids in (tokens(3, 1), tokens(3, 1)):
        assert_same(got := compiled(ids, encoded, ours), step(ids, encoded, theirs))
        ours = got[1]
