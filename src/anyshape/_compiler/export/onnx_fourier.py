"""Brings a Fourier transform to a form that ONNX's DFT has, in every version of the op."""

from __future__ import annotations

from dataclasses import replace

from anyshape._compiler.ir.graph import DType, Rewriter, Value, ops, rule
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Real, real


@rule(ops.Fourier)
def as_dft(b: Rewriter, op: ops.Fourier, x: Value) -> Value | None:
    """DFT gets all of its points, is onesided only from real numbers forward, and divides only the inverse."""
    signal, length = Formula(b, x), op.length
    if x.dtype == DType.f32 and (length.constant or 0).bit_count() != 1:  # ONNX Runtime is off by 0.4% at 4,099 floats
        return b.cast(b.emit(op, b.cast(x, DType.f64)), DType.f32)
    given = length // 2 + 1 if op.onesided == "input" else length
    if x.shape[op.axis] != given:
        high = [given - dim if axis == op.axis else 0 for axis, dim in enumerate(x.shape)]
        return b.emit(op, b.reshape(b.pad(x, [0] * x.rank, high), ops.with_dim(x.shape, op.axis, given)))
    conjugating = Formula(b, b.constant([1, -1], x.dtype))
    if op.onesided == "input":
        bins = positions(b, length)
        mirrored = signal.gather(op.axis, bins.clamp(high=length - bins))
        whole = (bins < given).along(op.axis, x.rank).choose(mirrored, mirrored * conjugating)
        return b.slice(b.emit(replace(op, onesided="neither"), whole.value), -1, 0, 1)
    if op.inverse and x.shape[-1] == 1:
        return (signal.like(b.emit(replace(op, inverse=False), x)) * conjugating).value
    if op.scale == _own_scale(op):
        return None
    result = signal.like(b.emit(replace(op, scale=_own_scale(op)), x))
    return (result * (op.scale * real(length) if op.inverse else op.scale)).value


def _own_scale(op: ops.Fourier) -> Real:
    return real(1) / real(op.length) if op.inverse else real(1)
