"""Powers, and the classical orthogonal polynomials by their three-term recurrences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Int, Number, size_of, with_a_dim
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.series import most_of, of_two_doubles
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_float, result_type
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size

# Gives the polynomial of degree `k + 1` from `x`, `k`, and those of degrees `k` and `k - 1`.
Step = Callable[[TorchValue, Size, TorchValue, TorchValue], TorchValue]

# PyTorch gives NaN for Hermite's polynomials above these degrees.
_HERMITE_DEGREES = {torch.float32: 128, torch.float64: 512}


def _family(name: str, linear: Callable[[TorchValue], TorchValue], step: Step) -> None:
    """The polynomial of degree 0 is 1, and that of degree 1 is `linear`. A negative degree gives 0."""

    def evaluate(x: TorchValue, n: TorchValue, highest: float) -> TorchValue:
        degree = n.to(torch.int64)

        def raise_degree(index: Size, carried: Sequence[Value]) -> list[Value]:
            last, before = map(x.like, carried)
            return [(degree > index + 1).choose(step(x, index + 1, last, before), last).value, last.value]

        count = most_of((degree > 1).choose(degree.clamp(high=highest) - 1, 0))
        value = x.like(x.b.for_loop(count, [linear(x).value, x.full(1).value], raise_degree)[0])
        return (degree < 1).choose(degree.eq(0).to(x.dtype), (degree > highest).choose(math.nan, value))

    @lowers(f"special_{name}")
    def lowering(cx: Context, input: Number, n: Number) -> TorchValue:
        limits = _HERMITE_DEGREES if name.startswith("hermite") else {}
        highest = limits.get(as_float(result_type(input, n)), torch.iinfo(torch.int64).max)
        return of_two_doubles(cx, lambda x, degree: evaluate(x, degree, highest), input, n)


def _chebyshev(kind: str, linear: Callable[[TorchValue], TorchValue]) -> None:
    _family(f"chebyshev_polynomial_{kind}", linear, lambda x, k, last, before: 2 * x * last - before)
    _family(
        f"shifted_chebyshev_polynomial_{kind}",
        lambda x: linear(2 * x - 1),
        lambda x, k, last, before: (4 * x - 2) * last - before,
    )


_chebyshev("t", lambda x: x)
_chebyshev("u", lambda x: 2 * x)
_chebyshev("v", lambda x: 2 * x - 1)
_chebyshev("w", lambda x: 2 * x + 1)
_family("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, last, before: 2 * (x * last - before * k))
_family("hermite_polynomial_he", lambda x: x, lambda x, k, last, before: x * last - before * k)
_family(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda x, k, last, before: ((-x + (2 * k + 1)) * last - before * k) / (k + 1),
)
_family(
    "legendre_polynomial_p", lambda x: x, lambda x, k, last, before: (x * last * (2 * k + 1) - before * k) / (k + 1)
)


def _powers(cx: Context, x: TorchValue, count: Size) -> TorchValue:
    x = x.to(None if x.dtype.is_floating_point else torch.int64).unsqueeze(-1)
    return cx.iota(count).eq(0).choose(1, x).scan("mul", -1)


@lowers("linalg_vander")
def rising_powers(cx: Context, input: TorchValue, *, N: Int | None = None) -> TorchValue:
    x = with_a_dim(input)
    count = x.shape[-1] if N is None else size_of(N)
    cx.b.require(count > 1, "vander needs more than 1 column, got ", count)
    return _powers(cx, x, count)


@lowers("vander")
def powers(cx: Context, input: TorchValue, N: Int | None = None, increasing: bool = False) -> TorchValue:
    x = input.like(cx.b.conform(input.value, [input.elements], "vander"))
    count = x.shape[0] if N is None else size_of(N)
    cx.b.require(count >= 0, "vander cannot give ", count, " columns")
    rising = _powers(cx, x, count)
    return rising if increasing else rising.slice(1, count - 1, count, -1)
