"""Top-2 routing where each expert gathers its own tokens, sometimes none, and adds them back."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))

    def forward(self, x, logits):
        weight, choice = logits.softmax(-1).topk(2, dim=-1)
        out = torch.zeros_like(x)
        for e, expert in enumerate(self.experts):
            token, slot = torch.where(choice == e)
            out.index_add_(0, token, expert(x[token]).tanh() * weight[token, slot, None])
        return out


SHAPES = ["n 4", "n 4"]
BOUNDS = {"n": (0, 24)}


def inputs():
    def mixed(n):
        return torch.rand(n, 4).argsort(dim=1).float()

    same = torch.tensor([0.0, 3.0, 1.0, 2.0]).repeat(5, 1)
    return [(torch.randn(len(g), 4), g) for g in (mixed(8), mixed(0), mixed(1), same, mixed(4), mixed(13), mixed(24))]
