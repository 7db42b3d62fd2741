"""Casts to 8-bit floats and back give eager's bits."""

import math

import pytest
import torch

import anyshape
from anyshape import CompileError
from models.evaluated import traced

TYPES = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz]


def round_trips(x):
    return torch.stack([x.to(dtype)[None].clone().view(-1).float() for dtype in TYPES])


def awkward_numbers():
    """Each value of each type, each tie between two, and the float32 on either side of those."""
    values = [torch.arange(256, dtype=torch.uint8).view(dtype).float().sort().values for dtype in TYPES]
    beyond = torch.tensor([248, 464, 480, 61440, 65536, 3e38, 1e-40])
    x = torch.cat([*values, *((v[1:] + v[:-1]) / 2 for v in values), beyond, -beyond])
    return torch.cat([x, *(x.nextafter(torch.tensor(end)) for end in (math.inf, -math.inf))])


@pytest.mark.parametrize("build", [traced, anyshape.compile])
def test_the_same_bits_as_eager(build):
    x = awkward_numbers()
    got, wanted = build(round_trips, (torch.randn(5),), shapes=["n"])(x), round_trips(x)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit()[wanted == 0], wanted.signbit()[wanted == 0])


def gradient(x):
    return torch.func.grad(lambda y: y.to(TYPES[0]).float().sum())(x)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.to(TYPES[0]),
        lambda x: (x.to(TYPES[0]) @ x.to(TYPES[0])).float(),
        lambda x: x.to(TYPES[0]).view(torch.uint8),
        lambda x: x.to(TYPES[0]).copy_(x * 2).float(),
        lambda x: x.to(torch.float8_e8m0fnu).float(),
        gradient,
    ],
)
def test_any_other_use_is_refused(model):
    with pytest.raises(CompileError, match="float8_e"):
        traced(model, (torch.randn(3, 3),))
