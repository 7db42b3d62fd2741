"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Ints,
    Number,
    OptionalDType,
    along,
    as_list,
    axes_of,
    axis_of,
    flat,
    sizes_of,
    spread_out,
    with_a_dim,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import either_extreme, power
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_nan
from anyshape._compiler.frontends.torch.lowering.scalars import as_real
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, TorchValue, Unsupported
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import eq, maximum, minimum, product, real, real_function


def _accumulated(x: TorchValue, dtype: OptionalDType, combine: Callable[[TorchValue], TorchValue]) -> TorchValue:
    """Integers add up in 64 bits, unless asked otherwise."""
    x = x.to(dtype or (None if x.dtype.is_floating_point else torch.int64))
    return combine(x.to(torch.int64)).to(x.dtype) if x.dtype == torch.bool else combine(x)


@lowers("sum")
def total(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    return _accumulated(input, dtype, lambda x: x.sum(*axes_of(x, dim), keep=keepdim))


@lowers("prod")
def prod(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    return _accumulated(input, dtype, lambda x: x.reduce("mul", *axes_of(x, dim), keep=keepdim))


@lowers("mean")
def mean(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    return input.to(dtype).floating().mean(*axes_of(input, dim), keep=keepdim)


@lowers("nansum")
def nansum(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    return total(cx, is_nan(input).choose(input.full(0), input), dim, keepdim, dtype=dtype)


@lowers("nanmean")
def nanmean(
    cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False, *, dtype: OptionalDType = None
) -> TorchValue:
    sums = nansum(cx, input, dim, keepdim, dtype=dtype)
    return sums / total(cx, ~is_nan(input), dim, keepdim).to(sums.dtype)


lowers("count_nonzero")(lambda cx, input, dim=None: total(cx, input.to(torch.bool), dim))


@lowers("sum_to_size")
def sum_to_size(cx: Context, input: TorchValue, *dims: Ints, size: Ints | None = None) -> TorchValue:
    target = sizes_of(spread_out(dims, size))
    x = total(cx, input, list(range(input.rank - len(target)))) if input.rank > len(target) or not target else input
    summed = [
        axis for axis, (dim, wanted) in enumerate(zip(x.shape, target)) if dim != wanted and cx.decide(eq(wanted, 1))
    ]
    return x.like(cx.b.conform((total(cx, x, summed, True) if summed else x).value, target, "sum_to_size"))


def _truth(name: str, combiner: ops.Combiner) -> None:
    @lowers(name)
    def lowering(cx: Context, input: TorchValue, dim: Dims = None, keepdim: bool = False) -> TorchValue:
        axes = axes_of(input, dim) if dim is None or as_list(dim) else []
        result = input.to(torch.bool).reduce(combiner, *axes, keep=keepdim)
        return result.to(torch.uint8) if input.dtype == torch.uint8 else result


_truth("all _is_all_true", "min")
_truth("any _is_any_true", "max")


def extreme(cx: Context, combiner: ops.Combiner, x: TorchValue, dim: Dims, keepdim: bool) -> TorchValue:
    axes = axes_of(x, dim)
    for axis in axes:
        cx.b.require(x.shape[axis] >= 1, f"cannot take the {combiner} over dim {axis}, which has size 0")
    return x.reduce(combiner, *axes, keep=keepdim)


def _arg_extreme(cx: Context, combiner: ops.Combiner, x: TorchValue, dim: int | None, keepdim: bool) -> TorchValue:
    if dim is None or not x.rank:
        return _arg_extreme(cx, combiner, flat(x), 0, False).reshape(*[1] * (x.rank if keepdim else 0))
    found = cx.tensor(recipes.arg_extreme(cx.b, x.value, axis_of(x, dim), largest=combiner == "max"))
    return found if keepdim else found.squeeze(dim)


def _extremes(combiner: ops.Combiner) -> None:
    lowers(f"a{combiner}")(lambda cx, input, dim=(), keepdim=False: extreme(cx, combiner, input, dim, keepdim))
    lowers(f"arg{combiner}")(lambda cx, input, dim=None, keepdim=False: _arg_extreme(cx, combiner, input, dim, keepdim))

    @lowers(combiner)
    def either(
        cx: Context,
        input: TorchValue,
        dim: TorchValue | int | None = None,
        keepdim: bool = False,
        *,
        other: TorchValue | None = None,
    ) -> Any:
        if isinstance(dim, TorchValue):
            return either_extreme(combiner, input, dim)
        if other is not None:
            return either_extreme(combiner, input, other)
        best = extreme(cx, combiner, input, dim, keepdim)
        if dim is None:
            return best
        x, axis = with_a_dim(input), axis_of(input, dim)
        places = _arg_extreme(cx, combiner, x, axis, True)
        return best.with_derivative(lambda: x.gather_along(axis, places)), places.reshape(*best.shape)

    @lowers(f"cum{combiner}")
    def running(cx: Context, input: TorchValue, dim: int) -> tuple[TorchValue, TorchValue]:
        x, axis = with_a_dim(input), axis_of(input, dim)
        best = x.scan(combiner, axis)
        places = (x.eq(best) | is_nan(x)).choose(cx.iota(x.shape[axis], axis, x.rank), 0).scan("max", axis)
        return best.reshape(*input.shape), places.reshape(*input.shape)


_extremes("max")
_extremes("min")


@lowers("aminmax")
def min_and_max(
    cx: Context, input: TorchValue, *, dim: Dims = None, keepdim: bool = False
) -> tuple[TorchValue, TorchValue]:
    return extreme(cx, "min", input, dim, keepdim), extreme(cx, "max", input, dim, keepdim)


@lowers("logsumexp special_logsumexp")
def log_sum_exp(cx: Context, input: TorchValue, dim: Dims, keepdim: bool = False) -> TorchValue:
    x = input.floating()
    return x.like(recipes.log_sum_exp(cx.b, x.value, axes_of(x, dim), keep=keepdim))


@lowers("var_mean")
def variance_and_mean(
    cx: Context,
    input: TorchValue,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Scalar | None = None,
) -> tuple[TorchValue, TorchValue]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    axes = axes_of(input, dim)
    lost = as_real(int(unbiased is not False) if correction is None else correction)
    freedom = real_function("max", real(product(input.shape[axis] for axis in axes)) - lost, 0)
    centre = input.mean(*axes, keep=True)
    return (input - centre).square().sum(*axes, keep=keepdim) / freedom, centre if keepdim else centre.squeeze(*axes)


def _root(x: TorchValue, root: Callable[[TorchValue], TorchValue]) -> TorchValue:
    """With a slope of 0 at 0."""
    return root(x).with_derivative(lambda: x.eq(0).choose(0, root(x.eq(0).choose(1, x))))


def _from_variance(name: str, pick: Callable[[TorchValue, TorchValue], Any]) -> None:
    @lowers(name)
    def lowering(
        cx: Context,
        input: TorchValue,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: Scalar | None = None,
    ) -> Any:
        return pick(*variance_and_mean(cx, input, dim, unbiased, keepdim, correction=correction))


_from_variance("var", lambda variance, _: variance)
_from_variance("std", lambda variance, _: _root(variance, TorchValue.sqrt))
_from_variance("std_mean", lambda variance, centre: (_root(variance, TorchValue.sqrt), centre))


@lowers("linalg_vector_norm")
def vector_norm(
    cx: Context,
    input: TorchValue,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: OptionalDType = None,
) -> TorchValue:
    x, axes = input.to(dtype), axes_of(input, dim)
    if not isinstance(ord, int | float):
        raise Unsupported(f"a norm of order {ord}")
    if math.isinf(ord):
        return extreme(cx, "max" if ord > 0 else "min", abs(x), dim, keepdim)
    if ord == 0:
        return x.ne(0).to(x.dtype).sum(*axes, keep=keepdim)
    powers = power(cx, x, 2) if ord == 2 else _root(abs(x), lambda size: power(cx, size, ord))
    return _root(powers.sum(*axes, keep=keepdim), lambda total: power(cx, total, 1 / ord))


def _scan(name: str, combiner: ops.Combiner) -> None:
    @lowers(name)
    def lowering(cx: Context, input: TorchValue, dim: int, *, dtype: OptionalDType = None) -> TorchValue:
        return _accumulated(
            input, dtype, lambda x: along(x, dim, lambda v, axis: cx.b.emit(ops.Scan(combiner, axis), v))
        )


_scan("cumsum", "add")
_scan("cumprod", "mul")


def _neighbours(x: TorchValue, axis: int) -> tuple[TorchValue, TorchValue]:
    count = maximum(x.shape[axis] - 1, 0)
    return x.slice(axis, 0, count), x.slice(axis, minimum(x.shape[axis], 1), count)


@lowers("diff")
def difference(
    cx: Context,
    input: TorchValue,
    n: int = 1,
    dim: int = -1,
    prepend: TorchValue | None = None,
    append: TorchValue | None = None,
) -> TorchValue:
    x = cat(cx, [part for part in (prepend, input, append) if part is not None], dim) if n else input
    for _ in range(n):
        before, after = _neighbours(x, axis_of(x, dim))
        x = after.ne(before) if x.dtype == torch.bool else after - before
    return x


def _trapezoids(cx: Context, y: TorchValue, x: TorchValue | None, dx: Number, axis: int) -> TorchValue:
    if x is not None:
        x = x.along(axis, y.rank) if x.rank == 1 else x.reshape(*[1] * (y.rank - x.rank), *x.shape)
        dx = difference(cx, x, dim=axis)
    before, after = _neighbours(y, axis)
    return (before + after) * dx / 2


@lowers("trapezoid trapz")
def trapezoid(cx: Context, y: TorchValue, x: TorchValue | None = None, *, dx: Number = 1, dim: int = -1) -> TorchValue:
    return _trapezoids(cx, y, x, dx, axis_of(y, dim)).sum(dim)


@lowers("cumulative_trapezoid")
def cumulative_trapezoid(
    cx: Context, y: TorchValue, x: TorchValue | None = None, *, dx: Number = 1, dim: int = -1
) -> TorchValue:
    return _trapezoids(cx, y, x, dx, axis_of(y, dim)).scan("add", dim)
