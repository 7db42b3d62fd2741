"""Rows picked by a mask go through a layer and are written back through the mask into one column."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(3, 1)

    def forward(self, x, mask):
        out = x.clone()
        out[mask, 2] = self.proj(x[mask])[:, 0]
        return out, out.masked_select(~mask[:, None])


SHAPES = ["n 3", "n"]
BOUNDS = {"n": (0, 16)}


def inputs():
    masks = ["1111", "0110", "00000", "", "1", "0", "0001000", "1011001110001011"]
    return [(torch.randn(len(m), 3), torch.tensor([c == "1" for c in m], dtype=torch.bool)) for m in masks]
