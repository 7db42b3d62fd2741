"""int() of the largest length sizes an arange mask and trims the batch."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x, lengths):
        longest = int(lengths.max())
        valid = torch.arange(longest) < lengths[:, None]
        kept = x[:, :longest] * valid[:, :, None]
        return kept, kept.sum(1) / lengths.clamp(min=1)[:, None]


SHAPES = ["b t 3", "b"]
BOUNDS = {"b": (1, 5), "t": (1, 16)}


def inputs():
    rows = [(8, [5]), (8, [2, 7, 3]), (1, [1]), (5, [0, 0]), (3, [3, 1, 0]), (7, [1, 1]), (16, [16, 0, 9, 13, 1])]
    return [(torch.randn(len(n), t, 3), torch.tensor(n)) for t, n in rows]
