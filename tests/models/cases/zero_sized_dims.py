"""Any dim may be 0: indexed write, reshape, empty reductions, and a matmul with an empty inner dim."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, update):
        b, n = update.shape
        y = x.clone()
        y[:, 1] = update
        gram = y @ y.transpose(1, 2)
        return gram + 1, y.reshape(n, b, 3).softmax(0), y.sum((0, 2)), (y > 0).all(2)


SHAPES = ["b 3 n", "b n"]
BOUNDS = {"b": (0, 4), "n": (0, 8)}


def inputs():
    sizes = [(2, 5), (2, 0), (0, 7), (0, 0), (1, 1), (3, 3), (4, 8)]
    return [(torch.randn(b, 3, n), torch.randn(b, n)) for b, n in sizes]
