"""Pooling and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Ints,
    as_list,
    fixed_per_axis,
    per_axis,
    reject,
    size_of,
    sizes_of,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import divide
from anyshape._compiler.frontends.torch.lowering.ops.gathering import scatter_reduce
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.recipes import Window
from anyshape._compiler.ir.recipes.pooling import window_divisor
from anyshape._compiler.ir.sizes import Size, product


def _window(
    cx: Context,
    x: TorchValue,
    rank: int,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Window:
    if x.rank not in (rank + 1, rank + 2):
        reject(cx, f"cannot pool {rank} dims of a tensor of rank {x.rank}")
    lengths, pads = per_axis(kernel_size, rank), per_axis(padding, rank)
    for length, amount, dim in zip(lengths, pads, x.shape[-rank:], strict=True):
        cx.b.require((amount >= 0) & (2 * amount <= length), "a window of ", length, " cannot be padded by ", amount)
        cx.b.require(dim >= 1, "cannot pool a dim of size 0")
    strides = lengths if stride is None or not as_list(stride) else per_axis(stride, rank)
    return Window(lengths, strides, fixed_per_axis(cx, dilation, rank), pads, pads, ceil_mode)


def _divisor(
    cx: Context, x: TorchValue, window: Window, count_include_pad: bool, override: Int | None
) -> TorchValue | Size:
    if override is not None:
        return size_of(override)
    return cx.tensor(window_divisor(cx.b, x.shape, window, count_padding=count_include_pad)).to(x.dtype)


def _targets(x: TorchValue, rank: int, output_size: Any) -> list[Size]:
    listed = as_list(output_size) * (1 if isinstance(output_size, Sequence) and len(output_size) > 1 else rank)
    return [
        length if wanted is None else size_of(wanted) for length, wanted in zip(x.shape[-rank:], listed, strict=True)
    ]


def _place(
    cx: Context, values: TorchValue, indices: TorchValue, space: Sequence[Size], reduce: str | None
) -> TorchValue:
    """Puts each value at its index in a plane of zeros."""
    lead = values.shape[: values.rank - len(space)]
    index, source = (x.reshape(*lead, product(values.shape[len(lead) :])) for x in (indices, values))
    planes = cx.full([*lead, product(space)], 0, values.dtype)
    return scatter_reduce(cx, planes, -1, index, source, reduce).reshape(*lead, *space)


def _max_pools(rank: int) -> None:
    @lowers(f"max_pool{rank}d F.max_pool{rank}d")
    def max_pool(
        cx: Context,
        input: TorchValue,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = _window(cx, input, rank, kernel_size, stride, padding, dilation, ceil_mode)
        best = input.like(recipes.max_pool(cx.b, input.value, window))
        return (best, cx.tensor(recipes.max_pool_indices(cx.b, input.value, window))) if return_indices else best

    @lowers(f"max_pool{rank}d_with_indices F.max_pool{rank}d_with_indices")
    def max_pool_with_indices(cx: Context, input: TorchValue, *args: Any, **kwargs: Any) -> Any:
        return max_pool(cx, input, *args[:5], **kwargs | {"return_indices": True})

    @lowers(f"F.adaptive_max_pool{rank}d")
    def adaptive(cx: Context, input: TorchValue, output_size: Any, return_indices: bool = False) -> Any:
        sizes = _targets(input, rank, output_size)
        best = input.like(recipes.adaptive_max_pool(cx.b, input.value, sizes))
        return (
            (best, cx.tensor(recipes.adaptive_max_pool_indices(cx.b, input.value, sizes))) if return_indices else best
        )

    lowers(f"adaptive_max_pool{rank}d F.adaptive_max_pool{rank}d_with_indices")(
        lambda cx, input, output_size, return_indices=True: adaptive(cx, input, output_size, True)
    )
    if rank > 1:
        lowers(f"max_unpool{rank}d")(
            lambda cx, input, indices, output_size, *_: _place(cx, input, indices, sizes_of(output_size), None)
        )


def _average_pools(rank: int) -> None:
    @lowers(f"avg_pool{rank}d")
    def average(
        cx: Context,
        input: TorchValue,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Int | None = None,
    ) -> TorchValue:
        window = _window(cx, input, rank, kernel_size, stride, padding, 1, ceil_mode)
        sums, divisor = (
            input.like(recipes.sum_pool(cx.b, input.value, window)),
            _divisor(cx, input, window, count_include_pad, divisor_override),
        )
        return divide(cx, sums, divisor, rounding_mode=None if input.dtype.is_floating_point else "trunc")

    @lowers(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d F.adaptive_avg_pool{rank}d")
    def adaptive(cx: Context, input: TorchValue, output_size: Any) -> TorchValue:
        return input.like(recipes.adaptive_average_pool(cx.b, input.value, _targets(input, rank, output_size)))


for _rank in (1, 2, 3):
    _max_pools(_rank)
    _average_pools(_rank)
