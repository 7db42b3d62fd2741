"""DETR on a transformers ResNet, with sine positions counted from a padded pixel mask."""

import torch
from torch import nn
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        backbone = ResNetConfig(embedding_size=16, hidden_sizes=[24, 44], depths=[1, 1], out_features=["stage2"])
        config = DetrConfig(
            backbone_config=backbone,
            d_model=32,
            encoder_layers=2,
            decoder_layers=2,
            encoder_attention_heads=4,
            decoder_attention_heads=4,
            encoder_ffn_dim=50,
            decoder_ffn_dim=50,
            num_queries=7,
            num_labels=5,
        )
        self.net = DetrForObjectDetection(config)
        for name, p in self.named_parameters():  # keeps activations of order 1, with no trivial bias or scale
            if p.dim() > 1:
                p.data.normal_(0, p[0].numel() ** -0.5)
            else:
                p.data.normal_(0 if "bias" in name else 1, 0.1)
        for name, stat in self.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                stat += 0.4 * torch.rand_like(stat) - 0.2

    def forward(self, image, mask):
        out = self.net(pixel_values=image, pixel_mask=mask)
        return out.logits, out.pred_boxes, out.encoder_last_hidden_state


SHAPES = ["b 3 h w", "b h w"]
BOUNDS = {"b": (1, 4), "h": (1, 64), "w": (1, 64)}


def inputs():
    def make(b, h, w):
        cut = torch.arange(b)[:, None, None]
        mask = ((torch.arange(h)[:, None] < h - h * cut // 5) & (torch.arange(w) < w - w * cut // 7)).long()
        return (torch.randn(b, 3, h, w) + torch.randn(b, 3, 1, 1)) * mask[:, None], mask

    return [make(*size) for size in [(1, 32, 40), (1, 1, 1), (3, 37, 23), (2, 9, 61), (4, 64, 64)]]
