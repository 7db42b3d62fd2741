"""Fourier transforms."""

from __future__ import annotations

import functools

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.shapes import axis_flags
from anyshape._compiler.ir.graph import Value, ops
from anyshape._compiler.ir.recipes.fourier import frames_of
from anyshape._compiler.ir.sizes import Size, real


def _transform(b: NodeBuilder, x: Value, axis: int, length: Size, *, inverse: bool, onesided: bool) -> Value:
    b.require(length >= 1, "a Fourier transform needs at least one point")
    parts = x.shape[-1]
    b.require((parts >= 1) & (parts <= 2), "the last dim of a signal must be 1 or 2, not ", parts)
    if parts.constant is None or (inverse and onesided):
        x = b.reshape(b.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), 2 - parts]), (*x.shape[:-1], 2))
    half: ops.Onesided = (
        "neither" if not onesided else "input" if inverse else "result" if x.shape[-1] == 1 else "neither"
    )
    result = b.emit(ops.Fourier(axis, length, inverse, half, real(1) / real(length) if inverse else real(1)), x)
    return b.slice(result, axis, 0, length // 2 + 1) if onesided and not inverse else result


@operator("DFT")
def dft(
    b: NodeBuilder,
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axes = axis if isinstance(axis, Value) else [(-2 if b.opset >= 20 else 1) if axis is None else axis]
    *flags, last = axis_flags(b, axes, x.rank)
    b.require(~last, "DFT cannot run along the last axis")

    def along(n: int) -> list[Value]:
        if n == len(flags) - 1:
            return run(n)
        return list(b.conditional(flags[n], functools.partial(run, n), functools.partial(along, n + 1)))

    def run(n: int) -> list[Value]:
        default = 2 * (x.shape[n] - 1) if inverse and onesided else x.shape[n]
        points = default if length is None else b.size(length)
        return [_transform(b, x, n, points, inverse=bool(inverse), onesided=bool(onesided))]

    return along(0)[0]


@operator("STFT")
def stft(
    b: NodeBuilder,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    signal = b.unsqueeze(signal, 2) if signal.rank == 2 else signal
    step = b.size(frame_step)
    length = b.size(frame_length) if frame_length else window.shape[0] if window else signal.shape[1]
    return _transform(b, frames_of(b, signal, length, step, window), 2, length, inverse=False, onesided=bool(onesided))
