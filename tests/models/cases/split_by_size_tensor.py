"""Split rows by sizes read with tolist(); any piece may be empty."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, sizes):
        first, second, third = x.split(sizes.tolist())
        return first.sum(0), torch.cat([third.cumsum(0), second.sort(dim=0).values])


SHAPES = ["n 2", "3"]
BOUNDS = {"n": (0, 20)}


def inputs():
    rows = [(2, 3, 4), (4, 3, 2), (0, 0, 0), (0, 1, 0), (7, 0, 0), (1, 1, 1), (0, 6, 5), (3, 13, 4)]
    return [(torch.randn(sum(r), 2), torch.tensor(r)) for r in rows]
