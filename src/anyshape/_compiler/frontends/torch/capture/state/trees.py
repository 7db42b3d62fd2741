"""The contents of kept locations, as a skeleton with tensors and numbers for leaves.

Two trees are equal if their skeletons are: what a leaf holds is left out of comparisons.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python.frames import enclosed
from anyshape._compiler.frontends.torch.capture.python.keys import SymbolicKey
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import Flags
from anyshape._compiler.frontends.torch.capture.symbolic.heap import WHOLE, Location
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Fixed, TensorForm, with_leaves
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    ABSENT,
    COLLECTIONS,
    GENERATORS,
    Contents,
    containers_of,
    contents,
    is_all_in_sight,
    refill,
    traits,
)
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    is_number,
    kind_of,
    unwrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_atom, is_tracers
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder, pieces, resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES, Kind, form_of, rebuilt
from anyshape._format.trees import Parts, TreeWalker

_DEEPEST = 32
_KNOWN_ATTRIBUTES = {*Traced.__annotations__, internals.PARAMETER_MARK, internals.BUFFER_MARK, "persistent"}


@dataclass(frozen=True)
class Leaf:
    """A tensor or a number. `held` is its expression or its value in the graph, or else it is a real tensor itself.

    It was made of the tensors `origins`.
    """

    kind: Kind
    name: str = field(compare=False)
    held: Any = field(compare=False)
    origins: tuple[torch.Tensor, ...] = field(compare=False, default=())
    flags: Flags = field(default_factory=Flags)


@dataclass(frozen=True)
class Opaque:
    """Something that a call has made, and that cannot be made again, such as an iterator.

    It equals only itself, but two closures are equal if their code and their `tables` of variables are.
    """

    identity: Hashable
    value: Any = field(compare=False)
    name: str
    tables: tuple[Table, ...] = ()


@dataclass(frozen=True)
class Alias:
    """The same object as an earlier part of the tree."""

    name: str


@dataclass(frozen=True)
class Table:
    """The contents of a container."""

    keys: tuple[Any, ...]
    items: tuple[Tree, ...]
    name: str = field(compare=False)


@dataclass(frozen=True)
class Made:
    """A tuple, text by its `pieces`, an `Array`, or an object that a call has made. Loading refills `template`."""

    kind: type
    tables: tuple[Table, ...]
    name: str = field(compare=False)
    template: Any = field(compare=False)


@dataclass(frozen=True)
class Rows:
    """Any number of items of a list, as in a `Splice`."""

    form: Any  # without the dims that the items share, which are those of the stacks
    stacks: tuple[Leaf, ...]
    plain: type
    style: Any = field(compare=False)  # see `Lists.styles`


@dataclass(frozen=True)
class Memo:
    """The entries of a dict that is used only by key, each as its key and a tree of the key and the value."""

    entries: tuple[tuple[Any, Tree], ...] = field(compare=False)
    name: str


Tree: TypeAlias = Leaf | Fixed | Opaque | Alias | Table | Made | Rows | Memo


def _split(tree: Tree) -> Parts | None:
    """The entries of a `Memo` are trees of their own."""
    match tree:
        case Made(tables=inner) | Opaque(tables=inner):
            return Parts(inner)
        case Table():
            return Parts(tree.items)
        case Rows():
            return Parts(tree.stacks)
    return None


_STATE = TreeWalker(_split)


def parts(tree: Tree) -> Iterator[Tree]:
    """The tree, and all within it."""
    return (part for _, part in _STATE.nodes(tree))


def leaves(tree: Tree) -> list[Leaf]:
    return [part for part in parts(tree) if isinstance(part, Leaf)]


class Reader:
    """Reads Python objects into one tree.

    With `tell_tensors_apart`, the skeleton also records which tensors are real ones, and which are the same object.
    `collection` may return a tree of its own for a list or a dict.
    """

    def __init__(
        self,
        ops: Operators,
        *,
        tell_tensors_apart: bool = False,
        collection: Callable[[Reader, Any, str], Tree | None] = lambda *_: None,
    ) -> None:
        self.ops, self._heap = ops, ops.trace.journal.heap
        self._tells_tensors_apart, self._collection = tell_tensors_apart, collection
        self._names: dict[int, str] = {}
        self._depth = 0

    def locations(self, kept: Sequence[Location]) -> Table:
        def tree(location: Location, name: str) -> Tree:
            return self._table(location.container, name) if location.key is WHOLE else self.tree(location.get(), name)

        return Table((), tuple(map(tree, kept, _distinct([self._heap.name(location) for location in kept]))), "")

    def tree(self, value: Any, name: str) -> Tree:
        if is_number(value) and kind_of(value) in NUMBER_TYPES:
            return Leaf(form_of(self.ops, value), name, unwrap(value))
        if type(value) is Array:
            return Made(Array, (Table((), (self._tensor(as_tensor(value), name),), name),), name, None)
        if isinstance(value, torch.Tensor):
            return self._tensor(value, name)
        if type(value) is tuple and (rows := self._collection(self, value, name)) is not None:
            return Made(list, (Table((0,), (rows,), name),), name, [])  # as any tuple of unknown length is held
        if isinstance(value, tuple):
            return Made(type(value), (self._items(dict(enumerate(value)), name),), name, value)
        if has_placeholder(value) and (cut := pieces(self.ops.trace, value)) is not None:
            return Made(str, (self._items(dict(enumerate(cut)), name),), name, value)
        if is_atom(value) or isinstance(value, frozenset):
            value = resolve(self.ops.trace, value)
            return Fixed((id(type(value)), value.tobytes() if isinstance(value, np.generic) else value), value)
        if value is ABSENT or value in self._heap or isinstance(value, type | ModuleType):
            return Fixed(id(value), value)
        if _is_global_function(value):
            return Fixed(value, value)
        if type(value) is slice and all(type(x) in (int, type(None)) for x in (value.start, value.stop, value.step)):
            return Fixed(repr(value), value)
        if type(value) is MethodType and value.__self__ in self._heap:
            return Fixed(value, value)
        return self._made(value, name)

    def _tensor(self, tensor: torch.Tensor, name: str) -> Tree:
        traced = self.ops.lift(tensor)
        real = traced.view_of.storage.real
        is_real = real is not None and self.ops.lift(real) is traced
        if not is_real and (tags := vars(traced).keys() - _KNOWN_ATTRIBUTES):
            return Opaque(id(tensor), tensor, f"{name}.{min(tags)}")
        if self._tells_tensors_apart:
            if is_real and not self.ops.trace.journal.created_at(real):
                return Fixed(id(real), real)
            if (first := self._names.setdefault(id(traced), name)) != name:
                return Alias(first)
        is_unchanged = is_real and traced.view_of.storage.cell["value"] is None and real in self._heap
        held = real if is_unchanged else self.ops.read(tensor).value
        return Leaf(form_of(self.ops, tensor), name, held, (tensor,), Flags.of(traced))

    def _made(self, value: Any, name: str) -> Tree:
        if (first := self._names.setdefault(id(value), name)) != name:
            return Alias(first)
        if isinstance(value, SymbolicSet):
            value.give_up()
        if (closure := enclosed(value)) is not None:
            code, variables = closure
            return Opaque(code, value, name, (self._items(variables, name, is_attributes=True),))
        is_hidden = isinstance(value, (FunctionType, BuiltinFunctionType, *GENERATORS)) or is_tracers(value)
        if is_hidden or not own_containers(value) or self._depth > _DEEPEST or not is_all_in_sight(type(value)):
            return Opaque(id(value), value, name)
        self._depth += 1
        tables = tuple(self._table(inner, name, is_attributes=inner is not value) for inner in own_containers(value))
        self._depth -= 1
        if own := traits(value):
            fixed = (self.tree(x, f"{name}.default_factory") if callable(x) else Fixed(x, x) for x in own)
            tables += (Table((), tuple(fixed), name),)
        return Made(type(value), tables, name, value)

    def _table(self, container: Any, name: str, *, is_attributes: bool = False) -> Table:
        if not is_attributes and (own := self._collection(self, container, name)) is not None:
            return Table((0,), (own,), name)
        if splice := splice_in(container):
            return Table((0,), (Opaque(id(splice), splice, name),), name)
        held = contents(container)
        if isinstance(container, set):
            held = {item: item for item in sorted(container, key=repr)}
        return self._items(held, name, is_attributes=is_attributes or not isinstance(container, COLLECTIONS))

    def _items(self, held: Contents, name: str, *, is_attributes: bool = False) -> Table:
        def tree(key: Any, item: Any) -> Tree:
            if isinstance(key, SymbolicKey | torch.Tensor) and key not in self._heap:
                return Opaque(id(key), key, name)
            return self.tree(item, f"{name}.{key}" if is_attributes else f"{name}[{key!r}]")

        keys = tuple(_ByIdentity(key) if isinstance(key, torch.Tensor) else key for key in held)
        return Table(keys, tuple(tree(key, item) for key, item in held.items()), name)


class Loader:
    """Makes the objects of a tree, with the next of `values` for each leaf."""

    def __init__(self, ops: Operators, values: Iterator[Any]) -> None:
        self._trace, self._values = ops.trace, values
        self._named: dict[str, Any] = {}

    def locations(self, kept: Sequence[Location], tree: Table) -> None:
        for location, item in zip(kept, tree.items, strict=True):
            held = self._contents(item, location.container) if location.key is WHOLE else self._value(item)
            self._trace.journal.touch(location.container)
            refill(location.container, location.contents_with(held))

    def _value(self, tree: Tree) -> Any:
        match tree:
            case Leaf():
                self._named[tree.name] = next(self._values)
                return self._named[tree.name]
            case Alias(name):
                return self._named[name]
            case Rows():
                return self._splice(tree, list(map(self._value, tree.stacks)))
            case Made(kind, (table,)) if issubclass(kind, tuple):
                return rebuilt(tree.template, list(map(self._value, table.items)))
            case Made(kind, (table,)) if kind is str:
                return "".join(str(self._value(piece)) for piece in table.items)
            case Made(kind, (table,)) if kind is Array:
                return Array(self._value(table.items[0]).view_of)
            case Made(template=made):
                self._named[tree.name] = made
                for inner, table in zip(own_containers(made), tree.tables, strict=False):
                    refill(inner, self._contents(table, inner))
                return self._trace.journal.created(made)
        assert isinstance(tree, Fixed)
        return tree.value

    def _splice(self, rows: Rows, held: list[Any]) -> Splice:
        trace, values = self._trace, [tensor.view_of.read().value for tensor in held]
        shapes = iter(value.shape for value in values)

        def with_dims(leaf: Any) -> Any:
            shape = next(shapes)
            if not isinstance(leaf, TensorForm):
                return leaf
            dims = zip(leaf.shape, shape if leaf.ragged else shape[1:], strict=True)
            return replace(leaf, shape=tuple(dim if own is None else own for own, dim in dims))

        empty, memory = Columns.empty(trace, with_leaves(rows.form, with_dims)), dict(zip(values, held, strict=True))
        columns = empty.with_stacks(replace(stack, value=x) for stack, x in zip(empty.stacks(), values, strict=True))
        splice = Splice.of(columns, Retrace({rows.style: UNROLLED}), lambda _, stack: memory[stack.value])
        _, axes, axis = rows.style
        splice.plain, splice.untried_axes = rows.plain, axes[axes.index(axis) + 1 :]
        trace.kept_splices.append(splice)
        return splice

    def _contents(self, table: Any, container: Any) -> Contents:
        keys = (key.item if isinstance(key, _ByIdentity) else key for key in table.keys)
        held = dict(zip(keys, map(self._value, table.items), strict=True))
        return {id(item): item for item in held.values()} if isinstance(container, set) else held


class _ByIdentity:
    def __init__(self, item: Any) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.item is self.item

    def __hash__(self) -> int:
        return id(self.item)


def _is_global_function(value: Any) -> bool:
    if type(value) is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType | type | None)
    return type(value) is FunctionType and not is_tracers(value) and "<" not in value.__code__.co_qualname


def _distinct(names: list[str]) -> list[str]:
    """No part of one location may have the name of a part of another, as a list and its attribute would."""
    found: list[str] = []
    for name in names:
        if any(name.startswith((f"{other}[", f"{other}.")) for other in names):
            name += "'"
        while name in found:
            name += "'"
        found.append(name)
    return found


def own_containers(made: Any) -> list[Any]:
    """As `containers_of`, without a module's tables of parameters and the like, which are among its attributes."""
    own = getattr(made, "__dict__", None)
    return [inner for inner in containers_of(made) if inner is made or inner is own or isinstance(inner, np.ndarray)]
