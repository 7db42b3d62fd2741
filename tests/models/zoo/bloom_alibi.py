"""BLOOM with ALiBi slopes for a head count that is no power of two, right padded."""

import torch
from torch import nn
from transformers import BloomConfig, BloomForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = BloomConfig(vocab_size=99, hidden_size=30, n_layer=2, n_head=3)
        self.net = BloomForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) < s - s * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randint(3, 99, (b, s)) * mask, mask

    return [make(*size) for size in [(1, 12), (1, 1), (3, 7), (2, 29), (4, 48)]]
