"""Puts flat results back together into what the user's model returns."""

from __future__ import annotations

import functools
import operator
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from anyshape._format.structure import Leaf, Static, Structure

Assembler: TypeAlias = Callable[[Sequence[Any]], Any]

_NUMBERS = {"int": int, "float": float, "bool": bool}


def assembler(structure: Structure) -> Assembler:
    """Walks the structure once, so that a call does not have to."""
    if isinstance(structure, Static):
        return lambda _: structure.value
    if isinstance(structure, Leaf):
        if structure.kind == "tensor":
            return operator.itemgetter(structure.index)
        number = _NUMBERS[structure.kind]
        return lambda flat: number(flat[structure.index].item())

    gather = _gatherer(structure.items)
    if structure.kind == "list":
        return lambda flat: list(gather(flat))
    if structure.kind == "dict":
        return lambda flat: dict(zip(structure.keys, gather(flat)))
    if structure.kind == "record":
        kind = _record_type(structure.name, tuple(map(str, structure.keys)))
        return lambda flat: tuple.__new__(kind, gather(flat))
    return gather


def _gatherer(items: Sequence[Structure]) -> Assembler:
    indices = [item.index for item in items if isinstance(item, Leaf) and item.kind == "tensor"]
    if len(indices) == len(items) > 1:
        return operator.itemgetter(*indices)
    parts = [assembler(item) for item in items]
    return lambda flat: tuple([part(flat) for part in parts])


class Record(tuple[Any, ...]):
    """A named tuple that also takes string keys, as a transformers output does."""

    __slots__ = ()
    _keys: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._keys:
                raise KeyError(key)
            key = self._keys.index(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys if isinstance(key, str) else super().__contains__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _make_record, (type(self).__name__, self._keys, tuple(self))

    def keys(self) -> tuple[str, ...]:
        return self._keys

    def values(self) -> tuple[Any, ...]:
        return tuple(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self._keys, self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._keys else default


@functools.cache
def _record_type(name: str, keys: tuple[str, ...]) -> type[Record]:
    """The fields come first, so that one called `values`, as in the result of `max`, wins over the method."""
    fields = namedtuple("Fields", keys, rename=True)  # type: ignore[misc]
    return type(name or "Record", (fields, Record), {"__slots__": (), "_keys": keys})


def _make_record(name: str, keys: tuple[str, ...], values: tuple[Any, ...]) -> Record:
    return tuple.__new__(_record_type(name, keys), values)
