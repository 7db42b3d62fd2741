"""GPT-2 prefill and decode over a key-value cache that may be empty, with left padding."""

import torch
from torch import nn
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = GPT2Config(
            vocab_size=99, n_embd=36, n_layer=2, n_head=3, n_inner=52, n_positions=48, bos_token_id=1, eos_token_id=2
        )
        self.net = GPT2LMHeadModel(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask, k0, v0, k1, v1):
        cache = DynamicCache([(k0, v0), (k1, v1)])
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, k0.shape[2] :]
        out = self.net(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return out.logits, *(x for layer in out.past_key_values.layers for x in (layer.keys, layer.values))


SHAPES = ["b s", "b p+s"] + ["b 3 p 12"] * 4
BOUNDS = {"b": (1, 4), "s": (1, 16), "p": (0, 32)}


def inputs():
    def make(b, s, p):
        total = p + s
        mask = (torch.arange(total) >= total * torch.arange(b)[:, None] // (b + 1)).long()  # left padding
        return torch.randint(3, 99, (b, s)), mask, *(torch.randn(b, 3, p, 12) for _ in range(4))

    return [make(*size) for size in [(1, 5, 3), (1, 1, 0), (3, 7, 0), (2, 1, 13), (4, 16, 32)]]
