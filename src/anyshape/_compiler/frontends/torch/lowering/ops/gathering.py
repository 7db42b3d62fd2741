"""Reading and writing entries by index tensors and masks, along one dim."""

from __future__ import annotations

from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Number,
    axis_of,
    flat,
    reject,
    size_of,
    sizes_of,
    with_a_dim,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.mutation import write_back
from anyshape._compiler.frontends.torch.lowering.ops import views
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import divide, scaled
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import constant_pad, stack
from anyshape._compiler.frontends.torch.lowering.scalars import as_size
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, ops
from anyshape._compiler.ir.sizes import Size, eq, product

_COMBINERS: dict[str, ops.Combiner] = {
    "sum": "add", "add": "add", "mean": "add", "prod": "mul", "multiply": "mul", "amin": "min", "amax": "max",
}  # fmt: skip


def checked(index: TorchValue, length: Size, *, wrap: bool = False, what: str = "index") -> TorchValue:
    return TorchValue(index.b, index.b.checked_index(index.value, length, wrap=wrap, what=what))


def _fits(cx: Context, index: TorchValue, x: TorchValue, skipped: int | None) -> None:
    if index.rank != x.rank:
        reject(cx, f"an index of rank {index.rank} does not fit a tensor of rank {x.rank}")
    for axis, (wanted, length) in enumerate(zip(index.shape, x.shape)):
        if axis != skipped:
            cx.b.require(
                (wanted <= length) | eq(index.elements, 0),
                f"dim {axis} of the index is ",
                wanted,
                ", which exceeds ",
                length,
            )


@lowers("gather")
def gather(cx: Context, input: TorchValue, dim: int, index: TorchValue, *, sparse_grad: bool = False) -> TorchValue:
    x, places, axis = with_a_dim(input), with_a_dim(index), axis_of(input, dim)
    if index.rank != x.rank and cx.decide(eq(index.elements, 0)):
        return cx.full(index.shape, 0, input.dtype)
    _fits(cx, places, x, axis)
    return x.gather_along(axis, checked(places, x.shape[axis])).reshape(*index.shape)


@lowers("take_along_dim")
def take_along(cx: Context, input: TorchValue, indices: TorchValue, dim: int | None = None) -> TorchValue:
    if dim is None:
        return gather(cx, flat(input), 0, flat(indices))
    axis = axis_of(input, dim)
    shape = cx.b.broadcast_shape(*(ops.with_dim(x.shape, axis, as_size(1)) for x in (input, indices)))
    x, places = (x.broadcast(ops.with_dim(shape, axis, x.shape[axis])) for x in (input, indices))
    return x.gather_along(axis, checked(places, x.shape[axis], wrap=True))


@lowers("index_select")
def index_select(cx: Context, input: TorchValue, dim: int, index: TorchValue) -> TorchValue:
    x, axis = with_a_dim(input), axis_of(input, dim)
    picked = x.gather(axis, checked(flat(index), x.shape[axis]))
    return picked if input.rank else picked.reshape()


lowers("take")(lambda cx, input, index: flat(input).gather(0, checked(index, input.elements, wrap=True)))


def _combine(
    cx: Context,
    x: TorchValue,
    axis: int,
    places: list[Value],
    updates: TorchValue,
    reduce: str | None,
    include_self: bool = True,
) -> TorchValue:
    def scattered(into: TorchValue, new: Number, combiner: ops.Combiner | None = None) -> TorchValue:
        return into.like(cx.b.scatter(into.value, axis, places, as_tensor(cx.b, new, into.dtype).value, combiner))

    if reduce is None:
        return scattered(x, updates)
    combiner = _COMBINERS[reduce]
    if x.dtype == torch.bool:
        combiner = "max" if combiner in ("add", "max") else "min"
    total = scattered(x if include_self else scattered(x, ops.identity(combiner, x.value.dtype)), updates, combiner)

    def shared_by_ties() -> TorchValue:
        """As in autograd, an entry of `x` that equals the result takes a share even if it is not included."""
        is_kept, is_best = x.eq(total), total.like(cx.b.gather(total.value, axis, *places)).eq(updates)
        own = (scattered(is_kept, False) if not include_self else is_kept).choose(x, 0)
        return scattered(own, is_best.choose(updates, 0), "add") / scattered(is_kept.to(x.dtype), is_best, "add")

    if reduce != "mean":
        return total.with_derivative(shared_by_ties) if combiner in ("min", "max") else total
    counts = scattered(x.full(int(include_self)), 1, "add").clamp(1)
    return divide(cx, total, counts, rounding_mode=None if x.dtype.is_floating_point else "floor")


@lowers("scatter_reduce")
def scatter_reduce(
    cx: Context,
    input: TorchValue,
    dim: int,
    index: TorchValue,
    src: Number,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> TorchValue:
    x, places, axis = with_a_dim(input), with_a_dim(index), axis_of(input, dim)
    if index.rank != x.rank and cx.decide(eq(index.elements, 0)):
        return input
    _fits(cx, places, x, axis)
    updates = as_tensor(cx.b, src, input.dtype)
    if updates.rank:
        _fits(cx, places, updates, None)
        for each, length in enumerate(places.shape):
            updates = updates.slice(each, 0, length)
    where = cx.b.along_axis(checked(places, x.shape[axis]).value, axis)
    return _combine(cx, x, 0, where, updates, reduce, include_self).reshape(*input.shape)


@lowers("scatter")
def scatter(
    cx: Context,
    input: TorchValue,
    dim: int,
    index: TorchValue,
    src: Number | None = None,
    *,
    value: Number = 0,
    reduce: str | None = None,
) -> TorchValue:
    return scatter_reduce(cx, input, dim, index, value if src is None else src, reduce)


lowers("scatter_add")(lambda cx, input, dim, index, src: scatter_reduce(cx, input, dim, index, src, "sum"))


@lowers("index_reduce")
def index_reduce(
    cx: Context,
    input: TorchValue,
    dim: int,
    index: TorchValue,
    source: TorchValue,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> TorchValue:
    x, axis = with_a_dim(input), axis_of(input, dim)
    updates = x.like(cx.b.conform(with_a_dim(source).value, ops.with_dim(x.shape, axis, index.elements), "the source"))
    places = checked(flat(index), x.shape[axis])
    return _combine(cx, x, axis, [places.value], updates, reduce, include_self).reshape(*input.shape)


@lowers("index_add")
def index_add(
    cx: Context, input: TorchValue, dim: int, index: TorchValue, source: TorchValue, *, alpha: Number = 1
) -> TorchValue:
    return index_reduce(cx, input, dim, index, scaled(source, alpha), "sum")


lowers("index_copy")(lambda cx, input, dim, index, source: index_reduce(cx, input, dim, index, source, None))


@lowers("index_fill")
def index_fill(cx: Context, input: TorchValue, dim: int, index: TorchValue, value: Number) -> TorchValue:
    x, axis = with_a_dim(input), axis_of(input, dim)
    places = checked(flat(index), x.shape[axis], wrap=True)
    return _combine(cx, x, axis, [places.value], as_tensor(cx.b, value, x.dtype), None).reshape(*input.shape)


@lowers("put")
def put(cx: Context, input: TorchValue, index: TorchValue, source: TorchValue, accumulate: bool = False) -> TorchValue:
    places = checked(flat(index), input.elements, wrap=True)
    updates = source.reshape(index.elements)
    return _combine(cx, flat(input), 0, [places.value], updates, "sum" if accumulate else None).reshape(*input.shape)


@lowers("masked_select")
def masked_select(cx: Context, input: TorchValue, mask: TorchValue) -> TorchValue:
    x, chosen = cx.b.broadcast_all(input.value, mask.value)
    return flat(input.like(x)).gather(0, cx.tensor(cx.b.nonzero(chosen)))


@lowers("masked_scatter")
def masked_scatter(cx: Context, input: TorchValue, mask: TorchValue, source: TorchValue) -> TorchValue:
    x, chosen = cx.b.broadcast_all(input.value, mask.value)
    places = cx.b.nonzero(chosen)
    (count,) = places.shape
    cx.b.require(count <= source.elements, "the mask picks ", count, " entries, but the source has ", source.elements)
    return _combine(cx, flat(input.like(x)), 0, [places], flat(source).slice(0, 0, count), None).reshape(*x.shape)


@lowers("nonzero argwhere")
def nonzero(cx: Context, input: TorchValue, *, as_tuple: bool = False) -> Any:
    columns = tuple(map(cx.tensor, recipes.coordinates(cx.b, with_a_dim(input).value)))
    return columns if as_tuple else stack(cx, columns, 1).slice(1, 0, input.rank)


lowers("nonzero_numpy")(lambda cx, input: nonzero(cx, input, as_tuple=True))


@lowers("nonzero_static")
def nonzero_static(cx: Context, input: TorchValue, *, size: Int, fill_value: Int = -1) -> TorchValue:
    found = nonzero(cx, input)
    return constant_pad(cx, found, [0, 0, 0, size_of(size) - found.shape[0]], fill_value)


@lowers("torch.unravel_index")
def unravel_index(cx: Context, indices: TorchValue, shape: Any) -> tuple[TorchValue, ...]:
    lengths = sizes_of(shape)
    wrapped = recipes.floor_mod(cx.b, indices.to(torch.int64).value, cx.full([], product(lengths)).value)
    return tuple(map(cx.tensor, recipes.unravel(cx.b, wrapped, lengths)))


def _scatter_into(name: str, view: Any) -> None:
    @lowers(name)
    def lowering(cx: Context, input: TorchValue, src: TorchValue, *args: Any, **kwargs: Any) -> TorchValue:
        shape = view(cx, input, *args, **kwargs).shape
        new = src.like(cx.b.conform(src.value, shape, "the source"))
        return write_back(cx, input, lambda base: view(cx, base, *args, **kwargs), new)


_scatter_into("slice_scatter", views.slice_dim)
_scatter_into("select_scatter", views.select_entry)
_scatter_into("diagonal_scatter", views.diagonal)
_scatter_into("as_strided_scatter", views.as_strided)
