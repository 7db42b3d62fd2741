"""Writes a dynamic prefix of a buffer, which the example fills, and updates the input in place."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.zeros(12, 2))
        self.register_buffer("seen", torch.zeros((), dtype=torch.long))

    def forward(self, x):
        n = x.shape[0]
        before = self.memory[:n].clone()
        self.memory[:n] = x
        self.seen.add_(n)
        x.sub_(before)
        return self.memory.sum(0) + self.seen, x * 2


SHAPES = ["n 2"]
BOUNDS = {"n": (0, 12)}


def inputs():
    return [(torch.randn(n, 2),) for n in (12, 5, 1, 0, 2, 11, 12)]
