"""A float32 model's casts to half precision round. A half-precision model computes in float32."""

import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler.frontends.torch.fx import import_exported
from models.calling import assert_follows_eager, compiled_for
from models.evaluated import Evaluated

HALVES = [torch.float16, torch.bfloat16]


def stored(x, half):
    y = torch.zeros(len(x), dtype=half)
    y[1:] = x[1:]
    return y.add_(x)


@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, half: x.to(half).float(),
        lambda x, half: (x.to(half) * 0.3 + 0.1) / 0.7 - x.to(half),
        lambda x, half: 0.3 / x.to(half),
        lambda x, half: x.to(half) + torch.arange(len(x)) * 37,
        lambda x, half: (x * 0 + 0.1).to(half) == 0.1,
        lambda x, half: torch.tensor(0.1, dtype=half) * torch.full_like(x, 0.3, dtype=half) + x,
        lambda x, half: (x * 1e5).type_as(torch.ones(1, dtype=half)),
        lambda x, half: x[:, None].expand(-1, 3).sum(1, dtype=half),
        stored,
    ],
)
def test_casts_and_arithmetic_give_eagers_bits(function, half):
    def model(x):
        return function(x, half)

    assert_follows_eager(compiled_for(model, torch.randn(5)), model, torch.randn(1000), tolerance=0)


class Positions(nn.Linear):
    def forward(self, x):
        return super().forward(x) + torch.arange(x.shape[0]).to(torch.bfloat16)[:, None]


def exported(model, x):
    return Evaluated(import_exported(torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])))


@pytest.mark.parametrize("build", [compiled_for, exported])
def test_only_a_float32_model_rounds(build):
    model, x = Positions(3, 1).requires_grad_(False), torch.randn(1000, 3).bfloat16().float()
    assert_follows_eager(build(model, x[:5]), model, x)
    compiled = build(model.bfloat16(), x[:5].bfloat16())
    torch.testing.assert_close(compiled(x), nn.Linear.forward(model.float(), x) + torch.arange(1000)[:, None])


def test_half_parameters_alone_make_a_half_model():
    table = nn.Embedding(4, 3).half()
    compiled = compiled_for(lambda ids: torch.tensor(0.1).half() * table(ids), torch.tensor([1, 2]))
    torch.testing.assert_close(compiled(torch.tensor([3])), 0.1 * table.weight[3:].float())


def test_native_code_rounds():
    def model(x):
        return x + torch.arange(len(x)).to(torch.bfloat16).float()

    x = torch.zeros(1000)
    assert torch.equal(anyshape.compile(model, (x[:5],), shapes=["n"])(x), model(x))
