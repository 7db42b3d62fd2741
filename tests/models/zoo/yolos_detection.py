"""YOLOS with detection tokens and position grids resized before and between layers."""

import torch
from torch import nn
from transformers import YolosConfig, YolosForObjectDetection


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = YolosConfig(
            hidden_size=30,
            num_hidden_layers=2,
            num_attention_heads=3,
            intermediate_size=44,
            image_size=[32, 48],
            patch_size=8,
            num_detection_tokens=5,
            num_labels=6,
        )
        self.net = YolosForObjectDetection(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, image):
        out = self.net(image)
        return out.logits, out.pred_boxes, out.last_hidden_state


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (8, 64), "w": (8, 64)}


def inputs():
    sizes = [(2, 40, 32), (1, 8, 8), (1, 45, 27), (3, 59, 11), (4, 64, 64)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
