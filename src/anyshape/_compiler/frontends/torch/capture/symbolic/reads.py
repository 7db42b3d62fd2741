"""Which lasting locations the traces have read. Where that cannot be told, a location counts as read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from types import CellType
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.heap import WHOLE, Heap, Location
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import COLLECTIONS, containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_atom, namespaces_of, reachable


class Reads:
    """Attributes and variables are recorded by name and value, whatever their owner. Collections count as wholes."""

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self._values: dict[Any, set[int]] = {}
        self._used: dict[int, Any] = {}
        self._exposed: dict[int, list[Set[str] | None]] = {}
        self._merged: set[Location] = set()
        self._surveyed: set[int] = set()
        self._passed: set[int] = set()
        self._stored: set[int] = set()
        self._recorders: list[Reads] = []
        self.lookups: list[tuple[Any, Any]] = []

    @contextmanager
    def recording(self, recorder: Reads) -> Iterator[None]:
        """What is read meanwhile is noted there too."""
        self._recorders.append(recorder)
        try:
            yield
        finally:
            self._recorders.pop()

    def note(self, name: Any, value: Any) -> None:
        """A closure's variable goes by the id of its cell."""
        for reads in (self, *self._recorders):
            reads._values.setdefault(name, set()).add(id(value))

    def use(self, value: Any) -> None:
        """An expression gives `value`. If that is a collection, anything in it may now be read."""
        for reads in (self, *self._recorders) if value in self.heap else ():
            reads._used[id(value)] = value

    def pass_through(self, container: Any) -> None:
        """Records that an item was fetched only to be written to, as in `log["loss"].append(x)`.

        That does not count as a read of the container, unless the model also `store`s a mutable object in it.
        """
        if container in self.heap:
            self._passed.add(id(container))

    def store(self, container: Any, items: Iterable[Any]) -> None:
        if container in self.heap and not all(map(is_atom, items)):
            self._stored.add(id(container))

    def expose(self, container: Any, names: Set[str] | None = None) -> None:
        """Native code may have read this container. If it holds attributes, then only those with one of the names."""
        for reads in (self, *self._recorders) if container in self.heap or self.heap.is_namespace(container) else ():
            known = reads._exposed.setdefault(id(container), [])
            if names not in known:
                known.append(names)

    def survey(self, table: Any) -> None:
        """Code has looked at a dict as a whole, and not just by key."""
        if type(table) is not list and table in self.heap:
            self._surveyed.add(id(table))

    def look_up(self, table: Any, key: Any) -> None:
        """Code has asked a dict for one key. Only a recorder keeps that."""
        for recorder in self._recorders:
            recorder.lookups.append((table, key))

    def is_surveyed(self, table: Any) -> bool:
        return id(table) in self._surveyed

    def merged(self, location: Location) -> None:
        """A branch or a loop has left a value there that may still be the one from before the call."""
        self._merged.add(location)

    def objects(self) -> Iterator[Any]:
        """The lasting objects that expressions have given, and what is read along with those."""
        return (found.item for found in reachable(self._used.values(), _is_read_natively))

    def among(self, locations: Iterable[Location], *, before_set: bool) -> list[Location]:
        """The locations that were read. Call it after the heap has been restored.

        With `before_set`, only those that a call may read before it has set them: the live-in ones.
        """
        held = (part for item in self.objects() for part in containers_of(item)[:1] if part is item or _is_array(item))
        whole = set(map(id, held)) | (self._passed & self._stored)

        def is_read(location: Location) -> bool:
            values = self._values.get(_name(location), ())
            if values and (not before_set or id(self.heap.first(location)) in values or location in self._merged):
                return True
            exposures = self._exposed.get(location.address, ())
            return (
                location.address in whole
                or any(names is None or location.key is WHOLE or _is_named(location, names) for names in exposures)
                or self._is_walked_by_torch(location)
            )

        return list(filter(is_read, locations))

    def _is_walked_by_torch(self, location: Location) -> bool:
        owner = self.heap.owner(location)
        names = (internals.PARAMETERS, internals.SUBMODULES) if isinstance(owner, torch.nn.Module) else ()
        return any(location.container is vars(owner).get(name) for name in names)


def _is_read_natively(item: Any) -> bool:
    """A model's own objects are read by its code. What a library's object does with its parts is not seen."""
    return isinstance(item, (*COLLECTIONS, tuple)) or not (
        namespaces_of(item) or isinstance(item, torch.nn.Module) or callable(item)
    )


def _is_array(item: Any) -> bool:
    return hasattr(type(item), "__array_interface__")


def _is_named(location: Location, names: Set[str]) -> bool:
    return isinstance(location.container, CellType) or location.key in names


def _name(location: Location) -> Any:
    return location.address if location.key is WHOLE or isinstance(location.container, CellType) else location.key
