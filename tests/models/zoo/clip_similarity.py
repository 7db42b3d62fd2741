"""CLIP scoring n padded texts against b images, pooling at the end token and resizing image positions."""

import torch
from torch import nn
from transformers import CLIPConfig, CLIPModel


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        text = {
            "vocab_size": 99,
            "hidden_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 50,
            "max_position_embeddings": 24,
            "bos_token_id": 0,
            "eos_token_id": 98,
        }
        vision = {
            "hidden_size": 36,
            "num_hidden_layers": 2,
            "num_attention_heads": 3,
            "intermediate_size": 44,
            "image_size": 32,
            "patch_size": 8,
        }
        config = CLIPConfig(text_config=text, vision_config=vision, projection_dim=20, logit_scale_init_value=1.5)
        self.net = CLIPModel(config)
        for p in self.parameters():  # lifts the outputs, and moves biases and norm scales off 0 and 1
            p.data += 0.1 * torch.randn_like(p)

    def forward(self, ids, mask, image):
        out = self.net(input_ids=ids, attention_mask=mask, pixel_values=image, interpolate_pos_encoding=True)
        return out.logits_per_image, out.text_embeds, out.image_embeds, out.text_model_output.last_hidden_state


SHAPES = ["n s", "n s", "b 3 h w"]
BOUNDS = {"b": (1, 4), "n": (1, 5), "s": (2, 24), "h": (8, 64), "w": (8, 64)}


def inputs():
    def make(b, n, s, h, w):
        last = s - 1 - (s - 1) * torch.arange(n)[:, None] // (n + 1)
        ids = torch.randint(3, 98, (n, s)).masked_fill(torch.arange(s) >= last, 98)
        return ids, (torch.arange(s) <= last).long(), torch.randn(b, 3, h, w)

    return [
        make(*size)
        for size in [(1, 1, 9, 32, 40), (1, 1, 2, 8, 8), (3, 2, 7, 37, 23), (2, 3, 13, 32, 32), (4, 5, 24, 64, 64)]
    ]
