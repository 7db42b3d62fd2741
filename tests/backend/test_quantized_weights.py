"""`weights="int8"` and `weights="int4"`, through the whole compiler."""

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape._format.image import read_file

ERRORS = {"int8": 0.012, "int4": 0.16}


class TiedModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2100, 128)
        self.block = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 1000), nn.GELU(), nn.Linear(1000, 128))

    def forward(self, ids):
        x = self.table(ids)
        return x, self.block(x) @ self.table.weight.T


def relative_error(got, want):
    return float(torch.linalg.norm(got - want) / torch.linalg.norm(want))


@pytest.mark.parametrize(("weights", "bits"), [("int8", 8.5), ("int4", 4.5)])
def test_a_language_model(tmp_path, weights, bits):
    torch.manual_seed(0)
    module, ids = TiedModel().eval().requires_grad_(False), torch.randint(2100, (300,))
    model = anyshape.compile(module, ids[:5], weights=weights)
    (rows, logits), (wanted_rows, wanted) = model(ids), module(ids)
    assert 0 < relative_error(rows, wanted_rows) < ERRORS["int8"]  # the last layer keeps 8 bits
    assert 0 < relative_error(logits, wanted) < ERRORS[weights]
    for start, end in [(0, 1), (7, 10), (100, 160)]:
        assert torch.equal(model(ids[start:end])[1], logits[start:end])
    model.save(tmp_path / "model.ash")
    stored = read_file(tmp_path / "model.ash").weight_bytes
    assert stored < 1.1 * (2100 * 128 * 8.5 + 2 * 128 * 1000 * bits) / 8


@pytest.mark.parametrize("weights", ERRORS)
def test_convolutions_in_a_chain(weights):
    torch.manual_seed(0)
    layers = [nn.Conv2d(24, 200, 1), nn.ReLU(), nn.Conv2d(200, 200, 3, 1, 1, groups=200), nn.Conv2d(200, 24, 1)]
    module = nn.Sequential(nn.Conv2d(20, 24, 3, 2, bias=False), *layers).eval().requires_grad_(False)
    model = anyshape.compile(module, torch.randn(2, 20, 9, 11), weights=weights)
    images = torch.randn(2, 20, 90, 71)
    got = model(images)
    assert 0 < relative_error(got, module(images)) < ERRORS[weights]
    assert torch.equal(model(images[1:]), got[1:])
    images[0, 3, 41, 41] = torch.inf
    np.testing.assert_array_equal(model(images).isfinite(), module(images).isfinite())


def test_a_lone_layer_gets_four_bits():
    layer, x = nn.Linear(256, 256, bias=False).requires_grad_(False), torch.randn(40, 256)
    assert 0.03 < relative_error(anyshape.compile(layer, x, weights="int4")(x), layer(x)) < 0.09


def test_another_width_is_refused():
    with pytest.raises(anyshape.CompileError, match="weights: got 'int2', expected 'int8', 'int4' or None"):
        anyshape.compile(nn.Linear(4, 4), torch.ones(2, 4), weights="int2")


@pytest.mark.parametrize("matrix", [torch.eye(128), (torch.arange(128 * 128.0).view(128, 128) ** 2 % 7 % 3 - 1)])
def test_the_check_against_eager_allows_for_rounded_activations_beside_exact_weights(matrix):
    x = torch.randn(5, 128)
    assert relative_error(anyshape.compile(lambda x: x @ matrix, x, weights="int4")(x), x @ matrix) < 0.01
