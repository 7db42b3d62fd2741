"""RegNet-Y with grouped convolutions and squeeze-and-excitation."""

import torch
from torch import nn
from transformers import RegNetConfig, RegNetForImageClassification


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = RegNetConfig(
            embedding_size=16, hidden_sizes=[20, 40], depths=[1, 2], groups_width=10, layer_type="y", num_labels=10
        )
        self.net = RegNetForImageClassification(config)
        for name, p in self.named_parameters():  # keeps activations of order 1, with no trivial bias or scale
            if p.dim() > 1:
                p.data.normal_(0, p[0].numel() ** -0.5)
            else:
                p.data.normal_(0 if "bias" in name else 1, 0.1)
        for name, stat in self.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                stat += 0.4 * torch.rand_like(stat) - 0.2

    def forward(self, image):
        out = self.net(image, output_hidden_states=True)
        return out.logits, out.hidden_states[-1]


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (1, 64), "w": (1, 64)}


def inputs():
    sizes = [(2, 40, 32), (1, 1, 1), (1, 45, 27), (3, 59, 3), (4, 64, 64)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
