"""Embed each distinct id once, spread it back with the inverse, and histogram the ids."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(12, 3)

    def forward(self, ids):
        distinct, where, counts = torch.unique(ids, return_inverse=True, return_counts=True)
        rows = self.table(distinct) / counts[:, None]
        return rows[where], distinct, torch.bincount(ids, minlength=4)


SHAPES = ["n"]
BOUNDS = {"n": (0, 24)}


def inputs():
    rows = [
        [3, 7, 3, 1, 7, 3],
        [],
        [0],
        [5, 5, 5, 5, 5],
        [11, 2, 9, 0, 4, 6, 1],
        [1, 0],
        [i * 5 % 12 for i in range(24)],
    ]
    return [(torch.tensor(r, dtype=torch.long),) for r in rows]
