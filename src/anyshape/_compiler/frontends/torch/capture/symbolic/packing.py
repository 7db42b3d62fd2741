"""A list of run-time length as plain tensors, which is how one is passed to a model and returned from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack, retyped
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Choice,
    Fixed,
    Form,
    Irregular,
    NumberForm,
    Own,
    Record,
    Sublist,
    TensorForm,
    with_leaves,
)
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of, contents
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, made_of, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import store
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.lowering import torch_dtype
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size


@dataclass(frozen=True)
class Packed:
    """One tensor or number of every item. A None in `shape` is a dim that each item has of its own, from `low` up.

    Without one, `data` is stacked. With some, it has each item's elements in turn, and `dims` has a row for each item.
    """

    dtype: torch.dtype
    shape: tuple[Size | None, ...]
    data: Value
    dims: Value | None
    plain: type = torch.Tensor
    low: int = 0


@dataclass(frozen=True)
class PackedList:
    """`item` is one item, with a `Packed` for each tensor and number. A list inside an item has `lengths`."""

    count: Size
    item: Any
    plain: type = list
    lengths: Value | None = None


@dataclass(frozen=True)
class PackedChoice:
    """For each item, one of the options has length 1."""

    options: tuple[PackedList, ...]


def unpacked(ops: Operators, given: PackedList) -> list[Any]:
    """The caller has made sure that the dims fit the data."""
    trace = ops.trace
    splice = Splice.of(_columns(ops, given), Retrace(), lambda value, _: fresh(trace, value))
    splice.plain = given.plain
    return trace.journal.created([splice])


def _columns(ops: Operators, given: PackedList) -> Columns:
    b, parts, lengths = ops.trace.b, [], []

    def own(column: Value, low: int) -> Own:
        lengths.append(retyped(b, column, (given.count,)))
        return Own(len(lengths) - 1, low)

    def leaf(item: Packed) -> Stack:
        if item.plain is not torch.Tensor:
            return Stack(NumberForm(item.plain, item.data.dtype), item.data)
        if item.dims is None:
            return Stack(TensorForm(Traced, item.dtype, item.data.dtype, item.data.shape[1:]), item.data)
        table = item.dims
        columns = (b.slice(table, 1, place, 1) for place in range(item.shape.count(None)))
        shape = tuple(own(next(columns), item.low) if dim is None else dim for dim in item.shape)
        found = TensorForm(Traced, item.dtype, item.data.dtype, shape)
        # The elements are not divided by the other dims, which may be 0.
        offsets = Columns(ops.trace, found, given.count, (), tuple(lengths))
        length = offsets.offset(found, given.count) if shape[found.span.stop :] else item.data.shape[0]
        return Stack(found, retyped(b, item.data, found.pool_shape(length)))

    def form(item: Any) -> Form:
        if isinstance(item, Packed):
            parts.append(stack := leaf(item))
            return stack.leaf
        if isinstance(item, PackedList) and item.lengths is not None:
            parts.append(inner := _columns(ops, item))  # type: ignore[arg-type]
            return Sublist(item.plain, own(item.lengths, 0), inner.form)
        if isinstance(item, tuple):
            return Record(type(item), (), tuple(map(form, item)))
        if not (held := list(map(contents, containers_of(item)))):
            return Fixed((type(item), item), item)
        return Record(type(item), tuple(map(tuple, held)), tuple(form(x) for part in held for x in part.values()))

    return Columns.of(ops.trace, form(given.item), given.count, parts, lengths)


def stacks_of(items: list[Any]) -> list[Traced]:
    """The memory of the tensors in a list."""
    splices = (item for item in items if isinstance(item, Splice))
    return [memory for splice in splices for stack in splice.stored().stacks() for memory in stack.origins]


def packed(ops: Operators, items: Any) -> PackedList:
    """For a list that holds a `Splice`, or a `SymbolicSequence`."""
    plain = items.plain if isinstance(items, SymbolicSequence) else splice_in(items).plain  # type: ignore[union-attr]
    items = ops.collect(items) if isinstance(items, SymbolicSequence) else items
    try:
        columns = store(ops, items).columns()
    except Irregular:
        raise ops.trace.send(getattr(splice_in(items), "undo", Retrace())) from None
    return _packed_list(columns, list if plain is list else tuple)


def _packed_list(columns: Columns, plain: type, lengths: Value | None = None) -> PackedList:
    row_major = with_leaves(columns.form, lambda leaf: replace(leaf, axis=0) if isinstance(leaf, TensorForm) else leaf)
    return PackedList(
        columns.count, _packed_item(columns.converted(row_major).with_count(columns.count)), plain, lengths
    )


def _packed_item(columns: Columns) -> Any:
    b = columns.trace.b
    match form := columns.form:
        case Fixed():
            return form.value
        case Record():
            plain = replace(form, kind=tuple) if form.kind is torch.Size else form  # which holds only ints
            return made_of(plain, list(map(_packed_item, columns.fields())))
        case Choice():
            return PackedChoice(tuple(map(_packed_item, columns.fields())))
        case Sublist():
            return _packed_list(columns.parts[0], form.kind, columns.column(form.length))
        case NumberForm():
            return Packed(torch_dtype(form.stored), (), columns.parts[0].value, None, form.plain)
    data, shape = columns.parts[0].value, tuple(None if isinstance(dim, Own) else dim for dim in form.shape)
    if not form.ragged:
        return Packed(form.dtype, shape, data, None)
    dims = b.concat([b.unsqueeze(columns.column(form.shape[axis]), 1) for axis in form.ragged], 1)
    return Packed(form.dtype, shape, retyped(b, data, (data.type.elements,)), dims)
