"""Folding into convolutions and matrix products."""

from __future__ import annotations

import dataclasses

import numpy as np

from anyshape._compiler.ir.graph import Array, DType, Pool, Rewriter, Value, ops, rule
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.graph.weights import ArrayWeight, ScaledWeight, Weight, as_constant, stored_weight
from anyshape._compiler.passes.simplify.matching import along, function_of, is_private, number, pattern

_AFFINE = ("add", "sub", "mul", "div")
_LONGEST_RUN = 8  # A run that folds has shrunk to two steps by the time its next step is met.


def is_half_precision(weight: Weight) -> bool:
    """Whether the weight is probably stored in 16 bits. Both half types leave the last 13 bits of an f32 at 0."""
    return weight.dtype == DType.f32 and not (weight.sample(256).view(np.uint32) & 0x1FFF).any()


def _affine_step(value: Value) -> tuple[Value, Value] | None:
    """The varying operand and the constant one."""
    if function_of(value) not in _AFFINE:
        return None
    x, y = value.inputs
    if isinstance(x.op, ops.Map | ops.Conv | ops.MatMul):
        return x, y
    return (y, x) if function_of(value) in ("add", "mul") else None


@pattern(*_AFFINE)
def fold_channel_scale(b: Rewriter, result: Value) -> Value | None:
    """A run of per-channel scales and shifts, such as a batch norm, becomes a scaled weight and one shift."""
    steps, core = [], result
    for _ in range(_LONGEST_RUN):
        step = _affine_step(core)
        if step is None or b.use_count(step[0]) != 1:
            break
        steps.append((function_of(core), step[1]))
        core = step[0]
    if not isinstance(core.op, ops.Conv | ops.MatMul) or not core.dtype.is_float:
        return None
    names = [name for name, _ in reversed(steps)]
    if names in (["add"], ["sub"]):
        return None
    axis = 1 if isinstance(core.op, ops.Conv) and not core.op.channels_last else core.rank - 1
    scale, shift = np.ones(1), np.zeros(1)
    for name, operand in reversed(steps):
        if (vector := along(operand, axis)) is None:
            return None
        with np.errstate(all="ignore"):
            if name in ("add", "sub"):
                shift = shift + vector if name == "add" else shift - vector
            else:
                scale, shift = (part * vector if name == "mul" else part / vector for part in (scale, shift))
    if not (np.abs(scale) < 2**30).all() or not (np.abs(shift) < 2**60).all():
        return None

    def per_channel(vector: Array) -> Value:
        return b.constant(vector.reshape(-1, *[1] * (core.rank - 1 - axis)), core.dtype)

    x, weight = core.inputs
    folded = core
    if "mul" in names or "div" in names:
        known = stored_weight(weight) if is_private(b, weight) and not stored_levels(weight) else None
        if known is not None and not is_half_precision(known):
            folded = b.emit(core.op, x, b.emit(as_constant(_scaled(known, scale, core.op))))
        elif names in (["mul"], ["div"], ["mul", "add"]):
            return None
        else:
            folded = b.map("mul", core, per_channel(scale))
    return b.map("add", folded, per_channel(shift)) if "add" in names or "sub" in names else folded


def _scaled(weight: Weight, scale: Array, op: ops.Conv | ops.MatMul) -> Weight:
    if isinstance(op, ops.MatMul):
        return ScaledWeight(weight, scale)
    filters = weight.array()
    return ArrayWeight(filters * scale.reshape(-1, *[1] * (filters.ndim - 1)).astype(filters.dtype))


@rule(ops.Conv)
def fold_pad_into_conv(b: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value | None:
    pad = x.op
    if not isinstance(pad, ops.Pad) or op.channels_last or number(x.inputs[1]) != 0:
        return None
    if any(amount != 0 for amount in pad.low[:2] + pad.high[:2]):
        return None
    low = tuple(a + c for a, c in zip(op.low, pad.low[2:], strict=True))
    high = tuple(a + c for a, c in zip(op.high, pad.high[2:], strict=True))
    return b.emit(dataclasses.replace(op, low=low, high=high), x.inputs[0], weight)


@rule(Pool)
def fold_pad_into_pool(b: Rewriter, op: Pool, x: Value) -> Value | None:
    pad = x.op
    if not isinstance(pad, ops.Pad) or number(x.inputs[1]) != ops.identity(op.combiner, x.dtype):
        return None
    if any(window == 1 and a + c != 0 for window, a, c in zip(op.window, pad.low, pad.high, strict=True)):
        return None
    low = tuple(a + c for a, c in zip(op.low, pad.low, strict=True))
    high = tuple(a + c for a, c in zip(op.high, pad.high, strict=True))
    return b.emit(dataclasses.replace(op, low=low, high=high), x.inputs[0])


RULES = (fold_channel_scale, fold_pad_into_conv, fold_pad_into_pool)
