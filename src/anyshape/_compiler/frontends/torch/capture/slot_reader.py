"""Makes a slot of each tensor and number of the example, and finds the value and the bounds of each size."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import Slot
from anyshape._compiler.ir.graph import Shape, as_shape
from anyshape._compiler.ir.sizes import (
    Range,
    Size,
    Symbol,
    bounded,
    bounds_of,
    evaluate,
    parse_dims,
    size,
    substitute,
    unused_name,
)
from anyshape._errors import CompileError
from anyshape._format.formulas import split_dims
from anyshape._format.lists import MOST_DEPTH, OWN, item_name
from anyshape._format.objects import atom_text, is_plain
from anyshape._runtime.mistakes import is_raw

UNDESCRIBED: Any = object()
GUESSED: Any = object()  # as `UNDESCRIBED`, but a number varies whatever else `shapes` says


@dataclass(frozen=True)
class Dims:
    """An entry of `shapes` that has been read already."""

    dims: Shape


class SlotReader:
    """Symbols start without bounds, and `finish` gives them theirs."""

    def __init__(self, bounds: dict[str, Range], *, numbers_vary: bool) -> None:
        self._bounds, self._numbers_vary = bounds, numbers_vary
        self._slots: list[Slot] = []
        self._invented: set[str] = set()
        self._counts: set[Symbol] = set()  # which start at 0
        self.guessed: set[str] = set()

    def add(self, slot: Slot) -> str:
        self._slots.append(slot)
        return slot.name

    def count(self, name: str, *, is_guess: bool = False) -> Size:
        count = _loose(self._invent(name, is_guess))
        self._counts |= count.symbols
        return count

    def slot(self, name: str, value: Any, spec: Any) -> Slot:
        word = as_word(name)
        if isinstance(spec, Dims):
            return Slot(name, value, spec.dims)
        if isinstance(value, torch.Tensor):
            return Slot(name, value, self.dims(name, word, value, spec))
        is_guess = spec is UNDESCRIBED or spec is GUESSED
        if is_guess and (spec is GUESSED or self._numbers_vary or word in self._bounds) and type(value) in (int, float):
            spec = type(value)
        if spec is None or spec is UNDESCRIBED or spec is GUESSED or value is None:
            return Slot(name, value)
        if (spec is float and type(value) in (int, float)) or (spec is bool and type(value) is bool):
            return Slot(name, spec(value), real=Symbol(self._invent(word, is_guess), real=True))
        if type(value) is int and (spec is int or isinstance(spec, str)):
            dims = (_loose(self._invent(word, is_guess)),) if spec is int else parse_dims(str(spec), _loose)
            if len(dims) == 1:
                return Slot(name, value, dims)
        raise mismatch(name, value, spec)

    def _invent(self, name: str, is_guess: bool) -> str:
        """Different sizes may suggest one name: dim 0 of `x`, and an argument `x_0`."""
        name = unused_name(name, self._invented)
        self._invented.add(name)
        if is_guess:
            self.guessed.add(name)
        return name

    def dims(self, name: str, word: str, value: torch.Tensor, spec: Any) -> Shape:
        if spec is None:
            return as_shape(value.shape)
        if spec is UNDESCRIBED or spec is GUESSED:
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
            raise other_rank(spec, len(dims), name, value)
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


def as_leaf(name: str, value: Any) -> Any:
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


def mismatch(name: str, value: Any, spec: Any) -> CompileError:
    return CompileError(f"shapes: input '{name}' is {value!r} in the example, which {_show(spec)} does not describe")


def _show(spec: Any) -> str:
    return spec.__name__ if isinstance(spec, type) else repr(spec)


def as_word(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def other_rank(spec: str, rank: int, name: str, value: torch.Tensor) -> CompileError:
    return CompileError(f"shapes: {spec!r} has {rank} dims, but input '{name}' has shape {list(value.shape)}")
