"""Square roots and true division of dynamic sizes, used as scales and as a slice length."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, q, k):
        n, d = q.shape[1], q.shape[2]
        builtin = nn.functional.scaled_dot_product_attention(q, k, k)
        manual = (q @ k.transpose(1, 2) / d**0.5).softmax(-1) @ k
        side = int(n**0.5)
        return builtin * (n / d), manual[:, : side * side]


SHAPES = ["b n d", "b n d"]
BOUNDS = {"b": (1, 4), "n": (1, 25), "d": (1, 16)}


def inputs():
    sizes = [(2, 10, 8), (1, 1, 1), (3, 3, 3), (2, 9, 7), (1, 24, 13), (4, 25, 16)]
    return [(torch.randn(b, n, d), torch.randn(b, n, d)) for b, n, d in sizes]
