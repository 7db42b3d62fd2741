"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.elementwise import call
from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    DType,
    Int,
    Operand,
    along,
    axes_of,
    cast,
    dtype_of,
    floating,
    larger,
    on_axis,
    only,
    promoted,
    require,
    result_dtype,
    tensor,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import TRANSLATIONS, translates
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


def _reduced(function: Callable[..., Tensor], x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    """To torch, no axes mean all. So where there are none, this adds one to reduce."""
    axes = axes_of(x, axis)
    return function(x, axes, keepdim=keepdims) if axes else function(x[None], (0,), keepdim=False)


def _gathered(x: Tensor, axis: Axis) -> Tensor:
    """With the axes made one, at the end."""
    axes = axes_of(x, axis)
    kept = [other for other in range(x.ndim) if other not in axes]
    return x.permute([*kept, *axes]).reshape([*(x.shape[n] for n in kept), math.prod(x.shape[n] for n in axes)])


def _restored(reduced: Tensor, x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    """With the axes that were `_gathered` back at size 1, if `keepdims`."""
    added = reduced.ndim - x.ndim + len(axes_of(x, axis))
    for gone in sorted(axes_of(x, axis)) if keepdims else ():
        reduced = reduced.unsqueeze(added + gone)
    return reduced


def _product(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    return _restored(_gathered(x, axes).prod(-1), x, axes, keepdim)


def _accumulating(function: Any, compute: Callable[..., Tensor], *others: Any) -> None:
    @translates(function, *others)
    def reduce(ops: Operators, a: Tensor, axis: Axis = None, dtype: DType = None, *, keepdims: bool = False) -> Tensor:
        result = result_dtype(function, a, dtype=dtype)
        only(dtype=result.kind == "f" or compute not in (torch.mean, torch.nanmean))
        return cast(_reduced(compute, cast(a, result), axis, keepdims), result)


_accumulating(np.sum, torch.sum, np.ndarray.sum)
_accumulating(np.prod, _product, np.ndarray.prod)
_accumulating(np.mean, torch.mean, np.ndarray.mean)
_accumulating(np.nansum, torch.nansum)
_accumulating(np.nanmean, torch.nanmean)


def _selecting(compute: Callable[..., Tensor], *functions: Any) -> None:
    @translates(*functions)
    def reduce(ops: Operators, a: Tensor, axis: Axis = None, *, keepdims: bool = False, initial: Any = None) -> Tensor:
        if initial is None:
            return _reduced(compute, a, axis, keepdims)
        rows = _gathered(a, axis)
        rows = torch.cat([rows, tensor(ops, initial, dtype_of(a)).expand([*rows.shape[:-1], 1])], -1)
        return _restored(compute(rows, -1), a, axis, keepdims)


_selecting(torch.amax, np.max, np.amax, np.ndarray.max)
_selecting(torch.amin, np.min, np.amin, np.ndarray.min)


def _on_flags(compute: Callable[..., Tensor], *functions: Any) -> None:
    @translates(*functions)
    def reduce(ops: Operators, a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return _reduced(compute, a.bool(), axis, keepdims)


_on_flags(torch.any, np.any, np.ndarray.any)
_on_flags(torch.all, np.all, np.ndarray.all)
_on_flags(torch.sum, np.count_nonzero)


def _locating(compute: Callable[..., Tensor], *functions: Any) -> None:
    @translates(*functions)
    def locate(ops: Operators, a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        return _restored(compute(*along(a.byte() if a.dtype == torch.bool else a, axis)), a, axis, keepdims)


_locating(torch.argmax, np.argmax, np.ndarray.argmax)
_locating(torch.argmin, np.argmin, np.ndarray.argmin)


@translates(np.ptp)
def extent(ops: Operators, a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return _reduced(torch.amax, a, axis, keepdims) - _reduced(torch.amin, a, axis, keepdims)


@translates(np.var, np.ndarray.var)
def variance(
    ops: Operators, a: Tensor, axis: Axis = None, dtype: DType = None, *, ddof: Int = 0, keepdims: bool = False
) -> Tensor:
    a = floating(cast(a, dtype))
    squares = (a - _reduced(torch.mean, a, axis, True)).abs().square()
    count = math.prod(a.shape[each_axis] for each_axis in axes_of(a, axis))
    return _reduced(torch.sum, squares, axis, keepdims) / larger(ops, count - ddof, 0)


@translates(np.std, np.ndarray.std)
def deviation(
    ops: Operators, a: Tensor, axis: Axis = None, dtype: DType = None, *, ddof: Int = 0, keepdims: bool = False
) -> Tensor:
    return variance(ops, a, axis, dtype, ddof=ddof, keepdims=keepdims).sqrt()


@translates(np.average)
def average(ops: Operators, a: Tensor, axis: Axis = None, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        return _reduced(torch.mean, floating(a), axis, False)
    result = result_dtype(lambda x, w: np.average(x.ravel(), weights=w.ravel()), a, weights)
    if weights.ndim != a.ndim:
        only(weights=weights.ndim == 1 and isinstance(axis, int))
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))]
    a, weights = cast(a, result), cast(weights, result).expand(a.shape)
    total = _reduced(torch.sum, weights, axis, False)
    require(ops, (total != 0).all().item(), "the weights add up to 0")
    return _reduced(torch.sum, a * weights, axis, False) / total


def _ranked(a: Tensor, axis: Axis) -> Tensor:
    """Sorted along a new first axis. A row that has a NaN is all NaN."""
    rows = _gathered(a, axis).sort(-1).values.movedim(-1, 0)
    return torch.where(rows[-1] != rows[-1], rows[-1], rows)


@translates(np.median)
def median(ops: Operators, a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    rows = _ranked(floating(a), axis)
    low, high = rows[(rows.shape[0] - 1) // 2], rows[rows.shape[0] // 2]
    return _restored(torch.where(low == high, low, (low + high) / 2), a, axis, keepdims)


def _quantiles(function: Any, whole: int) -> None:
    @translates(function)
    def quantile(ops: Operators, a: Tensor, q: Operand, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
        rows, shares = _ranked(cast(a, result_dtype(function, a, q)), axis), tensor(ops, q, np.float64) / whole
        require(ops, ((shares >= 0) & (shares <= 1)).all().item(), f"q must be between 0 and {whole}")
        places = shares * (rows.shape[0] - 1)
        below = places.floor().long()[None]
        low, high = rows[below][0], rows[(below + 1).clamp(max=rows.shape[0] - 1)][0]
        weights = places.frac().to(rows.dtype)[(..., *[None] * (rows.ndim - 1))]
        gap = high - low  # numpy goes from the nearer end, which shows where the other is infinite
        return _restored(torch.where(weights < 0.5, low + gap * weights, high - gap * (1 - weights)), a, axis, keepdims)


_quantiles(np.quantile, 1)
_quantiles(np.percentile, 100)


def _scanning(function: Any, method: Any, compute: Callable[..., Tensor]) -> None:
    @translates(function, method)
    def scan(ops: Operators, a: Tensor, axis: Axis = None, dtype: DType = None) -> Tensor:
        result = result_dtype(function, a, dtype=dtype)
        return cast(compute(*along(cast(a, result), axis)), result)


_scanning(np.cumsum, np.ndarray.cumsum, torch.cumsum)
_scanning(np.cumprod, np.ndarray.cumprod, torch.cumprod)

_REDUCTIONS = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min, np.logical_and: np.all,
    np.logical_or: np.any,
}  # fmt: skip


@translates(np.ufunc.reduce)
def reduce_by(ops: Operators, ufunc: Any, array: Any, axis: Any = 0, **options: Any) -> Tensor:
    only(ufunc=ufunc in _REDUCTIONS)
    return TRANSLATIONS[_REDUCTIONS[ufunc]](ops, (array, axis), options)


@translates(np.ufunc.accumulate)
def accumulate_by(ops: Operators, ufunc: Any, array: Tensor, axis: Axis = 0) -> Tensor:
    if ufunc in (np.maximum, np.minimum):
        return (array.cummax(axis) if ufunc is np.maximum else array.cummin(axis)).values
    only(ufunc=ufunc in (np.add, np.multiply))
    return TRANSLATIONS[np.cumsum if ufunc is np.add else np.cumprod](ops, (array, axis), {})


@translates(np.diff)
def difference(
    ops: Operators, a: Tensor, n: Axis = 1, axis: Axis = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    (axis,) = axes_of(a, axis)
    if n and (prepend is not None or append is not None):
        edge = [*a.shape[:axis], 1, *a.shape[axis + 1 :]]
        parts = [x if x.ndim else x.expand(edge) for x in (prepend, a, append) if x is not None]
        a = torch.cat(promoted(ops, *parts), axis)
    for _ in range(n):
        later, earlier = on_axis(a, axis, slice(1, None)), on_axis(a, axis, slice(-1))
        a = call(ops, np.not_equal if a.dtype == torch.bool else np.subtract, later, earlier)
    return a


@translates(np.trace, np.ndarray.trace)
def trace_of(ops: Operators, a: Tensor, offset: Axis = 0, axis1: Axis = 0, axis2: Axis = 1) -> Tensor:
    return TRANSLATIONS[np.sum](ops, (a.diagonal(offset, axis1, axis2), -1), {})
