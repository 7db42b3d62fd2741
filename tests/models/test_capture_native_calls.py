"""Torch's helpers for symbolic numbers, and modules, called from code that has no source and so runs natively."""

import pytest
import torch
import z3
from torch import nn

from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._errors import CompileError
from models.evaluated import check, traced


def padded(batch, queries, keys):
    mask = torch.arange(keys) >= torch.arange(1, batch + 1)[:, None]
    return torch.randn(batch, queries, 4), torch.randn(batch, keys, 4), mask


CALLS = [padded(2, 4, 5), padded(1, 3, 1), padded(3, 2, 7)]


def without_source(body):
    attention = nn.MultiheadAttention(4, 2, batch_first=True).eval()
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 1).eval()
    return eval(f"lambda q, k, mask: {body}", {"torch": torch, "attention": attention, "encoder": encoder})


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    "body",
    [
        "attention(q, k, k, key_padding_mask=mask)",
        "attention.forward(q, k, k, key_padding_mask=mask)",
        "encoder(k, src_key_padding_mask=mask)",
        "torch._check(q.size(0) == k.size(0)) or q",
        "q * torch.sym_max(q.size(1), 3) * torch.sym_sum([q.size(1), k.size(1)])",
        "torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=q.size(1) > 2)",
        "torch.ones(torch.broadcast_shapes(q.shape[:1], k.shape[:1]))",
    ],
)
def test_sizes_stay_dynamic_without_shapes(body):
    check(without_source(body), CALLS)


def test_an_encoder_that_is_not_seen_to_be_called_is_refused():
    with pytest.raises(CompileError, match="call the module itself"):
        traced(without_source("encoder.forward(k, src_key_padding_mask=mask)"), CALLS[0])


def test_the_solver_is_not_watched_as_the_models_native_code_is():
    assert not is_model_code(z3.__file__)
