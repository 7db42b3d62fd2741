"""A value read with item() and one read with int() scale a tensor; a third output's length is a sum of lengths."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, y):
        return x + y * y.item(), x * int(y[0]), torch.ones(len(y) + len(x)) + x[0]


SHAPES = ["n", "1"]
BOUNDS = {"n": (1, 16)}


def inputs():
    return [(torch.randn(n), torch.tensor([y])) for n, y in [(1, 2.0), (3, 2.0), (1, -3.7), (7, 0.0), (16, 5.5)]]
