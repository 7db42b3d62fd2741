"""MobileNetV2 (its depth is fixed) with TensorFlow padding that depends on the parity of each size."""

import torch
from torch import nn
from transformers import MobileNetV2Config, MobileNetV2ForImageClassification


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = MobileNetV2Config(
            depth_multiplier=0.2,
            depth_divisible_by=4,
            min_depth=12,
            expand_ratio=2.0,
            finegrained_output=False,
            num_labels=10,
        )
        self.net = MobileNetV2ForImageClassification(config)
        for name, p in self.named_parameters():  # keeps activations of order 1, with no trivial bias or scale
            if p.dim() > 1:
                p.data.normal_(0, 1.2 * p[0].numel() ** -0.5)
            else:
                p.data.normal_(0 if "bias" in name else 1, 0.1)
        for name, stat in self.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                stat += 0.4 * torch.rand_like(stat) - 0.2

    def forward(self, image):
        out = self.net(image, output_hidden_states=True)
        return out.logits, out.hidden_states[-1]


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (1, 96), "w": (1, 96)}


def inputs():
    sizes = [(1, 32, 40), (1, 1, 1), (3, 37, 23), (2, 3, 61), (4, 96, 96)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
