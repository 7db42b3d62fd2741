"""Lists whose length is known only at run time. The items are kept as one tensor for each leaf: see `Splice`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import Axes, ConditionalItem, Splice
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trees import form_of, leaves_of, value_of, without_dicts
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond
from anyshape._compiler.ir.graph import DType, TensorType, Value, ops
from anyshape._compiler.ir.sizes import Symbol, size


class Irregular(Exception):
    """The items do not fit one tensor for each leaf."""


@dataclass(frozen=True)
class ItemType:
    """The items' form, and the type of each leaf. A leaf may differ in length along one axis, whose dim is then 0."""

    form: Any
    types: tuple[TensorType, ...]
    axes: Axes


@dataclass
class Stacker:
    """Builds the stacks of a list: one for each leaf, and one of the lengths that differ, if any do."""

    ops: Operators
    item_type: ItemType

    @property
    def width(self) -> int:
        return len(self.item_type.axes) + bool(self.ragged)

    @property
    def ragged(self) -> int:
        """How many leaves differ in length."""
        return sum(axis is not None for axis in self.item_type.axes)

    def empty(self) -> list[Value]:
        b, pairs = self.ops.trace.b, zip(self.item_type.types, self.item_type.axes, strict=True)
        stacks = [b.full((0, *type.shape) if axis is None else type.shape, 0, type.dtype) for type, axis in pairs]
        return [*stacks, b.full([0, self.ragged], 0, DType.i64)] if self.ragged else stacks

    def extended(self, held: Sequence[Value], items: Sequence[Any]) -> list[Value]:
        b, axes = self.ops.trace.b, [*self.item_type.axes, 0]
        return [b.concat(parts, axis or 0) for axis, *parts in zip(axes, held, *map(self._block, items))]

    def joined(self, items: Sequence[Any]) -> list[Value]:
        return self.extended(self._block(items[0]), items[1:]) if items else self.empty()

    def _block(self, item: Any) -> Sequence[Value]:
        b = self.ops.trace.b
        if isinstance(item, ConditionalItem):
            return b.conditional(as_cond(unwrap(item.flag)), lambda: self._block(item.item), self.empty)
        if isinstance(item, Splice):
            return self._relaid([self.ops.read(stack).value for stack in item.stacks], item.axes)
        rows = [b.unsqueeze(value_of(self.ops, leaf), 0) for leaf in item_leaves(item)]
        return self._relaid(rows, (None,) * len(rows))

    def _relaid(self, stacks: list[Value], axes: Axes) -> list[Value]:
        """Stacks that lie along `axes`, laid along the item type's own."""
        b, laid, lengths = self.ops.trace.b, [], []
        if axes == self.item_type.axes:
            return stacks
        count, column = stacks[-1].shape[0], 0
        for stack, axis, wanted in zip(stacks, axes, self.item_type.axes, strict=False):
            if axis is not None:
                if axis != wanted:
                    raise Irregular
                lengths.append(b.slice(stacks[-1], 1, column, 1))
                column += 1
            elif wanted is not None:
                length = stack.shape[1 + wanted]
                lengths.append(b.full([count, 1], length, DType.i64))
                stack = b.reshape(b.move_axis(stack, 0, wanted), ops.with_dim(stack.shape[1:], wanted, count * length))
            laid.append(stack)
        return [*laid, b.concat(lengths, 1)]

    def splice(self, loop: Hashable, held: Sequence[Value], make: Callable[[TorchValue], Traced]) -> Splice:
        trace, item_type = self.ops.trace, self.item_type
        dtypes = [*(kind.dtype for kind in leaves_of(item_type.form)), torch.int64]
        stacks = tuple(make(TorchValue(trace.b, value, dtype)) for value, dtype in zip(held, dtypes))
        splice = Splice(trace, loop, item_type.form, wrap(trace, held[-1].shape[0]), stacks, item_type.axes)
        trace.journal.created(splice)
        return splice


def item_type_of(operators: Operators, item: Any, inner: Set[Symbol]) -> ItemType:
    """`inner` has the symbols that are out of reach of the list, such as those that change with the iteration."""
    if isinstance(item, ConditionalItem):
        with operators.trace.b.region(as_cond(unwrap(item.flag))):
            return item_type_of(operators, item.item, inner)
    if isinstance(item, Splice):
        form, axes = item.form, item.axes
        values = [operators.read(stack).value for stack in item.stacks]
        types = [TensorType(x.dtype, x.shape[1:] if axis is None else x.shape) for x, axis in zip(values, axes)]
    else:
        form = form_of(operators, without_dicts(item))
        types = [value_of(operators, leaf).type for leaf in item_leaves(item)]
        axes = (None,) * len(types)
    if form is None or not types:
        raise Irregular
    varying = [{axis for axis, dim in enumerate(type.shape) if dim.symbols & inner} for type in types]
    return _ragged_along(ItemType(form, tuple(types), axes), varying)


def common_type(item_types: Sequence[ItemType]) -> ItemType:
    found, *others = item_types
    for other in others:
        if other.form != found.form:
            raise Irregular
        differing = [
            {axis for axis, (x, y) in enumerate(zip(one.shape, two.shape, strict=True)) if x != y or axis == own}
            for one, two, own in zip(found.types, other.types, other.axes, strict=True)
        ]
        found = _ragged_along(found, differing)
    return found


def _ragged_along(item_type: ItemType, varying: Sequence[set[int]]) -> ItemType:
    types, axes = [], []
    for type, own, more in zip(item_type.types, item_type.axes, varying, strict=True):
        axis, *others = ({own, *more} - {None}) or [None]
        if others:
            raise Irregular
        types.append(type if axis is None else TensorType(type.dtype, ops.with_dim(type.shape, axis, size(0))))
        axes.append(axis)
    return ItemType(item_type.form, tuple(types), tuple(axes))


def item_leaves(item: Any) -> list[Any]:
    return leaves_of(without_dicts(item))


def tensors_in(item: Any) -> list[torch.Tensor]:
    if isinstance(item, Splice):
        return tensors_in(item.item) if isinstance(item, ConditionalItem) else list(item.stacks)
    return [leaf for leaf in item_leaves(item) if isinstance(leaf, torch.Tensor)]
