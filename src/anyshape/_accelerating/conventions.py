"""What the arguments of a model of transformers mean, by their usual names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import transformers

from anyshape._errors import CompileError
from anyshape._format.containers import CONTAINERS, cache_layers, is_cache

_SEQUENCES = {
    "input_ids": "s",
    "token_type_ids": "s",
    "position_ids": "s",
    "input_values": "s",
    "decoder_input_ids": "t",
}


def keep_all_entries(cache: Any) -> None:
    """Keeping old entries, which the model's mask hides anyway, spares a branch on whether the window is full."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    for index, layer in enumerate(layers):
        if type(layer).__name__ == "DynamicSlidingWindowLayer" and not layer.get_seq_length():
            layers[index] = transformers.DynamicLayer()


def refuse_other_layers(cache: Any) -> None:
    """The conventions here, such as a mask over all past positions, hold only for attention over a growing cache."""
    for layer in getattr(cache, "self_attention_cache", cache).layers:
        if hasattr(layer, "conv_states") or hasattr(layer, "max_cache_len"):
            raise CompileError(f"accelerate takes no cache with a {type(layer).__name__}; use anyshape.compile")


def with_mask(given: dict[str, Any], cache: Any) -> dict[str, Any]:
    """`generate` leaves out a mask that hides nothing. With it put back, the same code serves padded batches too."""
    if given.get("attention_mask") is not None or (ids := given.get("input_ids")) is None:
        return given
    return given | {"attention_mask": torch.ones(len(ids), cache.get_seq_length() + ids.shape[-1], dtype=torch.long)}


def shapes_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """The dims of the arguments that transformers has a convention for. Tracing works out those of any others."""
    sizes: dict[str, int] = {}
    shapes: dict[str, Any] = {}

    def dims(tensor: Any, *names: str | None) -> str | None:
        """A name is used only if it fits the earlier tensors. `None` stands for a fixed dim."""
        if tensor is None or tensor.ndim != len(names):
            return None
        words = []
        for name, extent in zip(names, tensor.shape, strict=True):
            while name is not None and sizes.setdefault(name, extent) != extent:
                name += "_"
            words.append(name or str(extent))
        return " ".join(words)

    def has_rank(name: str, rank: int) -> bool:
        return isinstance(given.get(name), torch.Tensor) and given[name].ndim == rank

    for name, length in _SEQUENCES.items():
        if has_rank(name, 2):
            shapes[name] = dims(given[name], "b", length)
    if [getattr(x, "ndim", 0) for x in CONTAINERS.leaves(given.get("encoder_outputs"))] == [3]:
        shapes["encoder_outputs"] = dims(given["encoder_outputs"][0], "b", "e", None)
    for name, value in given.items():
        if is_cache(value):
            layers = cache_layers(value)
            shapes[name] = [[dims(x, "b", None, length, None) for x, length in zip(layer, "ppee")] for layer in layers]
    if has_rank("attention_mask", 2) and "b" in sizes:
        rows, length = given["attention_mask"].shape
        lengths = ["e"] if "encoder_outputs" in given else ["p", "s"]
        terms = [name for name in lengths if name in sizes]
        is_their_sum = terms and rows == sizes["b"] and length == sum(sizes[name] for name in terms)
        shapes["attention_mask"] = f"b {'+'.join(terms)}" if is_their_sum else dims(given["attention_mask"], "b", "m")
    return shapes
