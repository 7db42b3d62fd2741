"""Fourier transforms, as products with the matrix of the transform."""

from __future__ import annotations

import functools
import math

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.shapes import axis_flags
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Size, minimum, size

# A transform of a fixed length beyond this is worth the float32 kernel. The others are computed in doubles.
_LONGEST_IN_DOUBLES = 64


def _transform(b: NodeBuilder, x: Value, length: Size, *, inverse: bool, onesided: bool) -> Value:
    """Transforms `x[..., n, 1 or 2]` over `length` points, which cuts it or pads it with zeros."""
    b.require(length >= 1, "a Fourier transform needs at least one point")
    b.require((x.shape[-1] >= 1) & (x.shape[-1] <= 2), "the last dim of a signal must be 1 or 2, not ", x.shape[-1])
    half, parts = length // 2 + 1, x.shape[-1]
    used = b.facts.simplify(minimum(x.shape[-2], half if inverse and onesided else length))
    count, kept = (length, 1) if inverse and onesided else (half if onesided else length, 2)

    # The matrix is [point, its part, frequency, its part]. Each change of part is a quarter turn.
    point = positions(b, used, 0, 4)
    turns = point.apply("rem", point * positions(b, count, 2, 4), length).cast(DType.f64) / length
    quarters = (positions(b, parts, 1, 4) - positions(b, kept, 3, 4)).cast(DType.f64) / 4
    phase = quarters + turns if inverse else quarters - turns
    matrix = ((phase - phase.map("floor")) * (2 * math.pi)).map("cos")
    if inverse and onesided:  # Each bin also stands for its mirror image, unless it is its own.
        matrix = (point.eq(0) | (point * 2).eq(length)).choose(matrix, matrix * 2)
    dtype = x.dtype if (length.constant or 0) > _LONGEST_IN_DOUBLES else DType.f64
    matrix = (matrix / length if inverse else matrix).cast(dtype).reshape(used * parts, count * kept)
    rows = Formula(b, x).slice(-2, 0, used).cast(dtype).reshape(*x.shape[:-2], used * parts)
    return (rows @ matrix).cast(x.dtype).reshape(*x.shape[:-2], count, kept).value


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
        result = _transform(b, b.move_axis(x, n, -2), points, inverse=bool(inverse), onesided=bool(onesided))
        return [b.move_axis(result, -2, n)]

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
    b.require((step >= 1) & (length >= 1), "the step and the frame of STFT must be positive")
    b.require(length <= signal.shape[1], "a frame of ", length, " does not fit a signal of ", signal.shape[1])
    frames = b.emit(ops.Unfold(1, size(length), step), signal)
    if window is not None:
        frames = b.map("mul", frames, b.conform(window, [length], "the window of STFT"))
    return _transform(b, b.move_axis(frames, 2, 3), length, inverse=False, onesided=bool(onesided))
