"""Padded forms of the ops that move elements. Where a real size decides an element's place, they become gathers."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from anyshape._compiler.ir.graph import DType, Shape, Value, ops
from anyshape._compiler.ir.sizes import Size, eq, maximum, product
from anyshape._compiler.passes.buckets.padded import Padded, PaddedBuilder


def reshape(b: PaddedBuilder, op: ops.Reshape, x: Padded) -> Value:
    value, done = x.value, list[int]()
    for old, new in _groups(b, x.real, op.shape):
        rest = value.shape[len(done) + len(old) :]
        flat = b.reshape(value, [*done, prod(b.rooms(old)), *rest])
        if _keeps_places(b, old, new):
            value = b.reshape(b.fit_axis(flat, len(done), prod(b.rooms(new))), [*done, *b.rooms(new), *rest])
        else:
            value = b.take(flat, len(done), _old_places(b, old, new))
        done += b.rooms(new)
    return value


def _groups(b: PaddedBuilder, old: Shape, new: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Cuts both shapes into the shortest runs of dims that hold the same number of elements."""
    narrow = b.capacities.narrow
    while old or new:
        cuts = sorted(((i, j) for i in range(len(old) + 1) for j in range(len(new) + 1)), key=sum)[1:]
        equal = (
            (i, j)
            for i, j in cuts
            if narrow(product(old[:i])) == narrow(product(new[:j])) != 0
            and (narrow(product(old[i:])) == narrow(product(new[j:])) or (narrow(product(old[:i])) > 0).proved)
        )
        i, j = next(equal, cuts[-1])
        yield old[:i], new[:j]
        old, new = old[i:], new[j:]


def _keeps_places(b: PaddedBuilder, old: Shape, new: Shape) -> bool:
    """Whether, on both sides, all the padding comes after the last real element in row-major order."""
    return not any(b.varies(dim) for dims in (old, new) for dim in [d for d in dims if b.fixed(d) != 1][1:])


def _old_places(b: PaddedBuilder, old: Shape, new: Shape) -> Value:
    """For each position in the padded `new`, its flat position in the padded `old`."""
    number = b.full(b.rooms(new), 0, DType.i64)
    for axis, dim in enumerate(new):
        stride = b.actual(product(new[axis + 1 :]))
        number = b.map("add", number, b.map("mul", b.iota(b.room(dim), axis, len(new)), stride))
    place = number
    for axis in range(1, len(old)):
        if b.varies(old[axis]):  # each run over this axis that is already past has left a gap
            runs = b.map("div", number, b.actual(maximum(product(old[axis:]), 1)))
            gap = (b.room(old[axis]) - old[axis]) * prod(b.rooms(old[axis + 1 :]))
            place = b.map("add", place, b.map("mul", runs, b.actual(gap)))
    return place


def broadcast(b: PaddedBuilder, op: ops.Broadcast, x: Padded) -> Value:
    value = x.value
    for axis, (dim, wanted) in enumerate(zip(x.real, op.shape, strict=True)):
        if b.fixed(dim) == 1:
            continue
        if b.capacities.narrow(eq(dim, wanted) | ~eq(dim, 1)).proved:
            value = b.fit_axis(value, axis, b.room(wanted))
        else:  # only the call tells whether this dim is stretched
            value = b.take(value, axis, b.map("min", b.iota(b.room(wanted)), b.actual(dim - 1)))
    return b.broadcast(value, b.rooms(op.shape))


def slice_(b: PaddedBuilder, op: ops.Slice, x: Padded) -> Value:
    start, step, length = b.fixed(op.start), b.fixed(op.step), b.room(op.length)
    if start is not None and step is not None and start >= 0 and step > 0:
        reach = max(start + (length - 1) * step + 1, int(x.value.shape[op.axis]))
        return b.slice(b.fit_axis(x.value, op.axis, reach), op.axis, start, length, step)
    return b.take(x.value, op.axis, b.map("add", b.map("mul", b.iota(length), b.actual(op.step)), b.actual(op.start)))


def unfold(b: PaddedBuilder, op: ops.Unfold, x: Padded) -> Value:
    count = b.room(ops.window_count(x.real[op.axis], op.window, op.step, op.dilation))
    starts = b.map("mul", b.iota(count, 0, 2), b.actual(op.step))
    positions = b.map("add", starts, b.map("mul", b.iota(b.room(op.window)), op.dilation))
    return b.move_axis(b.take(x.value, op.axis, positions), op.axis + 1, -1)


def concat(b: PaddedBuilder, op: ops.Concat, *parts: Padded) -> Value:
    axis, shape = op.axis, b.rooms(b.node.output.shape)
    fitted = [b.fit(x.value, [*shape[:axis], x.value.shape[axis], *shape[axis + 1 :]]) for x in parts]
    joined = b.concat(fitted, axis)
    places = positions = b.iota(shape[axis])
    end: Size | int = 0
    for x in parts[:-1]:
        end = x.real[axis] + end
        if b.varies(x.real[axis]):
            skipped = b.map("add", places, b.actual(b.room(x.real[axis]) - x.real[axis]))
            places = b.map("where", b.map("lt", positions, b.actual(end)), places, skipped)
    return joined if places is positions else b.take(joined, axis, places)


def pad(b: PaddedBuilder, op: ops.Pad, x: Padded, fill: Padded) -> Value:
    return surround(b, x, op.low, op.high, fill.value)


def surround(b: PaddedBuilder, x: Padded, low: Shape, high: Shape, fill: Value) -> Value:
    value = b.masked(x, [axis for axis, amount in enumerate(high) if b.fixed(amount) != 0], fill)
    shape = b.rooms(before + dim + after for before, dim, after in zip(low, x.real, high, strict=True))
    most = [b.room(amount) for amount in low]
    spare = [room if b.varies(amount) else 0 for room, amount in zip(most, low, strict=True)]
    after = [n + extra - room - dim for n, extra, room, dim in zip(shape, spare, most, value.shape, strict=True)]
    value = b.pad(value, most, after, fill)
    for axis, amount in enumerate(low):
        if b.varies(amount):
            value = b.take(value, axis, b.map("add", b.iota(shape[axis]), b.actual(most[axis] - amount)))
    return value


def gather(b: PaddedBuilder, op: ops.Gather, x: Padded, *indices: Padded) -> Value:
    return b.gather(_readable(b, x.value, op.axis, len(indices)), op.axis, *_safe_indices(b, indices, 0))


def scatter(b: PaddedBuilder, op: ops.Scatter, x: Padded, updates: Padded, *indices: Padded) -> Value:
    """The updates that are padding land in a spare entry, past the end of the first indexed axis."""
    value, spare = _readable(b, x.value, op.axis, len(indices)), int(x.value.shape[op.axis])
    if any(map(b.varies, indices[0].real)):
        value = b.fit_axis(value, op.axis, spare + 1)
    safe = _safe_indices(b, indices, spare)
    shape = [*value.shape[: op.axis], *safe[0].shape, *value.shape[op.axis + len(indices) :]]
    return b.scatter(value, op.axis, safe, b.fit(updates.value, shape), op.combiner)


def _readable(b: PaddedBuilder, x: Value, axis: int, count: int) -> Value:
    return b.fit(x, [max(int(dim), 1) if axis <= n < axis + count else dim for n, dim in enumerate(x.shape)])


def _safe_indices(b: PaddedBuilder, indices: tuple[Padded, ...], first_fill: int) -> list[Value]:
    first = indices[0]
    return [
        b.masked(
            Padded(b.fit(index.value, first.value.shape), first.real), range(len(first.real)), 0 if n else first_fill
        )
        for n, index in enumerate(indices)
    ]
