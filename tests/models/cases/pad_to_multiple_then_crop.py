"""Reflect-pad both sides up to a multiple of 8, run a strided stage, crop back."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(2, 64, 8, stride=8)

    def forward(self, x):
        h, w = x.shape[-2:]
        extra_h, extra_w = -h % 8, -w % 8
        top, left = extra_h // 2, extra_w // 2
        y = nn.functional.pad(x, (left, extra_w - left, top, extra_h - top), mode="reflect")
        y = nn.functional.pixel_shuffle(self.down(y), 8)
        return y[:, :, top : top + h, left : left + w]


SHAPES = ["b 2 h w"]
BOUNDS = {"b": (1, 4), "h": (5, 40), "w": (5, 40)}


def inputs():
    sizes = [(2, 16, 24), (1, 5, 5), (3, 9, 15), (2, 13, 8), (1, 17, 17), (4, 40, 40), (2, 31, 37)]
    return [(torch.randn(b, 2, h, w),) for b, h, w in sizes]
