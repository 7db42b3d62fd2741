"""The backward ops that PyTorch does not decompose."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Softmax
from anyshape._compiler.ir.recipes.pooling import adaptive_ranges, window_divisor
from anyshape._compiler.ir.recipes.pullbacks import convolution_input_gradient, convolution_weight_gradient
from anyshape._compiler.ir.sizes import Size, product, real, real_function


def _each_axis(values: Sequence[int], rank: int) -> list[int]:
    if not all(isinstance(value, int) for value in values):
        raise Unsupported("the gradient of a window whose size or stride varies")
    return list(values) * (rank // len(values))


@lowers("convolution_backward")
def convolution_backward(
    cx: Context, grad: TorchValue, input: TorchValue, weight: TorchValue, bias_sizes: object, stride: Sequence[int],
    padding: Sequence[int], dilation: Sequence[int], transposed: bool, output_padding: object, groups: int,
    output_mask: Sequence[bool],
) -> tuple[TorchValue, TorchValue, TorchValue]:  # fmt: skip
    """A transposed convolution is the plain one's adjoint, so its input and its gradient trade places."""
    b, rank = cx.b, input.rank - 2
    stride, padding, dilation = (_each_axis(each, rank) for each in (stride, padding, dilation))
    window = recipes.Window(weight.shape[2:], stride, dilation, padding, padding)
    if transposed:
        spread = recipes.convolution(b, grad.value, weight.value, None, stride, dilation, padding, padding, groups)
        for axis, count in enumerate(input.shape[2:], 2):
            spread = b.slice(spread, axis, 0, count)
    else:
        spread = convolution_input_gradient(grad, weight, input.shape, window, groups).value
    wide, narrow = (grad, input) if transposed else (input, grad)
    filters = convolution_weight_gradient(narrow, wide, window, groups)
    return input.like(spread), weight.like(filters.value), grad.sum(0, *range(2, grad.rank))


def _sum_into(cx: Context, like: TorchValue, rank: int, places: TorchValue, parts: TorchValue) -> TorchValue:
    """Adds each part at its place, which counts row-major over the last `rank` axes of `like`."""
    planes, area = product(like.shape[:-rank]), product(like.shape[-rank:])
    count = product(parts.shape[like.rank - rank :])
    indices = [cx.b.iota(planes, 0, 2), places.broadcast(parts.shape).reshape(planes, count).value]
    zeros = cx.full([planes, area], 0, like.dtype).value
    return like.like(cx.b.scatter(zeros, 0, indices, parts.reshape(planes, count).value, "add")).reshape(*like.shape)


@lowers("max_pool2d_with_indices_backward adaptive_max_pool2d_backward")
def max_pool2d_backward(
    cx: Context, grad: TorchValue, input: TorchValue, *window_then_indices: TorchValue
) -> TorchValue:
    places = cx.b.checked_index(window_then_indices[-1].value, product(input.shape[-2:]), wrap=False)
    return _sum_into(cx, input, 2, cx.tensor(places), grad)


@lowers("avg_pool2d_backward")
def avg_pool2d_backward(
    cx: Context, grad: TorchValue, input: TorchValue, kernel_size: Sequence[int], stride: Sequence[int],
    padding: Sequence[int], ceil_mode: bool, count_include_pad: bool, divisor_override: int | None,
) -> TorchValue:  # fmt: skip
    lengths, steps, padding = (_each_axis(each, 2) for each in (kernel_size, stride or kernel_size, padding))
    window = recipes.Window(lengths, steps, [1, 1], padding, padding, ceil_mode)
    divisor = divisor_override or cx.tensor(window_divisor(cx.b, input.shape, window, count_padding=count_include_pad))
    plane = cx.iota(product(input.shape[-2:])).reshape(*input.shape[-2:])
    places = cx.tensor(recipes.windows(cx.b, plane.value, window, -1))
    parts = (places >= 0).choose((grad / divisor).unsqueeze(-1).unsqueeze(-1), 0.0)
    return _sum_into(cx, input, 2, places.clamp(0), parts.to(input.dtype))


@lowers("_adaptive_avg_pool2d_backward")
def adaptive_avg_pool2d_backward(cx: Context, grad: TorchValue, input: TorchValue) -> TorchValue:
    def shares(count: Size, length: Size) -> TorchValue:
        start, end = (cx.tensor(edge.value) for edge in adaptive_ranges(cx.b, length, count))
        return ((cx.iota(length) >= start) & (cx.iota(length) < end)).to(grad.dtype) / (end - start)

    rows, columns = map(shares, grad.shape[-2:], input.shape[-2:])
    return ((grad @ columns).swap_axes() @ rows).swap_axes()


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    cx: Context, grad: TorchValue, query: TorchValue, key: TorchValue, value: TorchValue, out: TorchValue,
    logsumexp: TorchValue, dropout_p: float, is_causal: bool, attn_mask: TorchValue | None = None,
    scale: float | None = None,
) -> tuple[TorchValue, TorchValue, TorchValue]:  # fmt: skip
    if dropout_p:
        raise Unsupported("the gradient of attention with dropout")
    batch, groups, repeats = key.shape[0], key.shape[1], query.shape[1] // key.shape[1]
    factor = real(1) / real_function("sqrt", query.shape[3]) if scale is None else scale
    keys, values = (x.like(recipes.repeat_each(cx.b, x.value, [1, repeats, 1, 1])) for x in (key, value))
    scores = query @ keys.swap_axes() * factor
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = (cx.iota(key.shape[2]) <= cx.iota(query.shape[2], 0, 2)).choose(scores, -torch.inf)
    is_hidden = scores.reduce("max", 3, keep=True).eq(-torch.inf)
    weights = is_hidden.choose(0.0, scores.like(cx.b.emit(Softmax(3), scores.value)))
    slopes = weights * (grad @ values.swap_axes() - (grad * out).sum(3, keep=True)) * factor

    def shared(x: TorchValue) -> TorchValue:
        return x.reshape(batch, groups, repeats, *x.shape[2:]).sum(2)

    return slopes @ keys, shared(slopes.swap_axes() @ query), shared(weights.swap_axes() @ grad)
