"""What a compiled model returns in place of an object of one of the model's own classes."""

from __future__ import annotations

import functools
from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any

from anyshape._format.structure import Group
from anyshape._format.trees import Path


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
        return make_record, (type(self).__name__, self._keys, tuple(self))

    def keys(self) -> tuple[str, ...]:
        return self._keys

    def values(self) -> tuple[Any, ...]:
        return tuple(self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return zip(self._keys, self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._keys else default


@functools.cache
def record_type(name: str, keys: tuple[str, ...], base: type[Record] = Record) -> type[Record]:
    """The fields come first, so that one called `values`, as in the result of `max`, wins over the method."""
    fields = namedtuple("Fields", keys, rename=True)  # type: ignore[misc]
    return type(name or "Record", (fields, base), {"__slots__": (), "_keys": keys})


def make_record(name: str, keys: tuple[str, ...], values: Sequence[Any]) -> Record:
    return tuple.__new__(record_type(name, keys), values)


class ObjectRecord(Record):
    """Shows some of an object's values, and carries them all, so that it can stand for the object in the next call."""

    _group: Group | None = None
    _values: Sequence[Any] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return super().__reduce__() if self._group is None else (make_object, (self._group, self._values))


def make_object(group: Group, values: Sequence[Any]) -> ObjectRecord:
    """`values` has one for each of the group's items."""
    keys = tuple(str(group.keys[at] if isinstance(at, int) else place) for place, at in enumerate(group.shown))
    shown = (values[at] if isinstance(at, int) else tuple([values[x] for x in at]) for at in group.shown)
    made: Any = tuple.__new__(record_type(group.name, keys, ObjectRecord), shown)
    made._group, made._values = group, values
    return made


def carried(value: Any) -> dict[Path, Any] | None:
    """The values of a returned object by their paths, and None for anything else."""
    if not isinstance(value, ObjectRecord) or value._group is None:
        return None
    return dict(zip(value._group.paths, value._values, strict=True))


def labelled(value: ObjectRecord) -> dict[str, Any]:
    """As `carried`, by the keys with which a dict stands for the object."""
    return {} if value._group is None else dict(zip(value._group.keys, value._values, strict=True))
