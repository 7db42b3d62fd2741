"""T5 encoder and decoder with bucketed relative positions and padding on both sides."""

import torch
from torch import nn
from transformers import T5Config, T5ForConditionalGeneration


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = T5Config(
            vocab_size=99,
            d_model=28,
            d_kv=10,
            d_ff=50,
            num_layers=2,
            num_heads=3,
            relative_attention_num_buckets=8,
            relative_attention_max_distance=21,
            decoder_start_token_id=0,
        )
        self.net = T5ForConditionalGeneration(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.1 * torch.randn_like(p)

    def forward(self, source, mask, target, target_mask):
        out = self.net(
            input_ids=source,
            attention_mask=mask,
            decoder_input_ids=target,
            decoder_attention_mask=target_mask,
            use_cache=False,
        )
        return out.logits, out.encoder_last_hidden_state


SHAPES = ["b s", "b s", "b t", "b t"]
BOUNDS = {"b": (1, 4), "s": (1, 40), "t": (1, 24)}


def inputs():
    def make(b, s, t):
        mask = (torch.arange(s) < s - s * torch.arange(b)[:, None] // (b + 1)).long()
        target_mask = (torch.arange(t) < t - t * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randint(3, 99, (b, s)), mask, torch.randint(3, 99, (b, t)), target_mask

    return [make(*size) for size in [(2, 12, 5), (1, 1, 1), (1, 19, 9), (3, 7, 15), (4, 40, 24)]]
