"""The Python containers that a model's arguments and results come in. Torch's own are known without importing it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._format.objects import put
from anyshape._format.trees import Parts, Path, TreeWalker, is_key

COUNTER = "cumulative_length"
"""Starts the name of each attribute in which a cache's layer counts its positions."""
_RECURRENT = ("conv_states", "recurrent_states")
_SIDES = ("self_attention_cache", "cross_attention_cache")


def parts_of(value: Any) -> Parts | None:
    kind: Any = type(value)
    if isinstance(value, tuple):
        if fields := getattr(kind, "_fields", ()):
            return Parts(value, kind._make, tuple(fields), "record", kind.__name__)
        if kind.__module__ == "torch.return_types":
            return Parts(value, kind, kind.__match_args__, "record", kind.__name__)
        is_torch_size = (kind.__module__, kind.__name__) == ("torch", "Size")
        return Parts(value, kind if is_torch_size else tuple)
    if isinstance(value, list):
        return Parts(value, list, kind="list")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A transformers output is a mapping too, of the fields that are set.
        keys = tuple(value) if isinstance(value, Mapping) else tuple(field.name for field in dataclasses.fields(value))
        items = [value[key] if isinstance(value, Mapping) else getattr(value, key) for key in keys]
        return Parts(items, lambda items: _with_fields(value, dict(zip(keys, items))), keys, "record", kind.__name__)
    if isinstance(value, Mapping):
        keys = tuple(value)
        if not all(map(is_key, keys)):
            return None
        return Parts(list(value.values()), lambda items: _refilled(value, zip(keys, items)), keys, "dict")
    if is_cache(value):
        return Parts(cache_layers(value), lambda layers: _with_layers(value, layers), kind="cache")
    return None


CONTAINERS = TreeWalker(parts_of)


def is_cache(value: Any) -> bool:
    return any(base.__name__ == "Cache" and base.__module__.startswith("transformers") for base in type(value).__mro__)


def _with_fields(record: Any, fields: dict[str, Any]) -> Any:
    """`__post_init__` has been applied to the fields already, so it runs again only if it sets other attributes."""
    if isinstance(record, Mapping) or getattr(record, "__dict__", {}).keys() - fields.keys():
        made = type(record)(
            **{x.name: fields[x.name] for x in dataclasses.fields(record) if x.init and x.name in fields}
        )
    else:
        made = copy.copy(record)
    for name, item in fields.items():
        object.__setattr__(made, name, item)
    return made


def _refilled(mapping: Any, pairs: Any) -> Any:
    if not hasattr(mapping, "__setitem__"):
        return dict(pairs)
    made = copy.copy(mapping)
    made.update(pairs)
    return made


def rearranged(mapping: Any, keys: Sequence[Any]) -> Any:
    """A mapping like this one with only these keys, in this order."""
    pairs = [(key, mapping[key]) for key in keys]
    if hasattr(mapping, "__setitem__"):
        mapping = copy.copy(mapping)
        mapping.clear()
    return _refilled(mapping, pairs)


def layer_paths(cache: Any, root: Path = ()) -> list[list[Path]]:
    """Where each layer has its keys and values, then any recurrent states, and then those of its cross-attention."""
    if hasattr(cache, "self_attention_cache"):
        own, cross = (layer_paths(getattr(cache, x), (*root, x)) for x in _SIDES)
        return [[*first, *second] for first, second in zip(own, cross or [[]] * len(own))]
    return [[(*root, "layers", place, *path) for path in _tensors_of(x)] for place, x in enumerate(cache.layers)]


def cache_layers(cache: Any) -> list[tuple[Any, ...]]:
    """The values at the `layer_paths`. A cross-attention that has not begun gives None for its keys and values."""
    if hasattr(cache, "self_attention_cache"):
        own, cross = (cache_layers(getattr(cache, side)) for side in _SIDES)
        return [(*first, *second) for first, second in zip(own, cross or [(None, None)] * len(own))]
    return [tuple(_tensors_of(layer).values()) for layer in cache.layers]


def _tensors_of(layer: Any) -> dict[Path, Any]:
    found: dict[Path, Any] = {("keys",): layer.keys, ("values",): layer.values} if hasattr(layer, "keys") else {}
    for name in _RECURRENT:
        if isinstance(state := getattr(layer, name, {}), dict):
            found.update(((name, key), tensor) for key, tensor in state.items())
        else:
            found[(name,)] = state
    return found


def _with_layers(cache: Any, layers: Sequence[Sequence[Any]]) -> Any:
    made = copy.deepcopy(cache, {id(x): x for layer in cache_layers(cache) for x in layer})
    for paths, tensors in zip(layer_paths(cache), layers, strict=True):
        for path, tensor in zip(paths, tensors):
            put(made, path, tensor)
    return made
