"""PyTorch modules, with the [torch] extra."""

import time

import pytest
import torch
from torch import nn

import anyshape


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.layer = nn.Conv1d(3, 16, 3), nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)

    @torch.no_grad()
    def forward(self, x):
        x = self.layer(self.convolution(x).mT)
        return x.sum(1) if x.shape[1] > 5 else x.amax(1)


def test_a_module_compiles_and_gives_what_eager_does():
    module = Model().eval()
    model = anyshape.compile(module, (torch.randn(2, 3, 9),), shapes=["b 3 s"], bounds={"b": (1, 8), "s": (3, 99)})
    for x in (torch.randn(1, 3, 4), torch.randn(3, 3, 40)):
        torch.testing.assert_close(model(x), module(x), rtol=1e-4, atol=1e-4)


def test_a_refusal_names_the_line():
    def model(x):
        return x + time.time()

    with pytest.raises(anyshape.CompileError, match=r"check_modules\.py:\d+"):
        anyshape.compile(model, (torch.zeros(3),), shapes=["n"])
