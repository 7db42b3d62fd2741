"""torch.while_loop carrying a Python int counter, with a trip count equal to a dynamic size (maybe zero)."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, state):
        drive = x.sum(0)

        def keep_going(i, s):
            return i < x.shape[0]

        def step(i, s):
            return i + 1, s * 0.5 + drive + i

        return torch.while_loop(keep_going, step, (0, state))[1] * 2


SHAPES = ["n d", "d"]
BOUNDS = {"n": (0, 12), "d": (1, 8)}


def inputs():
    sizes = [(4, 3), (0, 2), (1, 1), (5, 5), (12, 8)]
    return [(torch.randn(n, d), torch.randn(d)) for n, d in sizes]
