"""Padding with a constant, or with the tensor's own entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from anyshape._compiler.ir.graph import Builder, Operand, Value, as_shape
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Size, SizeLike, eq, maximum

PadMode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


def pad(
    b: Builder,
    x: Value,
    low: Sequence[SizeLike],
    high: Sequence[SizeLike],
    mode: PadMode = "constant",
    fill: Operand = 0,
) -> Value:
    """A negative amount crops the padded tensor."""
    if mode == "constant":
        return b.pad(x, low, high, fill)
    for axis, (before, after) in enumerate(zip(as_shape(low), as_shape(high), strict=True)):
        if before != 0 or after != 0:
            x = b.gather(x, axis, pad_sources(b, x.shape[axis], before, after, mode).value)
    return x


def pad_sources(b: Builder, length: Size, before: Size, after: Size, mode: PadMode) -> Formula:
    """For each position of a padded axis, the position that it copies."""
    total = before + length + after
    b.require((total >= 0) & ((length > 0) | eq(total, 0)), "cannot pad a dim of size ", length, " to ", total)
    source = positions(b, total) - before
    if mode == "edge":
        return source.clamp(0, length - 1)
    period = maximum(length if mode == "wrap" else 2 * length - 2, 1)
    if mode == "wrap":
        return source.apply("rem", source + (-before % period + before), period)
    source = abs(source)
    if not b.facts.prove((before < length) & (after < length)):
        source = source.apply("rem", source, period)
    return source.clamp(high=-source + period)
