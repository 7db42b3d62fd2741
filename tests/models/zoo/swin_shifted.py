"""Swin with shifted windows and patch merging, padding each to fit; the last stage always exceeds one window."""

import torch
from torch import nn
from transformers import SwinConfig, SwinForImageClassification


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = SwinConfig(
            image_size=48,
            patch_size=4,
            embed_dim=18,
            depths=[2, 2],
            num_heads=[2, 3],
            window_size=3,
            mlp_ratio=1.5,
            num_labels=10,
        )
        self.net = SwinForImageClassification(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.12 * torch.randn_like(p)

    def forward(self, image):
        out = self.net(image, output_hidden_states=True)
        return out.logits, out.hidden_states[-1]


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (25, 64), "w": (25, 64)}


def inputs():
    sizes = [(1, 48, 40), (1, 25, 25), (3, 37, 51), (2, 27, 61), (4, 64, 64)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
