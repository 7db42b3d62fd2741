"""The quantised layers of `torch.ao`, whose weights are packed in objects of their own. Their sums are exact."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from anyshape._compiler.frontends.torch.capture.composed.dispatch import Call, makes
from anyshape._compiler.frontends.torch.capture.composed.quantized import (
    Quantized,
    is_fused_with_relu,
    levels_of,
    per_tensor,
    plain_number,
    single,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED

_SMALLEST_SCALE = 6.1e-5  # that FBGEMM chooses


class _Weights(NamedTuple):
    """Levels less their zero point, and for each output a scale."""

    centered: torch.Tensor
    scales: torch.Tensor
    bias: torch.Tensor | None


def _unpacked(call: Call, packed: Any) -> _Weights:
    def unpack() -> _Weights:
        weight, bias = packed.unpack()
        if weight.qscheme() == torch.per_tensor_affine:
            scales, zeros = torch.tensor([weight.q_scale()]), torch.tensor(weight.q_zero_point())
        else:
            scales, zeros = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
            zeros = zeros.reshape(-1, *[1] * (weight.dim() - weight.q_per_channel_axis() - 1))
        return _Weights(
            (weight.int_repr().long() - zeros).short(), scales.float(), bias if bias is None else bias.detach()
        )

    return call.composer.once(packed, unpack)


def _requantized(
    call: Call, x: Quantized, sums: Any, weights: _Weights, trailing: int, step: Any, zero: Any
) -> Quantized:
    """The bias is added in units of the sums. QNNPACK holds it as an integer. `trailing` axes follow the outputs'."""
    shape, step, zero = (-1, *[1] * trailing), plain_number(step), plain_number(zero)
    unit = weights.scales * single(x.step)
    if weights.bias is not None:
        shift = weights.bias / unit
        sums = sums + (shift.round() if torch.backends.quantized.engine == "qnnpack" else shift).reshape(shape)
    steps = sums * (unit / single(step)).reshape(shape)
    return x.from_steps(steps, step, zero, is_rectified=is_fused_with_relu(call))


@per_tensor("quantized.linear quantized.linear_relu")
def _linear(call: Call, x: Quantized, packed: Any, step: Any, zero: Any) -> Quantized:
    weights = _unpacked(call, packed)
    sums = call.ops.apply("integer_linear", x.levels, x.zero, weights.centered)
    return _requantized(call, x.holding(x.levels, keeps_layout=False), sums, weights, 0, step, zero)


@per_tensor(
    " ".join(f"quantized.conv{rank}d quantized.conv{rank}d_relu quantized.conv_transpose{rank}d" for rank in (1, 2, 3))
)
def _convolution(call: Call, x: Quantized, packed: Any, step: Any, zero: Any) -> Quantized:
    """A 1-d convolution is packed as a 2-d one."""
    weights = _unpacked(call, packed)
    is_1d = x.levels.dim() < weights.centered.dim()
    window = (packed.stride(), packed.padding(), packed.dilation(), packed.groups())
    levels, extra = (
        x.levels.unsqueeze(2) if is_1d else x.levels,
        packed.output_padding() if packed.transpose() else None,
    )
    sums = call.ops.apply("integer_convolution", levels, x.zero, weights.centered, *window, extra)
    result = _requantized(call, x, sums.squeeze(2) if is_1d else sums, weights, x.levels.dim() - 2, step, zero)
    return Quantized(call.ops, result.levels, result.step, result.zero, is_channels_last=not is_1d)


def _chosen_parameters(x: Any, highest: int) -> tuple[Any, Any]:
    """The scale and the zero point that spread the levels from 0 to `highest` over a tensor and 0, as in FBGEMM."""
    ends = F.pad(x.flatten(), (0, 1))
    low, high = ends.amin(), ends.amax()
    exact = (high.double() - low.double()) / highest
    exact = torch.where((exact.float() == 0) | (1 / exact.float()).isinf(), 0.1, exact)
    step = exact.clamp(min=_SMALLEST_SCALE)
    low, high = ((end * (step / exact).float()).double() / step for end in (low, high))
    zero = torch.where(-low.abs() < highest - high.abs(), -low, highest - high)
    return step.float(), zero.clamp(0, highest).round().to(torch.uint8)


@makes("quantized.linear_dynamic quantized.linear_relu_dynamic")
def _dynamic_linear(call: Call, x: Any, packed: Any, reduce_range: bool = False) -> Any:
    weights, is_reduced = _unpacked(call, packed), reduce_range and torch.backends.quantized.engine != "qnnpack"
    step, zero = _chosen_parameters(x, 127 if is_reduced else 255)
    sums = call.ops.apply(
        "integer_linear", levels_of(x, step, zero, torch.uint8, is_fused=True), zero, weights.centered
    )
    result = sums * (step * weights.scales)
    result = result if weights.bias is None else result + weights.bias
    return result.relu() if is_fused_with_relu(call) else result


@makes("quantized.linear_dynamic_fp16 quantized.linear_relu_dynamic_fp16")
def _half_linear(call: Call, x: Any, packed: Any) -> Any:
    result = F.linear(x, *call.composer.once(packed, packed.unpack))
    return result.relu() if is_fused_with_relu(call) else result


def _rows(call: Call, packed: Any, indices: Any) -> Any:
    """The table stays in bytes. Each row has a scale, and a zero point that is a float."""

    def unpack() -> tuple[torch.Tensor, ...]:
        table = packed.unpack()
        scales = table.q_per_channel_scales().float()
        return table.int_repr(), scales[:, None], (-table.q_per_channel_zero_points().float() * scales)[:, None]

    levels, scales, shifts = (F.embedding(indices, part) for part in call.composer.once(packed, unpack))
    return levels * scales + shifts


@makes("quantized.embedding_byte")
def _embedding(call: Call, packed: Any, indices: Any, pruned_weights: bool = False) -> Any:
    return DECLINED if pruned_weights else _rows(call, packed, indices)


@makes("quantized.embedding_bag_byte")
def _embedding_bag(
    call: Call, packed: Any, indices: Any, offsets: Any = None, scale_grad_by_freq: bool = False, mode: int = 0,
    pruned_weights: bool = False, per_sample_weights: Any = None, compressed_indices_mapping: Any = None,
    include_last_offset: bool = False,
) -> Any:  # fmt: skip
    """It sums, whatever the mode."""
    if pruned_weights:
        return DECLINED
    places, rows = torch.arange(indices.numel()).reshape(indices.shape), _rows(call, packed, indices.flatten())
    options = {"per_sample_weights": per_sample_weights, "include_last_offset": include_last_offset}
    return F.embedding_bag(places, rows, offsets, mode="sum", **options)


@makes("fused_moving_avg_obs_fake_quant")
def _fake_quantized(
    call: Call, x: Any, observes: Any, rounds: Any, low: Any, high: Any, scale: Any, zero_point: Any, rate: float,
    quant_min: int, quant_max: int, axis: int, per_channel: bool = False, symmetric: bool = False,
) -> Any:  # fmt: skip
    """It chooses its scale from the observed range in each call, which PyTorch is asked to do here once."""
    state = [call.ops.concrete(part) for part in (observes, rounds, low, high, scale, zero_point)]
    if any(part is None for part in state) or state[0].item():
        raise call.refuse("an observer that is on", "call model.apply(torch.ao.quantization.disable_observer)")
    if not state[1].item():
        return x.clone()

    def choose() -> list[Any]:
        sample = torch.zeros(state[2].numel() if per_channel else 1, 1)
        call.function(sample, *state, rate, quant_min, quant_max, 0, per_channel, symmetric)
        return state[4:]

    step, zero = call.composer.once(scale, choose)
    if per_channel:
        return torch.fake_quantize_per_channel_affine(x, step, zero, axis, quant_min, quant_max)
    return torch.fake_quantize_per_tensor_affine(x, step, zero, quant_min, quant_max)
