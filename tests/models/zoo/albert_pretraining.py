"""ALBERT with one shared layer run twice, factorised embeddings and both pretraining heads."""

import torch
from torch import nn
from transformers import AlbertConfig, AlbertForPreTraining


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = AlbertConfig(
            vocab_size=99,
            embedding_size=18,
            hidden_size=36,
            num_hidden_layers=2,
            num_attention_heads=3,
            intermediate_size=44,
            max_position_embeddings=64,
        )
        self.net = AlbertForPreTraining(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        out = self.net(input_ids=ids, attention_mask=mask)
        return out.prediction_logits, out.sop_logits


SHAPES = ["b s", "b s"]
BOUNDS = {"b": (1, 4), "s": (1, 48)}


def inputs():
    def make(b, s):
        mask = (torch.arange(s) < s - s * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randint(3, 99, (b, s)) * mask, mask

    return [make(*size) for size in [(2, 10), (1, 1), (1, 23), (3, 17), (4, 48)]]
