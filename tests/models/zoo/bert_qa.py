"""BERT question answering with token types and right padding."""

import torch
from torch import nn
from transformers import BertConfig, BertForQuestionAnswering


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(
            vocab_size=99,
            hidden_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            intermediate_size=50,
            max_position_embeddings=48,
        )
        self.net = BertForQuestionAnswering(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.2 * torch.randn_like(p)

    def forward(self, ids, mask, types):
        out = self.net(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return out.start_logits, out.end_logits


SHAPES = ["b s", "b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) < s - s * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randint(3, 99, (b, s)) * mask, mask, (torch.arange(s) > s // 3) * mask

    return [make(*size) for size in [(1, 12), (1, 1), (3, 7), (2, 29), (4, 48)]]
