"""Constant slice bounds that lie inside the dim on some calls and past its end on others."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        head, rest = x[:, :6], x[:, 6:]
        return torch.cat([rest, head * 2], dim=1), x[:, 2:-3] + 1, x[:, 1:20:3].sum(1)


SHAPES = ["b n"]
BOUNDS = {"b": (1, 4), "n": (0, 24)}


def inputs():
    sizes = [(2, 11), (1, 0), (3, 1), (4, 4), (2, 5), (2, 6), (1, 7), (4, 24)]
    return [(torch.randn(b, n),) for b, n in sizes]
