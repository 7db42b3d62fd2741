"""Attention over a cache that starts at length 0, with a p+s padding mask and a tril offset by the past length."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(4, 12)

    def forward(self, x, past_k, past_v, visible):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        k, v = torch.cat([past_k, k], dim=1), torch.cat([past_v, v], dim=1)
        causal = torch.ones(x.shape[1], k.shape[1], dtype=torch.bool).tril(past_k.shape[1])
        score = (q @ k.transpose(1, 2) * 0.5).masked_fill(~(causal & visible[:, None]), float("-inf"))
        return score.softmax(-1) @ v, k, v


SHAPES = ["b s 4", "b p 4", "b p 4", "b p+s"]
BOUNDS = {"b": (1, 3), "s": (1, 8), "p": (0, 16)}


def inputs():
    def make(b, s, p):
        visible = torch.rand(b, p + s) > 0.3
        visible[:, 0] = True  # every query sees at least one key
        return torch.randn(b, s, 4), torch.randn(b, p, 4), torch.randn(b, p, 4), visible

    return [make(1, 5, 0), make(1, 1, 5), make(2, 1, 0), make(2, 1, 1), make(3, 3, 3), make(2, 2, 13), make(3, 8, 16)]
