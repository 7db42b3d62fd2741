"""Takes a call's arguments apart into the flat inputs that generated code reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile
from types import SimpleNamespace
from typing import Any

import numpy as np

from anyshape._errors import InputError
from anyshape._format.containers import COUNTER, cache_layers, is_cache
from anyshape._format.lists import columns, packing
from anyshape._format.manifest import Input, Manifest
from anyshape._format.objects import atom_text
from anyshape._format.records import Record, carried
from anyshape._format.structure import COMPLEX_KINDS, KINDS, Group, Leaf, Static, Structure, leaves, part_name
from anyshape._runtime.complex import as_pairs
from anyshape._runtime.mistakes import refuse_mistaken
from anyshape._runtime.objects import items_of
from anyshape._runtime.tensors import Items, describe, is_tensor


class Arguments:
    """A model's parameters, prepared so that the usual calls need no walk of their structures."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        varying = [parameter for parameter in manifest.parameters if leaves(parameter.structure)]
        plain = all(isinstance(p.structure, Leaf) and p.structure.index == index for index, p in enumerate(varying))
        self._count = len(manifest.inputs) - len(packing(parameter.structure for parameter in varying))
        self._limited = [(index, wanted) for index, wanted in enumerate(manifest.inputs) if _has_object_limits(wanted)]
        self._ordered = [parameter.name for parameter in manifest.parameters if parameter.ordered]
        self._complex = {x.index: x.kind for p in varying for x in leaves(p.structure) if x.kind in COMPLEX_KINDS}
        plain &= not (self._limited or self._ordered or any(p.required or p.changes for p in manifest.parameters))
        names = [parameter.name for parameter in varying]
        leading = takewhile(lambda parameter: parameter.positional and parameter.name in names, manifest.parameters)
        # For each count of positional arguments, the keywords that complete the flat inputs.
        self._keywords = {count: names[count:] for count in range(len(list(leading)) + 1)} if plain else {}
        self.flat_count = len(names) if len(names) in self._keywords and not self._complex else None
        """How many positional arguments are the flat inputs just as they come, if any number is."""

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        flat = self._leaves(args, kwargs)
        for index, dtype in self._complex.items():
            flat = (*flat[:index], as_pairs(self._manifest.inputs[index], dtype, flat[index]), *flat[index + 1 :])
        return flat

    def _leaves(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        keywords = self._keywords.get(len(args))
        if keywords is not None and len(keywords) == len(kwargs):
            try:
                return args + tuple([kwargs[name] for name in keywords])
            except KeyError:
                pass
        try:
            flat = _flatten(self._manifest, self._count, args, kwargs)
        except InputError:
            for parameter, value in zip(self._manifest.parameters, args):
                if isinstance(parameter.structure, Leaf):
                    refuse_mistaken(parameter.name, value)
            raise
        if self._ordered:
            _check_order("the keyword arguments", self._ordered, kwargs)
        for index, wanted in self._limited:
            _check_kind(wanted, flat[index])
            _check_identity(wanted, flat[index], {other.name: x for other, x in zip(self._manifest.inputs, flat)})
        return flat


def _has_object_limits(wanted: Input) -> bool:
    """Whether it matters which Python object the input is, and not just what that holds."""
    return bool(wanted.limits.refused_kinds or wanted.limits.same_as or wanted.limits.distinct_from)


def _check_kind(wanted: Input, value: Any) -> None:
    for kind in _kinds(value):
        if kind in wanted.limits.refused_kinds:
            raise InputError(
                f"input '{wanted.name}': got {KINDS[kind]}, which the model tells apart from what it was compiled for"
            )


def _kinds(value: Any) -> list[str]:
    if isinstance(value, Items):
        return [kind for item in value for kind in _kinds(item)]
    if is_tensor(value):
        return ["tensor", "requires_grad"] if value.requires_grad else ["tensor"]
    if isinstance(value, np.generic):
        return _kinds(value.item()) if isinstance(value, float) else ["numpy", *_kinds(value.item())]
    return ["array" if isinstance(value, np.ndarray) else type(value).__name__]


def _check_identity(wanted: Input, value: Any, given: Mapping[str, Any]) -> None:
    """An input that has become state is not `given`, and so is no other input."""
    for other in wanted.limits.same_as:
        if given.get(other) is not value:
            raise InputError(
                f"input '{wanted.name}': the model asks whether it is input '{other}', and was compiled for one tensor "
                "passed as both; to pass two, compile from an example with two"
            )
    for other in wanted.limits.distinct_from:
        if given.get(other) is value:
            raise InputError(
                f"input '{wanted.name}': the model asks whether it is input '{other}', and was compiled for two "
                "tensors; to pass one as both, compile from an example that does"
            )


def _check_order(what: str, keys: Sequence[Any], given: Mapping[Any, Any]) -> None:
    got, expected = [key for key in given if key in keys], [key for key in keys if key in given]
    if got != expected:
        raise InputError(f"{what}: got the order {got}, but the model depends on it and was compiled for {expected}")


def _flatten(manifest: Manifest, count: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    positional = [parameter.name for parameter in manifest.parameters if parameter.positional]
    if len(args) > len(positional):
        raise InputError(
            f"got {len(args)} positional arguments, expected at most {len(positional)}: {manifest.signature}"
        )
    given = dict(zip(positional, args))
    for name in given.keys() & kwargs.keys():
        raise InputError(f"input '{name}': given both by position and by name")
    given.update(kwargs)
    for name in sorted(given.keys() - {parameter.name for parameter in manifest.parameters}):
        raise InputError(f"got an unknown argument '{name}', expected {manifest.signature}")

    flat: list[Any] = [None] * count
    for parameter in manifest.parameters:
        if parameter.name in given:
            _collect(parameter.structure, given[parameter.name], parameter.name, flat)
        elif leaves(parameter.structure):
            raise InputError(f"input '{parameter.name}' is missing, expected {manifest.signature}")
        elif parameter.required:
            raise InputError(
                f"input '{parameter.name}' is missing, and the model does something else without it; "
                f"expected {manifest.signature}"
            )
    return tuple(flat)


def _collect(structure: Structure, value: Any, name: str, flat: Any) -> None:
    if isinstance(structure, Leaf):
        flat[structure.index] = value
    elif isinstance(structure, Static):
        _check_static(structure, value, name)
    elif structure.kind == "ragged":
        _collect(structure.items[0], value, name, flat)
    elif structure.kind == "repeated":
        _collect_list(structure, value, name, flat)
    else:
        for key, item, part in zip(structure.labels, structure.items, parts(structure, value, name)):
            if isinstance(item, Leaf):
                flat[item.index] = part
            else:
                _collect(item, part, part_name(name, structure.kind, key), flat)


def _collect_list(group: Group, value: Any, name: str, flat: Any) -> None:
    if not isinstance(value, list | tuple):
        raise InputError(f"input '{name}': got {describe(value)}, expected a {group.name}")
    if group.exact and isinstance(value, list) != (group.name == "list"):
        raise InputError(f"input '{name}': got {describe(value)}, which the model tells apart from a {group.name}")
    found = {index: Items() for index in columns([group])}
    for at, item in enumerate(value):
        own: dict[int, Any] = {}
        _collect(group.items[0], item, f"{name}[{at}]", own)
        for index, part in own.items():
            found[index].append(part)
    for index, items in found.items():
        flat[index] = items


def _check_static(static: Static, value: object, name: str) -> None:
    fixed, given = static.value, value
    if isinstance(fixed, str) and fixed.startswith("<") and (text := atom_text(value)) is not None:
        value = text
    if isinstance(value, np.generic):
        value = value.item()
    if value is not None and not isinstance(value, bool | int | float | str):
        raise InputError(f"input '{name}': got {describe(value)}, but the model was compiled for {fixed!r}")
    if value != fixed and not (value != value and fixed != fixed):
        raise InputError(f"input '{name}': got {value!r}, but the model was compiled for {fixed!r}")
    for kind in _kinds(given) if static.refused_kinds else ():
        if kind in static.refused_kinds and (kind == "numpy" or repr(value) != repr(fixed)):
            raise InputError(f"input '{name}': got {given!r}, which the model may tell apart from {fixed!r}")


def parts(group: Group, value: Any, name: str) -> Sequence[Any]:
    if group.kind == "object":
        return _by_key(group, value, name) if type(value) is dict else items_of(group, value, name)
    if group.kind == "cache":
        value = _cache_layers(value, name)
    if group.kind == "record" and group.exact and _is_other_class(value, group.name):
        raise InputError(f"input '{name}': got {describe(value)}, but the model was compiled for a {group.name}")
    if group.kind in ("dict", "record") and isinstance(value, Mapping):
        return _by_key(group, value, name)
    if group.kind == "record" and set(getattr(value, "_fields", ())) == set(group.keys):
        return [getattr(value, key) for key in group.keys]
    if group.kind == "record" and not isinstance(value, tuple) and all(hasattr(value, str(key)) for key in group.keys):
        return [getattr(value, str(key)) for key in group.keys]
    if group.kind == "dict" or not isinstance(value, tuple | list):
        raise InputError(f"input '{name}': got {describe(value)}, expected a {group.name or group.kind}")
    if group.exact and group.kind != "record" and isinstance(value, list) != (group.kind == "list"):
        raise InputError(f"input '{name}': got {describe(value)}, which the model tells apart from a {group.kind}")
    if len(value) != len(group.items):
        raise InputError(f"input '{name}': got {len(value)} items, expected {len(group.items)}")
    return value


def _is_other_class(value: Any, name: str) -> bool:
    is_stand_in = type(value) in (dict, tuple, list, SimpleNamespace) or isinstance(value, Record)
    return not is_stand_in and type(value).__name__ != name


def _by_key(group: Group, mapping: Mapping[Any, Any], name: str) -> list[Any]:
    for key in mapping:
        if key not in group.keys:
            raise InputError(f"input '{name}': got an unknown key {key!r}, expected {list(group.keys)}")
    if group.exact and group.kind == "dict":
        _check_order(f"input '{name}'", group.keys, mapping)
    found = []
    for key, item in zip(group.keys, group.items):
        if key not in mapping and (not isinstance(item, Static) or key in group.required):
            raise InputError(f"input '{name}': the key {key!r} is missing")
        found.append(mapping[key] if key in mapping or not isinstance(item, Static) else item.value)
    return found


def _cache_layers(cache: Any, name: str) -> Any:
    """For a model that was compiled for a cache of nothing but keys and values.

    A sliding or static layer counts its positions apart from its keys, and such a model sees only the keys.
    """
    if (values := carried(cache)) is not None:
        counted = [(values.get((*path[:-1], "keys")), x) for path, x in values.items() if path[-1] == COUNTER]
    elif is_cache(cache):
        layers = getattr(cache, "self_attention_cache", cache).layers
        counted = [(x.keys, x.get_seq_length()) for x in layers if hasattr(x, "keys") and hasattr(x, "get_seq_length")]
        cache = cache_layers(cache)
    else:
        return cache
    for keys, position in counted:
        if keys is not None and keys.ndim > 1 and position != keys.shape[-2]:
            raise InputError(
                f"input '{name}': got a cache that is at position {int(position)} but holds {keys.shape[-2]} keys; "
                "compile from an example of such a cache, or pass a DynamicCache made without a config"
            )
    return cache
