"""Reads `shapes` and `bounds` beside the example."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, Slot, signature_of
from anyshape._compiler.frontends.torch.capture.caches import positions_of
from anyshape._compiler.frontends.torch.capture.objects import is_object, parts_of, varies
from anyshape._compiler.frontends.torch.capture.templates import Column, Nest, Repeat, Template, nodes
from anyshape._compiler.frontends.torch.internals import pytree_children
from anyshape._compiler.ir.graph import Shape, as_shape
from anyshape._compiler.ir.sizes import (
    Range,
    Size,
    Symbol,
    bounded,
    bounds_of,
    evaluate,
    minimum,
    parse_bounds,
    parse_dims,
    size,
    substitute,
    unused_name,
)
from anyshape._errors import CompileError
from anyshape._format import containers
from anyshape._format.formulas import split_dims
from anyshape._format.lists import EACH, MOST_DEPTH, OWN, item_name
from anyshape._format.objects import atom_text, follow, is_plain
from anyshape._format.structure import part_name
from anyshape._format.trees import Parts, Path
from anyshape._runtime.mistakes import is_raw

_UNDESCRIBED: Any = object()
_GUESSED: Any = object()  # as `_UNDESCRIBED`, but a number varies whatever else `shapes` says
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


@dataclass(frozen=True)
class _Dims:
    """An entry of `shapes` that has been read already."""

    dims: Shape


def describe(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any, bounds: Any) -> Arguments:
    given, positional = _named(model, args, kwargs)
    reader = _Reader(parse_bounds(bounds), numbers_vary=shapes is None)
    items = tuple(map(reader.read, given, given.values(), _specs(shapes, list(given), len(args))))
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
        return [(shapes or {}).get(name, _UNDESCRIBED) for name in names]
    if isinstance(shapes, list | tuple) and any(entry is ... for entry in shapes):
        raise CompileError(
            f"shapes: it has an entry for each argument, so for one list write [{shapes!r}]".replace("Ellipsis", "...")
        )
    listed = list(shapes) if isinstance(shapes, list | tuple) else [shapes]
    if len(listed) not in (by_position, len(names)):
        raise CompileError(f"shapes: got {len(listed)} entries for {len(names)} arguments ({', '.join(names)})")
    return listed + [_UNDESCRIBED] * (len(names) - len(listed))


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
        return [spec.get(key, _UNDESCRIBED) for key in keys]
    specs = list(spec) if isinstance(spec, list | tuple) else [spec] * len(keys)
    if len(specs) != len(keys):
        raise CompileError(f"shapes: got {len(specs)} entries for input '{name}', which has {len(keys)} items")
    return specs


def _is_opaque(value: Any, parts: Parts) -> bool:
    """An object with no tensors is a picture, a callback or the like, and no data for the model."""
    return parts.kind == "object" and not containers.is_cache(value) and not varies(value)


def _has_behaviour(kind: type, fields: Sequence[str]) -> bool:
    """Whether the class of a record adds methods or constants to its fields, which another class may do otherwise."""
    return not issubclass(kind, Mapping) and any(name[0] != "_" for name in {*dir(kind)} - {*fields, *dir(tuple)})


def _at(spec: Any, path: Path) -> Any:
    try:
        return follow(spec, path)
    except KeyError:
        return _UNDESCRIBED


def _form(name: str, item: Any, spec: Any) -> str:
    """What the items of a list of any length must have in common, in words."""
    if (parts := parts_of(item)) is not None:
        inside = sorted(map(repr, parts.keys)) or f"{len(parts.items)} items"
        return f"a {parts.name or parts.kind} of {inside if isinstance(inside, str) else ', '.join(inside)}"
    if isinstance(item := _plain(name, item), torch.Tensor):
        return f"a tensor of {item.dtype} and rank {item.ndim}"
    return repr(item) if (plain := _number_type(item, spec)) is None else f"of type {plain.__name__}"


def _number_type(item: Any, spec: Any) -> type | None:
    """That of a number which varies from item to item."""
    if type(item) in _NUMBER_DTYPES and (spec is _UNDESCRIBED or spec is type(item)):
        return type(item)
    return float if spec is float and type(item) is int else None


def _word(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _other_rank(spec: str, rank: int, name: str, value: torch.Tensor) -> CompileError:
    return CompileError(f"shapes: {spec!r} has {rank} dims, but input '{name}' has shape {list(value.shape)}")


class _Reader:
    """Symbols start without bounds, and `finish` gives them theirs."""

    def __init__(self, bounds: dict[str, Range], *, numbers_vary: bool) -> None:
        self._bounds, self._numbers_vary = bounds, numbers_vary
        self._slots: list[Slot] = []
        self._invented: set[str] = set()
        self._counts: set[Symbol] = set()  # which start at 0
        self.guessed: set[str] = set()

    def read(self, name: str, value: Any, spec: Any) -> Template:
        if _is_repeated(spec):
            return self._repeat(name, {name: value}, spec, ())
        if (parts := parts_of(value)) is None or _is_opaque(value, parts):
            slot = self._slot(name, _plain(name, value), spec)
            return self._add(replace(slot, source=value, is_array=isinstance(value, np.ndarray)))
        if parts.kind == "object":
            specs = self._object_specs(name, value, parts, spec)
        else:
            specs = _item_specs(name, parts, spec)
        if parts.kind == "record" and _has_behaviour(type(value), parts.keys):
            parts = parts._replace(details={"exact": True})
        names = (part_name(name, parts.kind, key) for key in parts.labels)
        return Nest(parts, tuple(map(self.read, names, parts.items, specs)))

    def _add(self, slot: Slot) -> str:
        self._slots.append(slot)
        return slot.name

    def _object_specs(self, name: str, value: Any, parts: Parts, spec: Any) -> list[Any]:
        """`shapes` describes what an object shows. The sizes of the rest are guessed."""
        paths, shown = parts.details["paths"], parts.details["shown"]
        is_cache = containers.is_cache(value)
        is_fixed = is_cache or pytree_children(value) is not None
        specs = [spec if spec is None else _UNDESCRIBED if is_fixed else _GUESSED] * len(paths)
        for place, item in enumerate(parts.items):
            if is_fixed and is_plain(item):
                specs[place] = _GUESSED if is_cache and paths[place][-1] == "batch_size" else None
        if is_cache:
            for places, inner in zip(shown, _item_specs(name, Parts(shown), spec), strict=True):
                for place, entry in zip(places, _item_specs(name, Parts(places), inner), strict=True):
                    # One entry for a hybrid cache is that of its keys and values, and not of its recurrent states.
                    is_meant = paths[place][-1] in ("keys", "values") or not isinstance(spec, str)
                    specs[place] = entry if is_meant or not positions_of(parts) else _UNDESCRIBED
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
                shapes[place] = self._dims(inner, _word(inner), parts.items[place], specs[place])
            declared = (dims[-2] for place, dims in shapes.items() if isinstance(specs[place], str))
            if (seen := next((dim for dim in declared if dim.symbols), None)) is None:
                if layer.seen not in guesses:
                    guesses[layer.seen] = self._count(f"{_word(name)}_length", is_guess=True)
                seen = guesses[layer.seen]
            for place, dims in shapes.items():
                length = seen if layer.most is None else minimum(seen, layer.most)
                specs[place] = _Dims((*dims[:-2], length, dims[-1]) if dims[-2].symbols else dims)
            for place in layer.counters:
                specs[place] = _Dims((seen,))
        return specs

    def _count(self, name: str, *, is_guess: bool = False) -> Size:
        count = _loose(self._invent(name, is_guess))
        self._counts |= count.symbols
        return count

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
        count = self._count(_word(name) + "_items" * len(outer))
        item = self._item(name + EACH, items, spec[0], count)
        if not any(isinstance(node, Column) for node in nodes(item)):
            raise CompileError(f"shapes: the items of input '{name}' hold no tensor, and no number that varies")
        lengths = torch.tensor(list(map(len, lists.values()))).reshape([-1] * len(outer))
        counted = self._add(Slot(f"{name}{EACH} count", len(items), (count,), is_packing=True))
        lengths_slot = self._add(Slot(f"{name} lengths", lengths, outer, is_packing=True))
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
            return self._column(name, {where: _plain(where, item) for where, item in items.items()}, spec, count)
        if parts.kind in ("object", "cache"):
            raise CompileError(
                f"input '{origin}': a {type(first).__name__} cannot be an item of a list of any length; "
                "pass its tensors in a dict or a dataclass"
            )
        templates = []
        for key, inner in zip(parts.labels, _item_specs(name, parts, spec), strict=True):
            each = {f"{at}[{key!r}]": x.items[x.labels.index(key)] for at, x in found.items() if x is not None}
            templates.append(self._item(f"{name}[{key!r}]", each, inner, count))
        return Nest(parts, tuple(templates))

    def _column(self, name: str, items: Mapping[str, Any], spec: Any, count: Size) -> Template:
        (origin, first), *_ = items.items()
        if not isinstance(first, torch.Tensor):
            if (plain := _number_type(first, spec)) is None:
                if spec is not None and spec is not _UNDESCRIBED and first is not None:
                    raise _mismatch(origin, first, spec)
                return self._add(Slot(name, first))
            numbers = torch.tensor(list(items.values()), dtype=_NUMBER_DTYPES[plain])
            return Column(self._add(Slot(name, numbers, (count,), is_column=True)), plain)
        spec = " ".join(OWN * first.ndim) if spec is _UNDESCRIBED else spec
        words = split_dims(spec) if isinstance(spec, str) else []
        axes = tuple(axis for axis, word in enumerate(words) if word == OWN)
        if axes and len(words) == first.ndim:
            spec = " ".join("0" if word == OWN else word for word in words)
        elif axes:
            raise _other_rank(spec, len(words), origin, first)
        dims = self._dims(origin, "", first, spec)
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
        self._add(Slot(name, packed[name], (count, *dims), is_column=True))
        if axes:
            total = self._count(f"{_word(name)}_elements")
            self._add(Slot(column.elements, packed[column.elements], (total,), is_packing=True))
            self._add(Slot(column.extents, packed[column.extents], (count, size(len(axes))), is_packing=True))
        return column

    def _slot(self, name: str, value: Any, spec: Any) -> Slot:
        word = _word(name)
        if isinstance(spec, _Dims):
            return Slot(name, value, spec.dims)
        if isinstance(value, torch.Tensor):
            return Slot(name, value, self._dims(name, word, value, spec))
        is_guess = spec is _UNDESCRIBED or spec is _GUESSED
        if (
            is_guess
            and (spec is _GUESSED or self._numbers_vary or word in self._bounds)
            and type(value) in (int, float)
        ):
            spec = type(value)
        if spec is None or spec is _UNDESCRIBED or spec is _GUESSED or value is None:
            return Slot(name, value)
        if (spec is float and type(value) in (int, float)) or (spec is bool and type(value) is bool):
            return Slot(name, spec(value), real=Symbol(self._invent(word, is_guess), real=True))
        if type(value) is int and (spec is int or isinstance(spec, str)):
            dims = (_loose(self._invent(word, is_guess)),) if spec is int else parse_dims(str(spec), _loose)
            if len(dims) == 1:
                return Slot(name, value, dims)
        raise _mismatch(name, value, spec)

    def _invent(self, name: str, is_guess: bool) -> str:
        """Different sizes may suggest one name: dim 0 of `x`, and an argument `x_0`."""
        name = unused_name(name, self._invented)
        self._invented.add(name)
        if is_guess:
            self.guessed.add(name)
        return name

    def _dims(self, name: str, word: str, value: torch.Tensor, spec: Any) -> Shape:
        if spec is None:
            return as_shape(value.shape)
        if spec is _UNDESCRIBED or spec is _GUESSED:
            return tuple(_loose(self._invent(f"{word}_{axis}", is_guess=True)) for axis in range(value.ndim))
        if not isinstance(spec, str):
            raise CompileError(
                f"shapes: input '{name}' is a tensor, so give its dims as in \"b 3 h w\", not {_show(spec)}"
            )
        if OWN in split_dims(spec):
            raise CompileError(
                f"shapes: '?' is a dim that each item of a list has of its own, as in [{spec!r}, ...]; "
                f"input '{name}' is in no such list, so give its dims names"
            )
        if len(dims := parse_dims(spec, _loose)) != value.ndim:
            raise _other_rank(spec, len(dims), name, value)
        return dims

    def _seen(self) -> Iterator[tuple[str, Size, int]]:
        for slot in self._slots:
            for axis, dim in enumerate(slot.dims):
                where = f"input '{slot.name}', dim {axis}" if slot.is_tensor else f"input '{slot.name}'"
                if slot.is_column:
                    first = item_name(slot.name, [0] * MOST_DEPTH)
                    where = f"input '{first}', dim {axis - 1}" if axis else f"the count of '{slot.name}'"
                yield where, dim, slot.example.shape[axis] if slot.is_tensor else slot.example

    def finish(self) -> tuple[tuple[Slot, ...], dict[Symbol, float]]:
        values = _solved(list(self._seen()))
        names = [symbol.name for symbol in values]
        for name in sorted(self._bounds.keys() - set(names)):
            raise CompileError(f"bounds: there is no size {name!r}; the sizes are {', '.join(names) or 'none'}")
        self._invented.update(names)
        for index, slot in enumerate(self._slots):
            if slot.real is not None and slot.real.name in names:  # `shapes` calls a dim the same as this float
                name = self._invent(slot.real.name, slot.real.name in self.guessed)
                self._slots[index] = replace(slot, real=Symbol(name, real=True))
        of_tensors = {s for slot in self._slots if slot.is_tensor for dim in slot.dims for s in dim.symbols}
        final: dict[Symbol, Size] = {}
        for symbol, value in values.items():
            least = 0 if symbol in self._counts else min(value, 1) if symbol in of_tensors else None
            low, high = bounds_of(symbol.name, self._bounds, (least, None))
            if symbol in of_tensors and low is not None and low < 0:
                raise CompileError(f"bounds: {symbol.name!r} is a dim, so it cannot be as low as {low}")
            if (low is not None and value < low) or (high is not None and value > high):
                raise CompileError(f"bounds: {symbol.name!r} is {value} in the example, outside ({low}, {high})")
            final[symbol] = bounded(symbol.name, low, high)
        ordered = sorted(self._slots, key=lambda slot: slot.is_packing)
        slots = tuple(replace(slot, dims=tuple(substitute(dim, final) for dim in slot.dims)) for slot in ordered)
        sizes: dict[Symbol, float] = {new: values[old] for old in final if (new := final[old].symbol) is not None}
        return slots, sizes | {slot.real: slot.example for slot in slots if slot.real is not None}


def _solved(seen: list[tuple[str, Size, int]]) -> dict[Symbol, int]:
    values: dict[Symbol, int] = {}
    origins: dict[Symbol, str] = {}
    seen.sort(key=lambda item: item[1].symbol is None)
    while seen:
        ready = next((item for item in seen if _solver(item[1], values)), None)
        if ready is None:
            raise CompileError(
                f"shapes: a dim of {seen[0][1]} does not tell the value of each name in it; "
                "give one of them alone in another dim, or give this dim a name of its own"
            )
        seen.remove(ready)
        where, dim, got = ready
        solve = _solver(dim, values)
        assert solve is not None
        values |= solve(got)
        if (expected := evaluate(dim, values)) != got:
            origin = next((f" (from {origins[s]})" for s in dim.symbols if dim.symbol and s in origins), "")
            wanted = f"'{dim}' is {expected}{origin}" if dim.symbols & origins.keys() else f"shapes says {dim}"
            raise CompileError(f"shapes: {where} is {got} in the example, but {wanted}")
        origins = dict.fromkeys(dim.symbols, where) | origins
    return values


def _solver(dim: Size, values: Mapping[Symbol, int]) -> Callable[[int], dict[Symbol, int]] | None:
    unknown = dim.symbols - values.keys()
    if len(unknown) != 1:
        return None if unknown else lambda _: {}
    (symbol,) = unknown
    slope, rest = dim.split(symbol)
    if slope.constant in (None, 0) or symbol in rest.symbols:
        return None
    return lambda got: {symbol: (got - evaluate(rest, values)) // int(slope)}


def _loose(name: str) -> Size:
    return size(Symbol(name, None))


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        try:
            return torch.from_numpy(np.array(value))
        except TypeError:
            raise CompileError(f"input '{name}': arrays of type {value.dtype} are not supported") from None
    if is_plain(value) or isinstance(value, torch.Tensor) or atom_text(value):
        return value
    if is_raw(value):
        raise CompileError(f"input '{name}': a {type(value).__name__} cannot be an argument of a compiled model")
    raise CompileError(
        f"input '{name}': a {type(value).__name__} cannot be an argument of a compiled model; pass tensors, numbers, "
        "strings and None, in tuples, lists, dicts and objects, and bind anything else with functools.partial"
    )


def _mismatch(name: str, value: Any, spec: Any) -> CompileError:
    return CompileError(f"shapes: input '{name}' is {value!r} in the example, which {_show(spec)} does not describe")


def _show(spec: Any) -> str:
    return spec.__name__ if isinstance(spec, type) else repr(spec)
