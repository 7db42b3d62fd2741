"""topk with k = min(6, n) and with k = n // 3, which can be zero."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, scores, feats):
        n = scores.shape[1]
        best, idx = scores.topk(min(6, n), dim=1)
        picked = feats.gather(1, idx[:, :, None].expand(-1, -1, 2))
        return best, picked, scores.topk(n // 3, dim=1, largest=False).values


SHAPES = ["b n", "b n 2"]
BOUNDS = {"b": (1, 4), "n": (1, 32)}


def inputs():
    sizes = [(1, 20), (2, 1), (2, 2), (3, 5), (2, 6), (1, 7), (4, 32)]
    return [(torch.stack([torch.randperm(n) / n for _ in range(b)]), torch.randn(b, n, 2)) for b, n in sizes]
