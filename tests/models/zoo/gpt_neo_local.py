"""GPT-Neo with one global and one local attention layer, on lengths either side of the window."""

import torch
from torch import nn
from transformers import GPTNeoConfig, GPTNeoForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = GPTNeoConfig(
            vocab_size=99,
            hidden_size=24,
            num_layers=2,
            num_heads=4,
            intermediate_size=50,
            attention_types=[[["global", "local"], 1]],
            window_size=8,
            max_position_embeddings=64,
            bos_token_id=1,
            eos_token_id=2,
        )
        self.net = GPTNeoForCausalLM(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask, use_cache=False).logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) < s - 2 * torch.arange(b)[:, None]).long()  # less padding than the window
        return torch.randint(3, 99, (b, s)) * mask, mask

    return [make(*size) for size in [(2, 10), (1, 1), (1, 23), (3, 17), (4, 48)]]
