"""Linear resize by 0.7 then 1.5; in doubles 90 * 0.7 floors to 62, not 63."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        short = nn.functional.interpolate(x, scale_factor=0.7, mode="linear")
        long = nn.functional.interpolate(short, scale_factor=1.5, mode="linear", recompute_scale_factor=True)
        return short, long


SHAPES = ["b 2 t"]
BOUNDS = {"b": (1, 4), "t": (2, 96)}


def inputs():
    sizes = [(2, 20), (1, 2), (3, 3), (2, 10), (1, 37), (2, 90), (4, 96)]
    return [(torch.rand(b, 2, t),) for b, t in sizes]
