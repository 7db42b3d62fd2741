"""SegFormer with strided key reduction and a head that resizes every stage to the first."""

import torch
from torch import nn
from transformers import SegformerConfig, SegformerForSemanticSegmentation


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = SegformerConfig(
            num_encoder_blocks=2,
            depths=[1, 1],
            sr_ratios=[4, 2],
            hidden_sizes=[16, 30],
            patch_sizes=[7, 3],
            strides=[4, 2],
            num_attention_heads=[1, 3],
            mlp_ratios=[2, 2],
            decoder_hidden_size=20,
            num_labels=7,
        )
        self.net = SegformerForSemanticSegmentation(config)
        for name, p in self.named_parameters():  # keeps activations of order 1, with no trivial bias or scale
            if p.dim() > 1:
                p.data.normal_(0, p[0].numel() ** -0.5)
            else:
                p.data.normal_(0 if "bias" in name else 1, 0.1)
        for name, stat in self.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                stat += 0.4 * torch.rand_like(stat) - 0.2

    def forward(self, image):
        return self.net(image).logits


SHAPES = ["b 3 h w"]
BOUNDS = {"b": (1, 4), "h": (13, 64), "w": (13, 64)}


def inputs():
    sizes = [(2, 40, 32), (1, 13, 13), (1, 45, 27), (3, 59, 15), (4, 64, 64)]
    return [(torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1),) for b, h, w in sizes]
