"""CodeGen with partial interleaved rotary positions and parallel attention and MLP, left padded."""

import torch
from torch import nn
from transformers import CodeGenConfig, CodeGenForCausalLM


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = CodeGenConfig(
            vocab_size=99,
            n_embd=48,
            n_layer=2,
            n_head=4,
            rotary_dim=6,
            n_inner=60,
            n_positions=64,
            n_ctx=64,
            bos_token_id=1,
            eos_token_id=2,
        )
        self.net = CodeGenForCausalLM(config)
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

    return [make(*size) for size in [(2, 10), (1, 1), (1, 23), (3, 17), (4, 48)]]
