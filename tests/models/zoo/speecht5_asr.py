"""SpeechT5 speech to text from padded raw audio, with relative positions in the encoder."""

import torch
from torch import nn
from transformers import SpeechT5Config, SpeechT5ForSpeechToText


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        config = SpeechT5Config(
            vocab_size=99,
            hidden_size=32,
            encoder_layers=2,
            decoder_layers=2,
            encoder_attention_heads=4,
            decoder_attention_heads=4,
            encoder_ffn_dim=50,
            decoder_ffn_dim=50,
            conv_dim=(16, 20, 24),
            conv_stride=(5, 2, 2),
            conv_kernel=(10, 3, 2),
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=4,
            max_speech_positions=128,
            max_text_positions=32,
            encoder_max_relative_position=10,
        )
        self.net = SpeechT5ForSpeechToText(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.15 * torch.randn_like(p)

    def forward(self, audio, mask, target):
        out = self.net(input_values=audio, attention_mask=mask, decoder_input_ids=target, use_cache=False)
        return out.logits, out.encoder_last_hidden_state


SHAPES = ["b n", "b n", "b t"]
BOUNDS = {"b": (1, 4), "n": (30, 1200), "t": (1, 24)}


def inputs():
    def make(b, n, t):
        mask = (torch.arange(n) < n - (n - 30) * torch.arange(b)[:, None] // (b + 1)).long()
        return torch.randn(b, n) * mask, mask, torch.randint(3, 99, (b, t))

    return [make(*size) for size in [(1, 400, 6), (1, 30, 1), (3, 333, 7), (2, 777, 1), (4, 1200, 24)]]
