"""Two-level U-Net whose upsampled maps are padded to match odd-sized skips."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.ModuleList(nn.Conv2d(2, 2, 3, padding=1) for _ in range(2))
        self.up = nn.ModuleList(nn.ConvTranspose2d(c, 2, 2, stride=2) for c in (2, 4))

    def forward(self, x):
        skips = []
        for conv in self.enc:
            x = conv(x).relu()
            skips.append(x)
            x = nn.functional.max_pool2d(x, 2)
        for up, skip in zip(self.up, reversed(skips)):
            x = up(x)
            x = nn.functional.pad(x, (0, skip.shape[3] - x.shape[3], 0, skip.shape[2] - x.shape[2]))
            x = torch.cat([skip, x], dim=1)
        return x


SHAPES = ["b 2 h w"]
BOUNDS = {"b": (1, 4), "h": (4, 32), "w": (4, 32)}


def inputs():
    sizes = [(1, 16, 16), (2, 4, 4), (3, 5, 7), (2, 13, 6), (1, 19, 31), (4, 32, 32)]
    return [(torch.randn(b, 2, h, w),) for b, h, w in sizes]
