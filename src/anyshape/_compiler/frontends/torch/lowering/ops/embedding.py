"""Looking up rows of a table, alone or in bags."""

from __future__ import annotations

from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Int, flat, number, size_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.gathering import checked, index_add, index_reduce
from anyshape._compiler.frontends.torch.lowering.ops.reductions import difference, vector_norm
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes

_SUM, _MEAN = 0, 1


@lowers("embedding")
def embedding(
    cx: Context,
    weight: TorchValue,
    indices: TorchValue,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> TorchValue:
    rows = weight.gather(0, checked(indices, weight.shape[0]))
    if padding_idx < 0:
        return rows
    return rows.with_derivative(lambda: indices.eq(padding_idx).unsqueeze(-1).choose(0, rows))


@lowers("F.embedding")
def functional_embedding(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    *_: Any,
    **__: Any,
) -> TorchValue:
    if max_norm is not None:
        weight = cx.write(weight, renormalize(cx, weight, input, max_norm, norm_type))
    return embedding(cx, weight, input, -1 if padding_idx is None else padding_idx % cx.count(weight.shape[0]))


@lowers("embedding_renorm")
def renormalize(cx: Context, input: TorchValue, indices: TorchValue, max_norm: float, norm_type: float) -> TorchValue:
    used = checked(flat(indices), input.shape[0], wrap=True)
    rows = input.gather(0, used)
    norms = vector_norm(cx, rows, norm_type, 1, True)
    return index_reduce(cx, input, 0, used, (norms > max_norm).choose(rows * (max_norm / (norms + 1e-7)), rows), None)


@lowers("embedding_dense_backward")
def embedding_backward(
    cx: Context,
    grad_output: TorchValue,
    indices: TorchValue,
    num_weights: Int,
    padding_idx: int,
    scale_grad_by_freq: bool,
) -> TorchValue:
    count, width, used = size_of(num_weights), grad_output.shape[-1], flat(indices)
    rows = used.ne(padding_idx).unsqueeze(1).choose(grad_output.reshape(used.shape[0], width), 0)
    grad = index_add(cx, cx.full([count, width], 0, rows.dtype), 0, used, rows)
    if not scale_grad_by_freq:
        return grad
    return grad / index_add(cx, cx.full([count], 0, used.dtype), 0, used, used.full(1)).clamp(1).unsqueeze(1)


@lowers("embedding_bag")
def embedding_bag(
    cx: Context,
    weight: TorchValue,
    indices: TorchValue,
    offsets: TorchValue,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: TorchValue | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[TorchValue, ...]:
    """Also gives each index's bag, each bag's size, and the row that each maximum came from."""
    used, starts = checked(indices, weight.shape[0]), offsets.to(torch.int64)
    valid = (difference(cx, starts) >= 0).reduce("min", 0) & (starts <= used.shape[0]).reduce("min", 0)
    valid = valid & (starts.eq(0) | (cx.iota(starts.shape[0]) > 0)).reduce("min", 0)
    cx.b.require(as_cond(number(valid)), "the offsets of bags must rise from 0 to at most ", used.shape[0])
    count = starts.shape[0] - include_last_offset
    cx.b.require(count >= 0, "with include_last_offset there must be an offset")
    bags = cx.tensor(recipes.search_sorted(cx.b, starts.value, cx.iota(used.shape[0]).value, right=True)) - 1
    # Indices that count for nothing go to one more bag, which is dropped.
    kept = bags >= 0
    if padding_idx is not None:
        kept = kept & used.ne(padding_idx if padding_idx >= 0 else weight.shape[0] + padding_idx)
    targets = kept.choose(bags, count)

    def combined(entries: TorchValue, reduce: str) -> TorchValue:
        empty = cx.full([count + 1, *entries.shape[1:]], 0, entries.dtype)
        return index_reduce(cx, empty, 0, targets, entries, reduce, include_self=reduce == "sum")

    rows, sizes = weight.gather(0, used), combined(used.full(1), "sum")
    if mode in (_SUM, _MEAN):
        sums = combined(rows if per_sample_weights is None else rows * per_sample_weights.unsqueeze(1), "sum")
        result, origins = sums / sizes.clamp(1).unsqueeze(1) if mode == _MEAN else sums, sizes
    else:
        result = combined(rows, "amax")
        origins = combined(rows.eq(result.gather(0, targets)).choose(used.unsqueeze(1), weight.shape[0]), "amin")
    return (
        result.slice(0, 0, count),
        bags.to(indices.dtype),
        *(x.slice(0, 0, count).to(indices.dtype) for x in (sizes, origins)),
    )


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag_kernel(cx: Context, *args: Any) -> tuple[TorchValue, ...]:
    """Here a negative `padding_idx`, the ninth argument, means none."""
    return embedding_bag(cx, *args[:8], *(index for index in args[8:] if index >= 0))
