"""Convolutions with their checks and bias, and transposed convolution as plain ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import Builder, Value, as_shape, ops, spell
from anyshape._compiler.ir.recipes.pooling import add_windows
from anyshape._compiler.ir.sizes import Size, SizeLike, all_of, ceil_div, eq, maximum, minimum, product, size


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
    return with_bias(b, b.emit(ops.Conv(tuple(strides), tuple(dilations), before, after, groups), x, weight), bias)


def with_bias(b: Builder, x: Value, bias: Value | None) -> Value:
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
    """`x[n, c, *space]` by `weight[c, o / groups, *window]`. The paddings crop the result."""
    message = ("cannot apply transposed weights ", *spell(weight.shape), " to ", *spell(x.shape))
    b.require(eq(x.shape[1], weight.shape[0]) & eq(weight.shape[0] % groups, 0), *message)
    axes = []
    for n, window, stride, dilation, first, last, extra in zip(
        x.shape[2:], weight.shape[2:], strides, dilations, low, high, output_padding or [0] * len(strides), strict=True
    ):
        length = (n - 1) * stride + dilation * (window - 1) + 1 + extra - first - last
        b.require((window >= 1) & (length >= 0), *message)
        axes.append(_Axis(n, window, stride, dilation, size(first), length))
    # Phases need a known number of taps, and multiply weights by padding, which an infinite weight would show.
    is_fixed = all(axis.window.constant is not None or axis.stride == 1 for axis in axes)
    is_finite = weight.constant is None or np.isfinite(weight.constant).all()
    return with_bias(b, (_by_phases if is_fixed and is_finite else _by_scattering)(b, x, weight, axes, groups), bias)


def in_groups(
    b: Builder, x: Value, weight: Value, groups: Size, convolve: Callable[[Value, Value, int], Value]
) -> Value:
    """`convolve(x, weight, groups)`, plain or transposed, where the number of groups may be known only at run time.

    A model folds its batch into the groups to give each sample weights of its own. A loop undoes that, and leaves the
    constant factor to the kernel: `64 * n` groups are `n` convolutions with 64.
    """
    if groups.constant is not None:
        return convolve(x, weight, groups.constant)
    fixed = math.gcd(*(coefficient for _, coefficient in groups.terms))
    count = groups // fixed
    b.require(count >= 1, "a convolution cannot have ", groups, " groups")

    def share(total: Size) -> Size:
        if (quotient := total.exact_quotient(count)) is not None:
            return quotient
        b.require(eq(total % count, 0), "cannot divide ", total, " channels into ", groups, " groups")
        return total // count

    channels, filters = share(x.shape[1]), share(weight.shape[0])
    inputs = b.reshape(x, [x.shape[0], count, channels, *x.shape[2:]])
    weights = b.reshape(weight, [count, filters, *weight.shape[1:]])

    def part(index: Size, _: Sequence[Value]) -> list[Value]:
        own_input, own_weight = b.slice(inputs, 1, index, 1), b.slice(weights, 0, index, 1)
        return [convolve(b.squeeze(own_input, 1), b.squeeze(own_weight, 0), fixed)]

    part(size(0), [])  # leaves its checks outside the loop, where they can narrow the bounds
    (parts,) = b.for_loop(count, [], part)
    return b.reshape(b.move_axis(parts, 0, 1), [x.shape[0], count * parts.shape[2], *parts.shape[3:]])


class _Phases(NamedTuple):
    """Neighbouring phases of an axis with equally many taps.

    Output `m` of the `p`th is the sum over `t` of `weight[first_tap + t * tap_step + p] * x[m - delay - t * gap]`.
    """

    length: int
    taps: Size
    first_tap: int = 0
    tap_step: int = 1
    delay: int = 0
    gap: int = 1

    @property
    def reach(self) -> Size:
        """How far before `m` the earliest input lies."""
        return self.delay + self.gap * (self.taps - 1)


class _Axis(NamedTuple):
    """Input `i` and tap `t` meet at output `i * stride + t * dilation - cropped`."""

    inputs: Size
    window: Size
    stride: int
    dilation: int
    cropped: Size
    outputs: Size

    def phases(self) -> list[_Phases]:
        """In order. With a stride of 2 and 3 taps, even outputs use taps 0 and 2, and odd ones tap 1."""
        if self.stride == 1:
            return [_Phases(1, self.window, gap=self.dilation)]
        common = math.gcd(self.stride, self.dilation)
        tap_step, gap = self.stride // common, self.dilation // common
        runs: list[_Phases] = []
        for phase in range(self.stride):
            taps = [tap for tap in range(int(self.window)) if tap * self.dilation % self.stride == phase]
            if runs and runs[-1].taps == len(taps) and (self.dilation == 1 or not taps):
                runs[-1] = runs[-1]._replace(length=runs[-1].length + 1)
            elif taps:
                runs.append(_Phases(1, size(len(taps)), taps[0], tap_step, taps[0] * self.dilation // self.stride, gap))
            else:
                runs.append(_Phases(1, size(0)))
        return runs

    def computed(self, b: Builder) -> tuple[Size, Size]:
        """The first `m` to compute for all phases, and how many past the number of inputs the last lies."""
        used = [run for run in self.phases() if run.taps != 0]
        first = self.cropped // self.stride
        beyond = ceil_div(self.cropped + self.outputs - self.inputs * self.stride, self.stride)
        # Less padding computes only what is kept. Where that might be a negative padding, a slice crops.
        fits = all_of((first <= run.reach) & (beyond >= run.delay) for run in used)
        if b.facts.prove(fits & (self.inputs + beyond > first)):
            return first, beyond
        return minimum(first, 0), maximum(beyond, ceil_div(self.dilation * (self.window - 1) + 1, self.stride))


def _by_phases(b: Builder, x: Value, weight: Value, axes: Sequence[_Axis], groups: int) -> Value:
    """Outputs that lie a stride apart use the same taps, and form a phase.

    Phases with equally many taps are channels of one plain convolution. So no inserted zero is ever multiplied, which
    would waste time and spread a NaN. The phases are then interleaved.
    """
    rank, batch, outputs = len(axes), x.shape[0], weight.shape[1]
    firsts, beyonds = zip(*(axis.computed(b) for axis in axes), strict=True)
    space = [axis.inputs + beyond - first for axis, first, beyond in zip(axes, firsts, beyonds)]

    def convolve(runs: Sequence[_Phases]) -> Value:
        """`[n, groups, *phases, outputs, *space]`."""
        shape: list[SizeLike] = [batch, groups, *(run.length for run in runs), outputs, *space]
        if any(run.taps == 0 for run in runs):
            return b.full(shape, 0, x.dtype)
        before = [run.reach - first for run, first in zip(runs, firsts)]
        after = [beyond - run.delay for run, beyond in zip(runs, beyonds)]
        filters, gaps = _phase_filters(b, weight, runs, groups), [run.gap for run in runs]
        return b.reshape(convolution(b, x, filters, None, [1] * rank, gaps, before, after, groups), shape)

    def assemble(chosen: Sequence[_Phases]) -> Value:
        if len(chosen) == rank:
            return convolve(chosen)
        return b.concat([assemble([*chosen, run]) for run in axes[len(chosen)].phases()], 2 + len(chosen))

    interleaved = [0, 1, 2 + rank, *(axis + half for axis in range(2, 2 + rank) for half in (rank + 1, 0))]
    y = b.transpose(assemble([]), interleaved)
    y = b.reshape(y, [batch, groups * outputs, *(n * axis.stride for n, axis in zip(space, axes))])
    for position, (axis, first) in enumerate(zip(axes, firsts), 2):
        y = b.slice(y, position, axis.cropped - first * axis.stride, axis.outputs)
    return y


def _phase_filters(b: Builder, weight: Value, runs: Sequence[_Phases], groups: int) -> Value:
    """`[groups * phases * outputs, inputs, *taps]`. In this order, interleaving is free in channels-last."""
    inputs, outputs, rank = weight.shape[0] // groups, weight.shape[1], len(runs)
    for axis, run in reversed(list(enumerate(runs, 2))):
        # The axis becomes two: the taps, last first, and the phases.
        last_tap = run.first_tap + run.tap_step * (run.taps - 1)
        phases = [b.slice(weight, axis, last_tap + phase, run.taps, -run.tap_step) for phase in range(run.length)]
        weight = b.concat([b.unsqueeze(taps, axis + 1) for taps in phases], axis + 1)
    weight = b.reshape(weight, [groups, inputs, *weight.shape[1:]])
    weight = b.transpose(weight, [0, *range(4, 4 + 2 * rank, 2), 2, 1, *range(3, 3 + 2 * rank, 2)])
    channels = groups * outputs * math.prod(run.length for run in runs)
    return b.reshape(weight, [channels, inputs, *(run.taps for run in runs)])


def _by_scattering(b: Builder, x: Value, weight: Value, axes: Sequence[_Axis], groups: int) -> Value:
    """The definition: each input adds a scaled copy of the weights to the result."""
    (batch, _, *space), (channels, outputs, *window) = x.shape, weight.shape
    rows = b.transpose(b.reshape(x, [batch, groups, channels // groups, product(space)]), [0, 1, 3, 2])
    copies = b.matmul(rows, b.reshape(weight, [groups, channels // groups, outputs * product(window)]))
    copies = b.move_axis(b.reshape(copies, [batch, groups, product(space), outputs, product(window)]), 3, 2)
    copies = b.reshape(copies, [batch, groups * outputs, *space, *window])
    spans = [axis.inputs * axis.stride + axis.dilation * (axis.window - 1) for axis in axes]
    y = add_windows(b, copies, [axis.stride for axis in axes], [axis.dilation for axis in axes], spans)
    after = [axis.cropped + axis.outputs - span for axis, span in zip(axes, spans)]
    return b.pad(y, [0, 0, *(-axis.cropped for axis in axes)], [0, 0, *after])
