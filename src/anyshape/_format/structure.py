"""How flat inputs and results nest into the arguments and return value that the user's model has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

LeafKind: TypeAlias = Literal["tensor", "int", "float", "bool"]


@dataclass(frozen=True)
class Leaf:
    """Flat input or result number `index`. A Python number travels as a 0-d i64, f64 or bool."""

    index: int
    kind: LeafKind = "tensor"


@dataclass(frozen=True)
class Static:
    """A value fixed at compile time. As an argument, a call must pass an equal one."""

    value: bool | int | float | str | None


@dataclass(frozen=True)
class Group:
    """A container. Only a dict and a record have `keys`.

    A record comes back as a named tuple called `name` that also takes string keys. A cache comes back as a tuple of
    per-layer (key, value) tuples, and as an argument may also be a transformers cache.
    """

    kind: Literal["tuple", "list", "dict", "record", "cache"]
    items: tuple[Structure, ...]
    keys: tuple[str | int, ...] = ()
    name: str = ""


Structure: TypeAlias = Leaf | Static | Group


@dataclass(frozen=True)
class Parameter:
    """One argument of a call. Positional ones come first and may be passed by name too. Static ones may be left out."""

    name: str
    structure: Structure
    positional: bool = True


def leaves(structure: Structure) -> list[Leaf]:
    if isinstance(structure, Group):
        return [leaf for item in structure.items for leaf in leaves(item)]
    return [structure] if isinstance(structure, Leaf) else []
