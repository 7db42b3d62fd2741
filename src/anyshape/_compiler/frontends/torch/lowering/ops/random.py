"""Random tensors, all made from the graph's one uniform source. They follow the model's seed, not PyTorch's."""

from __future__ import annotations

import math
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Int,
    Ints,
    Number,
    OptionalDType,
    dtype_of,
    number,
    size_of,
    sizes_of,
    spread_out,
)
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.activations import leaky_relu
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import Sharing, lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, as_float, graph_dtype
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Shape, as_shape, ops

_SELU_FLOOR = -1.7580993408473766


def _uniform(cx: Context, shape: Shape, dtype: torch.dtype, generator: Any = None) -> TorchValue:
    if generator is not None:
        raise Unsupported("a random op with its own generator")
    for dim in shape:
        cx.b.require(dim >= 0, "a tensor cannot have a dim of ", dim)
    return cx.tensor(cx.b.emit(ops.Random(graph_dtype(as_float(dtype)), shape)), as_float(dtype))


def _exponential(cx: Context, shape: Shape, dtype: torch.dtype, generator: Any = None) -> TorchValue:
    """Never 0, so that it can divide."""
    return (-(-_uniform(cx, shape, dtype, generator)).map("log1p")).clamp(torch.finfo(torch.float32).tiny)


def _normal(cx: Context, shape: Shape, dtype: torch.dtype, generator: Any = None) -> TorchValue:
    """The Box-Muller transform."""
    return (_exponential(cx, shape, dtype, generator) * 2).sqrt() * (_uniform(cx, shape, dtype) * (2 * math.pi)).map(
        "cos"
    )


def _factory(name: str, draw: Any) -> None:
    @lowers(name)
    def plain(
        cx: Context, *dims: Ints, size: Ints | None = None, generator: Any = None, dtype: OptionalDType = None
    ) -> TorchValue:
        return draw(cx, tuple(sizes_of(spread_out(dims, size))), dtype_of(dtype), generator)

    @lowers(f"{name}_like")
    def like(cx: Context, input: TorchValue, *, generator: Any = None, dtype: OptionalDType = None) -> TorchValue:
        return draw(cx, input.shape, dtype_of(dtype, input.dtype), generator)


_factory("rand", _uniform)
_factory("randn", _normal)


def _integers(cx: Context, low: Int, high: Int, shape: Shape, dtype: torch.dtype, generator: Any) -> TorchValue:
    first, span = size_of(low), size_of(high) - size_of(low)
    cx.b.require(span > 0, "there is no integer from ", first, " up to ", first + span)
    return ((_uniform(cx, shape, torch.float64, generator) * span).to(torch.int64).clamp(high=span - 1) + first).to(
        dtype
    )


@lowers("randint")
def randint(cx: Context, *args: Any, generator: Any = None, dtype: OptionalDType = None, **named: Any) -> TorchValue:
    *ends, shape = (*args, *(named[key] for key in ("low", "high", "size") if key in named))
    low, high = (0, *ends)[-2:]
    return _integers(cx, low, high, tuple(sizes_of(shape)), dtype_of(dtype, torch.int64), generator)


@lowers("randint_like")
def randint_like(
    cx: Context, input: TorchValue, *args: Int, generator: Any = None, dtype: OptionalDType = None, **named: Int
) -> TorchValue:
    low, high = (0, *args, *(named[key] for key in ("low", "high") if key in named))[-2:]
    return _integers(cx, low, high, input.shape, dtype_of(dtype, input.dtype), generator)


@lowers("random")
def random_integers(
    cx: Context, input: TorchValue, first: Int, to: Int | None = None, *, generator: Any = None
) -> TorchValue:
    return randint_like(cx, input, first, *([] if to is None else [to]), generator=generator)


@lowers("randperm")
def randperm(cx: Context, n: Int, *, generator: Any = None, dtype: OptionalDType = None) -> TorchValue:
    return cx.tensor(recipes.sort_order(cx.b, _uniform(cx, (size_of(n),), torch.float64, generator).value, 0)).to(dtype)


@lowers("uniform")
def uniform(
    cx: Context, input: TorchValue, low: Number = 0, to: Number = 1, *, generator: Any = None, **named: Number
) -> TorchValue:
    draw, low = _uniform(cx, input.shape, input.dtype, generator), named.get("from", low)
    return draw * to + (1 - draw) * low


@lowers("normal_functional")
def normal_like(
    cx: Context, input: TorchValue, mean: Number = 0, std: Number = 1, *, generator: Any = None
) -> TorchValue:
    return _normal(cx, input.shape, input.dtype, generator) * std + mean


lowers("normal_")(
    lambda cx, input, mean=0, std=1, *, generator=None: cx.write(
        input, normal_like(cx, input, mean, std, generator=generator)
    )
)


@lowers("normal")
def normal(
    cx: Context,
    mean: Number = 0.0,
    std: Number = 1.0,
    size: Ints = (),
    *,
    generator: Any = None,
    dtype: OptionalDType = None,
) -> TorchValue:
    tensors = [x for x in (mean, std) if isinstance(x, TorchValue)]
    shape = cx.b.broadcast_shape(sizes_of(size), *(x.shape for x in tensors))
    return _normal(cx, shape, tensors[0].dtype if tensors else dtype_of(dtype), generator) * std + mean


@lowers("log_normal")
def log_normal(
    cx: Context, input: TorchValue, mean: Number = 1, std: Number = 2, *, generator: Any = None
) -> TorchValue:
    return normal_like(cx, input, mean, std, generator=generator).exp()


@lowers("exponential")
def exponential(cx: Context, input: TorchValue, lambd: Number = 1, *, generator: Any = None) -> TorchValue:
    return _exponential(cx, input.shape, input.dtype, generator) / lambd


@lowers("geometric")
def geometric(cx: Context, input: TorchValue, p: float, *, generator: Any = None) -> TorchValue:
    return exponential(cx, input, -math.log1p(-p), generator=generator).map("ceil").to(input.dtype)


@lowers("cauchy")
def cauchy(
    cx: Context, input: TorchValue, median: Number = 0, sigma: Number = 1, *, generator: Any = None
) -> TorchValue:
    return ((_uniform(cx, input.shape, input.dtype, generator) - 0.5) * math.pi).map("tan") * sigma + median


@lowers("bernoulli")
def bernoulli(cx: Context, input: TorchValue, p: Number | None = None, *, generator: Any = None) -> TorchValue:
    return (_uniform(cx, input.shape, input.dtype, generator) < (input if p is None else p)).to(input.dtype)


lowers("bernoulli_")(
    lambda cx, input, p=0.5, *, generator=None: cx.write(input, bernoulli(cx, input, p, generator=generator))
)


@lowers("multinomial")
def multinomial(
    cx: Context, input: TorchValue, num_samples: Int, replacement: bool = False, *, generator: Any = None
) -> TorchValue:
    count, sums = size_of(num_samples), input.sum(-1)
    valid = (input >= 0).reduce("min", -1) & (sums > 0) & (sums < math.inf)
    cx.b.require(
        as_cond(number(valid.reduce("min", *range(valid.rank)))),
        "multinomial needs finite weights, none negative and not all 0",
    )
    if not replacement:  # the first to arrive in a race of exponential clocks
        speeds = input.to(torch.float64) / _exponential(cx, input.shape, torch.float64, generator)
        return cx.tensor(recipes.top_k(cx.b, speeds.value, -1, count, largest=True)[1])
    edges = input.to(torch.float64).scan("add", -1)
    points = _uniform(cx, (*input.shape[:-1], count), torch.float64, generator) * edges.slice(
        -1, input.shape[-1] - 1, 1
    )
    return cx.tensor(recipes.search_sorted(cx.b, edges.value, points.value, right=True))


def _kept(cx: Context, x: TorchValue, p: Number, varying: int | None = None) -> TorchValue:
    """The mask varies over the first `varying` dims."""
    shape = x.shape if varying is None else x.shape[:varying] + as_shape([1] * (x.rank - varying))
    return _uniform(cx, shape, x.dtype) >= p


def _rescaled(x: TorchValue, kept: TorchValue, p: float) -> TorchValue:
    return x * kept.to(x.dtype) * (0.0 if p == 1 else 1 / (1 - p))


def _shares_if_idle(
    input: TorchValue, p: float = 0.5, train: bool = True, inplace: bool = False, training: bool = True
) -> Sharing:
    return "never" if inplace or (train and training and p) else "view"


@lowers("dropout", _shares_if_idle)
def dropout(cx: Context, input: TorchValue, p: float, train: bool) -> TorchValue:
    return _rescaled(input, _kept(cx, input, p), p) if train and p else input


@lowers("F.dropout", _shares_if_idle)
def functional_dropout(
    cx: Context, input: TorchValue, p: float = 0.5, training: bool = True, inplace: bool = False
) -> TorchValue:
    return dropout(cx, input, p, training)


@lowers("feature_dropout", _shares_if_idle)
def feature_dropout(cx: Context, input: TorchValue, p: float, train: bool) -> TorchValue:
    return _rescaled(input, _kept(cx, input, p, 2), p) if train and p else input


@lowers("native_dropout")
def native_dropout(cx: Context, input: TorchValue, p: float, train: bool | None) -> tuple[TorchValue, TorchValue]:
    if train is False:
        return input, cx.full(input.shape, True)
    kept = _kept(cx, input, p)
    return _rescaled(input, kept, p), kept


@lowers("native_dropout_backward")
def native_dropout_backward(cx: Context, grad_output: TorchValue, mask: TorchValue, scale: float) -> TorchValue:
    return grad_output * mask * scale


def _alpha_dropout(name: str, varying: int | None) -> None:
    @lowers(name, _shares_if_idle)
    def lowering(cx: Context, input: TorchValue, p: float, train: bool) -> TorchValue:
        if not train or not p:
            return input
        gain = 0.0 if p == 1 else ((_SELU_FLOOR**2 * p + 1) * (1 - p)) ** -0.5
        return (_kept(cx, input, p, varying).choose(input, _SELU_FLOOR) - _SELU_FLOOR * p) * gain


_alpha_dropout("alpha_dropout", None)
_alpha_dropout("feature_alpha_dropout", 2)


@lowers("rrelu F.rrelu")
def rrelu(
    cx: Context,
    input: TorchValue,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> TorchValue:
    return leaky_relu(cx, input, uniform(cx, input, lower, upper) if training else (lower + upper) / 2)
