"""Ufuncs, and the other functions that work entry by entry."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    DType,
    Operand,
    Untranslatable,
    cast,
    dtype_of,
    example,
    floating,
    only,
    promoted,
    tensor,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import type_of
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

_SAME_NAME = (
    "add subtract multiply divide floor_divide remainder fmod negative positive absolute square sqrt reciprocal exp "
    "exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2 hypot sinh cosh "
    "tanh arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc copysign signbit maximum minimum fmax "
    "fmin isnan isinf isfinite logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor "
    "less less_equal greater greater_equal not_equal matmul float_power gcd lcm"
)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def _sign(x: Tensor) -> Tensor:
    return torch.where(x != x, x, x.sign())


def _dividing(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """An integer division by 0 gives 0."""

    def divide(x: Tensor, y: Tensor) -> Tensor:
        if x.is_floating_point():
            return function(x, y)
        return function(x, y.masked_fill(y == 0, 1)).masked_fill(y == 0, 0)

    return divide


# Each takes operands of the types that numpy computes in.
UFUNCS: dict[Any, Callable[..., Tensor]] = {
    **{getattr(np, name): getattr(torch, name) for name in _SAME_NAME.split()},
    np.power: torch.pow,
    np.equal: torch.eq,
    np.fabs: torch.abs,
    np.rint: torch.round,
    np.invert: torch.bitwise_not,
    np.left_shift: torch.bitwise_left_shift,
    np.right_shift: torch.bitwise_right_shift,
    np.radians: torch.deg2rad,
    np.degrees: torch.rad2deg,
    np.conjugate: torch.conj_physical,
    np.sign: _sign,
    np.heaviside: lambda x, at_zero: torch.where(x != x, x, x.heaviside(at_zero)),
    np.cbrt: lambda x: x.abs().pow(1 / 3).copysign(x),
    np.floor_divide: _dividing(torch.floor_divide),
    np.remainder: _dividing(torch.remainder),
    np.fmod: _dividing(torch.fmod),
}


@translates(np.ufunc.__call__)
def call(ops: Operators, ufunc: np.ufunc, *operands: Operand, dtype: DType = None) -> Tensor:
    only(ufunc=ufunc in UFUNCS, operands=len(operands) == ufunc.nin)
    common = np.result_type(*map(example, operands))
    if ufunc in _COMPARISONS and common.kind in "iu" and common.itemsize < 8 and int in map(type_of, operands):
        common = np.dtype(np.int64)  # Python's int need not fit the array's type
    free = (None,) * ufunc.nin
    try:
        *types, result = ufunc.resolve_dtypes((*[common] * ufunc.nin, None), signature=(*free, dtype))
    except TypeError:
        raise Untranslatable from None
    given = [tensor(ops, x, kind) for x, kind in zip(operands, types, strict=True)]
    computed = cast(UFUNCS[ufunc](*given), result)
    return computed.clone() if any(computed is x for x in given) else computed


@translates(np.ufunc.outer)
def outer(ops: Operators, ufunc: np.ufunc, a: Tensor, b: Tensor) -> Tensor:
    return call(ops, ufunc, a[(..., *[None] * b.ndim)], b)


@translates(np.where, keeps_arrays=True)
def where(ops: Operators, condition: Tensor, *choices: Operand) -> Any:
    only(choices=len(choices) in (0, 2))
    return torch.where(condition.bool(), *promoted(ops, *choices)) if choices else condition.nonzero().unbind(1)


@translates(np.clip, np.ndarray.clip)
def clip(
    ops: Operators,
    a: Tensor,
    a_min: Operand = None,
    a_max: Operand = None,
    *,
    min: Operand = None,
    max: Operand = None,
) -> Tensor:
    for ufunc, limit in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if limit is None else call(ops, ufunc, a, limit)
    return a.clone()


@translates(np.round, np.around, np.ndarray.round)
def round_to(ops: Operators, a: Tensor, decimals: Axis = 0) -> Tensor:
    if not a.is_floating_point():
        only(decimals=decimals >= 0, a=dtype_of(a).kind in "iu")
        return a.clone()
    scale = 10.0 ** abs(decimals)
    return a.round() if not decimals else (a * scale).round() / scale if decimals > 0 else (a / scale).round() * scale


@translates(np.nan_to_num)
def nan_to_num(
    ops: Operators, x: Tensor, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    return ops.call(torch.nan_to_num, (x, nan, posinf, neginf), {})


@translates(np.sinc)
def sinc(ops: Operators, x: Tensor) -> Tensor:
    angle = math.pi * floating(x)
    return torch.where(x == 0, 1, angle.sin() / angle)


@translates(np.isclose)
def is_close(
    ops: Operators, a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    return ops.call(torch.isclose, (*map(floating, promoted(ops, a, b)), rtol, atol, equal_nan), {})


@translates(np.allclose)
def all_close(ops: Operators, a: Operand, b: Operand, *args: Any, **kwargs: Any) -> Any:
    only(options=kwargs.keys() <= {"rtol", "atol", "equal_nan"})
    return is_close(ops, a, b, *args, **kwargs).all().item()


@translates(np.array_equal)
def array_equal(ops: Operators, a1: Tensor, a2: Tensor) -> Any:
    return tuple(a1.shape) == tuple(a2.shape) and call(ops, np.equal, a1, a2).all().item()


@translates(np.real, np.ndarray.real, keeps_arrays=True)
def real(ops: Operators, val: Tensor) -> Tensor:
    return val.real if val.is_complex() else val


@translates(np.imag, np.ndarray.imag, keeps_arrays=True)
def imag(ops: Operators, val: Tensor) -> Tensor:
    return val.imag if val.is_complex() else torch.zeros_like(val)


@translates(np.angle)
def angle(ops: Operators, z: Tensor) -> Tensor:
    return call(ops, np.arctan2, imag(ops, z), real(ops, z))
