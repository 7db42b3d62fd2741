"""Convolutions, and the patch matrices behind them."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Ints,
    fixed_per_axis,
    optional,
    per_axis,
    reject,
    size_of,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, spell
from anyshape._compiler.ir.recipes import Window, levels
from anyshape._compiler.ir.sizes import Size, eq, product, size


@lowers("convolution")
def convolution(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Int,
) -> TorchValue:
    rank = weight.rank - 2
    if input.rank == rank + 1:
        return convolution(
            cx, input.unsqueeze(0), weight, bias, stride, padding, dilation, transposed, output_padding, groups
        ).squeeze(0)
    if input.rank != weight.rank or input.value.dtype != weight.value.dtype:
        reject(cx, f"cannot convolve {input} with {weight}")
    if input.dtype != weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        reject(cx, f"cannot convolve a tensor of type {input.dtype} with weights of type {weight.dtype}")
    strides, dilations = fixed_per_axis(cx, stride, rank), fixed_per_axis(cx, dilation, rank)
    if padding == "same":
        totals = [step * (window - 1) for step, window in zip(dilations, weight.shape[2:])]
        low, high = [total // 2 for total in totals], [total - total // 2 for total in totals]
    else:
        low = high = per_axis(0 if isinstance(padding, str) else padding, rank)
    for amount, length in zip(low, input.shape[2:], strict=True):
        cx.b.require((length >= 1) | eq(product(input.shape[:2]), 0), "cannot convolve a dim of size 0")
        cx.b.require(amount >= 0, "a convolution cannot be padded by ", amount)
    extra = per_axis(output_padding, rank)

    def convolve(x: Value, filters: Value, count: int) -> Value:
        is_plain = not transposed and levels.has_exact_kernel(filters, count)
        if is_plain and (exact := levels.exact_operands(cx.b, x, filters, 0)):
            return exact.scaled(levels.exact_convolution(cx.b, *exact[:3], strides, dilations, low, high, count), 1)
        operands = (cx.b, x, filters, None, strides, dilations, low, high, count)
        return recipes.transposed_convolution(*operands, extra) if transposed else recipes.convolution(*operands)

    groups = cx.b.facts.simplify(size_of(groups))
    # Beside a batch, the groups are channels, and a kernel that knows their number beats a loop over them.
    if weight.shape[0].constant is not None or (input.shape[0] != 1 and cx.may_fix(groups)):
        groups = size(cx.count(groups))
    result = recipes.in_groups(cx.b, input.value, weight.value, groups, convolve)
    return input.like(recipes.with_bias(cx.b, result, optional(bias)))


lowers("_convolution")(lambda cx, *args: convolution(cx, *args[:9]))


@lowers("conv1d conv2d conv3d")
def forward(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> TorchValue:
    return convolution(cx, input, weight, bias, stride, padding, dilation, False, 0, groups)


@lowers("conv_transpose1d conv_transpose2d conv_transpose3d")
def transposed(
    cx: Context,
    input: TorchValue,
    weight: TorchValue,
    bias: TorchValue | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> TorchValue:
    return convolution(cx, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _patch_window(cx: Context, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Window:
    pads = per_axis(padding, 2)
    return Window(per_axis(kernel_size, 2), per_axis(stride, 2), fixed_per_axis(cx, dilation, 2), pads, pads)


@lowers("im2col F.unfold")
def to_patches(
    cx: Context, input: TorchValue, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> TorchValue:
    patches = input.like(
        recipes.windows(cx.b, input.value, _patch_window(cx, kernel_size, dilation, padding, stride), 0)
    )
    patches = patches.permute(*range(input.rank - 2), -2, -1, -4, -3)
    return patches.reshape(*input.shape[:-3], product(patches.shape[-5:-2]), product(patches.shape[-2:]))


@lowers("col2im F.fold")
def from_patches(
    cx: Context,
    input: TorchValue,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> TorchValue:
    window, space = _patch_window(cx, kernel_size, dilation, padding, stride), per_axis(output_size, 2)
    counts, taps = window.counts(cx.b, tuple(space)), product(window.size)
    fits = eq(input.shape[-2] % taps, 0) & eq(input.shape[-1], product(counts))
    cx.b.require(fits, "cannot fold ", *spell(input.shape), " into ", *spell(space))
    patches = input.reshape(*input.shape[:-2], input.shape[-2] // taps, *window.size, *counts)
    return _add_windows(cx, patches.permute(*range(input.rank - 1), -2, -1, -4, -3), window, space)


def _add_windows(cx: Context, patches: TorchValue, window: Window, space: Sequence[Size]) -> TorchValue:
    """`recipes.add_windows`, for a `space` that the window pads."""
    padded = [n + low + high for n, low, high in zip(space, window.low, window.overhang)]
    result = patches.like(recipes.add_windows(cx.b, patches.value, window.strides, window.dilations, padded))
    for axis, (low, length) in enumerate(zip(window.low, space), result.rank - len(space)):
        result = result.slice(axis, low, length)
    return result
