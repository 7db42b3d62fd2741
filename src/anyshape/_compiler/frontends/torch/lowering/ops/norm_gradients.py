"""The gradients of softmax and of the norms."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Int, Ints, as_list, axes_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.normalization import in_groups, per_channel
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.recipes.pullbacks import through_norm, through_softmax

Gradients = tuple[TorchValue | None, ...]


@lowers("_softmax_backward_data")
def softmax_backward(
    cx: Context, grad_output: TorchValue, output: TorchValue, dim: int, input_dtype: torch.dtype
) -> TorchValue:
    return through_softmax(grad_output, output, axes_of(output, dim)).to(input_dtype)


@lowers("_log_softmax_backward_data")
def log_softmax_backward(
    cx: Context, grad_output: TorchValue, output: TorchValue, dim: int, input_dtype: torch.dtype
) -> TorchValue:
    return (grad_output - output.exp() * grad_output.sum(*axes_of(output, dim), keep=True)).to(input_dtype)


def _masked(
    grad_input: TorchValue, grad: TorchValue, normalized: TorchValue, summed: Sequence[int], mask: Sequence[bool]
) -> Gradients:
    gradients = grad_input, (grad * normalized).sum(*summed), grad.sum(*summed)
    return tuple(gradient if wanted else None for gradient, wanted in zip(gradients, mask, strict=True))


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    cx: Context,
    grad_out: TorchValue,
    input: TorchValue,
    normalized_shape: Ints,
    mean: TorchValue,
    rstd: TorchValue,
    weight: TorchValue | None,
    bias: TorchValue | None,
    output_mask: Sequence[bool],
) -> Gradients:
    lead, normalized = input.rank - len(as_list(normalized_shape)), (input - mean) * rstd
    grad_input = through_norm(
        grad_out if weight is None else grad_out * weight, normalized, rstd, range(lead, input.rank)
    )
    return _masked(grad_input, grad_out, normalized, range(lead), output_mask)


@lowers("native_group_norm_backward")
def group_norm_backward(
    cx: Context,
    grad_out: TorchValue,
    input: TorchValue,
    mean: TorchValue,
    rstd: TorchValue,
    weight: TorchValue | None,
    N: Int,
    C: Int,
    HxW: Int,
    group: Int,
    output_mask: Sequence[bool],
) -> Gradients:
    mean, rstd = (x.reshape(*x.shape, *[1] * (input.rank - 1)) for x in (mean, rstd))
    normalized = (in_groups(input, group) - mean) * rstd
    grad = in_groups(grad_out if weight is None else grad_out * per_channel(input, weight), group)
    grad_input = through_norm(grad, normalized, rstd, range(2, grad.rank)).reshape(*input.shape)
    return _masked(grad_input, grad_out, normalized.reshape(*input.shape), [0, *range(2, input.rank)], output_mask)


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    cx: Context,
    grad_out: TorchValue,
    input: TorchValue,
    weight: TorchValue | None,
    running_mean: TorchValue,
    running_var: TorchValue,
    save_mean: TorchValue,
    save_invstd: TorchValue,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> Gradients:
    statistics = (save_mean, save_invstd) if train else (running_mean, 1 / (running_var + eps).sqrt())
    (mean, rstd), axes = (per_channel(input, x) for x in statistics), [0, *range(2, input.rank)]
    normalized, grad = (input - mean) * rstd, grad_out if weight is None else grad_out * per_channel(input, weight)
    return _masked(
        through_norm(grad, normalized, rstd, axes) if train else grad * rstd, grad_out, normalized, axes, output_mask
    )
