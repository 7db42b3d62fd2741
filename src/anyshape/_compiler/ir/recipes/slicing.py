"""Slices with Python's clamping, and other rearrangements along an axis."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.ir.graph import Builder, Value
from anyshape._compiler.ir.recipes.formula import positions
from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, maximum, minimum, ne, select, size

# No dim is this long, and exporters write numbers beyond it for "to the end".
_ENDLESS = 1 << 62


def wrap_position(b: Builder, position: SizeLike, length: Size) -> Size:
    """A position that may count from the end, checked to be in range."""
    position = size(position)
    message = ("index ", position, " is out of range for a dim of size ", length)
    b.require((position < length) & (position >= -length), *message)
    return b.facts.simplify(select(position < 0, position + length, position))


def clamp_slice(
    b: Builder, length: Size, start: SizeLike | None, stop: SizeLike | None, step: SizeLike = 1
) -> tuple[Size, Size]:
    """The first position and the count of `range(length)[start:stop:step]`."""
    step = size(step)
    b.require(ne(step, 0), "a slice's step cannot be 0")
    forward = b.facts.simplify(step > 0)
    low, high = select(forward, 0, -1), select(forward, length, length - 1)

    def clamp(end: SizeLike | None, default: Size) -> Size:
        if end is None:
            return default
        end = size(end)
        if end.constant is not None and abs(end.constant) >= _ENDLESS:
            return high if end.constant > 0 else low
        # Each arm repeats its condition as a bound, so that the result is provably in range whatever the sign.
        from_back, from_front = maximum(minimum(end, -1) + length, low), minimum(maximum(end, 0), high)
        return b.facts.simplify(select(end < 0, from_back, from_front))

    first, last = clamp(start, select(forward, low, high)), clamp(stop, select(forward, high, low))
    span = b.facts.simplify(maximum(select(forward, last - first, first - last), 0))
    stride = b.facts.simplify(abs(step))
    if stride.constant is not None and stride.constant >= _ENDLESS:
        return first, minimum(span, 1)
    return first, ceil_div(span, stride)


def slice_axis(
    b: Builder, x: Value, axis: int, start: SizeLike | None, stop: SizeLike | None, step: SizeLike = 1
) -> Value:
    first, count = clamp_slice(b, x.shape[axis], start, stop, step)
    return b.slice(x, axis, first, count, 1 if (count <= 1).proved else step)


def replace_slice(b: Builder, x: Value, axis: int, start: SizeLike, step: SizeLike, new: Value) -> Value:
    """`x` with `new` in place of a slice that is known to be in range."""
    axis, start = axis % x.rank, size(start)
    count, length = new.shape[axis], x.shape[axis]
    if size(step) != 1:
        return b.scatter(x, axis, [(positions(b, count) * step + start).value], new)
    parts = [b.slice(x, axis, 0, start), new, b.slice(x, axis, start + count, length - start - count)]
    return b.reshape(b.concat(parts, axis), x.shape)


def flip(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        if x.shape[axis] != 1:
            x = b.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def roll(b: Builder, x: Value, axis: int, shift: SizeLike) -> Value:
    length = x.shape[axis]
    moved = size(shift) % maximum(length, 1)
    if b.facts.prove(abs(size(shift)) < length):
        moved = select(size(shift) < 0, length + shift, shift)
    if moved == 0:
        return x
    source = positions(b, length) - moved
    return b.gather(x, axis, (source < 0).choose(source + length, source).value)


def tile(b: Builder, x: Value, repeats: Sequence[SizeLike]) -> Value:
    """One count for each axis."""
    return _repeat(b, x, repeats, inner=False)


def repeat_each(b: Builder, x: Value, repeats: Sequence[SizeLike]) -> Value:
    """Repeats each entry in place, by one count for each axis."""
    return _repeat(b, x, repeats, inner=True)


def _repeat(b: Builder, x: Value, repeats: Sequence[SizeLike], *, inner: bool) -> Value:
    narrow: list[SizeLike] = []
    wide: list[SizeLike] = []
    for dim, count in zip(x.shape, map(size, repeats), strict=True):
        b.require(count >= 0, "cannot repeat a dim ", count, " times")
        narrow += [dim] if count == 1 else [dim, 1] if inner else [1, dim]
        wide += [dim] if count == 1 else [dim, count] if inner else [count, dim]
    return b.reshape(b.broadcast(b.reshape(x, narrow), wide), [dim * n for dim, n in zip(x.shape, repeats)])


def triangle(b: Builder, x: Value, diagonal: SizeLike, *, upper: bool) -> Value:
    row, column = positions(b, x.shape[-2], 0, 2), positions(b, x.shape[-1])
    edge = row if size(diagonal) == 0 else row + diagonal
    return b.map("where", (column >= edge if upper else column <= edge).value, x, 0)
