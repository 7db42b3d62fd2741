"""Pooling over the last axes of a tensor, with fixed or adaptive windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Literal

from anyshape._compiler.ir.graph import Builder, DType, Operand, Pool, Shape, Value, as_shape, ops, spell
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, eq, maximum, minimum, product, size

_NOWHERE = DType.i64.highest


@dataclass(frozen=True)
class Window:
    """One entry for each pooled axis. In `ceil_mode` a last, partial window counts if it starts before `high`."""

    size: Sequence[SizeLike]
    strides: Sequence[SizeLike]
    dilations: Sequence[int]
    low: Sequence[SizeLike]
    high: Sequence[SizeLike]
    ceil_mode: bool = False

    @property
    def overhang(self) -> Shape:
        """The padding at the high end with which whole windows give the right count."""
        if not self.ceil_mode:
            return as_shape(self.high)
        ends = zip(as_shape(self.high), self.strides, as_shape(self.size), self.dilations, strict=True)
        return tuple(minimum(high + step - 1, dilation * (length - 1)) for high, step, length, dilation in ends)

    def counts(self, b: Builder, shape: Shape) -> Shape:
        space = shape[len(shape) - len(self.size) :]
        padded = [n + before + after for n, before, after in zip(space, self.low, self.overhang, strict=True)]
        counts = tuple(map(ops.window_count, padded, as_shape(self.size), as_shape(self.strides), self.dilations))
        for count, length, step in zip(counts, as_shape(self.size), as_shape(self.strides)):
            message = (*spell(space), " is too small for a window of ", *spell(as_shape(self.size)))
            b.require((length >= 1) & (step >= 1) & (count >= 1), *message)
        return counts


def windows(b: Builder, x: Value, window: Window, fill: Operand) -> Value:
    """`[..., *counts, *window.size]`."""
    window.counts(b, x.shape)
    lead = x.rank - len(window.size)
    x = b.pad(x, [0] * lead + list(window.low), [0] * lead + list(window.overhang), fill)
    for axis, (length, step, dilation) in enumerate(zip(window.size, window.strides, window.dilations), lead):
        x = b.emit(ops.Unfold(axis, size(length), size(step), dilation), x)
    return x


def add_windows(
    b: Builder, patches: Value, strides: Sequence[SizeLike], dilations: Sequence[int], space: Sequence[SizeLike]
) -> Value:
    """The transpose of `windows`: adds `[..., *counts, *window]` into `[..., *space]`, which must hold every window."""
    rank = len(space)
    lead, counts, window = patches.shape[: -2 * rank], patches.shape[-2 * rank : -rank], patches.shape[-rank:]
    places = []
    for axis in range(rank):
        starts = b.map("mul", b.iota(counts[axis], axis, 2 * rank), size(strides[axis]))
        taps = b.map("mul", b.iota(window[axis], rank + axis, 2 * rank), dilations[axis])
        places.append(b.map("add", starts, taps))
    return b.scatter(b.full([*lead, *space], 0, patches.dtype), len(lead), places, patches, "add")


def _pool(b: Builder, combiner: Literal["add", "max"], x: Value, window: Window) -> Value:
    window.counts(b, x.shape)
    lead = x.rank - len(window.size)
    lengths, strides = as_shape(window.size), as_shape(window.strides)
    if lengths == x.shape[lead:] and not window.ceil_mode and all(n == 0 for n in (*window.low, *window.high)):
        return b.reduce(combiner, x, range(lead, x.rank), keep=True)
    if any(n.constant is None for n in lengths + strides):
        unfolded = windows(b, x, window, ops.identity(combiner, x.dtype))
        return b.reduce(combiner, unfolded, range(x.rank, unfolded.rank))
    ones, zeros = (1,) * lead, (0,) * lead
    attributes = (ones + tuple(map(int, each)) for each in (lengths, strides, window.dilations))
    return b.emit(Pool(combiner, *attributes, as_shape((*zeros, *window.low)), as_shape(zeros + window.overhang)), x)  # type: ignore[call-arg, arg-type]


def max_pool(b: Builder, x: Value, window: Window) -> Value:
    return b.with_derivative(
        _pool(b, "max", x, window), lambda: _at(b, x, max_pool_indices(b, x, window), len(window.size))
    )


def _at(b: Builder, x: Value, places: Value, rank: int) -> Value:
    """The entries at places that count row-major over the last `rank` axes."""
    planes = product(x.shape[:-rank])
    rows = b.reshape(x, [planes, product(x.shape[-rank:])])
    indices = b.along_axis(b.reshape(places, [planes, product(places.shape[-rank:])]), 1)
    return b.reshape(b.gather(rows, 0, *indices), places.shape)


def sum_pool(b: Builder, x: Value, window: Window) -> Value:
    return _pool(b, "add", x, window)


def average_pool(b: Builder, x: Value, window: Window, *, count_padding: bool) -> Value:
    divisor = window_divisor(b, x.shape, window, count_padding=count_padding)
    return b.map("div", sum_pool(b, x, window), b.cast(divisor, x.dtype))


def window_divisor(b: Builder, shape: Shape, window: Window, *, count_padding: bool) -> Value:
    """How many entries each window holds. What `ceil_mode` adds beyond the padding never counts."""
    rank, factors, fixed = len(window.size), [], size(1)
    for axis, count in enumerate(window.counts(b, shape)):
        length, low, high = shape[axis - rank], size(window.low[axis]), size(window.high[axis])
        first, end = (-low, length + high) if count_padding else (size(0), length)
        if first == -low and end == length + window.overhang[axis]:
            fixed *= window.size[axis]
            continue
        start, dilation = positions(b, count, axis, rank) * size(window.strides[axis]) - low, window.dilations[axis]
        below = [((-start + edge).clamp(0) + (dilation - 1)) / dilation for edge in (first, end)]
        factors.append(below[1].clamp(high=size(window.size[axis])) - below[0])
    if not factors:
        return b.scalar(fixed, DType.i64)
    return (reduce(mul, factors) * fixed).value


def max_pool_indices(b: Builder, x: Value, window: Window) -> Value:
    """Where each maximum is, counted row-major over the pooled axes."""
    rank = len(window.size)
    where = windows(b, _plane(b, x.shape[-rank:]), window, _NOWHERE)
    return _first_maximum(b, windows(b, x, window, x.dtype.lowest), where, range(-rank, 0))


def _plane(b: Builder, space: Shape) -> Value:
    return b.reshape(b.iota(product(space)), space)


def _first_maximum(b: Builder, candidates: Value, where: Value, axes: Sequence[int]) -> Value:
    """A NaN wins, and of several NaNs the last, as in PyTorch."""
    values = Formula(b, candidates)
    first = values.eq(values.reduce("max", *axes, keep=True)).choose(where, _NOWHERE).reduce("min", *axes)
    if not candidates.dtype.is_float:
        return first.value
    last_nan = values.ne(values).choose(where, -1).reduce("max", *axes)
    return (last_nan >= 0).choose(last_nan, first).value


def adaptive_ranges(b: Builder, length: Size, count: Size) -> tuple[Formula, Formula]:
    """Where each window starts and ends, as `[count, 1]`."""
    b.require((count >= 0) & (length >= 1), "cannot pool a dim of size ", length, " to ", count)
    scaled = positions(b, count, 0, 2) * length
    return scaled / count, (scaled + (length + count - 1)) / count


def _adaptive_taps(b: Builder, length: Size, count: Size) -> tuple[Formula, Formula, Formula]:
    """Each window's positions, made as long as the longest by repeating the last; which are no repeats; its width."""
    start, end = adaptive_ranges(b, length, count)
    taps = start + positions(b, minimum(ceil_div(length, maximum(count, 1)) + 1, length))
    return taps.clamp(high=end - 1), taps < end, end - start


def _even_window(b: Builder, x: Value, sizes: Shape) -> Window | None:
    space, rank = x.shape[-len(sizes) :], len(sizes)
    if not all(b.facts.prove((count >= 1) & eq(length % count, 0)) for length, count in zip(space, sizes)):
        return None
    widths = [length // count for length, count in zip(space, sizes)]
    return Window(widths, widths, [1] * rank, [0] * rank, [0] * rank)


def adaptive_average_pool(b: Builder, x: Value, sizes: Sequence[SizeLike]) -> Value:
    counts, lead = as_shape(sizes), x.rank - len(sizes)
    if all(count == 1 for count in counts):
        return b.mean(x, range(lead, x.rank), keep=True)
    if even := _even_window(b, x, counts):
        return b.reshape(average_pool(b, x, even, count_padding=True), x.shape[:lead] + counts)
    result = Formula(b, x)
    for axis, count in enumerate(counts, lead):
        if count != x.shape[axis]:
            taps, inside, width = _adaptive_taps(b, x.shape[axis], count)
            mask = inside.reshape(*inside.shape, *[1] * (x.rank - axis - 1))
            result = mask.choose(result.gather(axis, taps), 0).sum(axis + 1) / width.cast(x.dtype).along(axis, x.rank)
    return result.value


def adaptive_max_pool(b: Builder, x: Value, sizes: Sequence[SizeLike]) -> Value:
    counts, lead = as_shape(sizes), x.rank - len(sizes)
    if even := _even_window(b, x, counts):
        return b.reshape(max_pool(b, x, even), x.shape[:lead] + counts)
    best = x
    for axis, count in enumerate(counts, lead):
        best = b.reduce("max", b.gather(best, axis, _adaptive_taps(b, x.shape[axis], count)[0].value), [axis + 1])
    return b.with_derivative(best, lambda: _at(b, x, adaptive_max_pool_indices(b, x, sizes), len(sizes)))


def adaptive_max_pool_indices(b: Builder, x: Value, sizes: Sequence[SizeLike]) -> Value:
    rank = len(sizes)
    candidates, where = x, _plane(b, x.shape[-rank:])
    for axis, count in enumerate(as_shape(sizes), -rank):
        taps = _adaptive_taps(b, x.shape[axis], count)[0].value
        candidates, where = b.gather(candidates, axis, taps), b.gather(where, axis, taps)
    return _first_maximum(b, candidates, where, range(1 - 2 * rank, 0, 2))
