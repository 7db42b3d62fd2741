"""ViT classifier whose position grid is resized bicubically to the image."""

import torch
from torch import nn
from transformers import ViTConfig, ViTForImageClassification


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = ViTConfig(
            hidden_size=36,
            num_hidden_layers=2,
            num_attention_heads=3,
            intermediate_size=50,
            image_size=32,
            patch_size=8,
            num_labels=10,
        )
        self.net = ViTForImageClassification(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.1 * torch.randn_like(p)

    def forward(self, image):
        out = self.net(image, output_hidden_states=True, interpolate_pos_encoding=True)
        return out.logits, out.hidden_states[-1]


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (8, 64), "w": (8, 64)}


def inputs():
    sizes = [(2, 40, 24), (1, 8, 8), (1, 32, 32), (3, 59, 21), (4, 64, 64)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
