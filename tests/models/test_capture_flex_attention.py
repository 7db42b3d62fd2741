"""`flex_attention`, whose functions of single scores are applied to all of them at once."""

import pytest
import torch
from torch.nn.attention import flex_attention as flex

from anyshape import CompileError, InputError
from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.ir.graph import Attention, For
from anyshape._compiler.passes.simplify import simplify
from models.evaluated import check, count, traced

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called", "ignore:return_lse")

SLOPES, TABLE, PLACES = torch.rand(4), torch.randn(4, 9, 9), torch.randn(9, 2)
SHAPES, BOUNDS = ["b 4 s 8", "b 2 t 8", "b 2 t 6"], {"b": (1, 2), "s": (1, 9), "t": (1, 9)}


@pytest.fixture(autouse=True)
def without_dynamo():
    with internals.uncompiled_flex_attention():
        yield


def calls(*sizes):
    return [(torch.randn(b, 4, s, 8), torch.randn(b, 2, t, 8), torch.randn(b, 2, t, 6)) for b, s, t in sizes]


def causal(b, h, q, k):
    return q >= k


def attending(score_mod=None, mask_mod=None, **options):
    def model(q, k, v):
        mask = mask_mod and flex.create_block_mask(mask_mod, None, None, q.shape[2], k.shape[2], "cpu")
        return flex.flex_attention(q, k, v, score_mod, mask, enable_gqa=True, **options)

    return model


def by_document(q, k, v):
    documents, length = (q[:, 0, :, 0] > 0).cumsum(1), k.shape[2]

    def same(b, h, i, j):
        return documents[b][i] == documents[b, j % q.shape[2]] if length > 3 else j < length - 1

    mask = flex.create_block_mask(
        flex.or_masks(same, lambda b, h, i, j: j == 5), len(q), None, q.shape[2], length, "cpu"
    )
    return flex.flex_attention(q, k, v, block_mask=mask, enable_gqa=True), mask.shape[-1]


ON_THE_KERNEL = [
    attending(mask_mod=causal, scale=0.3),
    attending(mask_mod=flex.and_masks(causal, lambda b, h, q, k: k > 1)),
    attending(lambda score, b, h, q, k: score - SLOPES[h] * (q - k).abs(), causal),
    attending(lambda score, b, h, q, k: score + TABLE[h][q][k - 1] + (PLACES[q] - PLACES[k]).square().sum()),
    by_document,
]
WRITTEN_OUT = [
    attending(lambda score, b, h, q, k: 2 * (score / 2).tanh()),
    attending(mask_mod=lambda b, h, q, k: k > q, return_lse=True),
    attending(return_aux=flex.AuxRequest(lse=True)),
    lambda q, k, v: flex.create_mask(causal, 2, None, q.shape[2], k.shape[2], "cpu"),
]


@pytest.mark.parametrize("model", ON_THE_KERNEL + WRITTEN_OUT)
def test_matches_eager(model):
    compiled = check(model, calls((2, 5, 7), (1, 1, 1), (1, 9, 2)), SHAPES, BOUNDS)
    assert not count(compiled, For)
    nodes = simplify(compiled.program).graph.walk()
    assert any(isinstance(node.op, Attention) for node in nodes) == (model in ON_THE_KERNEL)


def test_a_mask_from_before_the_call_keeps_its_length():
    mask = flex.create_block_mask(causal, None, None, 5, 5, "cpu")
    compiled = check(lambda x: flex.flex_attention(x, x, x, block_mask=mask), [torch.randn(2, 2, 5, 4)])
    with pytest.raises(InputError):
        compiled(torch.randn(2, 2, 6, 4))


def test_an_index_out_of_range_fails_the_call():
    model = attending(lambda score, b, h, q, k: score + SLOPES[q])
    with pytest.raises(InputError, match="out of range"):
        check(model, calls((1, 4, 2)), SHAPES, BOUNDS)(*calls((1, 5, 2))[0])


def test_a_branch_on_a_position_is_refused():
    with pytest.raises(CompileError, match="score_mod or mask_mod that uses a branch on the entry"):
        traced(attending(lambda score, b, h, q, k: score if q > k else -score), calls((1, 2, 3))[0], SHAPES)
