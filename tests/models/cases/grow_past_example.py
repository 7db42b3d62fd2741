"""Compiled with a 1x3 example and called with wider and narrower rows: the bounds, not the example, set the limit."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        return (x * 2 + 1).softmax(-1)


SHAPES = ["1 n"]
BOUNDS = {"n": (1, 1000)}


def inputs():
    return [(torch.randn(1, n),) for n in (3, 4, 2, 1, 1000)]
