"""Picking entries by their order, and finding where entries are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anyshape._compiler.ir.graph import Builder, DType, Value, ops
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.recipes.slicing import flip
from anyshape._compiler.ir.sizes import Size, SizeLike, maximum, minimum, product, real_function, size, to_int


def sort_order(b: Builder, x: Value, axis: int, *, descending: bool = False) -> Value:
    return b.emit(ops.ArgSort(axis % x.rank, descending, x.shape[axis]), x)


def arg_extreme(b: Builder, x: Value, axis: int, *, largest: bool, last: bool = False) -> Value:
    """Leaves the axis at 1. A NaN counts as both the largest and the smallest."""
    length = x.shape[axis]
    b.require(length >= 1, f"cannot find the {'largest' if largest else 'smallest'} entry of a dim of size 0")
    if x.dtype.is_float and not largest:
        x, largest = b.map("neg", x), True
    found = b.emit(ops.ArgSort(axis % x.rank, largest, size(1)), flip(b, x, [axis] if last else []))
    return b.map("sub", length - 1, found) if last else found


def top_k(b: Builder, x: Value, axis: int, k: SizeLike, *, largest: bool) -> tuple[Value, Value]:
    k = size(k)
    b.require((k >= 0) & (k <= x.shape[axis]), "cannot take the top ", k, " of a dim of size ", x.shape[axis])
    order = b.emit(ops.ArgSort(axis % x.rank, largest, k), x)
    return b.gather(x, 0, *b.along_axis(order, axis)), order


def coordinates(b: Builder, mask: Value) -> list[Value]:
    """For each axis, the positions along it of the entries that are not zero."""
    return unravel(b, b.nonzero(mask), mask.shape)


def unravel(b: Builder, flat: Value, shape: Sequence[Size]) -> list[Value]:
    found = []
    for axis, length in enumerate(shape):
        stride = product(shape[axis + 1 :])
        whole = flat if stride == 1 else b.map("div", flat, stride)
        found.append(b.map("rem", whole, length) if axis else whole)
    return found


class Unique(NamedTuple):
    """`first` is where each distinct value first occurs, and `inverse` which of them each entry is."""

    values: Value
    first: Value
    inverse: Value
    counts: Value


def unique(b: Builder, x: Value, axis: int | None = None, sort: bool = True, *, consecutive: bool = False) -> Unique:
    """The distinct slices along `axis`, or the distinct entries of the flattened tensor.

    Without `sort` they come in order of appearance. With `consecutive` only neighbours are merged.
    """
    if axis is None:
        x, axis = b.reshape(x, [x.type.elements]), 0
    length = x.shape[axis]
    moved = Formula(b, x).move_axis(axis, 0)
    rows = moved.reshape(length, product(moved.shape[1:]))
    place = positions(b, length)
    order = place if consecutive else _row_order(rows)
    ordered = rows.gather(0, order)
    opens = ordered.ne(ordered.gather(0, (place - 1).clamp(0))).reduce("max", 1) | place.eq(0)
    starts = Formula(b, b.nonzero(opens.value))
    counts = -starts + b.pad(starts.value, [-1], [1], length)
    first = order.gather(0, starts)
    inverse = _inverted(order, opens.cast(DType.i64).scan("add", 0) - 1)
    if not sort and not consecutive:
        seen = Formula(b, sort_order(b, first.value, 0))
        inverse = _inverted(seen, positions(b, seen.shape[0])).gather(0, inverse)
        first, counts = first.gather(0, seen), counts.gather(0, seen)
    return Unique(b.gather(x, axis, first.value), first.value, inverse.value, counts.value)


def _inverted(order: Formula, values: Formula) -> Formula:
    """Puts `values[i]` at `order[i]`."""
    b = order.b
    return order.like(b.scatter(b.full(order.shape, 0, DType.i64), 0, [order.value], values.value))


def _row_order(rows: Formula) -> Formula:
    """Lexicographic, by a stable sort on each column from the last."""
    b, (length, width) = rows.b, rows.shape
    if width == 1:
        return Formula(b, sort_order(b, rows.squeeze(1).value, 0))

    def by_column(iteration: Size, carried: Sequence[Value]) -> list[Value]:
        column = b.gather(rows.pick(1, width - 1 - iteration).value, 0, carried[0])
        return [b.gather(carried[0], 0, sort_order(b, column, 0))]

    return Formula(b, b.for_loop(width, [b.iota(length)], by_column)[0])


def search_sorted(b: Builder, edges: Value, values: Value, *, right: bool) -> Value:
    """Where each value would be inserted along the last axis of `edges`, which is 1-d or has the same leading dims."""
    length, wanted = edges.shape[-1], Formula(b, values)
    guarded = Formula(b, b.pad(edges, [0] * edges.rank, [0] * (edges.rank - 1) + [1 - minimum(length, 1)]))

    def halve(_: Size, carried: Sequence[Value]) -> list[Value]:
        low, high = (Formula(b, end) for end in carried)
        middle = (low + high) / 2
        probe = middle.clamp(high=guarded.shape[-1] - 1)
        edge = guarded.gather(0, probe) if edges.rank == 1 else guarded.gather_along(-1, probe)
        beyond = ~(edge > wanted if right else edge >= wanted) & (low < high)
        return [beyond.choose(middle + 1, low).value, beyond.choose(high, middle).value]

    iterations = maximum(to_int(real_function("log2", length + 1), "ceil"), 0)
    return b.for_loop(iterations, [b.full(values.shape, end, DType.i64) for end in (0, length)], halve)[0]
