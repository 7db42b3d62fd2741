"""Negative roll (longer than the dim on some calls) and negative indices wrap by a dynamic size."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, idx):
        y = x.roll(-5, dims=1)
        return y[:, idx] - y[:, -1].unsqueeze(1)


SHAPES = ["b n 2", "k"]
BOUNDS = {"b": (1, 4), "n": (1, 16), "k": (0, 8)}


def inputs():
    rows = [
        (2, 9, [0, -1, 3]),
        (1, 1, [-1]),
        (3, 3, [-3, 2, -1]),
        (2, 5, []),
        (2, 7, [-7, 6]),
        (4, 16, [-16, 15, -1, 0, -8, 8, -8, 3]),
    ]
    return [(torch.randn(b, n, 2), torch.tensor(i, dtype=torch.long)) for b, n, i in rows]
