"""Takes apart whatever a model takes or returns: the containers of `_format.containers`, and objects of any class.

An object becomes the values at its paths (see `_format.objects`). Some are *shown*: they have short names, and make up
the record that a compiled model returns. They are a cache's tensors, the children that torch's pytree registry gives,
or else the public attributes. So a `Data` of torch_geometric shows `_store._mapping["x"]` as `x`. All other values are
inputs too, or are fixed and checked in each call.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import COLLECTIONS, is_all_in_sight
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._format import containers
from anyshape._format.objects import CLASS, atom_text, entries, fixed_text, follow, is_plain, put, spell
from anyshape._format.records import carried
from anyshape._format.trees import Parts, Path, TreeWalker, is_key

Test: TypeAlias = Callable[[Path, Any], bool]


class _Tangled(Exception):
    """The object refers to itself, or weakly to something outside it."""


def parts_of(value: Any) -> Parts | None:
    if is_plain(value) or isinstance(value, torch.Tensor | np.ndarray):
        return None
    if (values := carried(value)) is not None:
        return Parts(list(values.values()))
    basic = containers.parts_of(value)
    try:
        if containers.is_cache(value):
            whole = with_all_attributes(value)
            return basic if _is_keys_and_values(whole) else whole
        if basic is not None and not dataclasses.is_dataclass(value):
            return basic
        children = internals.pytree_children(value)
        if basic is not None and (children is None or isinstance(value, Mapping) or _are_same(basic.items, children)):
            return basic
        if not is_object(value) or (basic is not None and not varies(value)):
            return basic
        return (children is not None and _of_registered(value, children)) or _of_object(value)
    except _Tangled:
        return None


TREES = TreeWalker(parts_of)


def as_returned(value: Any) -> Any:
    """Eager's result in tuples, with only what a compiled model shows of each object."""
    return TREES.map(lambda leaf: leaf, value, _shown)


def _shown(parts: Parts, items: Sequence[Any]) -> Any:
    places = parts.details.get("shown", range(len(items)))
    return tuple(items[at] if isinstance(at, int) else tuple(items[x] for x in at) for at in places)


def is_object(value: Any) -> bool:
    """Whether it is data of which the attributes tell all."""
    kind = type(value)
    is_other = issubclass(kind, (torch.Tensor, torch.nn.Module, np.ndarray, StandIn, Splice, *COLLECTIONS))
    has_attributes = kind.__dictoffset__ != 0 or hasattr(kind, "__slots__")
    return has_attributes and not is_other and is_all_in_sight(kind) and atom_text(value) is None


def _are_same(fields: Sequence[Any], children: Sequence[Any]) -> bool:
    return [id(x) for x in fields if x is not None] == [id(x) for x in children if x is not None]


def _varying(value: Any, seen: set[int]) -> Iterator[Any]:
    """The tensors and the stand-ins that a value holds."""
    if isinstance(value, torch.Tensor | np.ndarray | StandIn | Splice):
        yield value
    elif id(value) not in seen and (isinstance(value, tuple | list | dict) or is_object(value)):
        seen.add(id(value))
        for item in value if isinstance(value, tuple) else entries(value).values():
            yield from _varying(item, seen)


def varies(value: Any) -> bool:
    return any(True for _ in _varying(value, set()))


def _walk(owner: Any, is_shown: Test, is_cache: bool, path: Path = (), above: tuple[int, ...] = ()) -> Iterator[Any]:
    """Each value as `(path, value, is_shown)`. One that is fixed and not plain is given as its text."""
    above = (*above, id(owner))
    for step, item in entries(owner).items():
        here = (*path, step)
        if isinstance(item, weakref.ref) and id(item()) in above:
            continue
        if isinstance(item, weakref.ref) or id(item) in above:
            raise _Tangled
        if step != CLASS and is_shown(here, item):
            if list(_varying(item, inside := set[int]())) and not inside.isdisjoint(above):
                raise _Tangled
            yield here, item, True
        elif _is_entered(item, is_cache and (len(here) == 1 or path[-1] == "layers")):
            yield from _walk(item, is_shown, is_cache, here, above)
        elif is_plain(item) or varies(item) or (isinstance(item, dict | list) and not item):
            yield here, item, False
        else:
            yield here, sys.intern(text) if (text := fixed_text(item)) else item, False


def _is_entered(item: Any, may_be_empty: bool) -> bool:
    """A layer of a cache has no tensors before its first call, but is no constant."""
    if isinstance(item, dict | list):
        return bool(item) and not splice_in(item) and all(map(is_key, entries(item)))
    return is_object(item) and (varies(item) or (may_be_empty and hasattr(item, "reset")))


def with_all_attributes(cache: Any) -> Parts:
    layers = containers.layer_paths(cache)
    order = {path: place for place, path in enumerate(path for layer in layers for path in layer)}
    found = list(_walk(cache, lambda path, _: path in order, is_cache=True))
    rest = {path: item for path, item, is_shown in found if not is_shown}
    shown = tuple(tuple(order[path] for path in layer) for layer in layers)
    return _parts(cache, {spell(path): path for path in order}, rest, shown)


def _is_keys_and_values(cache: Parts) -> bool:
    """Whether all else in it is a flag, so that a tuple of them for each layer can stand for it."""
    rest = (x for path, x in zip(cache.details["paths"], cache.items) if path[-1] not in ("keys", "values", "layers"))
    return all(item is None or isinstance(item, bool | Bool | str | dict) for item in rest)


def _of_registered(value: Any, children: Sequence[Any]) -> Parts | None:
    """None if its children are computed, and not held: the runtime could not find those without the registry."""
    waiting = Counter(map(id, children))

    def is_child(_: Path, item: Any) -> bool:
        waiting[id(item)] -= 1
        return waiting[id(item)] >= 0

    found = list(_walk(value, is_child, is_cache=False))
    places = [id(child) for child in children]
    shown = sorted(((path, item) for path, item, is_shown in found if is_shown), key=lambda x: places.index(id(x[1])))
    if len(shown) < len(children):
        return None
    rest = {path: item for path, item, is_shown in found if not is_shown}
    return _parts(value, {spell(path): path for path, _ in shown}, rest)


def _of_object(value: Any) -> Parts:
    shown: dict[str, Path] = {}

    def is_public(path: Path, item: Any) -> bool:
        steps = ["__".join(map(str, step)) if isinstance(step, tuple) else str(step) for step in path]
        label = ".".join(step for step in steps if not step.startswith("_"))
        is_store = isinstance(item, Mapping) and is_object(item)  # its items count as the object's own
        is_data = is_plain(item) or varies(item) or isinstance(item, tuple | list | dict)
        is_named = isinstance(path[-1], str) and not steps[-1].startswith("_")
        return is_named and is_data and not is_store and shown.setdefault(label, path) == path

    rest = {path: item for path, item, is_shown in _walk(value, is_public, is_cache=False) if not is_shown}
    return _parts(value, shown, rest)


def _parts(value: Any, shown: dict[str, Path], rest: dict[Path, Any], layout: tuple[Any, ...] | None = None) -> Parts:
    paths = (*shown.values(), *rest)
    items = [*(follow(value, path) for path in shown.values()), *rest.values()]
    parents = dict.fromkeys(path[:end] for path in paths for end in range(1, len(path)))
    owners = ((parent, follow(value, parent)) for parent in parents)
    details = {
        "paths": paths,
        "shown": tuple(range(len(shown))) if layout is None else layout,
        "orders": tuple((parent, tuple(x)) for parent, x in owners if isinstance(x, dict) and len(x) > 1),
    }
    keys = (*shown, *map(spell, rest))
    return Parts(items, partial(_with_items, value, paths, items), keys, "object", type(value).__name__, details)


def _with_items(value: Any, paths: Sequence[Path], old: Sequence[Any], items: Sequence[Any]) -> Any:
    made = copy.deepcopy(value, {id(x): x for x in _varying(value, set())})
    for path, before, item in zip(paths, old, items, strict=True):
        if item is not before:
            put(made, path, item)
    return made
