"""Integers arrive beside tensors, size a resize and come back as outputs, as in a pose estimator's pre-processing."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image, height):
        width = image.shape[3] * height // image.shape[2]
        scaled = nn.functional.interpolate(image.clone(), size=(height, width), mode="bilinear")
        return self.conv(scaled), height, width


SHAPES = ["1 3 h w", int]
BOUNDS = {"h": (4, 32), "w": (8, 48)}


def inputs():
    rows = [(12, 20, 8), (12, 20, 16), (4, 8, 1), (31, 17, 23), (32, 48, 46)]
    return [(torch.rand(1, 3, h, w), height) for h, w, height in rows]
