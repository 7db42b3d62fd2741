"""Python branches on tensor values: rescale only large inputs, and return early when no row is active."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 3)

    def forward(self, x, active):
        peak = x.abs().max()
        if peak > 2:
            x = x / peak
        if not active.any():
            return x + 1
        return self.proj(x) - x[active].amax(0)


SHAPES = ["n 3", "n"]
BOUNDS = {"n": (1, 12)}


def inputs():
    rows = [("1011", 0), ("1011", 5), ("0000", 0), ("0", 5), ("1", 0), ("010", 5), ("111111111111", 0)]
    return [(torch.rand(len(m), 3) + lift, torch.tensor([c == "1" for c in m])) for m, lift in rows]
