"""A record of what the traced code changes in Python objects, so that the changes can be compared and undone."""

from __future__ import annotations

import itertools
from collections import OrderedDict, deque
from dataclasses import dataclass
from types import CellType
from typing import Any, TypeAlias

import torch

Contents: TypeAlias = dict[Any, Any]
CONTAINERS = (dict, list, set, deque, CellType)


def contents(container: Any) -> Contents:
    """A shallow copy of any of `CONTAINERS`, as a dict."""
    if isinstance(container, dict):
        return dict(OrderedDict.items(container) if isinstance(container, OrderedDict) else dict.items(container))
    if isinstance(container, CellType):
        return {0: container.cell_contents}
    return dict.fromkeys(container) if isinstance(container, set) else dict(enumerate(container))


def is_same(a: Contents, b: Contents) -> bool:
    return len(a) == len(b) and all(key in b and b[key] is value for key, value in a.items())


def refill(container: Any, wanted: Contents) -> None:
    """Bypasses a subclass's own methods, which may refuse."""
    if isinstance(container, dict):
        kind: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        for key in [key for key in kind.keys(container) if key not in wanted]:
            kind.__delitem__(container, key)
        for key, value in wanted.items():
            kind.__setitem__(container, key, value)
    elif isinstance(container, CellType):
        container.cell_contents = wanted[0]
    else:
        container.clear()
        container.update(wanted) if isinstance(container, set) else container.extend(wanted.values())


def containers_of(owner: Any) -> list[Any]:
    """Where an object keeps its items and attributes."""
    found = [owner] if isinstance(owner, CONTAINERS) else []
    if type(attributes := getattr(owner, "__dict__", None)) is dict:
        found.append(attributes)
        if isinstance(owner, torch.nn.Module):
            found += [attributes[name] for name in ("_parameters", "_buffers", "_modules") if name in attributes]
    return found


@dataclass(frozen=True)
class Mark:
    entries: int
    time: int


class Journal:
    """Time is a counter. An object whose making was not seen counts as older than the trace."""

    def __init__(self) -> None:
        self._entries: list[tuple[Any, Contents | None]] = []
        self._births: dict[int, tuple[int, Any]] = {}
        self._clock = itertools.count(1)

    def mark(self) -> Mark:
        return Mark(len(self._entries), next(self._clock))

    def born(self, made: Any) -> Any:
        if id(made) not in self._births:
            time = next(self._clock)
            for part in (made, *containers_of(made)):
                self._births.setdefault(id(part), (time, part))
        return made

    def birth(self, item: Any) -> int:
        return self._births.get(id(item), (0,))[0]

    def touch(self, owner: Any) -> None:
        """To be called before `owner` is changed."""
        self._entries += [(container, contents(container)) for container in containers_of(owner)]

    def spend(self, item: Any) -> None:
        """Notes a change that cannot be undone, such as advancing an iterator."""
        self._entries.append((item, None))

    def can_undo(self, mark: Mark) -> bool:
        """Spent objects do not matter if running again from `mark` makes them anew."""
        return not any(old is None and 0 < self.birth(item) < mark.time for item, old in self._entries[mark.entries :])

    def earlier(self, mark: Mark) -> dict[int, tuple[Any, Contents]]:
        """By id, each container that was there at `mark` and has been touched since, and what it held then."""
        return {
            id(container): (container, old)
            for container, old in reversed(self._entries[mark.entries :])
            if old is not None and self.birth(container) < mark.time
        }

    def changes(self, mark: Mark) -> dict[int, tuple[Any, Contents]]:
        """By id, each container that was there at `mark` and is different now, and what it holds."""
        touched = reversed(self.earlier(mark).items())
        return {key: (item, now) for key, (item, old) in touched if not is_same(old, now := contents(item))}

    def undo(self, mark: Mark) -> None:
        """Objects made since `mark` stay as they are."""
        for container, old in self.earlier(mark).values():
            refill(container, old)
        del self._entries[mark.entries :]

    def replace(self, container: Any, wanted: Contents) -> None:
        self._entries.append((container, contents(container)))
        refill(container, wanted)
