"""One walker for every kind of tree. A kind is defined by the function that takes one node apart.

lists = TreeWalker(lambda node: Parts(node, list) if isinstance(node, list) else None)
lists.leaves([1, [2, 3]])    # [1, 2, 3]
lists.map(str, [1, [2, 3]])  # ["1", ["2", "3"]]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

GroupKind: TypeAlias = Literal["tuple", "list", "dict", "record", "cache", "object", "repeated", "ragged", "choice"]
Path: TypeAlias = tuple[Any, ...]
"""The label of each item on the way down from the root."""


class Parts(NamedTuple):
    """An inner node: its `items`, and a function that makes a node like it from other items.

    `keys`, `kind` and `name` describe it as those of a `Group` do, and `details` has any other fields of that.
    """

    items: Sequence[Any]
    rebuild: Callable[[Sequence[Any]], Any] = tuple
    keys: tuple[Any, ...] = ()
    kind: GroupKind = "tuple"
    name: str = ""
    details: Mapping[str, Any] = {}

    @property
    def labels(self) -> Sequence[Any]:
        """The keys, or else the positions."""
        return self.keys or range(len(self.items))


def is_key(key: Any) -> bool:
    """Whether a file can hold it as a dict's key."""
    return isinstance(key, str | int) or (isinstance(key, tuple) and all(map(is_key, key)))


def _rebuilt(parts: Parts, items: Sequence[Any]) -> Any:
    return parts.rebuild(items)


class TreeWalker:
    """`split` gives None for a leaf. Every method goes depth first, from left to right."""

    def __init__(self, split: Callable[[Any], Parts | None]) -> None:
        self._split = split

    def leaves(self, tree: Any) -> list[Any]:
        parts = self._split(tree)
        return [tree] if parts is None else [leaf for item in parts.items for leaf in self.leaves(item)]

    def nodes(self, tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
        """Leaves and inner nodes alike, each before its items."""
        yield path, tree
        if (parts := self._split(tree)) is not None:
            for label, item in zip(parts.labels, parts.items, strict=True):
                yield from self.nodes(item, (*path, label))

    def map(
        self, function: Callable[[Any], Any], tree: Any, join: Callable[[Parts, Sequence[Any]], Any] = _rebuilt
    ) -> Any:
        """The tree with `function` of each leaf. `join` makes an inner node from its parts and its new items."""
        parts = self._split(tree)
        return function(tree) if parts is None else join(parts, [self.map(function, x, join) for x in parts.items])
