"""Padded forms of the ops that combine elements. Padding is first replaced by whatever leaves the result alone."""

from __future__ import annotations

import dataclasses
import math

from anyshape._compiler.ir.graph import Attention, DType, Normalize, Pool, Shape, Softmax, Value, as_shape, ops
from anyshape._compiler.ir.sizes import Size, size
from anyshape._compiler.passes.buckets.movement import surround
from anyshape._compiler.passes.buckets.padded import Padded, PaddedBuilder


def reduce(b: PaddedBuilder, op: ops.Reduce, x: Padded) -> Value:
    return b.emit(op, b.masked(x, op.axes, ops.identity(op.combiner, x.value.dtype)))


def softmax(b: PaddedBuilder, op: Softmax, x: Padded) -> Value:
    return b.emit(op, b.masked(x, [op.axis], -math.inf))


def normalize(b: PaddedBuilder, op: Normalize, x: Padded) -> Value | None:
    return None if any(b.varies(x.real[axis]) for axis in op.axes) else b.emit(op, x.value)


def fourier(b: PaddedBuilder, op: ops.Fourier, x: Padded) -> Value:
    fixed = op.map_expressions(b.actual)
    if fixed.symbols:
        raise b.refuse("the length of this Fourier transform varies, and padding would change every frequency")
    return b.emit(fixed, b.masked(x, [op.axis], 0))


def arg_sort(b: PaddedBuilder, op: ops.ArgSort, x: Padded) -> Value:
    """The sort is stable, so padding that ties with the last real value still comes after it."""
    dtype = x.value.dtype
    last = dtype.lowest if op.descending else math.nan if dtype.is_float else dtype.highest
    count = min(b.room(op.count), int(x.value.shape[op.axis]))
    return b.emit(dataclasses.replace(op, count=size(count)), b.masked(x, [op.axis], last))


def nonzero(b: PaddedBuilder, op: ops.Nonzero, mask: Padded) -> Value:
    """The count stays a scalar, and a stable sort brings the true positions to the front."""
    flags = b.cast(b.masked(mask, [0], False), DType.i64)
    b.bind(op.count, b.reduce("add", flags, [0]))
    return b.emit(ops.ArgSort(0, True, flags.shape[0]), flags)


def matmul(b: PaddedBuilder, op: ops.MatMul, left: Padded, right: Padded) -> Value:
    """Both sides are masked, since 0 times a NaN in the padding is not 0."""
    a, c = b.masked(left, [-1], 0), b.masked(right, [-2], 0)
    return b.emit(op, a, b.fit(c, [*(a.shape[:-2] if c.rank > 2 else ()), a.shape[-1], c.shape[-1]]))


def attention(
    b: PaddedBuilder,
    op: Attention,
    q: Padded,
    k: Padded,
    v: Padded,
    bias: Padded | None = None,
    kept: Padded | None = None,
) -> Value | None:
    may_have_no_keys = not b.capacities.narrow(k.real[2] > 0).proved
    if b.varies(q.real[1]) or b.varies(k.real[1]) or (may_have_no_keys and op.zeroed_rows == "none"):
        return None
    queries = b.masked(q, [3], 0)
    batch, heads, length, depth = queries.shape
    keys = b.fit(b.masked(k, [2, 3], 0), [batch, *k.value.shape[1:3], depth])
    inputs = [queries, keys, b.fit(b.masked(v, [2], 0), [*keys.shape[:3], v.value.shape[3]])]
    scores = (batch, heads, length, keys.shape[2])
    if bias is not None or b.varies(k.real[2]):
        added = b.full(scores, 0, queries.dtype) if bias is None else b.fit(bias.value, scores)
        inputs.append(b.masked(Padded(added, (*q.real[:3], k.real[2])), [3], -math.inf))
    if kept is not None:
        inputs.append(b.fit(kept.value, scores))
    return b.emit(op.map_expressions(b.actual), *inputs)


def convolution(b: PaddedBuilder, op: ops.Conv, x: Padded, weight: Padded) -> Value:
    if any(map(b.varies, weight.real[2:])):
        raise b.refuse("the size of its window varies")
    if op.groups > 1 and any(map(b.varies, weight.real[:2])):
        raise b.refuse("the number of channels in a group varies")
    none = as_shape([0, 0])
    window = (1, 1, *map(int, weight.value.shape[2:]))
    value, low, high = _edged(b, x, window, (1, 1, *op.dilations), none + op.low, none + op.high, 0)
    value = b.masked(Padded(value, x.real), [1], 0)
    filters = b.fit_axis(b.masked(weight, [1], 0), 1, int(value.shape[1]) // op.groups)
    return b.emit(dataclasses.replace(op, low=low[2:], high=high[2:]), value, filters)


def pool(b: PaddedBuilder, op: Pool, x: Padded) -> Value:
    fill = ops.identity(op.combiner, x.value.dtype)
    value, low, high = _edged(b, x, op.window, op.dilations, op.low, op.high, fill)
    return b.emit(dataclasses.replace(op, low=low, high=high), value)


def _edged(
    b: PaddedBuilder,
    x: Padded,
    window: tuple[int, ...],
    dilations: tuple[int, ...],
    low: Shape,
    high: Shape,
    fill: float,
) -> tuple[Value, Shape, Shape]:
    """An input and fixed amounts of padding, over which every real window sees what it would unpadded.

    An axis is masked even if no real window passes its end, since a fast convolution mixes neighbouring windows.
    """
    if any(map(b.varies, low)):
        none = as_shape([0] * len(low))
        real = tuple(before + dim + after for before, dim, after in zip(low, x.real, high, strict=True))
        x, low, high = Padded(surround(b, x, low, high, b.scalar(fill, x.value.dtype)), real), none, none
    value = b.masked(x, [axis for axis, n in enumerate(window) if n > 1 or b.fixed(high[axis]) != 0], fill)
    before = as_shape(b.rooms(low))
    after: list[Size | int] = []
    for dim, n, dilation, first, last in zip(value.shape, window, dilations, before, high, strict=True):
        after.append(max(b.room(last), dilation * (n - 1) + 1 - int(first + dim) if n > 1 else 0))
    return value, before, as_shape(after)
