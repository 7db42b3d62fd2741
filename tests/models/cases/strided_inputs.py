"""A contiguous example, then transposed, stepped, offset and zero-stride inputs."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, m, v):
        return (m * v[:, None]).sum(-1), m.reshape(m.shape[0], -1) + 1


SHAPES = ["b r c", "b c"]
BOUNDS = {"b": (1, 4), "r": (1, 8), "c": (1, 8)}


def inputs():
    return [
        (torch.randn(2, 3, 4), torch.randn(2, 4)),
        (torch.randn(2, 4, 3).transpose(1, 2), torch.randn(4, 2).t()),
        (torch.randn(3, 3, 3).permute(2, 0, 1), torch.randn(3, 3).t()),
        (torch.randn(2, 10, 9)[:, ::2, 2:], torch.randn(2, 14)[:, 1::2]),
        (torch.randn(1, 8, 1).expand(4, 8, 8), torch.randn(8).expand(4, 8)),
        (torch.randn(3, 3, 3)[2:, 1:2, 1:2], torch.randn(1, 5)[:, 3:4]),
    ]
