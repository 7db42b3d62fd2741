"""Mamba with its causal convolution and a selective scan over a dynamic length, left padded."""

import torch
from torch import nn
from transformers import MambaConfig, MambaForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = MambaConfig(vocab_size=99, hidden_size=22, state_size=6, num_hidden_layers=2, conv_kernel=4)
        self.net = MambaForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.12 * torch.randn_like(p)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 32)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) >= s * torch.arange(b)[:, None] // (b + 1)).long()  # left padding
        return torch.randint(3, 99, (b, s)) * mask, mask

    return [make(*size) for size in [(2, 10), (1, 1), (1, 23), (3, 17), (4, 32)]]
