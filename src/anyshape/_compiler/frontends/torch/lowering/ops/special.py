"""Special functions, by series and iterations in double precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import axis_of, with_a_dim
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import log_add_exp
from anyshape._compiler.frontends.torch.lowering.ops.unary import bits, floating, is_finite, is_nan, sign
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, promoted
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.sizes import Size

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
# Asymptotic series are used this far from the origin, where a few terms reach double precision.
_FAR = 12


def _in_doubles(names: str, formula: Callable[[TorchValue], TorchValue]) -> None:
    floating(names, lambda x: formula(x.to(torch.float64)).to(x.dtype))


def _polynomial(x: TorchValue, coefficients: Sequence[float]) -> TorchValue:
    """The constant term comes first."""
    return reduce(
        lambda total, coefficient: total * x + coefficient, reversed(coefficients[:-1]), x.full(coefficients[-1])
    )


def _inverse_erfc_magnitude(tail: TorchValue) -> TorchValue:
    """The `y >= 0` with `erfc(y) == tail`: Winitzki's estimate, then Halley's method."""
    log = (tail * (2 - tail)).log()
    shift = log / 2 + 2 / (math.pi * 0.147)
    y = ((shift * shift - log / 0.147).sqrt() - shift).clamp(0).sqrt()
    for _ in range(3):
        step = (y.map("erfc") - tail) * (y * y).exp() * (math.sqrt(math.pi) / 2)
        y = y + step / (1 - y * step)
    return tail.eq(0).choose(math.inf, y)


def _erfinv(x: TorchValue) -> TorchValue:
    series = x * _polynomial(x * x * math.pi, [1, 1 / 12, 7 / 480, 127 / 40320]) * (math.sqrt(math.pi) / 2)
    return (abs(x) < 0.01).choose(series, sign(x) * _inverse_erfc_magnitude(1 - abs(x)))


def _scaled_erfc(x: TorchValue) -> TorchValue:
    terms = [(-1) ** n * math.prod(range(1, 2 * n, 2)) for n in range(12)]
    return (x < _FAR).choose(
        (x * x).exp() * x.map("erfc"), _polynomial(0.5 / (x * x), terms) / (x * math.sqrt(math.pi))
    )


def _log_normal_cdf(x: TorchValue) -> TorchValue:
    t = x * math.sqrt(0.5)
    return (x < -1).choose((_scaled_erfc(-t) / 2).log() - t * t, (t.map("erfc") * -0.5).map("log1p"))


def _digamma(x: TorchValue) -> TorchValue:
    positive = (x < 0).choose(1 - x, x)
    far = positive + _FAR
    series = _polynomial(1 / (far * far), [0, *(number / (2 * n) for n, number in enumerate(_BERNOULLI, 1))])
    value = far.log() - 0.5 / far - series - reduce(add, (1 / (positive + n) for n in range(1, _FAR)), 1 / positive)
    part = x - x.map("trunc")
    return (x < 0).choose(part.eq(0).choose(math.nan, value - math.pi / (part * math.pi).map("tan")), value)


def _bessel(order: int, scaled: bool) -> Callable[[TorchValue], TorchValue]:
    """The modified Bessel function of the first kind, divided by `exp(|x|)` if `scaled`."""
    near = [1 / (math.factorial(n) * math.factorial(n + order)) for n in range(36)]
    far = [math.prod(((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, n + 1)) for n in range(18)]

    def function(x: TorchValue) -> TorchValue:
        t = abs(x)
        small = _polynomial(t * t / 4, near) * (t / 2 if order else 1)
        large = _polynomial(1 / t, far) / (t * math.tau).sqrt()
        value = (t < 18).choose(small * (-t).exp(), large) if scaled else (t < 18).choose(small, large * t.exp())
        return value * sign(x) if order else value

    return function


_in_doubles("erfinv special_erfinv", _erfinv)
_in_doubles("special_ndtri", lambda p: sign(p - 0.5) * _inverse_erfc_magnitude(p.clamp(high=1 - p) * 2) * math.sqrt(2))
_in_doubles("special_erfcx", _scaled_erfc)
_in_doubles("special_log_ndtr", _log_normal_cdf)
_in_doubles("digamma special_digamma special_psi", _digamma)
_in_doubles("i0 special_i0 special_modified_bessel_i0", _bessel(0, scaled=False))
_in_doubles("special_i1 special_modified_bessel_i1", _bessel(1, scaled=False))
_in_doubles("special_i0e", _bessel(0, scaled=True))
_in_doubles("special_i1e", _bessel(1, scaled=True))


@lowers("logcumsumexp _logcumsumexp")
def log_cumulative_sum_exp(cx: Context, input: TorchValue, dim: int) -> TorchValue:
    axis = axis_of(input, dim)
    rows = with_a_dim(input).move_axis(axis, 0)

    def accumulate(index: Size, carried: Sequence[Value]) -> list[Value]:
        return [log_add_exp(rows.like(carried[0]), rows.pick(0, index)).value] * 2

    totals = cx.b.for_loop(rows.shape[0], [cx.full(rows.shape[1:], -math.inf, rows.dtype).value], accumulate)[1]
    return rows.like(totals).move_axis(0, axis).reshape(*input.shape)


@lowers("nextafter")
def next_after(cx: Context, input: TorchValue, other: TorchValue) -> TorchValue:
    x, goal = promoted(cx.b, input, other)
    if x.dtype.itemsize != x.value.dtype.bytes:
        raise Unsupported(f"nextafter of {x.dtype}")
    start = x.eq(0).choose((goal < 0).choose(-abs(x), abs(x)), x)
    moved = bits(start) + (x.eq(0) | (x < goal).eq(x > 0)).choose(bits(x).full(1), -1)
    neighbour = x.like(cx.b.emit(ops.Cast(x.value.dtype, bitwise=True), moved.value))
    return (is_nan(x) | is_nan(goal)).choose(math.nan, x.eq(goal).choose(goal, neighbour))


@lowers("frexp")
def mantissa_and_exponent(cx: Context, input: TorchValue) -> tuple[TorchValue, TorchValue]:
    x = input.to(torch.float64)
    is_tiny = abs(x) < torch.finfo(torch.float64).tiny
    pattern = bits(is_tiny.choose(x * 2.0**64, x))
    exponent = (pattern.apply("shr", pattern, 52) & 0x7FF) - is_tiny.choose(1022 + 64, 1022)
    mantissa = x.like(cx.b.emit(ops.Cast(DType.f64, bitwise=True), (pattern & ~(0x7FF << 52) | 1022 << 52).value))
    ordinary = is_finite(x) & x.ne(0)
    return ordinary.choose(mantissa, x).to(input.dtype), ordinary.choose(exponent, 0).to(torch.int32)
