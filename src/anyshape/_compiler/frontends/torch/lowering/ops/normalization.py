"""Layer, group, batch and instance norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Int,
    Ints,
    Number,
    axis_of,
    reject,
    size_of,
    sizes_of,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.reductions import vector_norm
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.graph import Normalize
from anyshape._compiler.ir.sizes import eq, product

Optional = TorchValue | None


def _normalized(x: TorchValue, axes: Sequence[int], eps: Number, centered: bool = True) -> TorchValue:
    if not isinstance(eps, int | float):
        x = x - x.mean(*axes, keep=True) if centered else x
        return x / (x.square().mean(*axes, keep=True) + eps).sqrt()
    return x.like(x.b.emit(Normalize(tuple(axes), float(eps), centered), x.value))


def _moments(x: TorchValue, axes: Sequence[int]) -> tuple[TorchValue, TorchValue]:
    mean = x.mean(*axes, keep=True)
    return mean, (x - mean).square().mean(*axes, keep=True)


def _affine(x: TorchValue, weight: Optional, bias: Optional) -> TorchValue:
    scaled = x if weight is None else x * weight
    return (scaled if bias is None else scaled + bias).to(x.dtype)


def per_channel(x: TorchValue, vector: TorchValue) -> TorchValue:
    return vector.like(x.b.conform(vector.value, x.shape[1:2], "a norm's parameters")).reshape(
        x.shape[1], *[1] * (x.rank - 2)
    )


def _channel_affine(x: TorchValue, *parameters: Optional) -> TorchValue:
    return _affine(x, *(None if vector is None else per_channel(x, vector) for vector in parameters))


def _last_axes(cx: Context, x: TorchValue, normalized_shape: Ints) -> tuple[TorchValue, range]:
    shape = sizes_of(normalized_shape)
    lead = max(x.rank - len(shape), 0)
    return x.like(cx.b.conform(x.value, [*x.shape[:lead], *shape], "the input of a norm")), range(lead, x.rank)


@lowers("layer_norm F.layer_norm")
def layer_norm(
    cx: Context,
    input: TorchValue,
    normalized_shape: Ints,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> TorchValue:
    return _affine(_normalized(*_last_axes(cx, input, normalized_shape), eps), weight, bias)


@lowers("native_layer_norm")
def native_layer_norm(
    cx: Context, input: TorchValue, normalized_shape: Ints, weight: Optional, bias: Optional, eps: float
) -> tuple[TorchValue, ...]:
    mean, variance = _moments(*_last_axes(cx, input, normalized_shape))
    return layer_norm(cx, input, normalized_shape, weight, bias, eps), mean, 1 / (variance + eps).sqrt()


@lowers("rms_norm F.rms_norm")
def rms_norm(
    cx: Context, input: TorchValue, normalized_shape: Ints, weight: Optional = None, eps: float | None = None
) -> TorchValue:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    return _affine(_normalized(*_last_axes(cx, input, normalized_shape), eps, centered=False), weight, None)


def in_groups(x: TorchValue, groups: Int) -> TorchValue:
    """`[n, groups, channels of a group, *space]`."""
    count = size_of(groups)
    x.b.require(eq(x.shape[1] % count, 0), x.shape[1], " channels do not divide into ", count, " groups")
    return x.reshape(x.shape[0], count, x.shape[1] // count, *x.shape[2:])


@lowers("group_norm F.group_norm")
def group_norm(
    cx: Context,
    input: TorchValue,
    num_groups: Int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> TorchValue:
    grouped = in_groups(input, num_groups)
    return _channel_affine(_normalized(grouped, range(2, grouped.rank), eps).reshape(*input.shape), weight, bias)


@lowers("native_group_norm")
def native_group_norm(
    cx: Context, input: TorchValue, weight: Optional, bias: Optional, N: Int, C: Int, HxW: Int, group: Int, eps: float
) -> tuple[TorchValue, ...]:
    axes = range(2, input.rank + 1)
    mean, variance = (x.squeeze(*axes) for x in _moments(in_groups(input, group), axes))
    return group_norm(cx, input, group, weight, bias, eps), mean, 1 / (variance + eps).sqrt()


def _by_statistics(
    x: TorchValue, weight: Optional, bias: Optional, mean: TorchValue, variance: TorchValue, eps: float
) -> TorchValue:
    """One product and one sum for each entry, which a convolution before it can absorb."""
    scale = _affine(1 / (variance + eps).sqrt(), weight, None)
    return _channel_affine(x, scale, _affine(-mean * scale, None, bias))


def _track(cx: Context, running: Optional, seen: TorchValue, momentum: float) -> None:
    if running is not None:
        cx.write(running, (running * (1 - momentum) + seen * momentum).to(running.dtype))


@lowers("native_batch_norm")
def native_batch_norm(
    cx: Context,
    input: TorchValue,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[TorchValue, ...]:
    if input.rank < 2:
        cx.b.require(eq(input.elements, 0), "batch norm needs a batch dim and a channel dim")
        return input, input, input
    if not training:
        if running_mean is None or running_var is None:
            reject(cx, "batch norm needs running statistics outside training")
        nothing = cx.full([0], 0, input.dtype)
        return _by_statistics(input, weight, bias, running_mean, running_var, eps), nothing, nothing
    axes = [0, *range(2, input.rank)]
    count = product(input.shape[axis] for axis in axes)
    mean, variance = (x.squeeze(*axes) for x in _moments(input, axes))
    _track(cx, running_mean, mean, momentum)
    _track(cx, running_var, variance * count / (count - 1), momentum)
    return _channel_affine(_normalized(input, axes, eps), weight, bias), mean, 1 / (variance + eps).sqrt()


@lowers("_native_batch_norm_legit")
def batch_norm_with_optional_statistics(cx: Context, *args: Any) -> tuple[TorchValue, ...]:
    return native_batch_norm(cx, *args[:3], *(args[3:-3] or (None, None)), *args[-3:])


@lowers("_native_batch_norm_legit_no_training")
def batch_norm_in_eval(cx: Context, *args: Any) -> tuple[TorchValue, ...]:
    return native_batch_norm(cx, *args[:5], False, *args[5:])  # type: ignore[call-arg]


@lowers("_native_batch_norm_legit_functional")
def batch_norm_with_new_statistics(cx: Context, *args: Any) -> tuple[TorchValue, ...]:
    results = native_batch_norm(cx, *args)
    statistics = [new for _, new in cx.writes] or args[3:5]
    cx.writes.clear()
    return *results, *statistics


@lowers("_batch_norm_with_update")
def batch_norm_in_training(cx: Context, *args: Any) -> tuple[TorchValue, ...]:
    return *native_batch_norm(cx, *args[:5], True, *args[5:]), cx.full([0], 0, torch.uint8)  # type: ignore[call-arg]


@lowers("batch_norm")
def batch_norm(
    cx: Context,
    input: TorchValue,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> TorchValue:
    return native_batch_norm(cx, input, weight, bias, running_mean, running_var, training, momentum, eps)[0]


@lowers("F.batch_norm")
def functional_batch_norm(
    cx: Context,
    input: TorchValue,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional = None,
    bias: Optional = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> TorchValue:
    if training:
        cx.b.require(
            ~eq(product([input.shape[0], *input.shape[2:]]), 1), "batch norm needs more than 1 value per channel"
        )
    return batch_norm(cx, input, weight, bias, running_mean, running_var, training, momentum, eps)


@lowers("instance_norm")
def instance_norm(
    cx: Context,
    input: TorchValue,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
) -> TorchValue:
    if not use_input_stats:
        return batch_norm(cx, input, weight, bias, running_mean, running_var, False, momentum, eps)
    axes, count = range(2, input.rank), product(input.shape[2:])
    cx.b.require(~eq(count, 1), "instance norm needs more than 1 value per channel")
    mean, variance = (x.mean(0, *axes) for x in _moments(input, axes))
    _track(cx, running_mean, mean, momentum)
    _track(cx, running_var, variance * count / (count - 1), momentum)
    return _channel_affine(_normalized(input, axes, eps), weight, bias)


@lowers("F.instance_norm")
def functional_instance_norm(
    cx: Context,
    input: TorchValue,
    running_mean: Optional = None,
    running_var: Optional = None,
    weight: Optional = None,
    bias: Optional = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> TorchValue:
    return instance_norm(cx, input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps)


@lowers("F.normalize")
def normalize(cx: Context, input: TorchValue, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> TorchValue:
    return input / vector_norm(cx, input, p, dim, True).clamp(eps)


@lowers("_weight_norm")
def weight_norm(cx: Context, v: TorchValue, g: TorchValue, dim: int = 0) -> TorchValue:
    return v * (g / norm_except_dim(cx, v, 2, dim))


@lowers("norm_except_dim")
def norm_except_dim(cx: Context, v: TorchValue, pow: int = 2, dim: int = 0) -> TorchValue:
    if dim == -1:
        return vector_norm(cx, v, pow)
    others = [axis for axis in range(v.rank) if axis != axis_of(v, dim)]
    return vector_norm(cx, v, pow, others, True) if others else abs(v)


@lowers("renorm")
def renorm(cx: Context, input: TorchValue, p: float, dim: int, maxnorm: float) -> TorchValue:
    norms = vector_norm(cx, input, p, [axis for axis in range(input.rank) if axis != axis_of(input, dim)], True)
    return input * (norms > maxnorm).choose(maxnorm / (norms + 1e-7), 1)
