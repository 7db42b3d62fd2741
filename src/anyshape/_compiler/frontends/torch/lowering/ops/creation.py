"""New tensors. Those that PyTorch leaves uninitialised hold zeros."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Ints,
    Number,
    OptionalDType,
    dtype_of,
    number,
    size_of,
    sizes_of,
    spread_out,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.scalars import as_real, as_size
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import (
    Scalar,
    TorchValue,
    Unsupported,
    as_tensor,
    graph_dtype,
    result_type,
)
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.sizes import Real, ceil_div, eq, maximum, real_compare, select, to_int


@lowers("full")
def full(cx: Context, size: Ints, fill_value: Number, *, dtype: OptionalDType = None) -> TorchValue:
    if dtype is None and isinstance(fill_value, TorchValue):
        kind = "c" if fill_value.dtype.is_complex else fill_value.value.dtype.numpy.kind
        dtype = result_type({"c": 0j, "f": 0.0, "b": False}.get(kind, 0))  # type: ignore[arg-type]
    return cx.full(sizes_of(size), fill_value, dtype and dtype_of(dtype))


@lowers("full_like")
def full_like(cx: Context, input: TorchValue, fill_value: Number, *, dtype: OptionalDType = None) -> TorchValue:
    return cx.full(input.shape, fill_value, dtype_of(dtype, input.dtype))


@lowers("new_full")
def new_full(
    cx: Context, input: TorchValue, size: Ints, fill_value: Number, *, dtype: OptionalDType = None
) -> TorchValue:
    return cx.full(sizes_of(size), fill_value, dtype_of(dtype, input.dtype))


def _filled(name: str, fill: int) -> None:
    @lowers(name)
    def plain(cx: Context, *dims: Ints, size: Ints | None = None, dtype: OptionalDType = None) -> TorchValue:
        return full(cx, spread_out(dims, size), fill, dtype=dtype_of(dtype))

    @lowers(f"new_{name}")
    def new(
        cx: Context, input: TorchValue, *dims: Ints, size: Ints | None = None, dtype: OptionalDType = None
    ) -> TorchValue:
        return new_full(cx, input, spread_out(dims, size), fill, dtype=dtype)

    lowers(f"{name}_like")(lambda cx, input, *, dtype=None: full_like(cx, input, fill, dtype=dtype))


_filled("zeros", 0)
_filled("ones", 1)
_filled("empty", 0)
lowers("empty_strided")(lambda cx, size, stride, *, dtype=None: full(cx, size, 0, dtype=dtype_of(dtype)))
lowers("empty_permuted")(lambda cx, size, physical_layout, *, dtype=None: full(cx, size, 0, dtype=dtype_of(dtype)))
lowers("new_empty_strided")(lambda cx, input, size, stride, *, dtype=None: new_full(cx, input, size, 0, dtype=dtype))
lowers("scalar_tensor")(lambda cx, s, *, dtype=None: as_tensor(cx.b, s, dtype_of(dtype)))


def _leaves(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _leaves(item)] if isinstance(data, list | tuple | range) else [data]


def common_type(cx: Context, data: Any) -> OptionalDType:
    """That of nested lists of numbers and tensors, unless they are empty."""
    types = {leaf.dtype if isinstance(leaf, TorchValue) else result_type(leaf) for leaf in _leaves(data)}
    return result_type(*(as_tensor(cx.b, 0, each) for each in types)) if types else None


@lowers("tensor")
def tensor(cx: Context, data: Any, dtype: OptionalDType = None) -> TorchValue:
    if isinstance(data, np.ndarray):
        data = cx.tensor(cx.b.constant(data.copy()))
    if isinstance(data, TorchValue):
        return data.to(dtype and dtype_of(dtype))
    chosen = dtype_of(dtype, common_type(cx, data))
    if all(isinstance(leaf, int | float) for leaf in _leaves(data)):
        return cx.tensor(cx.b.constant(data, graph_dtype(chosen)), chosen)
    if not isinstance(data, list | tuple):
        return as_tensor(cx.b, data, chosen)
    rows = [item.to(chosen).reshape() if isinstance(item, TorchValue) else tensor(cx, item, chosen) for item in data]
    return cx.tensor(cx.b.concat([row.unsqueeze(0).value for row in rows], 0), chosen)


def _shares_unless_made(data: Any, dtype: OptionalDType = None, device: Any = None) -> Any:
    return "view" if isinstance(data, TorchValue) and dtype in (None, data.dtype) else "never"


lowers("as_tensor", _shares_unless_made)(lambda cx, data, dtype=None, device=None: tensor(cx, data, dtype))
lowers("new_tensor")(lambda cx, input, data, dtype=None: tensor(cx, data, dtype or input.dtype))


@lowers("arange")
def arange(
    cx: Context,
    start: Number | None = None,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: OptionalDType = None,
) -> TorchValue:
    if end is None:
        start, end = None, start
    assert end is not None
    first, last, stride = number(0 if start is None else start), number(end), number(step)
    is_real = any(isinstance(x, float | Real) for x in (first, last, stride))
    dtype = dtype_of(dtype, None if is_real else torch.int64)
    if is_real and dtype == torch.int64:
        first, last, stride, is_real = *(to_int(as_real(x)) for x in (first, last, stride)), False
    if is_real:
        steps = (as_real(last) - as_real(first)) / as_real(stride)
        cx.b.require(
            real_compare("le", 0, steps) & real_compare("lt", steps, 2.0**63),
            "arange's step does not lead from its start to its end",
        )
        places = cx.iota(maximum(to_int(steps, "ceil"), 0))
        if dtype.is_floating_point:
            return (places.to(torch.float64) * stride + first).to(dtype)
        return _progression(places, to_int(as_real(first)), to_int(as_real(stride))).to(dtype)
    span, gap = as_size(last) - as_size(first), as_size(stride)
    message = ("arange cannot go from ", as_size(first), " to ", as_size(last), " in steps of ", gap)
    cx.b.require(((gap > 0) & (span >= 0)) | ((gap < 0) & (span <= 0)), *message)
    count = cx.b.facts.simplify(maximum(select(gap > 0, ceil_div(span, gap), ceil_div(-span, -gap)), 0))
    return _progression(cx.iota(count), first, stride).to(dtype)


def _progression(steps: TorchValue, first: Scalar, stride: Scalar) -> TorchValue:
    steps = steps if stride == 1 else steps * stride
    return steps if first == 0 else steps + first


@lowers("prims.iota")
def iota(cx: Context, length: Int, *, start: int, step: int, dtype: torch.dtype) -> TorchValue:
    return _progression(cx.iota(size_of(length)), start, step).to(dtype)


def _evenly_spaced(cx: Context, start: Number, end: Number, steps: Int) -> TorchValue:
    """Counted from the nearer end, so that both ends are exact."""
    count = size_of(steps)
    cx.b.require(count >= 0, "linspace cannot take ", count, " steps")
    first, last = (as_tensor(cx.b, x, torch.float64) for x in (start, end))
    gap, place = (last - first) / maximum(count - 1, 1), cx.iota(count)
    return (place < maximum(count // 2, 1)).choose(
        first + gap * place.to(first.dtype), last - gap * (count - 1 - place).to(first.dtype)
    )


@lowers("linspace")
def linspace(cx: Context, start: Number, end: Number, steps: Int, *, dtype: OptionalDType = None) -> TorchValue:
    if not dtype_of(dtype).is_floating_point:
        start, end = (as_tensor(cx.b, x, dtype) for x in (start, end))
    return _evenly_spaced(cx, start, end, steps).to(dtype_of(dtype))


@lowers("logspace")
def logspace(
    cx: Context, start: Number, end: Number, steps: Int, base: float = 10, *, dtype: OptionalDType = None
) -> TorchValue:
    if not dtype_of(dtype).is_floating_point:
        raise Unsupported(f"logspace of {dtype}")
    exponents = _evenly_spaced(cx, start, end, steps)
    return exponents.apply("pow", base, exponents).to(dtype_of(dtype))


@lowers("eye")
def eye(cx: Context, n: Int, m: Int | None = None, *, dtype: OptionalDType = None) -> TorchValue:
    rows, columns = size_of(n), size_of(n if m is None else m)
    cx.b.require((rows >= 0) & (columns >= 0), "a matrix cannot be ", rows, " by ", columns)
    return cx.iota(rows, 0, 2).eq(cx.iota(columns)).to(dtype_of(dtype))


def _triangle_indices(name: str, upper: bool) -> None:
    @lowers(name)
    def indices(cx: Context, row: Int, col: Int, offset: Int = 0, *, dtype: OptionalDType = None) -> TorchValue:
        mask = recipes.triangle(cx.b, cx.full(sizes_of([row, col]), True).value, size_of(offset), upper=upper)
        return cx.tensor(cx.b.concat([cx.b.unsqueeze(x, 0) for x in recipes.coordinates(cx.b, mask)], 0)).to(dtype)


_triangle_indices("tril_indices", upper=False)
_triangle_indices("triu_indices", upper=True)


@lowers("one_hot")
def one_hot(cx: Context, input: TorchValue, num_classes: Int = -1) -> TorchValue:
    classes = size_of(num_classes)
    if classes == -1:
        cx.b.require(input.elements > 0, "one_hot cannot tell the number of classes from an empty tensor")
        classes = maximum(size_of(input.reduce("max", *range(input.rank))) + 1, 0)
    labels = cx.tensor(cx.b.checked_index(input.value, classes, wrap=False, what="class"))
    return labels.unsqueeze(-1).eq(cx.iota(classes)).to(torch.int64)


def _window(cx: Context, length: Int, periodic: bool, shape: Any, dtype: OptionalDType) -> TorchValue:
    """`shape` maps the position in the period, from 0 to 1, to the window's height."""
    count = size_of(length)
    cx.b.require(count >= 0, "a window cannot have a length of ", count)
    heights = shape(cx.iota(count).to(torch.float64) / (count if periodic else count - 1))
    return heights.apply("where", eq(count, 1), 1, heights).to(dtype_of(dtype))


def _cosine(phase: TorchValue) -> TorchValue:
    return (phase * (2 * math.pi)).map("cos")


@lowers("hamming_window")
def hamming_window(
    cx: Context,
    window_length: Int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: OptionalDType = None,
) -> TorchValue:
    return _window(cx, window_length, periodic, lambda t: alpha - _cosine(t) * beta, dtype)


@lowers("hann_window")
def hann_window(cx: Context, window_length: Int, periodic: bool = True, *, dtype: OptionalDType = None) -> TorchValue:
    return hamming_window(cx, window_length, periodic, 0.5, 0.5, dtype=dtype)


@lowers("blackman_window")
def blackman_window(
    cx: Context, window_length: Int, periodic: bool = True, *, dtype: OptionalDType = None
) -> TorchValue:
    return _window(cx, window_length, periodic, lambda t: 0.42 - _cosine(t) * 0.5 + _cosine(t * 2) * 0.08, dtype)


@lowers("bartlett_window")
def bartlett_window(
    cx: Context, window_length: Int, periodic: bool = True, *, dtype: OptionalDType = None
) -> TorchValue:
    return _window(cx, window_length, periodic, lambda t: 1 - abs(t * 2 - 1), dtype)


@lowers("Tensor.new")
def new(cx: Context, input: TorchValue, *args: Any) -> TorchValue:
    """Takes sizes, or a list of entries. A tuple would be either, as it is a `torch.Size` or not."""
    if any(isinstance(arg, tuple | TorchValue) for arg in args):
        raise Unsupported("new() of a tuple or a tensor; write new_empty() or new_tensor()")
    return (
        tensor(cx, args[0], input.dtype) if args and isinstance(args[0], list) else new_full(cx, input, args or [0], 0)
    )
