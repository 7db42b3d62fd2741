"""A ResNet stem compiled at batch 1 and called at batch 16, with every intermediate returned."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 7, stride=2, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        a = self.norm(self.conv(x)).relu()
        b = nn.functional.max_pool2d(a, 3, stride=2, padding=1)
        return a, b, b.view(b.size(0), -1)


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 16), "h": (1, 64), "w": (1, 64)}


def inputs():
    sizes = [(1, 32, 32), (16, 32, 32), (2, 1, 1), (3, 17, 40), (5, 64, 3), (16, 64, 64)]
    return [(torch.randn(b, 3, h, w),) for b, h, w in sizes]
