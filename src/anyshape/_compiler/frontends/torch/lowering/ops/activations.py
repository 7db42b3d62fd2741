"""Activations. The table itself acts on `inplace`."""

from __future__ import annotations

import math

from anyshape._compiler.frontends.torch.lowering.arguments import Number, OptionalDType, along, axis_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import limited, scaled
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Softmax
from anyshape._compiler.ir.sizes import eq

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def soft_plus(x: TorchValue) -> TorchValue:
    return x.like(recipes.softplus(x.b, x.value))


def log_sigmoid(x: TorchValue) -> TorchValue:
    return -soft_plus(-x)


@lowers("elu")
def elu(cx: Context, input: TorchValue, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> TorchValue:
    inner = scaled(input, input_scale)
    bent = inner.map("expm1").with_derivative(
        lambda: (input < 0).choose((input < 0).choose(inner, 0).map("expm1"), inner)
    )
    return (input > 0).choose(scaled(input, scale), scaled(bent, alpha * scale))


lowers("relu F.relu")(lambda cx, input, inplace=False: limited(input, 0))
lowers("relu6 F.relu6")(lambda cx, input, inplace=False: limited(input, 0, 6))
lowers("silu F.silu")(lambda cx, input, inplace=False: input.map("silu"))
lowers("mish F.mish")(lambda cx, input, inplace=False: input * soft_plus(input).map("tanh"))
lowers("hardsigmoid F.hardsigmoid")(lambda cx, input, inplace=False: limited(input + 3, 0, 6) / 6)
lowers("hardswish F.hardswish")(lambda cx, input, inplace=False: input * limited(input + 3, 0, 6) / 6)
lowers("selu F.selu")(lambda cx, input, inplace=False: elu(cx, input, _SELU_ALPHA, _SELU_SCALE))
lowers("celu F.celu")(lambda cx, input, alpha=1.0, inplace=False: elu(cx, input, alpha, 1, 1 / alpha))
lowers("F.elu")(lambda cx, input, alpha=1.0, inplace=False: elu(cx, input, alpha))
lowers("log_sigmoid")(lambda cx, input: log_sigmoid(input))
lowers("log_sigmoid_forward")(lambda cx, input: (log_sigmoid(input), (-abs(input)).exp()))
lowers("F.softsign")(lambda cx, input: input / (abs(input) + 1))
lowers("F.tanhshrink")(lambda cx, input: input - input.map("tanh"))
lowers("hardshrink")(lambda cx, input, lambd=0.5: (abs(input) <= lambd).choose(0, input))
lowers("softshrink")(lambda cx, input, lambd=0.5: input - input.clamp(-lambd, lambd))


@lowers("gelu")
def gelu(cx: Context, input: TorchValue, *, approximate: str = "none") -> TorchValue:
    return input.map({"none": "gelu", "tanh": "gelu_tanh"}[approximate])


@lowers("leaky_relu F.leaky_relu")
def leaky_relu(cx: Context, input: TorchValue, negative_slope: Number = 0.01, inplace: bool = False) -> TorchValue:
    return (input > 0).choose(input, input * negative_slope)


@lowers("prelu")
def prelu(cx: Context, input: TorchValue, weight: TorchValue) -> TorchValue:
    slope = (weight.along(1, input.rank) if input.rank > 1 else weight.reshape()).broadcast(input.shape)
    return leaky_relu(cx, input, slope.with_derivative(lambda: (input < 0).choose(slope, 0)))


lowers("_prelu_kernel")(lambda cx, input, weight: leaky_relu(cx, input, weight))


@lowers("hardtanh F.hardtanh")
def hardtanh(
    cx: Context, input: TorchValue, min_val: Number = -1, max_val: Number = 1, inplace: bool = False
) -> TorchValue:
    return limited(input, min_val, max_val).to(input.dtype)


@lowers("threshold F._threshold")
def threshold(cx: Context, input: TorchValue, threshold: Number, value: Number, inplace: bool = False) -> TorchValue:
    return (input <= threshold).choose(value, input).to(input.dtype)


@lowers("softplus")
def softplus(cx: Context, input: TorchValue, beta: float = 1, threshold: float = 20) -> TorchValue:
    steep = scaled(input, beta)

    def bent(below: TorchValue) -> TorchValue:
        return (steep > threshold).choose(input, scaled(below.exp().map("log1p"), 1 / beta))

    return bent(steep).with_derivative(lambda: bent(steep.clamp(high=threshold)))


@lowers("glu F.glu")
def glu(cx: Context, input: TorchValue, dim: int = -1) -> TorchValue:
    axis = axis_of(input, dim)
    half = input.shape[axis] // 2
    cx.b.require(eq(2 * half, input.shape[axis]), "glu needs a dim of even size, not ", input.shape[axis])
    return input.slice(axis, 0, half) * input.slice(axis, half, half).map("sigmoid")


@lowers("softmax special_softmax")
def softmax(cx: Context, input: TorchValue, dim: int, dtype: OptionalDType = None) -> TorchValue:
    return along(input.to(dtype), dim, lambda x, axis: cx.b.emit(Softmax(axis), x))


@lowers("log_softmax special_log_softmax")
def log_softmax(cx: Context, input: TorchValue, dim: int, dtype: OptionalDType = None) -> TorchValue:
    return along(input.to(dtype), dim, lambda x, axis: recipes.log_softmax(cx.b, x, axis))


@lowers("_safe_softmax")
def safe_softmax(cx: Context, input: TorchValue, dim: int, dtype: OptionalDType = None) -> TorchValue:
    peak = along(input, dim, lambda x, axis: cx.b.reduce("max", x, [axis], keep=True))
    is_hidden = peak.eq(-math.inf)
    weights = is_hidden.choose(0, softmax(cx, input, dim, dtype))
    return weights.with_derivative(lambda: is_hidden.choose(0, softmax(cx, is_hidden.choose(0, input), dim, dtype)))


def _implied(input: TorchValue, dim: int | None) -> int:
    return int(input.rank not in (0, 1, 3)) if dim is None else dim


lowers("_softmax")(lambda cx, input, dim, half_to_float: softmax(cx, input, dim))
lowers("_log_softmax")(lambda cx, input, dim, half_to_float: log_softmax(cx, input, dim))
lowers("F.softmax")(
    lambda cx, input, dim=None, _stacklevel=3, dtype=None: softmax(cx, input, _implied(input, dim), dtype)
)
lowers("F.softmin")(
    lambda cx, input, dim=None, _stacklevel=3, dtype=None: softmax(cx, -input, _implied(input, dim), dtype)
)
lowers("F.log_softmax")(
    lambda cx, input, dim=None, _stacklevel=3, dtype=None: log_softmax(cx, input, _implied(input, dim), dtype)
)
