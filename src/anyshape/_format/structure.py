"""How flat inputs and results nest into the arguments and return value that the user's model has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from anyshape._format.trees import GroupKind, Parts, TreeWalker

LeafKind: TypeAlias = Literal["tensor", "int", "float", "bool"]
KINDS = {
    "array": "a numpy array",
    "tensor": "a tensor",
    "requires_grad": "a tensor that requires grad",
    "int": "an int",
    "bool": "a bool",
    "float": "a float",
    "numpy": "a numpy scalar",
}


@dataclass(frozen=True)
class Leaf:
    """Flat input or result number `index`. A Python number travels as a 0-d i64, f64 or bool."""

    index: int
    kind: LeafKind = "tensor"


@dataclass(frozen=True)
class Static:
    """A value fixed at compile time. As an argument, a call must pass an equal one, not of the `refused_kinds`."""

    value: bool | int | float | str | None
    refused_kinds: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """A container. Only a dict and a record have `keys`.

    A record comes back as a named tuple called `name` that also takes string keys. A cache comes back as a tuple of
    per-layer (key, value) tuples, and as an argument may also be a transformers cache.

    As an argument, a list and a tuple stand for each other and a dict's keys come in any order, unless it is `exact`.
    A key with a static value may be left out, unless it is `required`.
    """

    kind: GroupKind
    items: tuple[Structure, ...]
    keys: tuple[str | int, ...] = ()
    name: str = ""
    exact: bool = False
    required: tuple[str | int, ...] = ()

    @property
    def labels(self) -> Sequence[str | int]:
        """The keys, or else the positions."""
        return self.keys or range(len(self.items))


Structure: TypeAlias = Leaf | Static | Group


@dataclass(frozen=True)
class Change:
    """The model changes a `container` within an argument, and returns it, or its new item under `key`, as `result`.

    Both go by their places in each group on the way down: `(1, 0)` is the first item of the second.
    """

    container: tuple[int, ...]
    result: tuple[int, ...]
    key: str | int | None = None


@dataclass(frozen=True)
class Parameter:
    """One argument of a call. Positional ones come first and may be passed by name too.

    A static one may be left out, unless it is `required`. Those that are `ordered` must be passed in their order here.
    """

    name: str
    structure: Structure
    positional: bool = True
    required: bool = False
    ordered: bool = False
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Limits:
    """What a call may not pass for one input, although it could be converted, because the model would act otherwise.

    `refused_dtypes` are types that widen to the input's own. `refused_kinds` are among `KINDS`. `same_as` and
    `distinct_from` name other inputs, and compare them with this one as `is` does.
    """

    refused_dtypes: tuple[str, ...] = ()
    refused_kinds: tuple[str, ...] = ()
    contiguous: bool = False
    same_as: tuple[str, ...] = ()
    distinct_from: tuple[str, ...] = ()


def _split(node: Structure) -> Parts | None:
    if not isinstance(node, Group):
        return None
    return Parts(node.items, lambda items: replace(node, items=tuple(items)), node.keys, node.kind, node.name)


STRUCTURES = TreeWalker(_split)


def leaves(structure: Structure) -> list[Leaf]:
    return [leaf for leaf in STRUCTURES.leaves(structure) if isinstance(leaf, Leaf)]


def structure_of(walker: TreeWalker, tree: Any, describe: Callable[[Any], Structure]) -> Structure:
    """Describes any tree, given what each of its leaves is."""
    return walker.map(describe, tree, lambda parts, items: Group(parts.kind, tuple(items), parts.keys, parts.name))
