"""Score threshold, sort and pairwise overlap suppression; zero, one or all boxes may survive."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, boxes, scores):
        passed = scores > 0.5
        scores, order = scores[passed].sort(descending=True)
        boxes = boxes[passed][order]
        low = torch.maximum(boxes[:, None, :2], boxes[None, :, :2])
        high = torch.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
        shared = (high - low).clamp(min=0).prod(-1)
        area = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
        beaten = (4 * shared > area[:, None] + area[None, :]).triu(1).any(0)
        return boxes[~beaten], scores[~beaten]


SHAPES = ["n 4", "n"]
BOUNDS = {"n": (0, 24)}


def inputs():
    def make(n, base, spread):
        # Whole-number corners keep the overlap test exact; scores are all different.
        corner = torch.randint(0, spread, (n, 2)).float()
        return torch.cat([corner, corner + 4], 1), base + 0.4 * torch.randperm(n) / max(n, 1)

    return [
        make(10, 0.35, 6),
        make(7, 0.0, 6),
        make(0, 0.55, 6),
        make(1, 0.55, 6),
        make(5, 0.55, 1),
        make(4, 0.55, 40),
        make(24, 0.33, 8),
    ]
