"""How the slots of an example nest into the model's arguments. A slot stands in a template by its name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from anyshape._compiler.frontends.torch.lowering.tensor import as_pairs
from anyshape._format.lists import cut, ragged_items
from anyshape._format.structure import Group, Structure, group_of
from anyshape._format.trees import Parts, Path

Edits: TypeAlias = Sequence[tuple[Path, Callable[[Any], Any]]]


@dataclass(frozen=True)
class Nest:
    """A container or an object of the example."""

    parts: Parts
    items: tuple[Template, ...]


@dataclass(frozen=True)
class Repeat:
    """A list or a tuple of run-time length, packed as `_format.lists` describes. `count` is that of all its items."""

    item: Template
    lengths: str
    count: str
    plain: type


@dataclass(frozen=True)
class Column:
    """One tensor or number, of the type `plain`, in each item of a `Repeat`."""

    first: str
    plain: type
    axes: tuple[int, ...] = ()
    elements: str = ""
    extents: str = ""

    def items(self, leaves: Mapping[str, Any]) -> Sequence[Any]:
        """Views of real tensors."""
        if self.axes:
            first = leaves[self.first]
            items = ragged_items(as_pairs(first), leaves[self.elements], leaves[self.extents], self.axes)
            return list(map(torch.view_as_complex, items)) if first.is_complex() else items
        return leaves[self.first].unbind()

    def packed(self, items: Sequence[torch.Tensor], empty: torch.Tensor) -> dict[str, torch.Tensor]:
        """The inverse of `items`. `empty` is the first tensor of a list without any."""
        if not self.axes:
            return {self.first: torch.stack(list(items)) if items else empty}
        extents = [[item.shape[axis] for axis in self.axes] for item in items]
        return {
            self.first: empty.new_empty(len(items), *empty.shape[1:]),
            self.elements: torch.cat([as_pairs(item).flatten() for item in (empty, *items)]),
            self.extents: torch.tensor(extents, dtype=torch.int64).reshape(len(items), len(self.axes)),
        }


Template: TypeAlias = str | Nest | Repeat | Column
Builder: TypeAlias = Callable[[Any, Mapping[str, Any], Path, Edits], Any]
"""Makes the value of a `Repeat`, or of a `Column` in it."""


def nodes(template: Template) -> Iterator[Template]:
    yield template
    if isinstance(template, Nest | Repeat):
        for item in template.items if isinstance(template, Nest) else [template.item]:
            yield from nodes(item)


def build(template: Template, leaves: Mapping[str, Any], of_list: Builder, path: Path = (), edits: Edits = ()) -> Any:
    """Each of the `edits` changes the value at its path, after those inside that value have been made."""
    if isinstance(template, str):
        value = leaves[template]
    elif isinstance(template, Nest):
        pairs = zip(template.parts.labels, template.items, strict=True)
        value = template.parts.rebuild([build(item, leaves, of_list, (*path, key), edits) for key, item in pairs])
    else:
        value = of_list(template, leaves, path, edits)
    for _, change in (edit for edit in reversed(edits) if edit[0] == path):
        value = change(value)
    return value


def real_list(repeat: Repeat, leaves: Mapping[str, Any], *_: Any) -> Any:
    """The `Builder` for real tensors."""
    return _each(repeat, leaves, 1)[0]


def _each(template: Template, leaves: Mapping[str, Any], count: int) -> Sequence[Any]:
    if isinstance(template, str):
        return [leaves[template]] * count
    if isinstance(template, Column):
        return leaves[template.first].tolist() if template.plain in (bool, int, float) else template.items(leaves)
    if isinstance(template, Repeat):
        lengths = leaves[template.lengths].reshape(-1).tolist()
        return list(map(template.plain, cut(_each(template.item, leaves, sum(lengths)), lengths)))
    parts = [_each(item, leaves, count) for item in template.items]
    return [template.parts.rebuild([part[at] for part in parts]) for at in range(count)]


def structure(template: Template, describe: Callable[[str, type | None], Structure]) -> Structure:
    """`describe` takes a slot's name, and for a column the type of its items."""
    if isinstance(template, str):
        return describe(template, None)
    if isinstance(template, Nest):
        return group_of(template.parts, [structure(item, describe) for item in template.items])
    if isinstance(template, Repeat):
        items = structure(template.item, describe), describe(template.lengths, None)
        return Group("repeated", items, name=template.plain.__name__)
    if not template.axes:
        return describe(template.first, template.plain)
    names = template.first, template.elements, template.extents
    return Group("ragged", tuple(describe(name, None) for name in names), axes=template.axes)
