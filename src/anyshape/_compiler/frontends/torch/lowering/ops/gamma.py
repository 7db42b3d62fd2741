"""The gamma function's kin: its logarithmic derivatives, Hurwitz's zeta, and the incomplete forms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, flat, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.series import in_doubles, most_of, of_two_doubles, polynomial
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
# Arguments are moved this far from the origin, where a few terms of an asymptotic series reach double precision.
_FAR = 12
# From this shape on, the cube root of a gamma variable is normal to within 1e-9.
_NEARLY_NORMAL = 1e7
_CONVERGED = 1e-15


def _digamma(x: TorchValue) -> TorchValue:
    positive = (x < 0).choose(1 - x, x)
    far = positive + _FAR
    series = polynomial(1 / (far * far), [0, *(number / (2 * n) for n, number in enumerate(_BERNOULLI, 1))])
    value = far.log() - 0.5 / far - series - reduce(add, (1 / (positive + n) for n in range(1, _FAR)), 1 / positive)
    part = x - x.map("trunc")
    return (x < 0).choose(part.eq(0).choose(math.nan, value - math.pi / (part * math.pi).map("tan")), value)


in_doubles("digamma special_digamma special_psi", _digamma)


def _zeta(s: TorchValue, q: TorchValue) -> TorchValue:
    """The sum of `(q + k)^-s`: the first terms one by one, and the rest by Euler and Maclaurin's formula."""
    is_pole = (q <= 0) & q.eq(q.map("floor"))
    is_undefined = (q < 0) & s.ne(s.map("floor"))
    count = most_of(((q < 0) & ~is_pole & ~is_undefined).choose(-q, 0)) + _FAR

    def add_term(k: Size, carried: Sequence[Value]) -> list[Value]:
        return [(q.like(carried[0]) + q.apply("pow", q + k, -s)).value]

    head, far = q.like(q.b.for_loop(count, [q.full(0).value], add_term)[0]), q + count
    power = q.apply("pow", far, -s)
    tail, derivative = power * (far / (s - 1) + 0.5), power * s / far
    for n, number in enumerate(_BERNOULLI, 1):
        tail = tail + derivative * (number / math.factorial(2 * n))
        derivative = derivative * ((s + 2 * n - 1) * (s + 2 * n) / (far * far))
    total = is_pole.choose(math.inf, is_undefined.choose(math.nan, head + (s.eq(math.inf) & (q <= 1)).choose(0, tail)))
    return s.eq(1).choose(math.inf, (s < 1).choose(math.nan, total))


lowers("special_zeta")(lambda cx, input, other: of_two_doubles(cx, _zeta, input, other))


def _polygamma(n: int, x: TorchValue) -> TorchValue:
    if n == 0:
        return _digamma(x)
    if n > 1:
        return _zeta(x.full(n + 1), x) * x.full(n + 1).map("lgamma").exp() * (-1) ** (n + 1)
    reflects = x < 0.5
    value = _zeta(x.full(2), reflects.choose(1 - x, x))
    value = x.eq(math.inf).choose(0, value)
    return reflects.choose((math.pi / (x * math.pi).map("sin")).square() - value, value)


@lowers("polygamma special_polygamma")
def polygamma(cx: Context, n: int, input: TorchValue) -> TorchValue:
    if n < 0:
        reject(cx, "polygamma takes no negative order")
    return _polygamma(int(n), input.to(torch.float64)).to(input.floating().dtype)


lowers("Tensor.polygamma")(lambda cx, input, n: polygamma(cx, n, input))


def _incomplete_gamma(a: TorchValue, x: TorchValue, *, upper: bool) -> TorchValue:
    """The lower part by its series below `x = a + 1`, and the upper part by its continued fraction from there on."""
    is_low = x < a + 1
    iterates = (a > 0) & (a < _NEARLY_NORMAL) & (x > 0) & is_finite(x)

    def refine(carried: Sequence[Value]) -> list[Value]:
        n, total, term, c, d, going = map(x.like, carried)
        term = term * x / (a + n)
        numerator, denominator = n * (a - n), x - a + 2 * n + 1
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)  # Lentz's method
        refined = is_low.choose(total + term, total * c * d)
        total, going = going.choose(refined, total), going & (abs(refined - total) > _CONVERGED * abs(total))
        return [y.value for y in (flat(going).reduce("max", 0), n + 1, total, term, c, d, going)]

    first = 1 / (x - a + 1)
    start = [x.like(x.b.constant(1.0)), is_low.choose(1 / a, first), 1 / a, x.full(math.inf), first, iterates]
    total = x.like(x.b.while_loop(flat(iterates).reduce("max", 0).value, [y.value for y in start], refine)[1])
    part = total * (a * x.log() - x - a.map("lgamma")).exp()
    deviation = (x.apply("pow", x / a, 1 / 3) - 1 + 1 / (9 * a)) * (4.5 * a).sqrt()  # Wilson and Hilferty's
    value = iterates.choose(
        is_low.eq(upper).choose(1 - part, part), (deviation if upper else -deviation).map("erfc") / 2
    )
    is_none, is_all = x.eq(0) | a.eq(math.inf), (a.eq(0) & (x > 0)) | x.eq(math.inf)
    value = is_none.choose(int(upper), is_all.choose(int(not upper), value))
    return ((a < 0) | (x < 0) | (a.eq(x) & is_none)).choose(math.nan, value)


def _incomplete(names: str, upper: bool) -> None:
    @lowers(names)
    def lowering(cx: Context, input: Number, other: Number) -> TorchValue:
        return of_two_doubles(cx, lambda a, x: _incomplete_gamma(a, x, upper=upper), input, other)


_incomplete("igamma special_gammainc", upper=False)
_incomplete("igammac special_gammaincc", upper=True)
