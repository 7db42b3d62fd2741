"""The example and the user's description of it, as the flat inputs of a program."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.ir.graph import Shape, as_shape
from anyshape._compiler.ir.sizes import (
    Range,
    Size,
    Substitution,
    Symbol,
    bounded,
    bounds_of,
    evaluate,
    parse_bounds,
    parse_dims,
    size,
    substitute,
    unused_name,
)
from anyshape._errors import CompileError
from anyshape._format.containers import CONTAINERS, parts_of
from anyshape._format.structure import Leaf, Parameter, Static, Structure, structure_of
from anyshape._format.trees import Path
from anyshape._runtime.mistakes import is_raw

_UNDESCRIBED: Any = object()


@dataclass(frozen=True)
class Slot:
    """A leaf of the example: a tensor with `dims`, or a number that is `dims[0]` or `real`, or else a constant.

    A tensor is made from the user's `source`, and the model gets it as a numpy array if it `is_array`.
    """

    name: str
    example: Any
    dims: Shape = ()
    real: Symbol | None = None
    source: Any = None
    is_array: bool = False

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.example, torch.Tensor)

    @property
    def is_input(self) -> bool:
        return self.is_tensor or self.real is not None or bool(self.dims and self.dims[0].symbols)


@dataclass(frozen=True)
class Arguments:
    """The example, flattened into `slots`.

    `sizes` has each symbol's value in the example, and `guessed` the symbols that the user did not declare. Each pair
    of inputs in `same` must be passed as one object. Each pair in `repeated` is one object in the example, but need not
    be. `edits` and the `pretends_` flags vary the call: see `variations`.
    """

    given: dict[str, Any]
    by_position: int
    positional: int
    slots: tuple[Slot, ...]
    sizes: dict[Symbol, float]
    guessed: frozenset[Symbol]
    same: tuple[tuple[str, str], ...] = ()
    repeated: tuple[tuple[str, str], ...] = ()
    edits: tuple[tuple[Path, Callable[[Any], Any]], ...] = ()
    pretends_grad: bool = False
    pretends_strided: bool = False

    def rebuild(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's args and kwargs with other leaves, one for each slot."""
        named = {slot.name: _as_given(slot, leaf) for slot, leaf in zip(self.slots, leaves, strict=True)}
        for first, second in sorted(self.same):
            named[second] = named[first]
        for first, second in self.repeated:  # so that the check sees an `is` that tracing did not
            if _are_alike(named[first], named[second]):
                named[second] = named[first]
        rest = iter(named.values())
        given = {name: CONTAINERS.map(lambda _: next(rest), value) for name, value in self.given.items()}
        for path, change in reversed(self.edits):  # what is inside a container comes before the container
            given = CONTAINERS.map_at(path, change, given)
        pairs = list(given.items())
        return tuple(value for _, value in pairs[: self.by_position]), dict(pairs[self.by_position :])

    def parameters(self) -> tuple[Parameter, ...]:
        slots, indices = iter(self.slots), iter(range(len(self.slots)))

        def describe_leaf(_: Any) -> Structure:
            if not (slot := next(slots)).is_input:
                return Static(slot.example)
            return Leaf(next(indices), "tensor" if slot.is_tensor else type(slot.example).__name__)  # type: ignore[arg-type]

        return tuple(
            Parameter(name, structure_of(CONTAINERS, x, describe_leaf), n < self.positional)
            for n, (name, x) in enumerate(self.given.items())
        )

    def substituted(self, replacements: Mapping[Symbol, Size]) -> Arguments:
        """A symbol is narrowed by replacing it with one of the same name."""
        updated = Substitution(replacements)
        slots = tuple(replace(slot, dims=tuple(map(updated, slot.dims))) for slot in self.slots)
        live = {s.name: s for slot in slots for dim in slot.dims for s in dim.symbols}
        live |= {slot.real.name: slot.real for slot in slots if slot.real is not None}
        sizes = {live[symbol.name]: value for symbol, value in self.sizes.items() if symbol.name in live}
        guessed = frozenset(live[symbol.name] for symbol in self.guessed if symbol.name in live)
        return replace(self, slots=slots, sizes=sizes, guessed=guessed)

    def with_slots(self, names: Collection[str], **changes: Any) -> Arguments:
        return replace(self, slots=tuple(replace(x, **changes) if x.name in names else x for x in self.slots))

    def edited(self, path: Path, change: Callable[[Any], Any]) -> Arguments:
        """A variation that applies `change` at `path`, which starts at the dict of all arguments by name."""
        return replace(self, edits=(*self.edits, (path, change)))

    def with_fixed(self, floats: frozenset[Symbol]) -> Arguments:
        slots = tuple(replace(slot, real=None) if slot.real in floats else slot for slot in self.slots)
        return replace(self, slots=slots).substituted({})


def _as_given(slot: Slot, leaf: Any) -> Any:
    return leaf.numpy() if slot.is_array and type(leaf) is torch.Tensor else leaf


def _are_alike(first: Any, second: Any) -> bool:
    """Real tensors that are equal, but for the noise that the check adds."""
    is_comparable = type(first) is type(second) is torch.Tensor and first.shape == second.shape
    return is_comparable and torch.allclose(first.double(), second.double(), rtol=1e-4)


def describe(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], shapes: Any, bounds: Any) -> Arguments:
    given, positional = _named(model, args, kwargs)
    reader = _Reader(parse_bounds(bounds), numbers_vary=shapes is None)
    for (name, value), spec in zip(given.items(), _specs(shapes, list(given), len(args)), strict=True):
        reader.read(name, value, spec)
    slots, sizes = reader.finish()
    guessed = frozenset(symbol for symbol in sizes if symbol.name in reader.guessed)
    return Arguments(given, len(args), positional, slots, sizes, guessed)


def signature_of(model: Any) -> inspect.Signature:
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except (ValueError, TypeError):
        return inspect.signature(lambda *input, **kwargs: None)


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
    listed = list(shapes) if isinstance(shapes, list | tuple) else [shapes]
    if len(listed) not in (by_position, len(names)):
        raise CompileError(f"shapes: got {len(listed)} entries for {len(names)} arguments ({', '.join(names)})")
    return listed + [_UNDESCRIBED] * (len(names) - len(listed))


class _Reader:
    """Parses `shapes` beside the example. Symbols start without bounds, and `finish` gives them theirs."""

    def __init__(self, bounds: dict[str, Range], *, numbers_vary: bool) -> None:
        self._bounds, self._numbers_vary = bounds, numbers_vary
        self._slots: list[Slot] = []
        self._invented: set[str] = set()
        self.guessed: set[str] = set()

    def read(self, name: str, value: Any, spec: Any) -> None:
        if (parts := parts_of(value)) is None:
            slot = self._slot(name, _plain(name, value), spec)
            self._slots.append(replace(slot, source=value, is_array=isinstance(value, np.ndarray)))
            return
        keys = parts.labels
        if isinstance(spec, Mapping):
            for key in spec.keys() - set(keys):
                raise CompileError(f"shapes: input '{name}' has no key {key!r}")
            specs = [spec.get(key, _UNDESCRIBED) for key in keys]
        else:  # one entry for a container describes everything in it
            specs = list(spec) if isinstance(spec, list | tuple) else [spec] * len(keys)
        if len(specs) != len(keys):
            raise CompileError(f"shapes: got {len(specs)} entries for input '{name}', which has {len(keys)} items")
        for key, item, inner in zip(keys, parts.items, specs, strict=True):
            self.read(f"{name}[{key!r}]", item, inner)

    def _slot(self, name: str, value: Any, spec: Any) -> Slot:
        word = re.sub(r"\W+", "_", name).strip("_")
        if isinstance(value, torch.Tensor):
            return Slot(name, value, self._dims(name, word, value, spec))
        is_guess = spec is _UNDESCRIBED
        if is_guess and (self._numbers_vary or word in self._bounds) and type(value) in (int, float):
            spec = type(value)
        if spec is None or spec is _UNDESCRIBED or value is None:
            return Slot(name, value)
        if (spec is float and type(value) in (int, float)) or (spec is bool and type(value) is bool):
            return Slot(name, spec(value), real=Symbol(self._invent(word, is_guess), real=True))
        if type(value) is int and (spec is int or isinstance(spec, str)):
            dims = (_loose(self._invent(word, is_guess)),) if spec is int else parse_dims(str(spec), _loose)
            if len(dims) == 1:
                return Slot(name, value, dims)
        raise CompileError(f"shapes: input '{name}' is {value!r} in the example, which {_show(spec)} does not describe")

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
        if spec is _UNDESCRIBED:
            return tuple(_loose(self._invent(f"{word}_{axis}", is_guess=True)) for axis in range(value.ndim))
        if not isinstance(spec, str):
            raise CompileError(
                f"shapes: input '{name}' is a tensor, so give its dims as in \"b 3 h w\", not {_show(spec)}"
            )
        if len(dims := parse_dims(spec, _loose)) != value.ndim:
            raise CompileError(
                f"shapes: {spec!r} has {len(dims)} dims, but input '{name}' has shape {list(value.shape)}"
            )
        return dims

    def _seen(self) -> Iterator[tuple[str, Size, int]]:
        for slot in self._slots:
            for axis, dim in enumerate(slot.dims):
                where = f"input '{slot.name}', dim {axis}" if slot.is_tensor else f"input '{slot.name}'"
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
            low, high = bounds_of(symbol.name, self._bounds, (min(value, 1) if symbol in of_tensors else None, None))
            if symbol in of_tensors and low is not None and low < 0:
                raise CompileError(f"bounds: {symbol.name!r} is a dim, so it cannot be as low as {low}")
            if (low is not None and value < low) or (high is not None and value > high):
                raise CompileError(f"bounds: {symbol.name!r} is {value} in the example, outside ({low}, {high})")
            final[symbol] = bounded(symbol.name, low, high)
        slots = tuple(replace(slot, dims=tuple(substitute(dim, final) for dim in slot.dims)) for slot in self._slots)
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
    if value is None or isinstance(value, torch.Tensor) or type(value) in (bool, int, float, str):
        return value
    if is_raw(value):
        raise CompileError(f"input '{name}': a {type(value).__name__} cannot be an argument of a compiled model")
    raise CompileError(
        f"input '{name}': a {type(value).__name__} cannot be an argument of a compiled model; pass tensors, numbers, "
        "strings and None, in tuples, lists and dicts, and bind anything else with functools.partial"
    )


def _show(spec: Any) -> str:
    return spec.__name__ if isinstance(spec, type) else repr(spec)
