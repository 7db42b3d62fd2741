"""Llama with grouped-query attention over a key-value cache that may be empty, with left padding."""

import torch
from torch import nn
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = LlamaConfig(
            vocab_size=99,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            intermediate_size=54,
            num_key_value_heads=2,
            max_position_embeddings=64,
        )
        self.net = LlamaForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask, k0, v0, k1, v1):
        cache = DynamicCache([(k0, v0), (k1, v1)])
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, k0.shape[2] :]
        out = self.net(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return out.logits, *(x for layer in out.past_key_values.layers for x in (layer.keys, layer.values))


SHAPES = ["b s", "b p+s"] + ["b 2 p 8"] * 4
BOUNDS = {"b": (1, 4), "s": (1, 16), "p": (0, 32)}


def inputs():
    def make(b, s, p):
        total = p + s
        mask = (torch.arange(total) >= total * torch.arange(b)[:, None] // (b + 1)).long()  # left padding
        return torch.randint(3, 99, (b, s)), mask, *(torch.randn(b, 2, p, 8) for _ in range(4))

    return [make(*size) for size in [(2, 4, 6), (1, 1, 0), (3, 9, 0), (1, 1, 17), (4, 16, 32)]]
