"""New arrays."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Axis,
    DType,
    Int,
    Operand,
    Shape,
    cast,
    dtype_of,
    integer,
    is_scalar,
    larger,
    number,
    only,
    promoted,
    require,
    result_dtype,
    tensor,
    torch_dtype,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import translates
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import apply, kind_of
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


@translates(np.asarray, np.asanyarray, keeps_arrays=True)
def as_array(ops: Operators, a: Any, dtype: DType = None) -> Tensor:
    return tensor(ops, a, dtype)


@translates(np.array, keeps_arrays=True)
def array(ops: Operators, object: Any, dtype: DType = None, *, copy: bool = True, ndmin: int = 0) -> Tensor:
    x = tensor(ops, object, dtype)
    return (x.clone() if copy else x)[(None,) * (ndmin - x.ndim)]


@translates(np.ascontiguousarray)
def contiguous(ops: Operators, a: Any, dtype: DType = None) -> Tensor:
    return array(ops, a, dtype, copy=False, ndmin=1).contiguous()


@translates(np.copy, keeps_arrays=True)
def copy(ops: Operators, a: Tensor, order: str = "K") -> Tensor:
    only(order=order in "CK")
    return a.clone(memory_format=torch.contiguous_format if order == "C" else torch.preserve_format)


translates(np.ndarray.copy, keeps_arrays=True)(partial(copy, order="C"))


@translates(np.ndarray.astype, keeps_arrays=True)
def astype(ops: Operators, a: Tensor, dtype: DType, *, copy: bool = True) -> Tensor:
    return a.to(torch_dtype(dtype), copy=copy)


def _scalar_type(kind: type) -> None:
    @translates(kind)
    def convert(ops: Operators, value: Any, /) -> Tensor:
        return tensor(ops, value, kind)


for _kind in (np.bool_, np.uint8, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64):
    _scalar_type(_kind)


@translates(np.full, keeps_arrays=True)
def full(ops: Operators, shape: Shape, fill_value: Any, dtype: DType = None) -> Tensor:
    for dim in shape:
        require(ops, dim >= 0, "negative dimensions are not allowed")
    return tensor(ops, fill_value, dtype).expand(shape).clone(memory_format=torch.contiguous_format)


@translates(np.full_like, keeps_arrays=True)
def full_like(ops: Operators, a: Tensor, fill_value: Any, dtype: DType = None, *, shape: Shape | None = None) -> Tensor:
    dtype = dtype_of(a) if dtype is None else dtype
    if shape is not None:
        return full(ops, shape, fill_value, dtype)
    # It is laid out as `a` is, which decides whether a later `ravel` or `reshape` gives a view.
    return torch.zeros_like(a, dtype=torch_dtype(dtype)).copy_(tensor(ops, fill_value, dtype))


def _filled(plain: Any, like: Any, fill: float) -> None:
    @translates(plain, keeps_arrays=True)
    def filled(ops: Operators, shape: Shape, dtype: DType = None) -> Tensor:
        return full(ops, shape, fill, dtype)

    @translates(like, keeps_arrays=True)
    def filled_like(ops: Operators, a: Tensor, dtype: DType = None, *, shape: Shape | None = None) -> Tensor:
        return full_like(ops, a, fill, dtype, shape=shape)


_filled(np.zeros, np.zeros_like, 0.0)
_filled(np.empty, np.empty_like, 0.0)
_filled(np.ones, np.ones_like, 1.0)


@translates(np.arange)
def arange(ops: Operators, start: Any = 0, stop: Any = None, step: Any = None, dtype: DType = None) -> Tensor:
    """Numpy's step is the distance between the first two entries, after those are rounded to the result's type."""
    start, stop = (0, start) if stop is None else (start, stop)
    first, last, gap = (number(ops, x) for x in (start, stop, 1 if step is None else step))
    require(ops, gap != 0, "arange cannot take a step of 0")
    if is_real := float in map(kind_of, (first, last, gap)):
        count = apply(ops.trace, "ceil", (last - first) / gap)
    else:
        count = -((first - last) // gap)
    places = torch.arange(larger(ops, count, 0))
    dtype = np.dtype(np.float64 if is_real else np.int64) if dtype is None else dtype
    origin, second = (cast(tensor(ops, x), dtype) for x in (first, first + gap))
    return cast(places, dtype) * (second - origin) + origin


@translates(np.linspace)
def linspace(
    ops: Operators,
    start: Operand,
    stop: Operand,
    num: Int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
) -> Tensor:
    """In numpy's order of operations, since the result is often truncated to make indices."""
    only(retstep=not retstep)
    require(ops, num >= 0, "the number of samples must not be negative")
    exact = result_dtype(np.linspace, start, stop)
    first, last = torch.broadcast_tensors(tensor(ops, start, exact), tensor(ops, stop, exact))
    places = torch.arange(num)[(..., *[None] * first.ndim)]
    steps = larger(ops, num - 1 if endpoint else num, 1)
    values = cast(places, exact) * ((last - first) / steps) + first
    values = torch.where(places == steps, last, values) if endpoint else values
    return cast(values.floor() if dtype is not None and dtype.kind in "iu" else values, dtype)


@translates(np.logspace)
def logspace(
    ops: Operators,
    start: Operand,
    stop: Operand,
    num: Int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: DType = None,
) -> Tensor:
    only(base=is_scalar(base))
    return cast(torch.pow(*promoted(ops, base, linspace(ops, start, stop, num, endpoint))), dtype)


def _diagonals(rows: Int, columns: Int | None) -> Tensor:
    """For each entry of a matrix, how far above the main diagonal it lies."""
    return torch.arange(rows if columns is None else columns) - torch.arange(rows)[:, None]


@translates(np.eye)
def eye(ops: Operators, N: Int, M: Int | None = None, k: Int = 0, dtype: DType = None) -> Tensor:
    return cast(_diagonals(N, M) == k, np.dtype(dtype))


@translates(np.identity)
def identity(ops: Operators, n: Int, dtype: DType = None) -> Tensor:
    return eye(ops, n, dtype=dtype)


@translates(np.tri)
def tri(ops: Operators, N: Int, M: Int | None = None, k: Int = 0, dtype: DType = None) -> Tensor:
    return cast(_diagonals(N, M) <= k, np.dtype(dtype))


def _triangle(function: Any, indices: Any, keeps: Any) -> None:
    @translates(function)
    def part(ops: Operators, m: Tensor, k: Int = 0) -> Tensor:
        only(m=m.ndim > 0)
        return torch.where(keeps(_diagonals(m.shape[-2:][0], m.shape[-1]), k), m, m.new_zeros(()))

    @translates(indices)
    def places(ops: Operators, n: Int, k: Int = 0, m: Int | None = None) -> tuple[Tensor, ...]:
        return keeps(_diagonals(n, m), k).nonzero().unbind(1)


_triangle(np.tril, np.tril_indices, torch.le)
_triangle(np.triu, np.triu_indices, torch.ge)


@translates(np.diag)
def diag(ops: Operators, v: Tensor, k: Axis = 0) -> Tensor:
    return v.diagonal(k) if v.ndim == 2 else v.diag(k)


@translates(np.meshgrid)
def meshgrid(ops: Operators, *xi: Tensor, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    only(indexing=indexing in ("xy", "ij"))
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = [x.reshape([-1 if axis == own else 1 for axis in range(len(xi))]) for x, own in zip(xi, axes)]
    grids = grids if sparse else torch.broadcast_tensors(*grids)
    container: Any = type(np.meshgrid())  # a list before numpy 2
    return container(x.clone(memory_format=torch.contiguous_format) if copy else x for x in grids)


@translates(np.indices)
def indices(ops: Operators, dimensions: Shape, dtype: DType = None) -> Tensor:
    return cast(torch.stack(meshgrid(ops, *map(torch.arange, dimensions), indexing="ij")), dtype)


@translates(type(np.mgrid).__getitem__)
def grid(ops: Operators, kind: Any, key: Any) -> Any:
    """`np.mgrid[...]` and `np.ogrid[...]`, of slices with integer bounds."""

    def positions(part: Any) -> Tensor:
        only(key=isinstance(part, slice))
        start, step = (default if x is None else x for x, default in ((part.start, 0), (part.step, 1)))
        return arange(ops, *(integer(ops, x) for x in (start, part.stop, step)))

    if not isinstance(key, tuple):
        return positions(key)
    grids = meshgrid(ops, *map(positions, key), sparse=kind.sparse, indexing="ij")
    return grids if kind.sparse else torch.stack(grids)


def _window(function: Any, *weights: float) -> None:
    """A sum of cosines, whose `weights` begin with that of the constant term."""

    @translates(function)
    def window(ops: Operators, M: Int) -> Tensor:
        phase = (2 * torch.arange(larger(ops, M, 0)) + 1 - M).double() * math.pi / larger(ops, M - 1, 1)
        return sum(weight * (order * phase).cos() for order, weight in enumerate(weights))  # type: ignore[return-value]


_window(np.hanning, 0.5, 0.5)
_window(np.hamming, 0.54, 0.46)
_window(np.blackman, 0.42, 0.5, 0.08)


@translates(np.fft.fftfreq)
def frequencies(ops: Operators, n: Int, d: Any = 1.0) -> Tensor:
    places = torch.arange(n)
    return torch.where(places < (n + 1) // 2, places, places - n).double() * (1.0 / (n * number(ops, d)))


@translates(np.fft.rfftfreq)
def real_frequencies(ops: Operators, n: Int, d: Any = 1.0) -> Tensor:
    return torch.arange(n // 2 + 1).double() * (1.0 / (n * number(ops, d)))
