"""What a Hugging Face model takes, worked out from its configuration."""

from __future__ import annotations

import inspect
from typing import Any

import torch


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def call_once(model: Any) -> object:
    """A `call` for `load_pretrained`."""
    return model(**{key: example for key, (_, example) in _configured(model).items()})


def usual_inputs(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """An example and its shapes, by name. Both are empty for a kind of model that is not known."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        inputs = _configured(model)
    examples = {key: example for key, (_, example) in inputs.items()}
    shapes = {key: dims for key, (dims, _) in inputs.items()}
    for key in shapes.keys() & {"pixel_values", "input_features"}:
        if not _runs(model, examples | {key: torch.cat([examples[key]] * 2, -1)}):
            shapes[key] = " ".join([shapes[key].split()[0], *map(str, examples[key].shape[1:])])
    return examples, shapes


def _configured(model: Any) -> dict[str, tuple[str, torch.Tensor]]:
    """Each input's dims and an example, in the order that `forward` takes them."""
    config, main = model.config, model.main_input_name
    vision, text = getattr(config, "vision_config", None), config.get_text_config()
    found = {}

    def tokens(length: int) -> torch.Tensor:
        return torch.randint(3, min(text.vocab_size, 1000), (2, length))

    if main == "input_ids" or (vision and takes(model, "input_ids")):
        mask = (torch.arange(9) < torch.tensor([[9], [6]])).long()
        found = {"input_ids": ("b s", tokens(9)), "attention_mask": ("b s", mask)}
        if getattr(config, "type_vocab_size", 0) > 1:
            found["token_type_ids"] = ("b s", mask * (torch.arange(9) >= 4))
    if main == "pixel_values" or vision:
        own = vision or getattr(config, "encoder", config)
        side, channels = getattr(own, "image_size", 224), getattr(own, "num_channels", 3)
        sides = [side] * 2 if isinstance(side, int) else side
        found["pixel_values"] = (f"{'n' if found else 'b'} {channels} h w", torch.randn(2, channels, *sides))
    if main == "input_values" and hasattr(config, "conv_kernel"):
        found[main] = ("b n", torch.randn(2, 16000))
    elif main == "input_values" and hasattr(config, "num_mel_bins"):
        frames = (config.max_length, config.num_mel_bins)
        found[main] = (f"b {frames[0]} {frames[1]}", torch.randn(2, *frames))
    if main == "input_features" and hasattr(config, "num_mel_bins"):
        frames = (config.num_mel_bins, 2 * config.max_source_positions)
        found[main] = (f"b {frames[0]} n", torch.randn(2, *frames))
    if found and config.is_encoder_decoder and model.can_generate():
        found["decoder_input_ids"] = ("b t", tokens(5))
    return {name: found[name] for name in inspect.signature(model.forward).parameters if name in found}


def _runs(model: Any, inputs: dict[str, torch.Tensor]) -> bool:
    try:
        model(**{name: tensor[:1] for name, tensor in inputs.items()})
    except (ValueError, RuntimeError):
        return False
    return True
