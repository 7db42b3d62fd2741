"""The error function's kin, running sums of logarithms, and functions of a float's bits."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Dims, axes_of, axis_of, with_a_dim
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.arithmetic import log_add_exp
from anyshape._compiler.frontends.torch.lowering.ops.series import in_doubles, polynomial
from anyshape._compiler.frontends.torch.lowering.ops.unary import bits, is_finite, is_nan, sign
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, promoted
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.sizes import Size

# Asymptotic series are used this far from the origin, where a few terms reach double precision.
_FAR = 12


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
    series = x * polynomial(x * x * math.pi, [1, 1 / 12, 7 / 480, 127 / 40320]) * (math.sqrt(math.pi) / 2)
    return (abs(x) < 0.01).choose(series, sign(x) * _inverse_erfc_magnitude(1 - abs(x)))


def _scaled_erfc(x: TorchValue) -> TorchValue:
    terms = [(-1) ** n * math.prod(range(1, 2 * n, 2)) for n in range(12)]
    return (x < _FAR).choose((x * x).exp() * x.map("erfc"), polynomial(0.5 / (x * x), terms) / (x * math.sqrt(math.pi)))


def _log_normal_cdf(x: TorchValue) -> TorchValue:
    t = x * math.sqrt(0.5)
    return (x < -1).choose((_scaled_erfc(-t) / 2).log() - t * t, (t.map("erfc") * -0.5).map("log1p"))


in_doubles("erfinv special_erfinv", _erfinv)
in_doubles("special_ndtri", lambda p: sign(p - 0.5) * _inverse_erfc_magnitude(p.clamp(high=1 - p) * 2) * math.sqrt(2))
in_doubles("special_erfcx", _scaled_erfc)
in_doubles("special_log_ndtr", _log_normal_cdf)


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


@lowers("hash_tensor")
def hash_tensor(cx: Context, input: TorchValue, dim: Dims = (), *, keepdim: bool = False, mode: int = 0) -> TorchValue:
    """The exclusive or of the entries as 64 bits each, which is the parity of each bit's sum."""
    if mode:
        raise Unsupported(f"hash_tensor in mode {mode}")
    words = bits(input.to(torch.float64)) if input.dtype.is_floating_point else input.to(torch.int64)
    place = cx.iota(64)
    sums = (words.apply("shr", words.unsqueeze(-1), place) & 1).sum(*axes_of(input, dim), keep=keepdim)
    return words.apply("shl", sums & 1, place).sum(-1).to(torch.uint64)
