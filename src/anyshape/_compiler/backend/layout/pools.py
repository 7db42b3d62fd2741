"""Pools large, overlapping windows along one axis at a time: a 5x5 maximum then takes 10 steps, not 25."""

from __future__ import annotations

import math
from typing import TypeVar

from anyshape._compiler.ir.graph import Pool, Rewriter, Value, rule
from anyshape._compiler.ir.sizes import size

T = TypeVar("T")


@rule(Pool)
def pool_axis_by_axis(b: Rewriter, op: Pool, x: Value) -> Value | None:
    taps = [length for length in op.window if length > 1]
    if len(taps) < 2 or set(op.strides) != {1} or math.prod(taps) < 2 * sum(taps):
        return None
    for axis in reversed(range(x.rank)):
        if op.window[axis] > 1 or op.low[axis] != 0 or op.high[axis] != 0:
            low, high = _only(axis, op.low, size(0)), _only(axis, op.high, size(0))
            x = b.emit(Pool(op.combiner, _only(axis, op.window, 1), op.strides, op.dilations, low, high), x)
    return x


def _only(axis: int, entries: tuple[T, ...], neutral: T) -> tuple[T, ...]:
    return tuple(entry if place == axis else neutral for place, entry in enumerate(entries))
