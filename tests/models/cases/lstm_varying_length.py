"""Bidirectional LSTM over a dynamic length, returning the sequence and both final states."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(3, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        seq, (h, c) = self.rnn(x)
        return seq, h, c


SHAPES = ["b t 3"]
BOUNDS = {"b": (1, 4), "t": (1, 24)}


def inputs():
    sizes = [(1, 8), (1, 1), (3, 1), (2, 2), (3, 3), (2, 13), (4, 24)]
    return [(torch.randn(b, t, 3),) for b, t in sizes]
