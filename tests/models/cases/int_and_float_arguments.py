"""A run-time int offsets positions and a run-time float sets the clamp range; both change on every call."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, start, limit):
        pos = torch.arange(start, start + x.shape[1])
        y = x.clamp(min=-limit, max=limit) * (1.0 - limit / 4)
        return y + pos % 5 + start // 3


SHAPES = ["b n", int, float]
BOUNDS = {"b": (1, 4), "n": (0, 16)}


def inputs():
    rows = [
        (2, 6, 6, 0.5),
        (2, 6, 0, 1.0),
        (1, 1, 1, 0.0),
        (3, 7, -4, 0.25),
        (2, 0, 3, 2.0),
        (4, 16, 101, 1.75),
        (2, 6, 6, 0.125),
    ]
    return [(torch.randn(b, n), start, limit) for b, n, start, limit in rows]
