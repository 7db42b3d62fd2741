"""A record of what the traced code changes in Python objects, so that the changes can be compared and undone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    Contents,
    containers_of,
    contents,
    is_same,
    refill,
)
from anyshape._compiler.frontends.torch.capture.symbolic.reads import Reads
from anyshape._compiler.ir.graph import Source
from anyshape._errors import CompileError


@dataclass(frozen=True)
class Mark:
    entries: int
    time: int


class Journal:
    """Time is a counter. An object whose making was not seen counts as older than the trace.

    `locate` gives the model's present line.
    """

    def __init__(self, reads: Reads, locate: Callable[[], Source | None]) -> None:
        self.heap, self.reads, self._locate = reads.heap, reads, locate
        self._entries: list[tuple[Any, Contents | None]] = []
        self._creation_times: dict[int, tuple[int, Any]] = {}
        self._lines: dict[tuple[int, Any], Source | None] = {}
        self._noted: set[int] = set()
        self._watched: dict[int, tuple[Any, Callable[[], None]]] = {}
        self._clock = itertools.count(1)
        self.touched: dict[int, Any] = {}  # by id, the containers from before the trace that it may have changed

    def mark(self) -> Mark:
        return Mark(len(self._entries), next(self._clock))

    def created(self, made: Any) -> Any:
        """Records that the traced code has just made this object, and returns it."""
        if id(made) not in self._creation_times:
            time = next(self._clock)
            for part in (made, *containers_of(made)):
                if part not in self.heap:
                    self._creation_times.setdefault(id(part), (time, part))
        return made

    def created_at(self, item: Any) -> int:
        """0 for an object from before the trace."""
        return self._creation_times.get(id(item), (0,))[0]

    def binding(self, namespace: Any, name: str) -> None:
        """To be called before a global or a class attribute is read or set."""
        if not self.created_at(namespace):
            self.heap.add_binding(namespace, name, self.created_at)

    def all_bindings(self, variables: dict[str, Any]) -> None:
        for name in list(variables):
            self.binding(variables, name)
        self.reads.expose(variables)

    def backdate(self, made: Any, like: Any) -> None:
        """Has `made` count as just as old as an object of this trace."""
        if time := self.created_at(like):
            self._creation_times[id(made)] = time, made

    def watch(self, container: Any, before_change: Callable[[], None]) -> None:
        """For a container that has a copy, which a change would miss."""
        self._watched[id(container)] = container, before_change

    def touch(self, owner: Any, name: Any = None) -> None:
        """To be called before `owner`, or its attribute `name`, is changed."""
        for container in containers_of(owner):
            self._entries.append((container, contents(container)))
            self._note_touched(container)
            if id(container) not in self._creation_times or id(container) in self._noted:
                self._lines.setdefault((id(container), name), self._locate())

    @contextmanager
    def watching(self, containers: Iterable[Any]) -> Iterator[list[Any]]:
        """For code that may change any of the containers. Afterwards the list has those that it did change."""
        first, source = len(self._entries), self._locate()
        self._entries += (watched := [(container, contents(container)) for container in containers])
        changed: list[Any] = []
        try:
            yield changed
        finally:
            entries = [(item, old) for item, old in watched if not is_same(old, contents(item))]
            self._entries[first : first + len(watched)] = entries
            changed += (container for container, _ in entries)
            for container in changed:
                self._note_touched(container)
                self._lines.setdefault((id(container), None), source)

    def _note_touched(self, container: Any) -> None:
        if id(container) in self._watched:
            self._watched[id(container)][1]()
        if id(container) not in self._creation_times:
            self.touched[id(container)] = container

    def line(self, location: Location) -> Source | None:
        """Where the model first changed it."""
        return self._lines.get((location.address, location.key)) or self._lines.get((location.address, None))

    def note_lines(self, owner: Any) -> None:
        """Makes `first_line` work for an object that is new in this trace."""
        self._noted.update(map(id, containers_of(owner)))

    def first_line(self, owner: Any) -> Source | None:
        addresses = set(map(id, containers_of(owner)))
        return next((line for (address, _), line in self._lines.items() if address in addresses), None)

    def note_consumed(self, item: Any) -> None:
        """Notes a change that cannot be undone, such as advancing an iterator."""
        if item in self.heap:
            raise CompileError(
                f"the model advances '{self.heap.name(item)}', an iterator that outlasts a call:\n  {self._locate()}\n"
                "To compile it, count the calls in a number, and index a list or a tensor with that."
            )
        self._entries.append((item, None))

    def can_undo(self, mark: Mark) -> bool:
        """False if an object from before `mark` has been consumed since. A later one is made anew by the replay."""
        return not any(
            old is None and 0 < self.created_at(item) < mark.time for item, old in self._entries[mark.entries :]
        )

    def earlier(self, mark: Mark) -> dict[int, tuple[Any, Contents]]:
        """By id, each container that was there at `mark` and has been touched since, and what it held then."""
        return {
            id(container): (container, old)
            for container, old in reversed(self._entries[mark.entries :])
            if old is not None and self.created_at(container) < mark.time
        }

    def changes(self, mark: Mark) -> dict[int, tuple[Any, Contents]]:
        """By id, each container that was there at `mark` and is different now, and what it holds."""
        touched = reversed(self.earlier(mark).items())
        return {key: (item, now) for key, (item, old) in touched if not is_same(old, now := contents(item))}

    def is_changed_since(self, container: Any, mark: Mark) -> bool:
        held = next((old for item, old in self._entries[mark.entries :] if item is container), None)
        return held is not None and not is_same(held, contents(container))

    def lasting_changes(self, mark: Mark) -> list[Location]:
        touched = reversed(self.earlier(mark).values())
        return [
            x
            for item, old in touched
            if not self.created_at(item)
            for x in self.heap.changes(item, old, contents(item))
        ]

    def untracked(self, mark: Mark) -> dict[int, Any]:
        """By id, the changed containers that are neither known to be new nor known to be lasting."""
        changed = (item for item, _ in self.changes(mark).values() if not self.created_at(item))
        return {id(item): item for item in changed if item not in self.heap and not self.heap.is_namespace(item)}

    def undo(self, mark: Mark) -> None:
        """Objects made since `mark` stay as they are."""
        for container, old in self.earlier(mark).values():
            refill(container, old)
        del self._entries[mark.entries :]

    def replace(self, container: Any, wanted: Contents) -> None:
        self._entries.append((container, old := contents(container)))
        self._note_touched(container)
        refill(container, wanted)
        for location in self.heap.changes(container, old, wanted):
            self.reads.merged(location)
