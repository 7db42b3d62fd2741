"""What all the items of a list have in common.

The items `(f32[2, 4], 7)` and `(f32[5, 4], 7)` have the form `Record(tuple, [TensorForm([Own(0), 4]), NumberForm(7)])`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, TypeAlias

import torch

from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, Symbol, lower_bound, size

_MOST_OPTIONS, _MOST_KINDS, _DEEPEST = 16, 3, 8


class Irregular(Exception):
    """The items have no form in common."""


@dataclass(frozen=True)
class Own:
    """A dim or a length that each item has of its own. Those with one `column` are equal within an item."""

    column: int
    low: int = 0


Dim: TypeAlias = Size | Own


@dataclass(frozen=True)
class TensorForm:
    """A tensor that is `ragged` is stored with its axes from `axis` to its last own one flattened into one.

    `stored` and `shape` are the graph's, and `kind` is the class of the stand-in.
    """

    kind: type
    dtype: torch.dtype
    stored: DType
    shape: tuple[Dim, ...]
    axis: int = 0

    @property
    def ragged(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.shape) if isinstance(dim, Own)]

    @property
    def span(self) -> slice:
        return slice(self.axis, self.ragged[-1] + 1)

    def pool_shape(self, length: Size) -> tuple[Any, ...]:
        return (*self.shape[: self.span.start], length, *self.shape[self.span.stop :])


@dataclass(frozen=True)
class NumberForm:
    """An int is `known` if it is the same in every item, and may be known to be at least `low`."""

    plain: type
    stored: DType
    known: Size | None = None
    low: int | None = None


@dataclass(frozen=True)
class Fixed:
    """A plain value or an object from before the trace, which is the same in every item, or in every call."""

    key: Any
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Record:
    """A tuple, a list, a dict or a plain object. `keys` has those of each of its containers, and a tuple has none."""

    kind: type
    keys: tuple[tuple[Any, ...], ...]
    fields: tuple[Form, ...]


@dataclass(frozen=True)
class Sublist:
    """A list or a tuple of any length inside each item. Its items number their own columns."""

    kind: type
    length: Dim
    item: Form


@dataclass(frozen=True)
class Choice:
    """Items that differ in kind, such as None and a tensor. In each item, one option has length 1 and the others 0."""

    fields: tuple[Sublist, ...]


Form: TypeAlias = TensorForm | NumberForm | Fixed | Record | Sublist | Choice
Leaf: TypeAlias = TensorForm | NumberForm | Sublist


def leaves(form: Form) -> list[Leaf]:
    if isinstance(form, Record | Choice):
        return [leaf for part in form.fields for leaf in leaves(part)]
    return [] if isinstance(form, Fixed) else [form]


def with_leaves(form: Form, function: Callable[[Any], Form]) -> Form:
    if isinstance(form, Record | Choice):
        fields: Any = tuple(with_leaves(part, function) for part in form.fields)
        return replace(form, fields=fields)
    return form if isinstance(form, Fixed) else function(form)


def dims_of(leaf: Leaf) -> tuple[Dim, ...]:
    return leaf.shape if isinstance(leaf, TensorForm) else (leaf.length,) if isinstance(leaf, Sublist) else ()


def own_dims(form: Form) -> list[Own]:
    """By column."""
    found = {dim.column: dim for leaf in leaves(form) for dim in dims_of(leaf) if isinstance(dim, Own)}
    return [found[column] for column in sorted(found)]


def is_uniform(form: Form) -> bool:
    """Whether nothing in an item, at any depth, has a size of its own."""
    return not own_dims(form) and all(is_uniform(leaf.item) for leaf in leaves(form) if isinstance(leaf, Sublist))


def is_mutable(form: Form) -> bool:
    """Whether an item is or holds an object that the model can change, other than a tensor."""
    if isinstance(form, Record | Sublist) and not issubclass(form.kind, tuple):
        return True
    if isinstance(form, Sublist):
        return is_mutable(form.item)
    return isinstance(form, Record | Choice) and any(map(is_mutable, form.fields))


def has_choice(form: Form) -> bool:
    """Whether reading an item is a branch."""
    return isinstance(form, Choice) or (isinstance(form, Record) and any(map(has_choice, form.fields)))


def options_of(form: Form) -> list[Form]:
    return [option.item for option in form.fields] if isinstance(form, Choice) else [form]


def are_alike(a: Form, b: Form) -> bool:
    """Whether two forms have a common one that is not a `Choice`."""
    if isinstance(a, Record | Sublist) and isinstance(b, Record | Sublist):
        return a.kind is b.kind and (a.kind in (list, tuple) or _are_records_alike(a, b))
    if isinstance(a, TensorForm) and isinstance(b, TensorForm):
        return (a.kind, a.dtype, len(a.shape)) == (b.kind, b.dtype, len(b.shape))
    if isinstance(a, NumberForm) and isinstance(b, NumberForm):
        return a.plain is b.plain
    return isinstance(a, Fixed) and a == b


def _are_records_alike(a: Form, b: Form) -> bool:
    return isinstance(a, Record) and isinstance(b, Record) and (a.keys, len(a.fields)) == (b.keys, len(b.fields))


def low_end(value: Dim) -> int | None:
    """1 or 0, if a size is known to be that much. Later checks and branches seldom ask for more."""
    low = value.low if isinstance(value, Own) else lower_bound(value)
    return 1 if low >= 1 else 0 if low >= 0 else None


def common_form(
    forms: Iterable[Form],
    local: Set[Symbol] = frozenset(),
    low: Callable[[Dim], int | None] = low_end,
    depth: int = 0,
) -> Form:
    """The most specific form that fits them all, and uses none of the `local` symbols."""
    if depth > _DEEPEST:
        raise Irregular
    first, *others = forms
    return reduce(lambda a, b: _Unifier(local, low, depth).form(a, b), others or [first], first)


class _Unifier:
    """Anti-unification: each distinct pair of dims that differ becomes one own dim."""

    def __init__(self, local: Set[Symbol], low: Callable[[Dim], int | None], depth: int) -> None:
        self._local, self._low = local, low
        self._inner = partial(common_form, local=local, low=low, depth=depth + 1)
        self._columns: dict[Any, Own] = {}

    def form(self, a: Any, b: Any) -> Form:
        if not are_alike(a, b):
            return self._choice(options_of(a) + options_of(b))
        if isinstance(a, TensorForm):
            return self._tensor(a, b)
        if isinstance(a, NumberForm):
            lows: list[Any] = [x.low if x.known is None else self._low(x.known) for x in (a, b)]
            known = a.known if self._is_shared(a.known, b.known) else None
            return replace(a, known=known, low=None if None in lows else min(lows))
        if isinstance(a, Fixed):
            return a
        if _are_records_alike(a, b):
            return replace(a, fields=tuple(map(self.form, a.fields, b.fields)))
        lengths = [x.length if isinstance(x, Sublist) else size(len(x.fields)) for x in (a, b)]
        items = [item for x in (a, b) for item in ([x.item] if isinstance(x, Sublist) else x.fields)]
        return Sublist(a.kind, self._dim(*lengths), self._inner(items))

    def _is_shared(self, a: Dim | None, b: Dim | None) -> bool:
        return isinstance(a, Size) and isinstance(b, Size) and a == b and not a.symbols & self._local

    def _dim(self, a: Dim, b: Dim) -> Dim:
        if self._is_shared(a, b):
            return a
        return self._columns.setdefault((a, b), Own(len(self._columns), min(self._low(x) or 0 for x in (a, b))))

    def _tensor(self, a: TensorForm, b: TensorForm) -> TensorForm:
        found = replace(a, shape=tuple(map(self._dim, a.shape, b.shape)))
        # With one own dim, the pool is what `torch.cat` along that dim gives.
        axis = found.ragged[0] if len(found.ragged) == 1 else 0
        return replace(found, axis=min([axis, *(x.axis for x in (a, b) if x.ragged)]))

    def _choice(self, forms: list[Form]) -> Choice:
        groups: list[list[Form]] = []
        for form in forms:
            if (group := next((group for group in groups if are_alike(group[0], form)), None)) is None:
                groups.append(group := [])
            group.append(form)
        if len(groups) > _MOST_OPTIONS or sum(not isinstance(group[0], Fixed) for group in groups) > _MOST_KINDS:
            raise Irregular
        lengths = (self._columns.setdefault(object(), Own(len(self._columns))) for _ in groups)
        return Choice(tuple(Sublist(tuple, length, self._inner(group)) for length, group in zip(lengths, groups)))
