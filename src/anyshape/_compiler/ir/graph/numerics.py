"""What each primitive computes, in plain numpy. Attributes arrive with their expressions evaluated."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.ir import Op
from anyshape._compiler.ir.graph.types import Array, DType


def _pointwise(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.vectorize(function, otypes=[np.float64])(x)


def _lgamma(x: float) -> float:
    return math.inf if x > 1e305 or (x <= 0 and float(x).is_integer()) else math.lgamma(x)


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    inverse = np.where(np.abs(base) == 1, np.where(exponent % 2 == 0, 1, base), 0)
    return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))


def _round_to_bfloat16(x: Array) -> Array:
    """A bfloat16 is the upper half of a float32."""
    bits = np.asarray(x, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(x), x, rounded.view(np.float32))


_erfc = _pointwise(math.erfc)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ops.FUNCTIONS if hasattr(np, name)},
    "erf": _pointwise(math.erf),
    "erfc": _erfc,
    "lgamma": _pointwise(_lgamma),
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "atan2": np.arctan2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: 0.5 * x * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "round": np.rint,
    "round_f16": lambda x: x.astype(np.float32).astype(np.float16),
    "round_bf16": _round_to_bfloat16,
    "neg": np.negative,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def compute(op: Op, dtype: DType, *inputs: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(_compute(op, *inputs)).astype(dtype.numpy, copy=False)


def _compute(op: Any, *inputs: Array) -> Any:
    x: Any = inputs[0] if inputs else None
    match op:
        case ops.Constant(array):
            return array
        case ops.Scalar(value):
            return value
        case ops.Iota(length):
            return np.arange(int(length))
        case ops.Map(function):
            assert all(other.shape == x.shape for other in inputs), "operands differ in shape"
            return FUNCTIONS[function](*inputs)
        case ops.Cast(dtype, bitwise):
            if bitwise:
                return x.view(dtype.numpy)
            return x.astype(np.int64) if x.dtype.kind == "f" and dtype.is_integer and dtype != DType.u64 else x
        case ops.Reshape(shape):
            return x.reshape(shape)
        case ops.Transpose(order):
            return x.transpose(order)
        case ops.Broadcast(shape):
            return np.broadcast_to(x, tuple(map(int, shape)))
        case ops.Slice(axis, start, length, step):
            positions = int(start) + int(step) * np.arange(int(length))
            _assert_in_range(positions, x.shape[axis])
            if step == 1 and len(positions):  # a view, so that slices of one weight stay recognisable
                return x[(*[slice(None)] * axis, slice(start, start + length))]
            return x.take(positions, axis)
        case ops.Unfold(axis, window, step, dilation):
            count = (x.shape[axis] - dilation * (int(window) - 1) - 1) // int(step) + 1
            positions = int(step) * np.arange(count)[:, None] + dilation * np.arange(int(window))
            return np.moveaxis(x[(*[slice(None)] * axis, positions)], axis + 1, -1)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis)
        case ops.Pad(low, high):
            padded = np.full([a + n + z for a, n, z in zip(low, x.shape, high, strict=True)], inputs[1])
            padded[tuple(slice(a, a + n) for a, n in zip(low, x.shape, strict=True))] = x
            return padded
        case ops.Gather(axis):
            return x[_subscript(x, axis, inputs[1:])]
        case ops.Scatter(axis, combiner):
            result, subscript = x.copy(), _subscript(x, axis, inputs[2:])
            if combiner is None:
                result[subscript] = inputs[1]
            else:
                FUNCTIONS[combiner].at(result, subscript, inputs[1])  # type: ignore[attr-defined]
            return result
        case ops.Reduce(combiner, axes):
            wide = x.astype(np.float64) if x.dtype.kind == "f" and combiner == "add" else x
            initial = ops.identity(combiner, DType.of(x))
            return FUNCTIONS[combiner].reduce(wide, axes, keepdims=True, initial=initial)  # type: ignore[attr-defined]
        case ops.Scan(combiner, axis):
            wide = x.astype(np.float64) if x.dtype.kind == "f" else x
            return FUNCTIONS[combiner].accumulate(wide, axis)  # type: ignore[attr-defined]
        case ops.ArgSort(axis, descending, count):
            assert count <= x.shape[axis], "more entries than the axis has"
            ranking = np.argsort(np.flip(x, axis) if descending else x, axis, kind="stable")
            if descending:
                ranking = x.shape[axis] - 1 - np.flip(ranking, axis)
            return ranking[(*[slice(None)] * axis, slice(count))]
        case ops.Fourier():
            return _fourier(op, x)
        case ops.Nonzero():
            return np.flatnonzero(x)
        case ops.Spectrum(symmetric, vectors):
            return _spectrum(x, symmetric)[..., : None if vectors else 1]
        case ops.Quantize():
            return x
        case ops.MatMul():
            return x @ inputs[1] if x.dtype == inputs[1].dtype else np.matmul(x, inputs[1], dtype=np.int32)
    raise NotImplementedError(f"{op} has no numpy form")


def _spectrum(x: Array, symmetric: bool) -> Array:
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    if symmetric:
        values, columns = np.linalg.eigh(np.where(is_finite, x, 0))
        vectors = [columns.swapaxes(-2, -1)]
    else:
        left, values, right = np.linalg.svd(np.where(is_finite, x, 0), full_matrices=False)
        vectors = [left.swapaxes(-2, -1), right]
    return np.where(is_finite, np.concatenate([values[..., None], *vectors], -1), np.nan)


def _fourier(op: Any, x: Array) -> Array:
    """The inverse transform is the conjugate of the forward one of the conjugate."""
    sign = -1 if op.inverse else 1
    z = x[..., 0].astype(np.complex128)
    z.imag = sign * x[..., 1] if x.shape[-1] == 2 else 0
    if not z.shape[op.axis]:
        z = z.sum(op.axis, keepdims=True)  # numpy pads no empty axis
    if op.onesided == "input":
        return np.fft.hfft(z, op.length, op.axis)[..., None] * op.scale
    z = np.fft.rfft(z.real, op.length, op.axis) if op.onesided == "result" else np.fft.fft(z, op.length, op.axis)
    return np.stack([z.real, sign * z.imag], -1) * op.scale + 0.0


def _assert_in_range(positions: Array, length: int) -> None:
    assert positions.size == 0 or (positions.min() >= 0 and positions.max() < length), "an index was not checked"


def _subscript(x: Array, axis: int, indices: tuple[Array, ...]) -> tuple[Any, ...]:
    for index, length in zip(indices, x.shape[axis:], strict=False):
        _assert_in_range(index, length)
    return (*[slice(None)] * axis, *indices)
