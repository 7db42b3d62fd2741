"""Reads a caller's objects as arguments, and writes into them what the model has changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyshape._errors import InputError
from anyshape._format import objects
from anyshape._format.records import carried
from anyshape._format.structure import Group, Static
from anyshape._format.trees import Path
from anyshape._runtime.tensors import describe, is_tensor


def items_of(group: Group, value: Any, name: str) -> list[Any]:
    """`value` is an object like the example, or what a compiled model has returned for one."""
    if (found := carried(value)) is None:
        if objects.atom_text(type(value)) != _class_of(group):
            raise InputError(
                f"input '{name}': got {describe(value)}, expected a {group.name}, or one that a compiled model returned"
            )
        found = dict(objects.contents(value, objects.parents_of(group.paths)))
    known = set(group.paths)
    for path in (path for path in group.paths if path not in found):
        raise InputError(f"input '{name}': it has no '{_label(group, path)}', which the example had")
    for path in (path for path in found if path not in known):
        raise InputError(f"input '{name}': it has a '{objects.spell(path)}', which the example did not")
    if carried(value) is None:
        _check_order(group, value, name)
    return [_as_fixed(item, found[path]) for item, path in zip(group.items, group.paths)]


def _class_of(group: Group) -> Any:
    item = group.items[group.paths.index((objects.CLASS,))]
    return item.value if isinstance(item, Static) else None


def _label(group: Group, path: Path) -> Any:
    return group.keys[group.paths.index(path)]


def _check_order(group: Group, value: Any, name: str) -> None:
    """A model may go through a dict in its order."""
    for parent, steps in group.orders:
        if (got := list(objects.follow(value, parent))) != list(steps):
            raise InputError(f"input '{name}': got the order {got}, but the model was compiled for {list(steps)}")


def _as_fixed(item: Any, value: Any) -> Any:
    is_text_wanted = isinstance(item, Static) and isinstance(item.value, str)
    if not is_text_wanted or objects.is_plain(value) or is_tensor(value):
        return value
    return objects.fixed_text(value) or value


def refill(target: Any, new: Mapping[Path, Any]) -> None:
    """Makes an object hold the `new` values, which a compiled model has returned for it."""
    parents = objects.parents_of(list(new))
    old = dict(objects.contents(target, parents))
    for path in reversed([path for path in old if path not in new and path not in parents]):
        objects.remove(target, path)
    for path, value in new.items():
        held = old.get(path)
        if (inner := carried(value)) is not None and held is not None and carried(held) is None:
            refill(held, inner)
        elif not isinstance(value, str) or objects.is_plain(held) or objects.fixed_text(held) != value:
            objects.put(target, path, objects.revived(value))
