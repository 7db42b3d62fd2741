"""One step of a causal language model, with its key-value cache as state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers

from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.frontends.hub.signatures import takes
from anyshape._compiler.frontends.torch.capture import interpreted

_CONTEXT_KEYS = ("max_position_embeddings", "max_target_positions", "max_seq_len")


class CachedDecoder(torch.nn.Module):
    """Takes the new tokens and the key-value cache, and gives the last token's logits and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @interpreted
    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = cache_of(past)
        last_only = {"logits_to_keep": 1} if takes(self.model, "logits_to_keep") else {}
        logits = self.model(
            input_ids=input_ids, use_cache=True, **{cache_keyword(self.model): cache}, **last_only
        ).logits
        return (logits[:, -1:], *cache_tensors(cache))


def is_causal(model: Any) -> bool:
    return model.can_generate() and not model.config.is_encoder_decoder and takes(model, cache_keyword(model))


def decoder_part(model: Any, bounds: Mapping[str, Any]) -> Part:
    """The new tokens are `1 s`, and the cache holds `p`. `bounds` are the user's own, and must leave room for 2."""
    context = bounds["p"][1] if "p" in bounds else context_length(model.config)
    bounds = {"s": (1, context), "p": (0, context), **bounds}
    total = min(12, context or 12)
    cached = total - min(total // 2, 5, bounds["s"][1] or 5)
    ids = torch.arange(3, 3 + total)[None]
    cache = transformers.DynamicCache()
    model(input_ids=ids[:, :cached], use_cache=True, **{cache_keyword(model): cache})
    past = cache_tensors(cache)
    shapes = ["1 s", *(f"1 {x.shape[1]} p {x.shape[3]}" for x in past)]
    state = {index: index for index in range(1, len(shapes))}
    return Part(CachedDecoder(model).eval(), (ids[:, cached:], *past), None, shapes, bounds, state)


def context_length(config: Any) -> int | None:
    """None for a model without a longest context, such as Bloom."""
    lengths = (getattr(config.get_text_config(), key, None) for key in _CONTEXT_KEYS)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


def cache_keyword(model: Any) -> str:
    return "cache" if takes(model, "cache") else "past_key_values"


@interpreted
def cache_of(tensors: Sequence[torch.Tensor]) -> Any:
    """A plain cache, whose layers keep all their keys and values. A model's own masks make any sliding window."""
    cache = transformers.DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def cache_tensors(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
