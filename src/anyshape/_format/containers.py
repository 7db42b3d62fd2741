"""The Python containers that a model's arguments and results come in. Torch's own are known without importing it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._errors import CompileError
from anyshape._format.trees import Parts, TreeWalker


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
        if not all(isinstance(key, str | int) for key in keys):
            return None
        return Parts(list(value.values()), lambda items: _refilled(value, zip(keys, items)), keys, "dict")
    if is_cache(value):
        return Parts(_layers(value), lambda layers: _with_layers(value, layers), kind="cache")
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


def _layers(cache: Any) -> list[tuple[Any, ...]]:
    if hasattr(cache, "self_attention_cache"):
        own, cross = _layers(cache.self_attention_cache), _layers(cache.cross_attention_cache)
        return [(*a, *b) for a, b in zip(own, cross or [(None, None)] * len(own))]
    return [_tensors_of(layer) for layer in cache.layers]


def _tensors_of(layer: Any) -> tuple[Any, ...]:
    """Keys and values, and then the states of a recurrent layer."""
    states = (getattr(layer, name, {}) for name in ("conv_states", "recurrent_states"))
    own = (layer.keys, layer.values) if hasattr(layer, "keys") else ()
    return (*own, *(x for state in states for x in (state.values() if isinstance(state, dict) else [state])))


def _with_layers(cache: Any, layers: Sequence[Sequence[Any]]) -> Any:
    made = copy.copy(cache)
    if hasattr(cache, "self_attention_cache"):
        made.self_attention_cache = _with_layers(cache.self_attention_cache, [layer[:2] for layer in layers])
        made.cross_attention_cache = _with_layers(cache.cross_attention_cache, [layer[2:] for layer in layers])
        made.is_updated = dict(cache.is_updated)
        return made
    made.layers = [copy.copy(layer) for layer in cache.layers]
    for layer, tensors in zip(made.layers, layers):
        if (
            len(tensors) != 2
            or (tensors[0] is not None and type(layer).__name__ != "DynamicLayer")
            or not hasattr(layer, "keys")
        ):
            raise CompileError(
                f"a cache with a {type(layer).__name__} holds more than its keys and values, so it cannot be an "
                "argument; pass a DynamicCache made without a config"
            )
        layer.keys, layer.values = tensors
    return made
