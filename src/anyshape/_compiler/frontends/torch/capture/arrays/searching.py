"""Sorting, searching and counting. Equal values keep their order, which numpy's default sort leaves open."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    Int,
    along,
    dtype_of,
    only,
    promoted,
    require,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.lowering import as_cond


@translates(np.sort)
def sort(ops: Operators, a: Tensor, axis: Axis = -1, kind: str | None = None, *, stable: Any = None) -> Tensor:
    a, axis = along(a, axis)
    return a.sort(axis).values


@translates(np.ndarray.sort, writes=True)
def sort_in_place(ops: Operators, a: Tensor, axis: Axis = -1, kind: str | None = None) -> None:
    a.copy_(sort(ops, a, axis))


@translates(np.argsort, np.ndarray.argsort)
def sort_order(ops: Operators, a: Tensor, axis: Axis = -1, kind: str | None = None, *, stable: Any = None) -> Tensor:
    a, axis = along(a, axis)
    return a.argsort(dim=axis, stable=True)


def _refuse_nan(ops: Operators, x: Tensor, name: str) -> None:
    """For a function in which torch and numpy treat NaN differently."""
    if x.is_floating_point():
        ops.trace.b.restrict(~as_cond(unwrap(x.isnan().any().item())), f"numpy's {name} is not compiled for NaN")


@translates(np.unique)
def unique(
    ops: Operators,
    ar: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
) -> Any:
    _refuse_nan(ops, ar, "unique")
    flat, dim = along(ar, axis)
    values, inverse, counts = flat.unique(return_inverse=True, return_counts=True, dim=None if axis is None else dim)
    results = [values]
    if return_index:
        places = torch.arange(flat.shape[dim])
        results.append(torch.zeros_like(counts).scatter_reduce(0, inverse, places, "amin", include_self=False))
    if return_inverse:
        keeps_shape = axis is None and np.unique([[0]], return_inverse=True)[1].ndim == 2  # since numpy 2
        results.append(inverse.reshape(ar.shape) if keeps_shape else inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else values


@translates(np.searchsorted, np.ndarray.searchsorted)
def search_sorted(ops: Operators, a: Tensor, v: Tensor, side: str = "left") -> Tensor:
    a, v = promoted(ops, a, v)
    _refuse_nan(ops, a, "searchsorted")
    places = torch.searchsorted(a, v.reshape(-1), side=side).reshape(v.shape)
    return places.masked_fill(v != v, a.shape[0])


@translates(np.digitize)
def digitize(ops: Operators, x: Tensor, bins: Tensor, right: bool = False) -> Tensor:
    side = "left" if right else "right"
    if (bins[1:] >= bins[:-1]).all():
        return search_sorted(ops, bins, x, side)
    require(ops, (bins[1:] <= bins[:-1]).all().item(), "bins must be monotonically increasing or decreasing")
    return bins.shape[0] - search_sorted(ops, bins.flip(0), x, side)


@translates(np.interp)
def interpolate(
    ops: Operators, x: Tensor, xp: Tensor, fp: Tensor, left: Tensor | None = None, right: Tensor | None = None
) -> Tensor:
    only(fp=not fp.is_complex())
    require(ops, xp.shape[0] == fp.shape[0], "fp and xp are not of the same length")
    shape, x, xp, fp = x.shape, x.double().reshape(-1), xp.double(), fp.double()
    above = search_sorted(ops, xp, x, "right")
    low, high = (above - 1).clamp(min=0), above.clamp(max=xp.shape[0] - 1)
    between = (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low]) + fp[low]
    values = torch.where((x == xp[low]) | (fp[low] == fp[high]), fp[low], between)
    values = torch.where(x < xp[0], fp[0] if left is None else left.double(), values)
    values = torch.where(x > xp[-1], fp[-1] if right is None else right.double(), values)
    return torch.where(x != x, x, values).reshape(shape)


@translates(np.bincount)
def bincount(ops: Operators, x: Tensor, weights: Tensor | None = None, minlength: Int = 0) -> Tensor:
    only(x=dtype_of(x).kind in "biu")
    return ops.call(torch.bincount, (x.long(), None if weights is None else weights.double(), minlength), {})


@translates(np.isin, keeps_arrays=True)
def is_in(ops: Operators, element: Tensor, test_elements: Tensor, *, invert: bool = False) -> Tensor:
    element, candidates = promoted(ops, element, test_elements)
    return torch.isin(element, candidates, invert=invert)
