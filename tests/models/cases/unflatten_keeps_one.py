"""A slice keeps an outer 1, which an unflatten reads back from the size: the result is (1, s, 8)."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 8)
        self.register_buffer("positions", torch.arange(20)[None])

    def forward(self, x):
        ids = self.positions[:, : x.shape[1]]
        rows = self.table(ids.flatten()).unflatten(0, (ids.size(0), ids.size(1)))
        return rows, x + rows


SHAPES = ["b s 8"]
BOUNDS = {"b": (1, 4), "s": (1, 20)}


def inputs():
    return [(torch.randn(b, s, 8),) for b, s in [(2, 5), (1, 1), (3, 3), (1, 8), (4, 20)]]
