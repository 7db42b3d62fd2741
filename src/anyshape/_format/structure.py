"""How flat inputs and results nest into the arguments and return value that the user's model has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from anyshape._format.trees import GroupKind, Parts, Path, TreeWalker

LeafKind: TypeAlias = Literal["tensor", "int", "float", "bool", "complex64", "complex128"]
COMPLEX_KINDS = ("complex64", "complex128")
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
    """Flat input or result number `index`. A Python number travels as a 0-d i64, f64 or bool.

    A complex tensor travels as an f32 or f64 one with one more dim, of size 2, and has its dtype as its `kind`.
    """

    index: int
    kind: LeafKind = "tensor"


@dataclass(frozen=True)
class Static:
    """A value fixed at compile time. As an argument, a call must pass an equal one, not of the `refused_kinds`."""

    value: bool | int | float | str | None
    refused_kinds: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """A container. Only a dict, a record and an object have `keys`.

    A record comes back as a named tuple called `name` that also takes string keys. A cache comes back as a tuple of
    per-layer (key, value) tuples, and as an argument may also be a transformers cache.

    As an argument, a list and a tuple stand for each other and a dict's keys come in any order, unless it is `exact`.
    A key with a static value may be left out, unless it is `required`. A record that is `exact` has methods, so no
    other class stands for it.

    An object has an item for each of its `paths` (see `objects`), and `orders` has the keys of each dict on the way. It
    comes back as a record of the items that are `shown`, which for a cache are a tuple of them for each layer.

    The other kinds describe how `lists` packs a list of run-time length:

    - "repeated" is the list or tuple, as `name` says: what each item is, and then its lengths.
    - "ragged" is a tensor in it with `axes` of its own: the column's first tensor, its elements and its extents.
    - "choice" is an item of several forms: a list for each, of which one has an item and the others none.
    """

    kind: GroupKind
    items: tuple[Structure, ...]
    keys: tuple[Any, ...] = ()
    name: str = ""
    exact: bool = False
    required: tuple[Any, ...] = ()
    paths: tuple[Path, ...] = ()
    shown: tuple[Any, ...] = ()
    orders: tuple[tuple[Path, tuple[Any, ...]], ...] = ()
    axes: tuple[int, ...] = ()

    @property
    def labels(self) -> Sequence[Any]:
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
    key: Any = None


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
    return walker.map(describe, tree, group_of)


def group_of(parts: Parts, items: Sequence[Structure]) -> Group:
    return Group(parts.kind, tuple(items), parts.keys, parts.name, **parts.details)


def part_name(name: str, kind: GroupKind, key: Any) -> str:
    """What messages call an item of the container `name`."""
    return f"{name}.{key}" if kind == "object" else f"{name}[{key!r}]"
