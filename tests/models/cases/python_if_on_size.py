"""Python branches on the parity and on the magnitude of a size; the paths give different shapes."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        if x.shape[1] % 2 == 1:
            x = torch.cat([x, x[:, -1:]], dim=1)
        pairs = x.reshape(x.shape[0], -1, 2).mean(-1)
        if pairs.shape[1] > 4:
            return pairs[:, 1:] - pairs[:, :-1]
        return pairs.tanh()


SHAPES = ["b n"]
BOUNDS = {"b": (1, 4), "n": (1, 24)}


def inputs():
    sizes = [(1, 12), (2, 1), (2, 2), (3, 7), (2, 8), (3, 9), (1, 23), (4, 24)]
    return [(torch.randn(b, n),) for b, n in sizes]
