"""Sequences and optionals. Neither exists at run time: see `Item` for what stands for them."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.frontends.onnx.nodes import Item, Joined, NodeBuilder, Tail, operator
from anyshape._compiler.frontends.onnx.operators.shapes import concat, dims_from, split_by
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import ceil_div, eq, maximum, minimum, size


def _listed(b: NodeBuilder, items: Item) -> list[Value]:
    if not isinstance(items, list):
        b.refuse("it needs a sequence whose length is known at compile time")
    return items


def _position(b: NodeBuilder, position: Value | None, length: int, last: int) -> int:
    place = last if position is None else b.size(position).constant
    if place is None:
        b.refuse("its position must be known at compile time")
    if not -length <= place <= last:
        b.refuse(f"position {place} is out of range for a sequence of {length}")
    return place + length if place < 0 else place


@operator("SequenceConstruct", "SequenceEmpty", ignores={"dtype": "the items bring their own type"})
def construct(_: NodeBuilder, *items: Value) -> list[Value]:
    return list(items)


@operator("SequenceLength")
def length_of(b: NodeBuilder, items: Item) -> Value:
    return b.scalar(items.ends.shape[0] if isinstance(items, Joined) else len(_listed(b, items)), DType.i64)


@operator("SequenceAt")
def at(b: NodeBuilder, items: Item, position: Value) -> Value:
    if not isinstance(items, Joined):
        listed = _listed(b, items)
        place = recipes.wrap_position(b, b.size(position), size(len(listed)))

        def among(first: int, end: int) -> Sequence[Value]:
            middle = (first + end) // 2
            if middle == first:
                return [listed[first]]
            return b.conditional(place < middle, lambda: among(first, middle), lambda: among(middle, end))

        return among(0, len(listed))[0]
    place = recipes.wrap_position(b, b.size(position), items.ends.shape[0])
    if items.axis is None:
        return b.squeeze(b.slice(items.data, 0, place, 1), 0)
    start, end = b.sizes(b.slice(b.pad(items.ends, [1], [0]), 0, place, 2), 2)
    return b.move_axis(recipes.slice_axis(b, items.data, 0, start, end), 0, items.axis)


@operator("SequenceInsert")
def insert(b: NodeBuilder, items: Item, item: Value, position: Value | None = None) -> Item:
    if items == Tail() and position is None:
        return Tail(item)
    items = _listed(b, items)
    place = _position(b, position, len(items), len(items))
    return [*items[:place], item, *items[place:]]


@operator("SequenceErase")
def erase(b: NodeBuilder, items: Item, position: Value | None = None) -> list[Value]:
    items = _listed(b, items)
    place = _position(b, position, len(items), len(items) - 1)
    return items[:place] + items[place + 1 :]


@operator("SplitToSequence")
def split_to_sequence(
    b: NodeBuilder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Item:
    axis = b.axis(axis, x.rank)
    length, front = x.shape[axis], b.move_axis(x, axis, 0)
    if split is not None and split.rank:
        if (count := split.type.elements.constant) is not None:
            return split_by(b, x, axis, dims_from(b, split, count))
        lengths = Formula(b, b.checked_index(b.vector(split), length + 1, wrap=False, what="length"))
        b.require(eq(b.size(lengths.sum(0).value), length), "the parts do not add up to a dim of ", length)
        return Joined(front, lengths.scan("add", 0).value, axis)
    chunk, keeps = size(1) if split is None else b.size(split), keepdims or split is not None
    b.require(chunk >= 1, "cannot split a dim into parts of ", chunk)
    if (count := ceil_div(length, chunk).constant) is None:
        ends = ((positions(b, ceil_div(length, chunk)) + 1) * chunk).clamp(high=length)
        return Joined(front, ends.value, axis if keeps else None)
    parts = split_by(b, x, axis, [minimum(chunk, length - n * chunk) for n in range(count)])
    return parts if keeps else [b.squeeze(part, axis) for part in parts]


@operator("ConcatFromSequence")
def concat_from_sequence(b: NodeBuilder, items: Item, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(items, Joined):
        parts = [b.unsqueeze(x, b.axis(axis, x.rank + 1)) if new_axis else x for x in _listed(b, items)]
        return concat(b, *parts, axis=axis)
    if not new_axis and items.axis == b.axis(axis, items.data.rank - (items.axis is None)):
        return b.move_axis(items.data, 0, axis)
    stacked = _stacked(b, items)
    axis = b.axis(axis, stacked.rank - (not new_axis))
    result = b.move_axis(stacked, 0, axis)
    shape = result.shape
    return result if new_axis else b.reshape(result, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])


def _stacked(b: NodeBuilder, items: Joined) -> Value:
    if items.axis is None:
        return items.data
    (count,), (total, *rest) = items.ends.shape, items.data.shape
    each = total // maximum(count, 1)
    regular = ((positions(b, count) + 1) * each).eq(items.ends).reduce("min", 0)
    b.require(b.truth(regular.value), "the tensors of a sequence differ in shape")
    return b.move_axis(b.reshape(items.data, [count, each, *rest]), 1, items.axis + 1)


@operator("Optional", "OptionalGetElement", ignores={"type": "the item brings its own type"})
def optional(b: NodeBuilder, item: Item = None) -> Item:
    if item is None and b.op_type != "Optional":
        b.refuse("the optional is empty")
    return item


@operator("OptionalHasElement")
def has_element(b: NodeBuilder, item: Item = None) -> Value:
    return b.constant(item is not None)
