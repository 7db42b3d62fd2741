"""Objects of any class, taken apart by their attributes.

A *path* leads from an object to one value inside it, through attributes and through the items of dicts and lists:
`("layers", 0, "keys")`. The step `"__class__"` leads to an object's class. A file holds paths and never a class, so the
runtime reads and writes only the objects that its caller has made.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import sys
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anyshape._format.trees import Path

CLASS = "__class__"
_TORCH_ATOMS = ("dtype", "device", "layout", "memory_format")


def entries(owner: Any) -> Mapping[Any, Any]:
    """One step down. An object's class counts among its attributes."""
    if isinstance(owner, dict):
        return owner
    if isinstance(owner, list):
        return dict(enumerate(owner))
    state: Any = object.__getstate__(owner)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {CLASS: type(owner), **(own or {}), **(slots or {})}


def follow(owner: Any, path: Path) -> Any:
    """Raises a `KeyError` where the path ends early."""
    return functools.reduce(lambda inner, step: entries(inner)[step], path, owner)


def spell(path: Path) -> str:
    steps = (f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]" for step in path)
    return "".join(steps).removeprefix(".")


def parents_of(paths: Sequence[Path]) -> set[Path]:
    return {path[:end] for path in paths for end in range(len(path))}


def contents(owner: Any, parents: set[Path], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All that an object holds, going into the `parents` only. Weak references point back up, and are left out."""
    inside = entries(owner) if path in parents else None
    if not inside:
        yield path, owner
    for step, item in (inside or {}).items():
        if not isinstance(item, weakref.ref):
            yield from contents(item, parents, (*path, step))


def put(owner: Any, path: Path, value: Any) -> None:
    """Past any `__setattr__` or property, since `entries` looks past them too."""
    parent, step = follow(owner, path[:-1]), path[-1]
    if isinstance(parent, list):
        parent[step : step + 1] = [value]
    elif isinstance(parent, dict):
        parent[step] = value
    elif isinstance(slot := getattr(type(parent), step, None), types.MemberDescriptorType):
        slot.__set__(parent, value)
    else:
        vars(parent)[step] = value


def remove(owner: Any, path: Path) -> None:
    parent, step = follow(owner, path[:-1]), path[-1]
    if isinstance(parent, dict | list):
        del parent[step]
    else:
        object.__delattr__(parent, step)


def is_plain(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def atom_text(value: Any) -> str | None:
    """What a file holds in place of a class, a member of an enum, or one of torch's dtypes and devices."""
    kind = type(value)
    if isinstance(value, type):
        return f"<class {value.__qualname__}>"
    if isinstance(value, enum.Enum):
        return f"<{kind.__qualname__}.{value.name or value.value}>"
    return f"<{value}>" if kind.__module__ == "torch" and kind.__name__ in _TORCH_ATOMS else None


def fixed_text(value: Any) -> str | None:
    """As `atom_text`, for anything that can be copied, such as a configuration. Equal texts mean equal contents."""
    import hashlib  # here, since it would slow the start of every process that loads a model

    try:
        return atom_text(value) or f"<{type(value).__name__} {hashlib.sha256(_text(value).encode()).hexdigest()[:16]}>"
    except (TypeError, RecursionError):
        return None


def _text(value: Any) -> str:
    kind = type(value)
    if is_plain(value) or kind is bytes:
        return repr(value)
    if kind in (tuple, list, dict, set, frozenset):
        texts = list(map(_text, value.items() if kind is dict else value))
        return f"{kind.__name__}({', '.join(sorted(texts) if kind in (set, frozenset) else texts)})"
    if kind in (types.FunctionType, types.BuiltinFunctionType) and "<" not in value.__qualname__:
        return f"{value.__module__}.{value.__qualname__}"
    if (text := atom_text(value)) is not None:
        return text
    reduced = copyreg.dispatch_table.get(kind, lambda _: value.__reduce_ex__(4))(value)
    parts = [reduced] if isinstance(reduced, str) else reduced
    return _text([list(part) if isinstance(part, Iterator) else part for part in parts])


def revived(text: Any) -> Any:
    """The dtype or the device that a text stands for, if torch is loaded. Anything else is returned as it is."""
    if isinstance(text, str) and text.startswith("<") and (torch := sys.modules.get("torch")):
        atoms = [torch.device("cpu"), *(x for x in vars(torch).values() if type(x) is torch.dtype)]
        return next((atom for atom in atoms if atom_text(atom) == text), text)
    return text
