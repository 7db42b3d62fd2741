"""Products, linear algebra and Fourier transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    DType,
    Int,
    axes_of,
    cast,
    floating,
    is_scalar,
    only,
    promoted,
    result_dtype,
    shape,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


@translates(np.dot, np.ndarray.dot)
def dot(ops: Operators, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(ops, a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else torch.tensordot(a, b, ([a.ndim - 1], [b.ndim - 2]))


@translates(np.outer)
def outer(ops: Operators, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(ops, a, b)
    return a.reshape(-1, 1) * b.reshape(-1)


@translates(np.inner)
def inner(ops: Operators, a: Tensor, b: Tensor) -> Tensor:
    return torch.inner(*promoted(ops, a, b))


@translates(np.kron)
def kron(ops: Operators, a: Tensor, b: Tensor) -> Tensor:
    return torch.kron(*promoted(ops, a, b))


@translates(np.cross)
def cross(ops: Operators, a: Tensor, b: Tensor, *, axis: Axis = -1) -> Tensor:
    a, b = promoted(ops, a.movedim(axis, -1), b.movedim(axis, -1))
    only(length=a.shape[-1] == 3 and b.shape[-1] == 3)
    return torch.linalg.cross(*torch.broadcast_tensors(a, b)).movedim(-1, axis)


@translates(np.tensordot, keeps_arrays=True)
def tensordot(ops: Operators, a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    a, b = promoted(ops, a, b)
    dims = axes if is_scalar(axes) else [shape(ops, side) for side in axes]
    return torch.tensordot(a, b, dims)


@translates(np.einsum)
def einsum(ops: Operators, subscripts: Any, *operands: Tensor, dtype: DType = None, optimize: Any = False) -> Tensor:
    only(subscripts=isinstance(subscripts, str))
    given = promoted(ops, *(cast(x, dtype) for x in operands))
    return torch.einsum(subscripts, *given).to(given[0].dtype)


@translates(np.convolve)
def convolve(ops: Operators, a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    a, v = promoted(ops, a, v)
    only(a=a.ndim == v.ndim == 1, mode=mode in ("full", "same", "valid"))
    if mode != "full" and a.shape[0] < v.shape[0]:
        a, v = v, a
    taps = v.shape[0]
    before, after = {"full": (taps - 1, taps - 1), "same": (taps // 2, (taps - 1) // 2), "valid": (0, 0)}[mode]
    padded = torch.cat([a.new_zeros(before), a, a.new_zeros(after)])
    return padded[torch.arange(padded.shape[0] - taps + 1)[:, None] + torch.arange(taps)] @ v.flip(0)


@translates(np.linalg.norm)
def norm(ops: Operators, x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    return ops.call(torch.linalg.norm, (floating(x), ord, axis, keepdims), {})


def _of_matrices(name: str) -> None:
    @translates(getattr(np.linalg, name))
    def compute(ops: Operators, *matrices: Tensor) -> Tensor:
        only(right_side=all(x.ndim == matrices[0].ndim or x.ndim == 1 for x in matrices))  # else torch may see vectors
        return getattr(torch.linalg, name)(*promoted(ops, *map(floating, matrices)))


for _name in ("inv", "det", "solve", "cholesky"):
    _of_matrices(_name)


def _transform(name: str) -> None:
    function = getattr(np.fft, name)

    @translates(function)
    def compute(ops: Operators, a: Tensor, n: Int | None = None, axis: Axis = -1, norm: Any = None) -> Tensor:
        precision = np.finfo(result_dtype(function, a, n=2)).dtype
        given = cast(a, np.result_type(precision, np.complex64) if a.is_complex() else precision)
        return getattr(torch.fft, name)(given, n, axis, norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _transform(_name)


@translates(np.fft.fftshift)
def center(ops: Operators, x: Tensor, axes: Axis = None) -> Tensor:
    return torch.fft.fftshift(x, axes_of(x, axes))


@translates(np.fft.ifftshift)
def uncenter(ops: Operators, x: Tensor, axes: Axis = None) -> Tensor:
    return torch.fft.ifftshift(x, axes_of(x, axes))
