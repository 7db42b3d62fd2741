"""Reads `shapes` and `bounds` beside the example."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot, signature_of
from anyshape._compiler.frontends.torch.capture.caches import positions_of
from anyshape._compiler.frontends.torch.capture.objects import is_object, parts_of, varies
from anyshape._compiler.frontends.torch.capture.slot_reader import (
    GUESSED,
    UNDESCRIBED,
    Dims,
    SlotReader,
    as_leaf,
    as_word,
    mismatch,
    other_rank,
)
from anyshape._compiler.frontends.torch.capture.templates import Column, Nest, Repeat, Template, nodes
from anyshape._compiler.frontends.torch.internals import pytree_children
from anyshape._compiler.ir.graph import Shape
from anyshape._compiler.ir.sizes import (
    Size,
    minimum,
    parse_bounds,
    size,
)
from anyshape._errors import CompileError
from anyshape._format import containers
from anyshape._format.formulas import split_dims
from anyshape._format.lists import EACH, MOST_DEPTH, OWN
from anyshape._format.objects import follow, is_plain
from anyshape._format.structure import part_name
from anyshape._format.trees import Parts, Path

_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def describe(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any, bounds: Any) -> Arguments:
    given, positional = _named(model, args, kwargs)
    reader = SlotReader(parse_bounds(bounds), numbers_vary=shapes is None)
    items = tuple(map(_Reader(reader).read, given, given.values(), _specs(shapes, list(given), len(args))))
    root = Nest(Parts(list(given.values()), lambda values: dict(zip(given, values)), tuple(given), "dict"), items)
    slots, sizes = reader.finish()
    guessed = frozenset(symbol for symbol in sizes if symbol.name in reader.guessed)
    return Arguments(given, root, len(args), positional, slots, sizes, guessed)


def _named(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The arguments by name in the model's own order, and how many of them may be passed by position."""
    signature = signature_of(model)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"the example does not fit the model's parameters: {error}") from None
    declared = signature.parameters.values()
    order = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in declared if p.kind == p.VAR_POSITIONAL), "")
    given = dict(zip(order + [f"{rest}_{n}" for n in range(len(args))], args))
    for name in order[len(args) :]:
        if name not in kwargs:
            break
        given[name] = kwargs[name]
    return given | dict(kwargs), len(given)


def _specs(shapes: Any, names: list[str], by_position: int) -> list[Any]:
    if shapes is None or isinstance(shapes, Mapping):
        for name in sorted((shapes or {}).keys() - set(names), key=str):
            raise CompileError(f"shapes: there is no argument {name!r}; the example has {', '.join(names)}")
        return [(shapes or {}).get(name, UNDESCRIBED) for name in names]
    if isinstance(shapes, list | tuple) and any(entry is ... for entry in shapes):
        raise CompileError(
            f"shapes: it has an entry for each argument, so for one list write [{shapes!r}]".replace("Ellipsis", "...")
        )
    listed = list(shapes) if isinstance(shapes, list | tuple) else [shapes]
    if len(listed) not in (by_position, len(names)):
        raise CompileError(f"shapes: got {len(listed)} entries for {len(names)} arguments ({', '.join(names)})")
    return listed + [UNDESCRIBED] * (len(names) - len(listed))


def _is_repeated(spec: Any) -> bool:
    if not isinstance(spec, list | tuple) or not any(entry is ... for entry in spec):
        return False
    if len(spec) != 2 or spec[0] is ...:
        raise CompileError(f"shapes: got {spec!r}, but a list of any length is one entry and then `...`")
    return True


def _item_specs(name: str, parts: Parts, spec: Any) -> list[Any]:
    """An entry for each item of a container. One entry for the container describes everything in it."""
    keys, described = parts.labels, containers.parts_of(spec)
    if described is not None and described.keys and parts.keys:
        spec = dict(zip(described.keys, described.items, strict=True))
    if isinstance(spec, Mapping):
        for key in spec.keys() - set(keys):
            raise CompileError(f"shapes: input '{name}' has no key {key!r}; it has {list(keys)}")
        return [spec.get(key, UNDESCRIBED) for key in keys]
    specs = list(spec) if isinstance(spec, list | tuple) else [spec] * len(keys)
    if len(specs) != len(keys):
        raise CompileError(f"shapes: got {len(specs)} entries for input '{name}', which has {len(keys)} items")
    return specs


def _is_opaque(value: Any, parts: Parts) -> bool:
    """An object with no tensors is a picture, a callback or the like, and no data for the model."""
    return parts.kind == "object" and not containers.is_cache(value) and not varies(value)


def _with_class(value: Any, parts: Parts) -> Parts:
    """A record is exact if its class adds methods or constants to the fields, which another class may do otherwise."""
    added = {name for name in dir(type(value)) if name[0] != "_"} - {*parts.keys, *dir(tuple)}
    is_exact = parts.kind == "record" and added and not isinstance(value, Mapping)
    return parts._replace(details={"exact": True}) if is_exact else parts


def _at(spec: Any, path: Path) -> Any:
    try:
        return follow(spec, path)
    except KeyError:
        return UNDESCRIBED


def _form(name: str, item: Any, spec: Any) -> str:
    """What the items of a list of any length must have in common, in words."""
    if (parts := parts_of(item)) is not None:
        inside = sorted(map(repr, parts.keys)) or f"{len(parts.items)} items"
        return f"a {parts.name or parts.kind} of {inside if isinstance(inside, str) else ', '.join(inside)}"
    if isinstance(item := as_leaf(name, item), torch.Tensor):
        return f"a tensor of {item.dtype} and rank {item.ndim}"
    return repr(item) if (plain := _number_type(item, spec)) is None else f"of type {plain.__name__}"


def _number_type(item: Any, spec: Any) -> type | None:
    """That of a number which varies from item to item."""
    if type(item) in _NUMBER_DTYPES and (spec is UNDESCRIBED or spec is type(item)):
        return type(item)
    return float if spec is float and type(item) is int else None


class _Reader:
    """Goes through containers, objects and lists, and leaves what is in them to `slots`."""

    def __init__(self, slots: SlotReader) -> None:
        self._slots = slots

    def read(self, name: str, value: Any, spec: Any) -> Template:
        if _is_repeated(spec):
            return self._repeat(name, {name: value}, spec, ())
        if (parts := parts_of(value)) is None or _is_opaque(value, parts):
            slot = self._slots.slot(name, as_leaf(name, value), spec)
            return self._slots.add(replace(slot, source=value, is_array=isinstance(value, np.ndarray)))
        if parts.kind == "object":
            specs = self._object_specs(name, value, parts, spec)
        else:
            specs = _item_specs(name, parts, spec)
        names = (part_name(name, parts.kind, key) for key in parts.labels)
        return Nest(_with_class(value, parts), tuple(map(self.read, names, parts.items, specs)))

    def _object_specs(self, name: str, value: Any, parts: Parts, spec: Any) -> list[Any]:
        """`shapes` describes what an object shows. The sizes of the rest are guessed."""
        paths, shown = parts.details["paths"], parts.details["shown"]
        is_cache = containers.is_cache(value)
        is_fixed = is_cache or pytree_children(value) is not None
        specs = [spec if spec is None else UNDESCRIBED if is_fixed else GUESSED] * len(paths)
        for place, item in enumerate(parts.items):
            if is_fixed and is_plain(item):
                specs[place] = GUESSED if is_cache and paths[place][-1] == "batch_size" else None
        if is_cache:
            for places, inner in zip(shown, _item_specs(name, Parts(shown), spec), strict=True):
                for place, entry in zip(places, _item_specs(name, Parts(places), inner), strict=True):
                    # One entry for a hybrid cache is that of its keys and values, and not of its recurrent states.
                    is_meant = paths[place][-1] in ("keys", "values") or not isinstance(spec, str)
                    specs[place] = entry if is_meant or not positions_of(parts) else UNDESCRIBED
            return specs if spec is None else self._with_positions(name, parts, specs)
        if is_object(spec):  # an object like the example, with entries in place of its tensors
            spec = {key: _at(spec, path) for key, path in zip(parts.keys[: len(shown)], paths)}
        specs[: len(shown)] = _item_specs(name, Parts(shown, keys=parts.keys[: len(shown)]), spec)
        return specs

    def _with_positions(self, name: str, parts: Parts, specs: list[Any]) -> list[Any]:
        """Ties each layer's counter, and the length of its keys and values, to the positions that it has seen."""
        guesses: dict[int, Size] = {}
        for layer in positions_of(parts):
            shapes = {}
            for place in layer.tensors:
                inner = part_name(name, "object", parts.keys[place])
                shapes[place] = self._slots.dims(inner, as_word(inner), parts.items[place], specs[place])
            declared = (dims[-2] for place, dims in shapes.items() if isinstance(specs[place], str))
            if (seen := next((dim for dim in declared if dim.symbols), None)) is None:
                if layer.seen not in guesses:
                    guesses[layer.seen] = self._slots.count(f"{as_word(name)}_length", is_guess=True)
                seen = guesses[layer.seen]
            for place, dims in shapes.items():
                length = seen if layer.most is None else minimum(seen, layer.most)
                specs[place] = Dims((*dims[:-2], length, dims[-1]) if dims[-2].symbols else dims)
            for place in layer.counters:
                specs[place] = Dims((seen,))
        return specs

    def _repeat(self, name: str, lists: Mapping[str, Any], spec: Any, outer: Shape) -> Repeat:
        """`lists` has this list of each item of the example by name, and `outer` the count of such items."""
        for where, value in lists.items():
            if not isinstance(value, list | tuple):
                raise CompileError(f"shapes: input '{where}' is no list or tuple, which {spec!r} describes")
        items = {f"{where}[{at}]": item for where, value in lists.items() for at, item in enumerate(value)}
        if not items:
            raise CompileError(f"shapes: input '{name}' is empty in the example, which must show an item's types")
        if name.count(EACH) >= MOST_DEPTH:
            raise CompileError(f"shapes: input '{name}' has more than {MOST_DEPTH} levels of lists of any length")
        count = self._slots.count(as_word(name) + "_items" * len(outer))
        item = self._item(name + EACH, items, spec[0], count)
        if not any(isinstance(node, Column) for node in nodes(item)):
            raise CompileError(f"shapes: the items of input '{name}' hold no tensor, and no number that varies")
        lengths = torch.tensor(list(map(len, lists.values()))).reshape([-1] * len(outer))
        counted = self._slots.add(Slot(f"{name}{EACH} count", len(items), (count,), is_packing=True))
        lengths_slot = self._slots.add(Slot(f"{name} lengths", lengths, outer, is_packing=True))
        return Repeat(item, lengths_slot, counted, list if isinstance(next(iter(lists.values())), list) else tuple)

    def _item(self, name: str, items: Mapping[str, Any], spec: Any, count: Size) -> Template:
        """One part of all the items of a list, which must be alike."""
        if _is_repeated(spec):
            return self._repeat(name, items, spec, (count,))
        (origin, first), *_ = items.items()
        found = {where: parts_of(item) for where, item in items.items()}
        for where, item in items.items():
            if (form := _form(where, item, spec)) != (wanted := _form(origin, first, spec)):
                raise CompileError(f"input '{where}' is {form} in the example, but '{origin}' is {wanted}")
        if (parts := found[origin]) is None:
            return self._column(name, {where: as_leaf(where, item) for where, item in items.items()}, spec, count)
        if parts.kind in ("object", "cache"):
            raise CompileError(
                f"input '{origin}': a {type(first).__name__} cannot be an item of a list of any length; "
                "pass its tensors in a dict or a dataclass"
            )
        templates = []
        for key, inner in zip(parts.labels, _item_specs(name, parts, spec), strict=True):
            each = {f"{at}[{key!r}]": x.items[x.labels.index(key)] for at, x in found.items() if x is not None}
            templates.append(self._item(f"{name}[{key!r}]", each, inner, count))
        return Nest(_with_class(first, parts), tuple(templates))

    def _column(self, name: str, items: Mapping[str, Any], spec: Any, count: Size) -> Template:
        (origin, first), *_ = items.items()
        if not isinstance(first, torch.Tensor):
            if (plain := _number_type(first, spec)) is None:
                if spec is not None and spec is not UNDESCRIBED and first is not None:
                    raise mismatch(origin, first, spec)
                return self._slots.add(Slot(name, first))
            numbers = torch.tensor(list(items.values()), dtype=_NUMBER_DTYPES[plain])
            return Column(self._slots.add(Slot(name, numbers, (count,), is_column=True)), plain)
        spec = " ".join(OWN * first.ndim) if spec is UNDESCRIBED else spec
        words = split_dims(spec) if isinstance(spec, str) else []
        axes = tuple(axis for axis, word in enumerate(words) if word == OWN)
        if axes and len(words) == first.ndim:
            spec = " ".join("0" if word == OWN else word for word in words)
        elif axes:
            raise other_rank(spec, len(words), origin, first)
        dims = self._slots.dims(origin, "", first, spec)
        shared = [axis for axis in range(first.ndim) if axis not in axes]
        for (where, item), axis in itertools.product(items.items(), shared):
            if item.shape[axis] != first.shape[axis]:
                raise CompileError(
                    f"shapes: input '{where}', dim {axis} is {item.shape[axis]} in the example, but "
                    f"{first.shape[axis]} in '{origin}'; write '?' for a dim that each item has of its own"
                )
        column = Column(name, torch.Tensor, axes, f"{name} elements" * bool(axes), f"{name} extents" * bool(axes))
        shape = [0 if axis in axes else extent for axis, extent in enumerate(first.shape)]
        packed = column.packed([item.detach() for item in items.values()], first.new_empty(0, *shape))
        self._slots.add(Slot(name, packed[name], (count, *dims), is_column=True))
        if axes:
            total = self._slots.count(f"{as_word(name)}_elements")
            self._slots.add(Slot(column.elements, packed[column.elements], (total,), is_packing=True))
            self._slots.add(Slot(column.extents, packed[column.extents], (count, size(len(axes))), is_packing=True))
        return column
