"""Hugging Face models: picks the class, and works out its inputs from the configuration."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

from anyshape._cli.sources import Source
from anyshape._cli.terminal import Mistake


class CachedDecoder(torch.nn.Module):
    """Takes the new tokens and the key-value cache, and gives the last token's logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        last_only = {"logits_to_keep": 1} if _takes(self.model, "logits_to_keep") else {}
        logits = self.model(
            input_ids=input_ids, use_cache=True, **{_cache_keyword(self.model): cache}, **last_only
        ).logits
        return (logits[:, -1:], *_cache_tensors(cache))


def open_pretrained(name: str, kv_cache: bool) -> Source:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
        model = kind.from_pretrained(name, dtype=torch.float32).eval().requires_grad_(False)
    except Exception as error:  # each of the hub's libraries has errors of its own
        reason = str(error).strip().partition("\n")[0]
        raise Mistake(f"'{name}' is no file, and cannot be loaded as a Hugging Face model: {reason}") from error
    stem = Path(name).resolve().name
    if kv_cache:
        return _with_cache(stem, model)
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    torch.manual_seed(0)
    inputs = _inputs(model)
    if not inputs:
        raise Mistake(f"cannot tell what a {type(model).__name__} takes; write a file.py:factory that gives an example")
    examples = {key: example for key, (_, example) in inputs.items()}
    shapes = {key: dims for key, (dims, _) in inputs.items()}
    for key in shapes.keys() & {"pixel_values", "input_features"}:
        if not _runs(model, examples | {key: torch.cat([examples[key]] * 2, -1)}):
            shapes[key] = " ".join([shapes[key].split()[0], *map(str, examples[key].shape[1:])])
    return Source(stem, model, kwargs=examples, shapes=shapes)


def _inputs(model: Any) -> dict[str, tuple[str, torch.Tensor]]:
    """Each input's dims and an example, in the order that `forward` takes them."""
    config, main = model.config, model.main_input_name
    vision, text = getattr(config, "vision_config", None), config.get_text_config()
    found = {}

    def tokens(length: int) -> torch.Tensor:
        return torch.randint(3, min(text.vocab_size, 1000), (2, length))

    if main == "input_ids" or (vision and _takes(model, "input_ids")):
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


def _with_cache(name: str, model: Any) -> Source:
    if not model.can_generate() or model.config.is_encoder_decoder or not _takes(model, _cache_keyword(model)):
        raise Mistake(f"--kv-cache needs a causal language model, and this is a {type(model).__name__}")
    ids = torch.arange(3, 15)[None]
    cache = transformers.DynamicCache()
    model(input_ids=ids[:, :7], use_cache=True, **{_cache_keyword(model): cache})
    past = _cache_tensors(cache)
    shapes = ["1 s", *(f"1 {x.shape[1]} p {x.shape[3]}" for x in past)]
    state = {index: index for index in range(1, len(shapes))}
    return Source(name, CachedDecoder(model).eval(), (ids[:, 7:], *past), None, shapes, {"p": (0, None)}, state)


def _cache_keyword(model: Any) -> str:
    return "cache" if _takes(model, "cache") else "past_key_values"


def _cache_tensors(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def _runs(model: Any, inputs: dict[str, torch.Tensor]) -> bool:
    try:
        model(**{name: tensor[:1] for name, tensor in inputs.items()})
    except (ValueError, RuntimeError):
        return False
    return True
