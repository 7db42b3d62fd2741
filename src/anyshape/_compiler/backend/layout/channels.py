"""Runs convolutions channels-last, and moves the transposes that this leaves down the graph until they cancel."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from anyshape._compiler.backend.indexing import reshape_groups
from anyshape._compiler.ir.graph import Graph, Normalize, Op, Pool, Rewriter, Softmax, Value, ops, rewrite, rule

Order: TypeAlias = tuple[int, ...]
T = TypeVar("T")


def settle_channels(graph: Graph) -> Graph:
    rules = [channels_last, join_transposes, sink_transpose, sink_through_gather, sink_through_reshape]
    return rewrite(graph, rules, once=True)


def _turned(x: Value) -> Order | None:
    """The order of a transpose under which the last axis would be read with a stride."""
    return x.op.order if isinstance(x.op, ops.Transpose) and x.op.order[-1] != x.rank - 1 else None


def _inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def _before(order: Order, entries: Sequence[T]) -> tuple[T, ...]:
    """An entry for each axis of a transpose's result, in the order of its input's axes."""
    return tuple(entries[axis] for axis in _inverse(order))


@rule(ops.Conv)
def channels_last(b: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    if op.channels_last:
        return None
    return b.move_axis(b.emit(dataclasses.replace(op, channels_last=True), b.move_axis(x, 1, -1), weight), -1, 1)


@rule(ops.Transpose)
def join_transposes(b: Rewriter, op: ops.Transpose, x: Value) -> Value:
    return b.transpose(x, op.order)


@rule(ops.Map, ops.Cast, ops.Concat, ops.Slice, ops.Pad, ops.Reduce, Softmax, Normalize, Pool)
def sink_transpose(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    full = [x for x in inputs if x.rank and not isinstance(x.op, ops.Broadcast)]
    orders = [order for x in full if (order := _turned(x))]
    order = max(orders, key=orders.count, default=None)
    if order is None or 2 * orders.count(order) < len(full):
        return None
    turned_back = [_transposed(b, x, _inverse(order)) if x.rank else x for x in inputs]
    return b.transpose(b.emit(_in_order(op, order), *turned_back), order)


def _transposed(b: Rewriter, x: Value, order: Order) -> Value:
    """Keeps a broadcast outermost, where later stages look for it."""
    if isinstance(x.op, ops.Broadcast):
        return b.emit(ops.Broadcast(tuple(x.shape[axis] for axis in order)), b.transpose(x.inputs[0], order))
    return b.transpose(x, order)


def _in_order(op: Op, order: Order) -> Op:
    """The op that does to a transpose's input what `op` does to its result."""
    match op:
        case ops.Concat() | ops.Slice() | Softmax():
            return dataclasses.replace(op, axis=order[op.axis])
        case ops.Reduce() | Normalize():
            return dataclasses.replace(op, axes=tuple(sorted(order[axis] for axis in op.axes)))
        case ops.Pad(low, high):
            return ops.Pad(_before(order, low), _before(order, high))
        case Pool(combiner, window, strides, dilations, low, high):
            window, strides, dilations = (_before(order, entries) for entries in (window, strides, dilations))
            return Pool(combiner, window, strides, dilations, _before(order, low), _before(order, high))
    return op


@rule(ops.Gather)
def sink_through_gather(b: Rewriter, op: ops.Gather, x: Value, *indices: Value) -> Value | None:
    order = _turned(x)
    if order is None or len(indices) != 1 or order[op.axis] == x.rank - 1:
        return None
    axis, extra = order[op.axis], indices[0].rank - 1
    runs = [range(axis, axis + extra + 1) if old == axis else [old + extra * (old > axis)] for old in order]
    return b.transpose(b.emit(ops.Gather(axis), x.inputs[0], *indices), [new for run in runs for new in run])


@rule(ops.Reshape)
def sink_through_reshape(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    """Possible where the axes that the reshape merges are adjacent before the transpose too."""
    order = _turned(x)
    if order is None:
        return None
    (source,) = x.inputs
    places = [axis for axis, dim in enumerate(source.shape) if dim != 1]
    runs = []
    for axes, new_axes in reshape_groups(x.shape, op.shape):
        found = [places.index(order[axis]) for axis in axes]
        if not found or found != list(range(found[0], found[0] + len(found))):
            return None
        runs.append((found[0], new_axes))
    moved = [axis for _, new_axes in sorted(runs) for axis in new_axes]
    moved = [axis for axis in range(len(op.shape)) if axis not in moved] + moved
    return b.transpose(b.emit(ops.Reshape(tuple(op.shape[axis] for axis in moved)), source), _inverse(moved))
