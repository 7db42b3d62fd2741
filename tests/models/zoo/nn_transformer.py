"""Stock torch.nn.Transformer with a causal target mask and key padding masks on source, target and memory."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Transformer(
            d_model=36, nhead=4, num_encoder_layers=2, num_decoder_layers=2, dim_feedforward=50, batch_first=True
        )
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.05 * torch.randn_like(p)

    def forward(self, source, source_pad, target, target_pad):
        t = target.shape[1]
        future = torch.ones(t, t, dtype=torch.bool).triu(1)
        return self.net(
            source,
            target,
            tgt_mask=future,
            src_key_padding_mask=source_pad,
            tgt_key_padding_mask=target_pad,
            memory_key_padding_mask=source_pad,
        )


SHAPES = ["b s 36", "b s", "b t 36", "b t"]
BOUNDS = {"b": (1, 4), "s": (1, 40), "t": (1, 24)}


def inputs():
    def make(b, s, t):
        source_pad, target_pad = (torch.arange(n) >= n - n * torch.arange(b)[:, None] // (b + 1) for n in (s, t))
        return torch.randn(b, s, 36), source_pad, torch.randn(b, t, 36), target_pad

    return [make(*size) for size in [(2, 12, 5), (1, 1, 1), (1, 19, 9), (3, 7, 15), (4, 40, 24)]]
