"""OPT with projected embeddings and positions counted from a left-padded mask."""

import torch
from torch import nn
from transformers import OPTConfig, OPTForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = OPTConfig(
            vocab_size=99,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            ffn_dim=54,
            word_embed_proj_dim=20,
            max_position_embeddings=64,
        )
        self.net = OPTForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) >= s * torch.arange(b)[:, None] // (b + 1)).long()  # left padding
        return torch.randint(3, 99, (b, s)).masked_fill(mask == 0, 1), mask

    return [make(*size) for size in [(1, 12), (1, 1), (3, 7), (2, 29), (4, 48)]]
