"""torch.cond on a tensor flag, with branches that return different inner sizes."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, y, flag):
        z = torch.cond(flag, lambda a, b: a.sin(), lambda a, b: b.cos(), (x, y))
        return z.cumsum(1), z.mean(1)


SHAPES = ["b p", "b q", ""]
BOUNDS = {"b": (1, 4), "p": (1, 12), "q": (1, 12)}


def inputs():
    rows = [(2, 5, 7, True), (2, 5, 7, False), (1, 1, 11, True), (3, 3, 3, False), (4, 12, 1, False), (4, 12, 12, True)]
    return [(torch.randn(b, p), torch.randn(b, q), torch.tensor(f)) for b, p, q, f in rows]
