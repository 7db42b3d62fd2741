"""Skipping padding in compiled transformers encoders."""

import pytest
import torch
import transformers

import anyshape

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 40}
DISENTANGLED = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
ENCODERS = {
    "bert": lambda: transformers.BertModel(transformers.BertConfig(**SIZES), add_pooling_layer=False),
    "deberta": lambda: transformers.DebertaV2Model(transformers.DebertaV2Config(**SIZES, **DISENTANGLED)),
    "mpnet": lambda: transformers.MPNetModel(transformers.MPNetConfig(**SIZES), add_pooling_layer=False),
    "t5": lambda: transformers.T5EncoderModel(
        transformers.T5Config(vocab_size=50, d_model=32, d_kv=16, d_ff=40, num_layers=2, num_heads=2)
    ),
}


class Embedder(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder
        for parameter in self.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, ids, mask):
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).to(hidden.dtype)
        return (hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9)


LENGTHS = [150, 1, 17, 129]


@pytest.fixture(scope="module", params=ENCODERS)
def setting(request):
    torch.manual_seed(0)
    module = Embedder(ENCODERS[request.param]()).eval().requires_grad_(False)
    ids, mask = torch.randint(50, (4, 150)), (torch.arange(150) < torch.tensor(LENGTHS)[:, None]).long()
    return module, anyshape.compile(module, (ids, mask), shapes=["b s", "b s"]), ids, mask


def test_padding_is_not_computed(setting):
    _, model, ids, mask = setting
    padded, full = (sum(step.flops for step in model.profile(ids, m).steps) for m in (mask, torch.ones_like(mask)))
    assert padded < 0.6 * full


def test_a_sequence_has_the_same_bits_alone_batched_and_beside_an_irregular_one(setting):
    _, model, ids, mask = setting
    alone = torch.cat([model(ids[None, row, :n], mask[None, row, :n]) for row, n in enumerate(LENGTHS)])
    assert torch.equal(model(ids, mask), alone)
    assert torch.equal(model(torch.cat([ids, ids]), torch.cat([mask, mask.flip(1)]))[:4], alone)


def test_any_mask_matches_eager(setting):
    module, model, ids, mask = setting
    for other in (
        mask,
        mask.flip(1),
        2 * mask,
        mask * torch.tensor([[1], [0], [1], [1]]),
        torch.randint(2, mask.shape),
    ):
        torch.testing.assert_close(model(ids, other), module(ids, other), rtol=1e-4, atol=1e-4)


def test_memory_is_bounded(setting):
    _, model, ids, mask = setting
    for other in (mask, mask.flip(1), torch.ones_like(mask)):
        assert model.profile(ids, other).working_bytes <= model.memory(b=4, s=150)


def test_a_padded_id_is_range_checked(setting):
    _, model, ids, mask = setting
    with pytest.raises(anyshape.InputError, match="50 is out of range"):
        model(ids.masked_fill(mask == 0, 50), mask)
