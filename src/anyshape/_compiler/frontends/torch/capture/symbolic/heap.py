"""The Python objects that outlive a call, and what they held before the first one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    ABSENT,
    COLLECTIONS,
    GENERATORS,
    Contents,
    containers_of,
    contents,
    is_same,
    is_same_item,
    refill,
)
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import (
    Reached,
    entries_of,
    is_tracers,
    reach,
    reachable,
)
from anyshape._compiler.frontends.torch.internals import MODULE_TABLES

WHOLE: Any = type("Whole", (), {"__repr__": lambda _: "WHOLE"})()


@dataclass(frozen=True)
class Location:
    """One variable or attribute, which is `key` in `container`, or else the `WHOLE` of a list, a dict or the like."""

    container: Any = field(compare=False)
    key: Any
    address: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", id(self.container))

    def get(self) -> Any:
        return self.within(contents(self.container))

    def within(self, held: Contents) -> Any:
        return held if self.key is WHOLE else held.get(self.key, ABSENT)

    def contents_with(self, value: Any) -> Contents:
        """What the container holds once this location is set to `value`."""
        if self.key is WHOLE:
            return value
        return {key: x for key, x in (contents(self.container) | {self.key: value}).items() if x is not ABSENT}


@dataclass
class Surroundings:
    """The globals and class attributes that some native code can reach, cached from a `Reach`.

    `bindings` has each with its value before the first call, and `containers` all that the code could change through
    them. The code can use no attribute outside `names`.
    """

    bindings: list[tuple[Location, Any]]
    containers: list[Any]
    names: set[str]
    is_exposed: bool = False


class Heap:
    """Starts with all that the model refers to, and grows by each global or class attribute that its code uses."""

    def __init__(self, model: Any) -> None:
        self._reached: dict[int, Reached] = {}
        self._first: dict[int, tuple[Any, Contents]] = {}
        self._owners: dict[int, Any] = {}  # of each container of attributes or variables
        self._bindings: dict[Location, Any] = {}
        self._surroundings: dict[frozenset[Any], Surroundings] = {}
        self.add(model)

    def __contains__(self, item: Any) -> bool:
        return id(item) in self._reached

    def __iter__(self) -> Iterator[Any]:
        return (found.item for found in list(self._reached.values()))

    def add(self, root: Any, name: Any = None, is_new: Callable[[Any], Any] = lambda _: False) -> None:
        """Adds an object and all that it refers to, except for what the traced call has made, which `is_new` tells."""
        if id(root) in self._reached:
            return
        fresh = list(reachable([root], lambda item: id(item) not in self._reached and not is_new(item)))
        for found in fresh:
            item = found.item
            if id(item) in self._reached or is_new(item):
                continue
            self._reached[id(item)] = found if found.parent is not None else Reached(item, None, name)
            for container in _watched_parts(item):
                self._first.setdefault(id(container), (container, contents(container)))
                if not _is_array(container) and (
                    container is not item or not isinstance(item, COLLECTIONS + GENERATORS)
                ):
                    self._owners[id(container)] = item

    def watch(self, container: Any) -> None:
        """As `add`, but without what it holds."""
        self._reached[id(container)] = Reached(container, None, f"a {type(container).__name__}")
        self._first[id(container)] = container, contents(container)

    def add_binding(self, namespace: Any, name: str, is_new: Callable[[Any], Any]) -> None:
        """Adds one global or class attribute. The rest of its namespace is not watched, since imports change it."""
        if (location := Location(namespace, name)) not in self._bindings:
            self._bindings[location] = value = entries_of(namespace).get(name, ABSENT)
            self._owners.setdefault(id(namespace), namespace)
            self.add(value, name, is_new)

    def surroundings(self, operands: list[Any], is_new: Callable[[Any], Any]) -> Surroundings:
        """Adds what the model's functions among the operands can get at by name. That depends on their code alone."""
        key = frozenset(map(_code_of, operands))
        if key not in self._surroundings:
            _, used, names = reach(operands)
            used = [(namespace, name) for namespace, name in used if not is_new(namespace)]
            for namespace, name in used:
                self.add_binding(namespace, name, is_new)
            bindings = [(location, self._bindings[location]) for location in itertools.starmap(Location, used)]
            items = (x.item for x in reachable((first for _, first in bindings), lambda item: item in self))
            containers = [part for item in items if item in self for part in _watched_parts(item)]
            unique = {id(container): container for container in (*containers, *(namespace for namespace, _ in used))}
            self._surroundings[key] = Surroundings(bindings, list(unique.values()), names)
        return self._surroundings[key]

    def is_namespace(self, container: Any) -> bool:
        """Whether it holds the attributes or variables of something lasting."""
        return id(container) in self._owners

    def owner(self, location: Location) -> Any:
        return self._owners.get(location.address)

    def changes(self, container: Any, before: Contents, after: Contents) -> list[Location]:
        """The lasting locations in which two contents of a container differ."""
        if id(container) in self._owners:
            keys = (key for key in before | after if not is_same_item(before.get(key, ABSENT), after.get(key, ABSENT)))
            return [Location(container, key) for key in keys]
        return [Location(container, WHOLE)] if id(container) in self._first and not is_same(before, after) else []

    def first(self, location: Location) -> Any:
        """What it held before the first call."""
        if location.address in self._first:
            return location.within(self._first[location.address][1])
        return self._bindings.get(location, ABSENT)

    def first_contents(self, container: Any) -> Contents:
        """Empty for one that a call has made."""
        return self._first[id(container)][1] if id(container) in self._first else {}

    def is_shared(self, item: Any) -> bool:
        """Whether more than one place held it before the first call."""
        places: list[Iterable[Any]] = [self._bindings.values(), *(first.values() for _, first in self._first.values())]
        places += [x for x in self if isinstance(x, tuple)]
        return sum(x is item for held in places for x in held) > 1

    def is_within(self, location: Location, kind: type) -> bool:
        """Whether it is an attribute of such an object, or a collection in one."""
        found = self._reached.get(location.address)
        while found is not None and isinstance(found.item, (*COLLECTIONS, tuple)):
            found = self._reached.get(id(found.parent))
        return found is not None and isinstance(found.item, kind)

    def differences(self) -> list[Location]:
        """The locations that no longer hold what they did."""
        found = [x for held, first in self._first.values() for x in self.changes(held, first, contents(held))]
        bindings = self._bindings.items()
        return found + [x for x, first in bindings if entries_of(x.container).get(x.key, ABSENT) is not first]

    def restore(self, locations: Iterable[Location]) -> None:
        for location in locations:
            refill(location.container, location.contents_with(self.first(location)))

    def name(self, item: Any) -> str:
        """How the model's code gets at a lasting object or a location, as in `layers.0.cache[1]`."""
        keys = [item.key] if isinstance(item, Location) and item.key is not WHOLE else []
        parts = [f".{key}" for key in keys if not isinstance(item.container, CellType)]
        found = self._reached.get(id(item.container if isinstance(item, Location) else item))
        while found is not None:
            if found.key is not None and found.key not in (*MODULE_TABLES, "cell_contents"):
                is_item = isinstance(found.parent, (*COLLECTIONS, tuple)) and id(found.parent) not in self._owners
                parts.insert(0, f"[{found.key!r}]" if is_item else f".{found.key}")
            found = self._reached.get(id(found.parent))
        return "".join(parts).lstrip(".") or "state"


def _watched_parts(item: Any) -> list[Any]:
    return [] if isinstance(item, type | ModuleType) or is_tracers(item) else containers_of(item)


def _code_of(item: Any) -> Any:
    if type(item) in (FunctionType, GeneratorType):
        return item.__code__ if type(item) is FunctionType else item.gi_code
    return item if issubclass(type(item), type | ModuleType) else type(item)


def _is_array(container: Any) -> bool:
    return hasattr(type(container), "__array_interface__")
