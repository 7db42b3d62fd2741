"""Mixtral routing each token to 2 of 4 experts, some of which may get no token, left padded."""

import torch
from torch import nn
from transformers import MixtralConfig, MixtralForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = MixtralConfig(
            vocab_size=99,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            intermediate_size=44,
            num_key_value_heads=2,
            num_local_experts=4,
            num_experts_per_tok=2,
            max_position_embeddings=64,
        )
        self.net = MixtralForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        return self.net(input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=False).logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) >= s * torch.arange(b)[:, None] // (b + 1)).long()  # left padding
        return torch.randint(3, 99, (b, s)) * mask, mask

    return [make(*size) for size in [(1, 12), (1, 1), (3, 7), (2, 29), (4, 48)]]
