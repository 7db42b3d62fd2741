"""Convolutions with their checks and bias, and transposed convolution as a plain one."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.ir.graph import Builder, Value, as_shape, ops, spell
from anyshape._compiler.ir.recipes.slicing import flip, spread
from anyshape._compiler.ir.sizes import SizeLike, ceil_div, eq, maximum, minimum, product


def convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[SizeLike],
    high: Sequence[SizeLike],
    groups: int = 1,
) -> Value:
    """`x[n, c, *space]` by `weight[o, c / groups, *window]`. A negative padding crops."""
    before, after = as_shape(low), as_shape(high)
    message = ("cannot convolve ", *spell(x.shape), " with weights ", *spell(weight.shape))
    b.require(eq(x.shape[1], weight.shape[1] * groups) & eq(weight.shape[0] % groups, 0), *message)
    for length, window, dilation, first, last in zip(
        x.shape[2:], weight.shape[2:], dilations, before, after, strict=True
    ):
        b.require((window >= 1) & (first + length + last > dilation * (window - 1)), *message)
    if not all(b.facts.prove(amount >= 0) for amount in before + after):
        x = b.pad(x, [0, 0, *before], [0, 0, *after])
        before = after = as_shape([0] * len(before))
    return _biased(b, b.emit(ops.Conv(tuple(strides), tuple(dilations), before, after, groups), x, weight), bias)


def _biased(b: Builder, x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    return b.map("add", x, b.reshape(b.conform(bias, x.shape[1:2], "the bias"), [x.shape[1], *[1] * (x.rank - 2)]))


def transposed_convolution(
    b: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[SizeLike],
    high: Sequence[SizeLike],
    groups: int = 1,
    output_padding: Sequence[SizeLike] | None = None,
) -> Value:
    """`x[n, c, *space]` by `weight[c, o / groups, *window]`. The paddings crop the result.

    Outputs that lie a stride apart use the same taps. So each such phase becomes a set of channels of one plain
    convolution, which multiplies no inserted zeros, and the phases are then interleaved.
    """
    rank = len(strides)
    message = ("cannot apply transposed weights ", *spell(weight.shape), " to ", *spell(x.shape))
    b.require(eq(x.shape[1], weight.shape[0]) & eq(weight.shape[0] % groups, 0), *message)
    spans = [dilation * (window - 1) + 1 for dilation, window in zip(dilations, weight.shape[2:], strict=True)]
    extras = zip(spans, output_padding or [0] * rank, high, strides, strict=True)
    growth = [span + extra - cropped - step for span, extra, cropped, step in extras]
    lengths = [n * step + more - cropped for n, step, more, cropped in zip(x.shape[2:], strides, growth, low)]
    for length in lengths:
        b.require(length >= 0, *message)

    kept = [dilation if step == 1 else 1 for dilation, step in zip(dilations, strides)]
    for axis, (dilation, left, span) in enumerate(zip(dilations, kept, spans), 2):
        if dilation != left:
            weight = b.slice(spread(b, weight, axis, dilation), axis, 0, span)
    phases = _phase_filters(b, weight, strides, groups)
    before, after, starts = [], [], []
    for axis, (crop, step) in enumerate(zip(as_shape(low), strides)):
        reach = kept[axis] * (phases.shape[2 + axis] - 1)
        skipped, added = crop // step, ceil_div(growth[axis], step)
        # Less padding computes only what is kept. Where that might be a negative padding, the slice crops.
        if not b.facts.prove((skipped <= reach) & (added >= 0) & (x.shape[2 + axis] + added > skipped)):
            skipped, added = minimum(skipped, 0), reach + maximum(ceil_div(growth[axis] - spans[axis], step) + 1, 0)
        before.append(reach - skipped)
        after.append(added)
        starts.append(crop - skipped * step)
    y = convolution(b, x, phases, None, [1] * rank, kept, before, after, groups)

    batch, channels, space = y.shape[0], weight.shape[1] * groups, y.shape[2:]
    y = b.reshape(y, [batch, groups, *strides, weight.shape[1], *space])
    y = b.transpose(y, [0, 1, 2 + rank, *(axis + half for axis in range(2, 2 + rank) for half in (rank + 1, 0))])
    y = b.reshape(y, [batch, channels, *(n * step for n, step in zip(space, strides))])
    for axis, (start, length) in enumerate(zip(starts, lengths), 2):
        y = b.slice(y, axis, start, length)
    return _biased(b, y, bias)


def _phase_filters(b: Builder, weight: Value, strides: Sequence[int], groups: int) -> Value:
    """`[groups * phases * outputs, inputs, *taps]`. In this order, interleaving is free in channels-last."""
    inputs, outputs, window, rank = weight.shape[0] // groups, weight.shape[1], weight.shape[2:], len(strides)
    taps = list(map(ceil_div, window, strides))
    weight = b.pad(weight, [0] * weight.rank, [0, 0, *(n * step - k for n, step, k in zip(taps, strides, window))])
    weight = b.reshape(weight, [groups, inputs, outputs, *(n for pair in zip(taps, strides) for n in pair)])
    weight = b.transpose(weight, [0, *range(4, 4 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    return flip(b, b.reshape(weight, [groups * outputs * product(strides), inputs, *taps]), range(2, 2 + rank))
