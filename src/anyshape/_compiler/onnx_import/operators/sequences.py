"""Sequences and optionals. They exist only at compile time, so their lengths and positions must be known then."""

from __future__ import annotations

from typing import Any

from anyshape._compiler.graph import DType, Value
from anyshape._compiler.onnx_import.nodes import Item, NodeBuilder, operator
from anyshape._compiler.onnx_import.operators.shapes import concat, dims_from, split_by
from anyshape._compiler.sizes import Size, ceil_div, minimum, size


def _constant(b: NodeBuilder, number: Size, what: str) -> int:
    if number.constant is None:
        b.refuse(f"{what} is {number}, but must be known at compile time; fix the dims it depends on with `shapes`")
    return number.constant


def _position(b: NodeBuilder, position: Value | None, length: int, last: int) -> int:
    place = last if position is None else _constant(b, b.size(position), "the position")
    if not -length <= place <= last:
        b.refuse(f"position {place} is out of range for a sequence of {length}")
    return place + length if place < 0 else place


@operator("SequenceConstruct", "SequenceEmpty")
def construct(b: NodeBuilder, *items: Value, dtype: int = 0) -> list[Value]:
    return list(items)


@operator("SequenceLength")
def length_of(b: NodeBuilder, items: list[Value]) -> Value:
    return b.constant(len(items), DType.i64)


@operator("SequenceAt")
def at(b: NodeBuilder, items: list[Value], position: Value) -> Value:
    return items[_position(b, position, len(items), len(items) - 1)]


@operator("SequenceInsert")
def insert(b: NodeBuilder, items: list[Value], item: Value, position: Value | None = None) -> list[Value]:
    place = _position(b, position, len(items), len(items))
    return [*items[:place], item, *items[place:]]


@operator("SequenceErase")
def erase(b: NodeBuilder, items: list[Value], position: Value | None = None) -> list[Value]:
    place = _position(b, position, len(items), len(items) - 1)
    return items[:place] + items[place + 1 :]


@operator("SplitToSequence")
def split_to_sequence(
    b: NodeBuilder, x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    axis = b.axis(axis, x.rank)
    if split is not None and split.rank:
        return split_by(b, x, axis, dims_from(b, split, _constant(b, split.type.elements, "the number of parts")))
    length, chunk = x.shape[axis], size(1) if split is None else b.size(split)
    count = _constant(b, ceil_div(length, chunk), "the number of parts")
    parts = split_by(b, x, axis, [minimum(chunk, length - n * chunk) for n in range(count)])
    return parts if keepdims or split is not None else [b.squeeze(part, axis) for part in parts]


@operator("ConcatFromSequence")
def concat_from_sequence(b: NodeBuilder, items: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    return concat(b, *(b.unsqueeze(x, b.axis(axis, x.rank + 1)) if new_axis else x for x in items), axis=axis)


@operator("Optional", "OptionalGetElement")
def optional(b: NodeBuilder, item: Item = None, *, type: Any = None) -> Item:
    if item is None and b.op_type != "Optional":
        b.refuse("the optional is empty")
    return item


@operator("OptionalHasElement")
def has_element(b: NodeBuilder, item: Item = None) -> Value:
    return b.constant(item is not None)
