"""A dict of features sharing dims (one is 2*t), a None argument, and a nested dict result holding None."""

import torch
from torch import nn


class Model(nn.Module):
    def forward(self, batch, prior):
        history = batch["history"]
        b, t = history.shape[:2]
        score = (history * batch["query"][:, None]).sum(-1) + batch["pairs"].reshape(b, t, 2).prod(-1)
        if prior is not None:
            score = score + prior
        weight = score.sigmoid() * (torch.arange(t) < batch["length"][:, None])
        return {"pooled": (weight[:, :, None] * history).sum(1), "extra": (weight, None)}


SHAPES = [{"query": "b 3", "history": "b t 3", "pairs": "b 2*t", "length": "b"}, None]
BOUNDS = {"b": (1, 4), "t": (0, 12)}


def inputs():
    def make(b, t):
        batch = {
            "query": torch.randn(b, 3),
            "history": torch.randn(b, t, 3),
            "pairs": torch.randn(b, 2 * t),
            "length": t - torch.arange(b).clamp(max=t),
        }
        return batch, None

    return [make(1, 6), make(2, 0), make(1, 1), make(3, 3), make(2, 7), make(4, 12)]
