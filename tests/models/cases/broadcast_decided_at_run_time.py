"""A dynamic dim is 1 (shared by both heads) on some calls and 2 (per head) on others; the example is all ones."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, floor):
        y = torch.where(x < floor, floor, 2 * x)
        return y + floor.expand_as(x).sum(dim=1, keepdim=True)


SHAPES = ["b 2 n 3", "b g n 1"]
BOUNDS = {"b": (1, 4), "g": (1, 2), "n": (0, 16)}


def inputs():
    sizes = [(1, 1, 1), (2, 2, 2), (3, 1, 7), (1, 2, 5), (2, 1, 0), (4, 2, 16), (4, 1, 3)]
    return [(torch.randn(b, 2, n, 3), torch.randn(b, g, n, 1)) for b, g, n in sizes]
