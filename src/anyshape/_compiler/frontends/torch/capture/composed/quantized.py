"""Quantised tensors, as their integer levels, and the ops on them that have no weights.

Results are rounded where PyTorch's x86 kernels round them, since one level is far more than a float's error.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, Self

import torch
from torch.nn import functional as F

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.composed.dispatch import Call, Composed, Form, makes
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_operand, specialized
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED

_STORED = {torch.quint8: torch.uint8, torch.qint8: torch.int8}
_POOLED_TOGETHER = 8


class Quantized(Composed):
    """Stands for `(levels - zero) * step`. Those two are numbers, or else vectors along `axis`.

    `is_channels_last` says whether eager has it so, as after a convolution. That decides how an average is rounded.
    """

    noun, remedy = "quantised", "dequantise it first"

    def __init__(
        self, ops: Operators, levels: Any, step: Any, zero: Any, axis: int | None = None, is_channels_last: bool = False
    ) -> None:
        super().__init__(ops)
        self.levels, self.step, self.zero, self.axis, self.is_channels_last = levels, step, zero, axis, is_channels_last

    @classmethod
    def of(cls, ops: Operators, real: torch.Tensor) -> Self | None:
        if real.dtype not in _STORED:
            return None
        if real.qscheme() == torch.per_tensor_affine:
            return cls(ops, real.int_repr(), real.q_scale(), real.q_zero_point())
        parameters = real.q_per_channel_scales(), real.q_per_channel_zero_points(), real.q_per_channel_axis()
        return cls(ops, real.int_repr(), *parameters)

    @property
    def limits(self) -> torch.iinfo:
        return torch.iinfo(self.levels.dtype)

    def holding(self, levels: Any, *, keeps_layout: bool = True) -> Quantized:
        return Quantized(self.ops, levels, self.step, self.zero, self.axis, self.is_channels_last and keeps_layout)

    def floats(self) -> Any:
        kind, axis = ("tensor", ()) if self.axis is None else ("channel", (self.axis,))
        ends = (self.limits.min, self.limits.max, self.levels.dtype)
        return self.ops.apply(
            f"quantized_decomposed.dequantize_per_{kind}", self.levels, self.step, self.zero, *axis, *ends
        )

    def from_steps(self, steps: Any, step: Any, zero: Any, *, is_rectified: bool = False) -> Quantized:
        """A tensor of the same type and layout, from its values in units of its own step."""
        levels = (steps.round() + zero).clamp(zero if is_rectified else self.limits.min, self.limits.max)
        return Quantized(self.ops, levels.to(self.levels.dtype), step, zero, None, self.is_channels_last)

    def from_floats(self, values: Any, step: Any, zero: Any, *, is_rectified: bool = False) -> Quantized:
        return self.from_steps(values * (1 / single(step)), step, zero, is_rectified=is_rectified)


def single(x: Any) -> Any:
    """A scale, as the float32 that the kernels compute with."""
    return x.float() if isinstance(x, torch.Tensor) else torch.full((), x, dtype=torch.float32)


def plain_number(x: Any) -> Any:
    return x.item() if isinstance(x, torch.Tensor) else x


@cache
def _shifts_before_rounding() -> bool:
    """Builds of PyTorch differ in whether `quantize_per_tensor` does, which decides ties."""
    with internals.DisableTorchFunction():
        return bool(
            torch.quantize_per_tensor(torch.full([64], 0.5, dtype=torch.float32), 1.0, 1, torch.quint8).int_repr()[0]
            == 2
        )


def levels_of(x: Any, step: Any, zero: Any, dtype: torch.dtype, *, is_fused: bool = False) -> Any:
    """A fused multiply-add is done in doubles, where its product is exact."""
    if is_fused or _shifts_before_rounding():
        levels = (x.double() * (1 / single(step)).double() + zero).float().round()
    else:
        levels = (x * (1 / single(step))).round() + zero
    return levels.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


@makes("quantize_per_tensor")
def _quantize(call: Call, input: Any, scale: Any, zero_point: Any, dtype: torch.dtype) -> Any:
    if dtype not in _STORED or not isinstance(input, torch.Tensor):
        return DECLINED
    step, zero = plain_number(scale), plain_number(zero_point)
    return Quantized(call.ops, levels_of(input, step, zero, _STORED[dtype]), step, zero)


@makes("quantize_per_channel")
def _quantize_channels(call: Call, input: Any, scales: Any, zero_points: Any, axis: int, dtype: torch.dtype) -> Any:
    if dtype not in _STORED:
        return DECLINED
    step, zero = (x.reshape(-1, *[1] * (input.dim() - axis - 1)) for x in (scales, zero_points))
    return Quantized(call.ops, levels_of(input, step, zero, _STORED[dtype]), scales, zero_points, axis)


makes("dequantize")(lambda call, x: x.floats() if isinstance(x, Quantized) else x.float())

_ABOUT: dict[str, Callable[[Quantized], Any]] = {
    "dtype": lambda x: next(dtype for dtype, stored in _STORED.items() if stored == x.levels.dtype),
    "is_quantized": lambda x: True,
    "int_repr": lambda x: x.levels.clone(),
    "qscheme": lambda x: torch.per_tensor_affine if x.axis is None else torch.per_channel_affine,
    "q_scale": lambda x: x.step if x.axis is None else DECLINED,
    "q_zero_point": lambda x: x.zero if x.axis is None else DECLINED,
}
for _name, _answer in _ABOUT.items():
    Quantized.handles(_name)(lambda call, x, _answer=_answer: _answer(x))


@Quantized.handles(
    "shape size dim ndim len numel device layout is_floating_point is_sparse is_nested is_cuda requires_grad"
)
def _as_its_levels(call: Call, x: Quantized, *args: Any, **kwargs: Any) -> Any:
    return call.again(x.levels, *args, **kwargs)


def per_tensor(names: str) -> Callable[[Form], Form]:
    """For a form whose first argument must have one scale."""

    def enter(form: Form) -> Form:
        @wraps(form)
        def checked(call: Call, x: Any, *args: Any, **kwargs: Any) -> Any:
            return form(call, x, *args, **kwargs) if isinstance(x, Quantized) and x.axis is None else DECLINED

        return Quantized.handles(names)(checked)

    return enter


@per_tensor("view reshape flatten unflatten squeeze unsqueeze permute transpose t T expand repeat contiguous")
def _rearranged(call: Call, x: Quantized, *args: Any, **kwargs: Any) -> Any:
    if call.is_in_place:
        return DECLINED
    return x.holding(call.again(x.levels, *args, **kwargs), keeps_layout=False)


@per_tensor(
    "getitem narrow select chunk split unbind index_select clone detach cpu channel_shuffle "
    "max_pool1d max_pool2d max_pool3d _max_pool1d _max_pool2d _max_pool3d"
)
def _picked(call: Call, x: Quantized, *args: Any, **kwargs: Any) -> Any:
    found = call.again(x.levels, *args, **kwargs)
    if isinstance(found, torch.Tensor):
        return x.holding(found)
    return tuple(map(x.holding, found)) if all(part.dtype == x.levels.dtype for part in found) else DECLINED


@per_tensor("dropout")
def _dropout(call: Call, x: Quantized, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return DECLINED if training else x


@per_tensor("pad")
def _padded(call: Call, x: Quantized, pad: Any, mode: str = "constant", value: Any = None) -> Quantized:
    fill = x.from_floats(single(value or 0.0), x.step, x.zero).levels.item() if mode == "constant" else None
    return x.holding(F.pad(x.levels, pad, mode, fill))


@per_tensor("interpolate")
def _resized(
    call: Call,
    x: Quantized,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not mode.startswith("nearest"):
        return DECLINED
    return x.holding(call.again(x.levels.float(), size, scale_factor, mode, *args, **kwargs).to(x.levels.dtype))


def _result(call: Call, x: Quantized, new: Quantized, inplace: bool) -> Quantized:
    if not (inplace or call.is_in_place):
        return new
    x.levels.copy_(new.levels)
    if (x.step, x.zero) != (new.step, new.zero):
        call.ops.trace.journal.touch(x)
        x.step, x.zero = new.step, new.zero
    return x


@per_tensor("clamp quantized.clamp")
def _clamped(call: Call, x: Quantized, min: Any = None, max: Any = None) -> Quantized:
    return _limited(call, x, min, max)


@per_tensor("hardtanh")
def _limited(call: Call, x: Quantized, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> Quantized:
    low, high = (
        None if end is None else x.from_floats(single(end), x.step, x.zero).levels for end in (min_val, max_val)
    )
    return _result(call, x, x.holding(x.levels.clamp(low, high)), inplace)


@per_tensor("relu relu6 quantized.relu6")
def _rectified(call: Call, x: Quantized, inplace: bool = False) -> Quantized:
    return _limited(call, x, 0.0, 6.0 if "relu6" in call.function.__name__ else None, inplace)


@per_tensor("sigmoid hardsigmoid tanh")
def _squashed(call: Call, x: Quantized, inplace: bool = False) -> Quantized:
    """Their ranges are known, so their scales are fixed."""
    step, zero = (1 / 128, 128) if "tanh" in call.function.__name__ else (1 / 256, 0)
    return _result(call, x, x.from_floats(call.again(x.floats()), step, zero + x.limits.min), inplace)


@per_tensor("gelu leaky_relu")
def _in_the_same_scale(call: Call, x: Quantized, *args: Any, **kwargs: Any) -> Quantized:
    floats = x.floats()
    result = call.again(floats, *args, **kwargs)
    return _result(call, x, x.from_floats(result, x.step, x.zero), result is floats)


@per_tensor("avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def _averaged(call: Call, x: Quantized, *args: Any, **kwargs: Any) -> Quantized:
    """Ties are common, and go to the even level. Only the vector code of plain pools rounds before it shifts."""
    means = call.again(x.levels.float() - x.zero, *args, **kwargs)
    levels = (means + x.zero).round()
    if x.is_channels_last and call.function.__name__.startswith("avg"):
        channels = x.levels.shape[1]
        is_in_a_vector = torch.arange(channels) < channels - channels % _POOLED_TOGETHER
        levels = torch.where(is_in_a_vector.reshape(-1, *[1] * (means.dim() - 2)), means.round() + x.zero, levels)
    return x.holding(levels.clamp(x.limits.min, x.limits.max).to(x.levels.dtype))


@per_tensor("mean")
def _mean(call: Call, x: Quantized, dim: Any = None, keepdim: bool = False) -> Quantized:
    """Over the last axes it is a pool. Otherwise PyTorch takes it in floats."""
    rank = x.levels.dim()
    axes = sorted(axis % rank for axis in (range(rank) if dim is None else [dim] if isinstance(dim, int) else dim))
    if axes == list(range(rank - len(axes), rank)):
        return _averaged(call, x, axes, keepdim)
    return x.holding(levels_of(x.floats().mean(axes, keepdim), x.step, x.zero, x.levels.dtype), keeps_layout=False)


@Quantized.handles("cat quantized.cat quantized.cat_relu")
def _joined(call: Call, tensors: Any, dim: int = 0, scale: Any = None, zero_point: Any = None) -> Any:
    if not all(isinstance(x, Quantized) and x.axis is None for x in tensors):
        return DECLINED
    first = tensors[0]
    step = first.step if scale is None else plain_number(scale)
    zero = first.zero if zero_point is None else plain_number(zero_point)
    floats = torch.cat([x.floats() for x in tensors], dim)
    return first.from_floats(floats, step, zero, is_rectified=is_fused_with_relu(call))


def is_fused_with_relu(call: Call) -> bool:
    return "_relu" in call.function.__name__


@per_tensor("quantized.add_scalar")
def _plus_a_number(call: Call, x: Quantized, term: Any) -> Quantized:
    """Only the zero point changes, unless it would leave the levels. Then the scale grows to hold it."""
    low, high, zero = x.limits.min, x.limits.max, specialized(x.zero) - round(specialized(term) / specialized(x.step))
    if low <= zero <= high:
        return Quantized(call.ops, x.levels.clone(), x.step, zero, None, x.is_channels_last)
    step = (max(high, zero) - min(low, zero)) / (high - low) * x.step
    return x.from_steps(
        (x.levels.float() - zero) * (single(x.step) * (1 / single(step))), step, max(low, min(zero, high))
    )


@per_tensor("quantized.mul_scalar")
def _times_a_number(call: Call, x: Quantized, factor: Any) -> Any:
    """Only the scale changes."""
    if (factor := specialized(factor)) <= 0:
        return DECLINED
    return Quantized(call.ops, x.levels.clone(), x.step * factor, x.zero, None, x.is_channels_last)


def _of_two(names: str, combine: Callable[[Any, Any], Any], with_a_number: Form | None = None) -> None:
    @per_tensor(names)
    def form(call: Call, x: Quantized, other: Any, scale: Any = None, zero_point: Any = None) -> Any:
        if is_operand(other) and with_a_number and not is_fused_with_relu(call):
            return with_a_number(call, x, other)
        if not isinstance(other, Quantized) or zero_point is None:
            return DECLINED
        step, zero = plain_number(scale), plain_number(zero_point)
        return x.from_floats(combine(x.floats(), other.floats()), step, zero, is_rectified=is_fused_with_relu(call))


_of_two("quantized.add quantized.add_relu", torch.add, _plus_a_number)
_of_two("quantized.mul quantized.mul_relu", torch.mul, _times_a_number)
_of_two("quantized.matmul", torch.matmul)


def _through_floats(name: str, function: Callable[..., Any]) -> None:
    """For an op whose last arguments are the scale and the zero point of its result."""

    @per_tensor(f"quantized.{name}")
    def form(call: Call, x: Quantized, *given: Any, **named: Any) -> Any:
        args = internals.with_defaults(call.function, (x, *given), named)[0][1:]
        step, zero = map(plain_number, args[-2:])
        result = x.from_floats(function(x.floats(), *args[:-2]), step, zero, is_rectified=name.endswith("d_relu"))
        return _result(call, x, result, name == "leaky_relu" and args[1])


_through_floats("hardswish", F.hardswish)
_through_floats("sigmoid", torch.sigmoid)
_through_floats("softmax", torch.softmax)
_through_floats("leaky_relu", lambda x, slope, inplace: F.leaky_relu(x, slope))
_through_floats("layer_norm", torch.layer_norm)
_through_floats("group_norm", torch.group_norm)
_through_floats("instance_norm", lambda x, weight, bias, eps: F.instance_norm(x, None, None, weight, bias, eps=eps))
for _name in ("batch_norm2d", "batch_norm2d_relu", "batch_norm3d", "batch_norm3d_relu"):
    _through_floats(_name, lambda x, weight, bias, mean, var, eps: F.batch_norm(x, mean, var, weight, bias, eps=eps))


@per_tensor("quantized.elu")
def _elu(call: Call, x: Quantized, scale: Any, zero_point: Any, alpha: float = 1.0) -> Quantized:
    step, zero = plain_number(scale), plain_number(zero_point)
    return x.from_floats(F.elu(x.floats(), alpha), step, zero)
