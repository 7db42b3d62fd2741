"""Adaptive pooling to several grids that need not divide the input, or may exceed it."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        levels = [nn.functional.adaptive_avg_pool2d(x, g).flatten(2) for g in (1, 3, 5)]
        levels.append(nn.functional.adaptive_max_pool2d(x, (2, 3)).flatten(2))
        return torch.cat(levels, dim=2)


SHAPES = ["b 2 h w"]
BOUNDS = {"b": (1, 4), "h": (1, 32), "w": (1, 32)}


def inputs():
    sizes = [(1, 30, 30), (2, 1, 1), (3, 2, 4), (2, 7, 13), (3, 3, 3), (4, 32, 32), (1, 29, 1)]
    return [(torch.randn(b, 2, h, w),) for b, h, w in sizes]
