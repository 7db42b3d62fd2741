"""Element-wise functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from operator import add

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, ops


def unary(names: str, formula: Callable[[TorchValue], TorchValue]) -> None:
    lowers(names)(lambda cx, input: formula(input))


def floating(names: str, formula: Callable[[TorchValue], TorchValue]) -> None:
    unary(names, lambda x: formula(x.floating()))


def _primitive(function: str) -> Callable[[TorchValue], TorchValue]:
    return lambda x: x.map(function)


def _rounding(function: str) -> Callable[[TorchValue], TorchValue]:
    return lambda x: x.map(function) if x.dtype.is_floating_point else x


def is_nan(x: TorchValue) -> TorchValue:
    return x.ne(x)


def is_infinite(x: TorchValue) -> TorchValue:
    return abs(x).eq(math.inf) if x.dtype.is_floating_point else x.to(torch.bool).full(False)


def is_finite(x: TorchValue) -> TorchValue:
    return abs(x) < math.inf if x.dtype.is_floating_point else x.to(torch.bool).full(True)


def bits(x: TorchValue) -> TorchValue:
    """A float's bits, as a signed integer."""
    return x.like(x.b.emit(ops.Cast(DType.i32 if x.value.dtype == DType.f32 else DType.i64, bitwise=True), x.value))


def sign_bit(x: TorchValue) -> TorchValue:
    return (bits(x) if x.dtype.is_floating_point else x) < 0


def sign(x: TorchValue) -> TorchValue:
    return x if x.dtype == torch.bool else x.like(recipes.sign(x.b, x.value))


for _name in ("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    unary(_name, _primitive(_name))
for _name in ("expm1", "log1p", "erf", "erfc"):
    unary(f"{_name} special_{_name}", _primitive(_name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    unary(f"a{_name} arc{_name}", _primitive(f"a{_name}"))
unary("F.tanh", _primitive("tanh"))
unary("sigmoid special_expit F.sigmoid", _primitive("sigmoid"))
unary("lgamma special_gammaln", _primitive("lgamma"))
unary("neg negative", _primitive("neg"))
unary("abs absolute", _primitive("abs"))
unary("bitwise_not __invert__", _primitive("not"))
unary("logical_not", lambda x: ~x.to(torch.bool))
unary("floor", _rounding("floor"))
unary("ceil", _rounding("ceil"))
unary("trunc fix", _rounding("trunc"))
unary("frac", lambda x: x - x.map("trunc"))
unary("square", lambda x: x.to(torch.int64 if x.dtype == torch.bool else None).square())
unary("sign sgn", sign)
unary("signbit", sign_bit)
unary("isnan", is_nan)
unary("isinf", is_infinite)
unary("isfinite", is_finite)
unary("isposinf", lambda x: x.eq(math.inf))
unary("isneginf", lambda x: x.eq(-math.inf))
unary("isreal", lambda x: x.to(torch.bool).full(True))
unary("conj_physical", lambda x: x)
floating("rsqrt", lambda x: 1 / x.sqrt())
floating("reciprocal", lambda x: 1 / x)
floating("exp2 special_exp2", lambda x: x.apply("pow", 2, x))
floating("deg2rad", lambda x: x * (math.pi / 180))
floating("rad2deg", lambda x: x * (180 / math.pi))
floating("angle", lambda x: is_nan(x).choose(x, (x < 0).to(x.dtype) * math.pi))
floating("sinc special_sinc", lambda x: x.eq(0).choose(1, (x * math.pi).map("sin") / (x * math.pi)))
floating("special_ndtr", lambda x: ((x * math.sqrt(0.5)).map("erf") + 1) * 0.5)
floating("special_entr", lambda x: (x < 0).choose(-math.inf, x.eq(0).choose(0, -x * x.log())))


@lowers("round special_round")
def round_to(cx: Context, input: TorchValue, *, decimals: int = 0) -> TorchValue:
    if not input.dtype.is_floating_point:
        return input
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (input / scale).map("round") * scale
    return (input * scale).map("round") / scale if decimals else input.map("round")


@lowers("logit special_logit")
def logit(cx: Context, input: TorchValue, eps: float | None = None) -> TorchValue:
    x = input.floating()
    if eps is not None and eps >= 0:
        x = (x < eps).choose(eps, x.clamp(high=1 - eps))
    return (x / (1 - x)).log()


@lowers("nan_to_num")
def nan_to_num(
    cx: Context,
    input: TorchValue,
    nan: Number | None = None,
    posinf: Number | None = None,
    neginf: Number | None = None,
) -> TorchValue:
    if not input.dtype.is_floating_point:
        return input
    limits = torch.finfo(input.dtype)
    result = input.eq(math.inf).choose(limits.max if posinf is None else posinf, input)
    result = input.eq(-math.inf).choose(limits.min if neginf is None else neginf, result)
    return is_nan(input).choose(0 if nan is None else nan, result)


@lowers("mvlgamma special_multigammaln")
def multivariate_log_gamma(cx: Context, input: TorchValue, p: int) -> TorchValue:
    terms = ((input.floating() - n / 2).map("lgamma") for n in range(p))
    return reduce(add, terms) + p * (p - 1) * math.log(math.pi) / 4
