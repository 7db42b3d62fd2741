"""A bare squeeze() gives rank 0, 1 or 2, and so changes the axis the softmax runs over."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)

    def forward(self, x):
        score = self.head(x).squeeze()
        return score, score.softmax(-1)


SHAPES = ["b t 4"]
BOUNDS = {"b": (1, 6), "t": (1, 16)}


def inputs():
    sizes = [(2, 5), (1, 7), (3, 1), (1, 1), (4, 4), (6, 16)]
    return [(torch.randn(b, t, 4),) for b, t in sizes]
