"""Zeros, NaN, infinities and fill values reach the same outputs of a compiled model as in eager."""

import itertools
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import anyshape
from lowering.graph_model import graph_model

LOWEST = torch.finfo(torch.float32).min


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4, equal_nan=True)


def with_outlier(x, index, outlier):
    x = x.clone()
    x[index] = outlier
    return x


def test_convolution():
    conv, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 40, 37)
    model = anyshape.compile(conv, (x,), shapes=["1 64 h w"])
    assert any("winograd" in str(step) for step in model.profile(x).steps)
    for outlier in (nan, inf, -9999, -3e38):
        spoilt = with_outlier(x, (0, 0, 21, 21), outlier)
        assert_same(model(spoilt), conv(spoilt))
    x[..., 13:30, 18:] = 0
    assert (model(x)[0, :, 14:29, 19:] == conv.bias[:, None, None]).all()


def test_partial_convolution_counts_exactly():
    ones = torch.ones(64, 64, 3, 3)

    def seen(mask):
        return F.conv2d(mask, ones, padding=1)

    mask = with_outlier(torch.ones(1, 64, 30, 30), (..., slice(7, 20), slice(9, 23)), 0)
    assert torch.equal(anyshape.compile(seen, (mask,), shapes=["1 64 h w"])(mask), seen(mask))


@pytest.mark.parametrize(("taps", "stride", "dilation"), list(itertools.product([1, 2, 3, 5], [1, 2, 3, 4], [1, 2, 3])))
def test_every_phase_of_a_transposed_convolution(taps, stride, dilation):
    weight = torch.randn(4, 3, taps)
    for padding, extra in [(0, 0), (1, stride - 1), (6, 0)]:

        def upsample(x, padding=padding, extra=extra):
            return F.conv_transpose1d(x, weight, None, stride, padding, extra, 2, dilation)

        model = graph_model(upsample, [torch.randn(1, 4, 20)], ["1 4 n"])
        for length in (1, 2, 14):
            x = with_outlier(torch.randn(1, 4, length), (0, 0, length // 2), inf)
            if (length - 1) * stride + dilation * (taps - 1) + extra >= 2 * padding:
                assert_same(model(x)[0], upsample(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.ConvTranspose2d(64, 32, 3, 2, 1, 1),
        lambda: nn.ConvTranspose2d(64, 32, 4, 2, 1),
        lambda: nn.ConvTranspose2d(64, 6, (2, 5), (3, 2), (0, 2), groups=2, dilation=(1, 2)),
    ],
)
def test_transposed_convolution(make):
    upsample, x = make(), torch.randn(2, 64, 13, 17)
    model = anyshape.compile(upsample, (x,), shapes=["b 64 h w"])
    for outlier in (nan, -inf, 1e30):
        spoilt = with_outlier(x, (1, 5, 6, 7), outlier)
        assert_same(model(spoilt), upsample(spoilt))


def test_transposed_weights_of_any_size_or_value():
    def upsample(x, weight):
        return F.conv_transpose2d(x, weight, None, (2, 3), (1, 0), (0, 2), 2)

    fixed = with_outlier(torch.randn(4, 3, 3, 4), (0, 0, 2, 3), inf)
    x = with_outlier(torch.randn(2, 4, 5, 6), (0, 3, 2, 2), nan)
    assert_same(anyshape.compile(lambda x: upsample(x, fixed), (x,), shapes=["b 4 h w"])(x), upsample(x, fixed))
    model = anyshape.compile(upsample, (x, fixed), shapes=["b 4 h w", "4 3 k l"])
    for weight in (fixed, torch.randn(4, 3, 1, 2)):
        assert_same(model(x, weight), upsample(x, weight))


def future(q):
    return torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool).triu(1)


def bias(hidden, fill=-inf):
    return torch.where(hidden, fill, 0.0)


SCORES = {
    "filled": lambda s, padded: s.masked_fill(padded, -inf),
    "filled with a finite number": lambda s, padded: torch.where(~padded, s, -1e4) / 2,
    "added": lambda s, padded: s + bias(padded, LOWEST),
    "causal, filled": lambda s, padded: s.masked_fill(future(s), -inf),
    "causal, filled with a finite number": lambda s, padded: s.masked_fill(future(s), -1e9),
    "causal, added": lambda s, padded: s + bias(future(s)),
    "causal, added finite": lambda s, padded: s + bias(future(s), LOWEST),
    "causal filled, padding added": lambda s, padded: s.masked_fill(future(s), -inf) + bias(padded),
    "causal added, padding filled": lambda s, padded: (s + bias(future(s))).masked_fill(padded, -inf),
    "filled twice": lambda s, padded: s.masked_fill(future(s), -inf).masked_fill(padded, -inf),
}


def without_nan(q, k, v, padded):
    weights = (q @ k.mT + bias(padded | future(q))).softmax(-1)
    return torch.where(weights.isnan(), 0, weights) @ v


def written_out(mask):
    return lambda q, k, v, padded: mask(q @ k.mT / 3, padded).softmax(-1) @ v


fused = F.scaled_dot_product_attention
ATTENTIONS = {
    **{name: written_out(mask) for name, mask in SCORES.items()},
    "NaN weights zeroed": without_nan,
    "fused, masked": lambda q, k, v, padded: fused(q, k, v, ~padded),
    "fused, with a causal mask": lambda q, k, v, padded: fused(q, k, v, ~future(q)),
    "fused, causal": lambda q, k, v, padded: fused(q, k, v, is_causal=True),
    "fused, causal, no batch": lambda q, k, v, padded: fused(q[0], k[0], v[0], is_causal=True),
    "fused, causal, narrow values": lambda q, k, v, padded: fused(q, k, v[..., :4], is_causal=True),
}


@pytest.mark.parametrize("attend", ATTENTIONS.values(), ids=ATTENTIONS)
def test_attention(attend):
    clean = [*torch.randn(3, 2, 2, 150, 8), torch.arange(150) >= torch.tensor([140, 150]).view(2, 1, 1, 1)]
    shapes = ["b 2 s 8"] * 3 + ["b 1 1 s"]
    model = anyshape.compile(attend, tuple(clean), shapes=shapes)
    assert [step for step in model.profile(*clean).steps if "attention" in str(step)]
    evaluated = graph_model(attend, clean, shapes)
    for operand, outlier, position in itertools.product([1, 2], [nan, inf], [100, 145]):
        arguments = list(clean)
        arguments[operand] = with_outlier(clean[operand], (0, 0, position, 1), outlier)
        assert_same(model(*arguments), attend(*arguments))
        assert_same(evaluated(*arguments)[0], attend(*arguments))


def test_cosine_attention_on_zero_padding():
    def attend(x, mask):
        k = x / x.norm(dim=-1, keepdim=True)
        return (x @ k.mT).masked_fill(~mask[:, None], -inf).softmax(-1) @ x

    mask = torch.arange(6) < torch.tensor([[6], [4]])
    x = torch.randn(2, 6, 8) * mask[..., None]
    got = anyshape.compile(attend, (x, mask), shapes=["b s 8", "b s"])(x, mask)
    assert got.isfinite().all()
    assert_same(got, attend(x, mask))
