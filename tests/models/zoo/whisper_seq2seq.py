"""Whisper, whose encoder insists on a fixed number of frames, with dynamic batch and decoder length."""

import torch
from torch import nn
from transformers import WhisperConfig, WhisperForConditionalGeneration


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = WhisperConfig(
            vocab_size=99,
            num_mel_bins=20,
            d_model=32,
            encoder_layers=2,
            decoder_layers=2,
            encoder_attention_heads=4,
            decoder_attention_heads=4,
            encoder_ffn_dim=50,
            decoder_ffn_dim=50,
            max_source_positions=25,
            max_target_positions=32,
            pad_token_id=0,
            bos_token_id=1,
            eos_token_id=2,
            decoder_start_token_id=1,
            begin_suppress_tokens=None,
        )
        self.net = WhisperForConditionalGeneration(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, mel, ids, mask):
        out = self.net(input_features=mel, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False)
        return out.logits, out.encoder_last_hidden_state


SHAPES = ["b 20 50", "b t", "b t"]
BOUNDS = {"b": (1, 4), "t": (1, 32)}


def inputs():
    def make(b, t):
        mask = (torch.arange(t) < t - t * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randn(b, 20, 50), torch.randint(3, 99, (b, t)) * mask, mask

    return [make(*size) for size in [(1, 6), (1, 1), (3, 7), (2, 25), (4, 32)]]
