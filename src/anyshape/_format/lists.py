"""Lists of run-time length, which generated code sees packed into a fixed number of tensors.

Each leaf of a list's items is a *column*. For `[{"boxes": f32[?, 4], "score": float}, ...]` with 2 and 5 boxes:

    boxes    f32[2, 0, 4]    the count, and the dims that all items share. A dim that each has of its own is 0
    score    f64[2]          with no such dim, this tensor also holds the items, stacked
    lengths  2               of the list. A list inside its items has a vector of them
    elements f32[28]         of all the boxes, one item after another
    extents  [[2], [5]]      each item's own dims

The columns' first tensors stand among the other inputs or results, in order. The rest follow all of those, and no
caller sees them: the runtime packs and unpacks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from anyshape._format.structure import Group, Leaf, Structure, leaves

T = TypeVar("T")

OWN = "?"
"""The dim that each item has of its own."""
EACH = "[*]"
"""Stands for an item's position in the name of a column, as in `targets[*]['boxes']`."""
MOST_DEPTH = 4  # ASH_MOST_LIST_DEPTH


@dataclass(frozen=True)
class Column:
    """The flat indices of one column's tensors, with `lengths` from the outermost list inward."""

    index: int
    lengths: tuple[int, ...]
    axes: tuple[int, ...] = ()
    elements: int | None = None
    extents: int | None = None

    def item_dims(self, dims: Sequence[T]) -> tuple[T | str, ...]:
        """From the dims of its first tensor."""
        return tuple(OWN if axis in self.axes else dim for axis, dim in enumerate(dims[1:]))


def columns(structures: Iterable[Structure]) -> dict[int, Column]:
    return {column.index: column for structure in structures for column in _columns(structure, ())}


def _columns(structure: Structure, lengths: tuple[int, ...]) -> Iterator[Column]:
    if isinstance(structure, Leaf) and lengths:
        yield Column(structure.index, lengths)
    elif isinstance(structure, Group) and structure.kind == "ragged":
        first, elements, extents = leaves(structure)
        yield Column(first.index, lengths, structure.axes, elements.index, extents.index)
    elif isinstance(structure, Group) and structure.kind == "repeated":
        yield from _columns(structure.items[0], (*lengths, leaves(structure)[-1].index))
    elif isinstance(structure, Group):
        for item in structure.items:
            yield from _columns(item, lengths)


def packing(structures: Iterable[Structure]) -> list[int]:
    """The flat indices that no caller sees. There are none without a list of run-time length."""
    found = []
    for group in (structure for structure in structures if isinstance(structure, Group)):
        found += packing(group.items)
        if group.kind in ("repeated", "ragged"):
            found += [leaf.index for item in group.items[1:] for leaf in leaves(item)]
    return found


def item_name(name: str, positions: Iterable[int]) -> str:
    for position in positions:
        name = name.replace(EACH, f"[{position}]", 1)
    return name


def ragged_items(first: Any, elements: Any, extents: Any, axes: Sequence[int]) -> list[Any]:
    """Views of the elements, which may be an array or a tensor."""
    items, start, shape = [], 0, list(first.shape[1:])
    for own in extents.tolist():
        for axis, extent in zip(axes, own, strict=True):
            shape[axis] = extent
        end = start + math.prod(shape)
        items.append(elements[start:end].reshape(shape))
        start = end
    return items


def cut(items: Sequence[T], lengths: Iterable[int]) -> list[list[T]]:
    rest = iter(items)
    return [list(itertools.islice(rest, length)) for length in lengths]
