"""Ceil-mode max and average pooling, where the last window is partial or dropped depending on parity."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        a = nn.functional.max_pool2d(x, 3, stride=2, ceil_mode=True)
        b = nn.functional.avg_pool2d(a, 2, stride=2, padding=1, ceil_mode=True)
        c = nn.functional.avg_pool2d(x, 3, stride=3, padding=1, ceil_mode=True, count_include_pad=False)
        return a, b.flatten(1), c


SHAPES = ["b 2 h w"]
BOUNDS = {"b": (1, 4), "h": (2, 32), "w": (2, 32)}


def inputs():
    sizes = [(1, 13, 17), (2, 2, 2), (3, 3, 4), (2, 6, 7), (1, 11, 11), (4, 32, 32), (2, 31, 2)]
    return [(torch.randn(b, 2, h, w) - 2,) for b, h, w in sizes]
