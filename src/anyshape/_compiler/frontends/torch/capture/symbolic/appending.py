"""Lists that a compiled loop appends to. The items are kept as one growing tensor for each leaf."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import ConditionalItem, Splice
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Kind, form_of, leaves_of, value_of
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond
from anyshape._compiler.ir.graph import DType, TensorType, Value, ops
from anyshape._compiler.ir.sizes import Symbol, eq, size


class Irregular(Exception):
    """The items do not fit one tensor."""


@dataclass(frozen=True)
class ItemType:
    """The items' form, and the type of each leaf.

    Items that are single tensors may differ in length along one `axis`, whose dim is then 0 in `types`.
    """

    form: Any
    types: tuple[TensorType, ...]
    axis: int | None


@dataclass
class Appended:
    ops: Operators
    container: list[Any] = field(repr=False)
    item_type: ItemType

    def empty(self) -> list[Value]:
        """The tensors of an empty list: one for each leaf, and one of the items' lengths if those differ."""
        b, types = self.ops.trace.b, self.item_type.types
        if self.item_type.axis is None:
            return [b.full((0, *type.shape), 0, type.dtype) for type in types]
        return [b.full(types[0].shape, 0, types[0].dtype), b.full([0], 0, DType.i64)]

    @property
    def width(self) -> int:
        return len(self.item_type.types) + (0 if self.item_type.axis is None else 1)

    def extended(self, held: Sequence[Value], items: Sequence[Any]) -> list[Value]:
        b, axes = self.ops.trace.b, [*[self.item_type.axis or 0] * (len(held) - 1), 0]
        return [b.concat(parts, axis) for axis, *parts in zip(axes, held, *map(self._block, items))]

    def joined(self, items: Sequence[Any]) -> list[Value]:
        return self.extended(self._block(items[0]), items[1:])

    def _block(self, item: Any) -> Sequence[Value]:
        b, axis = self.ops.trace.b, self.item_type.axis
        if isinstance(item, ConditionalItem):
            return b.conditional(as_cond(unwrap(item.flag)), lambda: self._block(item.item), self.empty)
        if isinstance(item, Splice):
            if item.axis != axis:
                raise Irregular
            return [self.ops.read(stack).value for stack in item.stacks]
        values = [value_of(self.ops, leaf) for leaf in leaves_of(item)]
        if axis is None:
            return [b.unsqueeze(value, 0) for value in values]
        for value in values[1:]:
            b.require(eq(value.shape[axis], values[0].shape[axis]), "the tensors in an item of a list differ in length")
        return [*values, b.full([1], values[0].shape[axis], DType.i64)]

    def splice(self, loop: Hashable, held: Sequence[Value], make: Callable[[TorchValue], Traced]) -> Splice:
        trace, item_type = self.ops.trace, self.item_type
        dtypes = [*(kind.dtype for kind in leaves_of(item_type.form)), torch.int64]
        stacks = tuple(make(TorchValue(trace.b, value, dtype)) for value, dtype in zip(held, dtypes))
        splice = Splice(trace, loop, item_type.form, wrap(trace, held[-1].shape[0]), stacks, item_type.axis)
        trace.journal.created(splice)
        return splice


def item_type_of(operators: Operators, items: Sequence[Any], inner: Set[Symbol]) -> ItemType:
    """`inner` has the symbols that change from one iteration to the next."""
    item_types = [_item_type(operators, item, inner) for item in items]
    if any(item_type != item_types[0] for item_type in item_types):
        raise Irregular
    return item_types[0]


def _item_type(operators: Operators, item: Any, inner: Set[Symbol]) -> ItemType:
    b = operators.trace.b
    if isinstance(item, ConditionalItem):
        with b.region(as_cond(unwrap(item.flag))):
            return _item_type(operators, item.item, inner)
    if isinstance(item, Splice):
        values = [operators.read(stack).value for stack in item.stacks[: len(leaves_of(item.form))]]
        form, types = item.form, [TensorType(x.dtype, x.shape[1:] if item.axis is None else x.shape) for x in values]
    else:
        form, types = form_of(operators, item), [value_of(operators, leaf).type for leaf in leaves_of(item)]
    varying = [axis for type in types for axis, dim in enumerate(type.shape) if dim.symbols & inner]
    most_varying = 1 if isinstance(form, Kind) else 0  # only a lone tensor may vary
    if form is None or not types or len(varying) > most_varying:
        raise Irregular
    if varying:
        types = [TensorType(types[0].dtype, ops.with_dim(types[0].shape, varying[0], size(0)))]
    return ItemType(form, tuple(types), varying[0] if varying else None)


def tensors_in(item: Any) -> list[torch.Tensor]:
    if isinstance(item, Splice):
        return tensors_in(item.item) if isinstance(item, ConditionalItem) else list(item.stacks)
    return [leaf for leaf in leaves_of(item) if isinstance(leaf, torch.Tensor)]
