"""Hugging Face models as sources: works out their inputs from the configuration."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers

from anyshape._cli.sources import Source
from anyshape._cli.terminal import Mistake
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint, CheckpointError
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.torch.capture import interpreted

_OUR_SUFFIXES = (".ash", ".html", ".mlir", ".npz", ".onnx", ".data")
_CONTEXT_KEYS = ("max_position_embeddings", "max_target_positions", "max_seq_len")


class CachedDecoder(torch.nn.Module):
    """Takes the new tokens and the key-value cache, and gives the last token's logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @interpreted
    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        last_only = {"logits_to_keep": 1} if _takes(self.model, "logits_to_keep") else {}
        logits = self.model(
            input_ids=input_ids, use_cache=True, **{_cache_keyword(self.model): cache}, **last_only
        ).logits
        return (logits[:, -1:], *_cache_tensors(cache))


def open_pretrained(name: str, kv_cache: bool, bounds: Mapping[str, Any], scope: ExitStack | None) -> Source:
    """`bounds` are the user's own."""
    checkpoint = Checkpoint(name)
    try:
        model = load_pretrained(checkpoint, _call_once, scope)
    except CheckpointError as error:
        raise Mistake(str(error)) from error
    if later_steps := checkpoint.sentence_steps:
        warnings.warn(
            f"'{name}' is a sentence-transformers model, and the raw outputs of its {type(model).__name__} are not its "
            f"embedding: that also takes {', '.join(later_steps)}. To compile those too, add --task auto",
            stacklevel=1,
        )
    stem = Path(name).resolve().name
    source = _with_cache(stem, model, bounds) if kv_cache else _without_cache(stem, model)
    source.files = _model_files(checkpoint)
    return source


def _model_files(checkpoint: Checkpoint) -> list[Path]:
    """All that its folder holds, here or in the hub's cache, but for what our commands may have written there."""
    config = checkpoint.file("config.json")
    return [path for path in config.parent.iterdir() if path.suffix not in _OUR_SUFFIXES] if config else []


def _call_once(model: Any) -> object:
    return model(**{key: example for key, (_, example) in _inputs(model).items()})


def _without_cache(stem: str, model: Any) -> Source:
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


def _with_cache(stem: str, model: Any, bounds: Mapping[str, Any]) -> Source:
    if not model.can_generate() or model.config.is_encoder_decoder or not _takes(model, _cache_keyword(model)):
        raise Mistake(f"--kv-cache needs a causal language model, and this is a {type(model).__name__}")
    context = bounds["p"][1] if "p" in bounds else _context_length(model.config)
    bounds = {"s": (1, context), "p": (0, context), **bounds}
    if context is not None and context < 2:
        raise Mistake(f"--bound: the context 'p' must have room for 2 tokens or more, not {context}")
    total = min(12, context or 12)
    cached = total - min(total // 2, 5, bounds["s"][1] or 5)
    ids = torch.arange(3, 3 + total)[None]
    cache = transformers.DynamicCache()
    model(input_ids=ids[:, :cached], use_cache=True, **{_cache_keyword(model): cache})
    past = _cache_tensors(cache)
    shapes = ["1 s", *(f"1 {x.shape[1]} p {x.shape[3]}" for x in past)]
    state = {index: index for index in range(1, len(shapes))}
    return Source(stem, CachedDecoder(model).eval(), (ids[:, cached:], *past), None, shapes, bounds, state)


def _context_length(config: Any) -> int | None:
    """None for a model without a longest context, such as Bloom."""
    lengths = (getattr(config.get_text_config(), key, None) for key in _CONTEXT_KEYS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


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
