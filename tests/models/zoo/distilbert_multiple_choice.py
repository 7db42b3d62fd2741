"""DistilBERT multiple choice, which folds a dynamic number of choices into the batch."""

import torch
from torch import nn
from transformers import DistilBertConfig, DistilBertForMultipleChoice


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = DistilBertConfig(
            vocab_size=99, dim=40, n_layers=2, n_heads=4, hidden_dim=60, max_position_embeddings=64
        )
        self.net = DistilBertForMultipleChoice(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, ids, mask):
        out = self.net(input_ids=ids, attention_mask=mask, output_hidden_states=True)
        return out.logits, out.hidden_states[-1]


SHAPES = ["b c s", "b c s"]
BOUNDS = {"b": (1, 4), "c": (1, 5), "s": (1, 40)}


def inputs():
    def make(b, c, s):
        mask = (torch.arange(s) < torch.randint(1, s + 1, (b, c, 1))).long()
        return torch.randint(3, 99, (b, c, s)) * mask, mask

    return [make(*size) for size in [(1, 2, 12), (1, 1, 1), (3, 3, 7), (2, 1, 29), (4, 5, 40)]]
