"""Bessel's functions and Airy's: power series near the origin, and far from it a slowly varying factor times a wave
or an exponential.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from anyshape._compiler.frontends.torch.lowering.ops.series import in_doubles, polynomial
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_infinite, sign
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue

# The power series end here, having lost at most three digits to cancellation.
_NEAR, _TERMS, _FITTED_DEGREE = 3, 16, 28
# The series of I has no cancellation, and serves until its asymptotic one reaches double precision.
_FAR_FOR_I = 18


@cache
def _fitted(order: float, direction: complex) -> Any:
    """`F(direction * x)` as a polynomial in `2 * _NEAR / x - 1`, where `K(z) = sqrt(pi / 2z) exp(-z) F(z)`.

    F is the mean of `(1 + s / 2z)^(order - 1/2)` over a gamma distribution of shape `order + 1/2` (DLMF 10.32.8). The
    trapezoidal rule in `log(s)` gives that to double precision, and it is interpolated at Chebyshev's points.
    """
    s = np.exp(np.arange(-80, 5, 0.125))
    weights = np.exp(-s) * s ** (order + 0.5)

    def factor(places: Any) -> Any:
        return (1 + np.outer((places + 1) / (4 * _NEAR * direction), s)) ** (order - 0.5) @ weights / weights.sum()

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(factor, _FITTED_DEGREE))


def _decay(order: float, x: TorchValue) -> TorchValue:
    return polynomial(2 * _NEAR / x - 1, _fitted(order, 1).tolist())


def _wave(order: float, x: TorchValue, lag: float) -> TorchValue:
    """The real part of `exp(i (x - lag)) F(-i x)`. The lag goes into the coefficients, since `x - lag` would round."""
    coefficients, place = _fitted(order, -1j) * np.exp(-1j * lag), 2 * _NEAR / x - 1
    real, imaginary = (polynomial(place, part.tolist()) for part in (coefficients.real, coefficients.imag))
    return real * x.map("cos") - imaginary * x.map("sin")


def _series(
    order: int, x: TorchValue, turn: int, terms: int = _TERMS, weight: Callable[[int], float] = lambda k: 1
) -> TorchValue:
    """I for a `turn` of 1, and J for -1."""
    coefficients = [weight(k) * turn**k / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]
    total = polynomial(x * x / 4, coefficients)
    return total * x / 2 if order else total


def _logarithmic_series(order: int, x: TorchValue, turn: int) -> TorchValue:
    """What K, for a `turn` of 1, and Y, for -1, have beside their pole (DLMF 10.8.1 and 10.31.1)."""

    def digamma(k: int) -> float:
        return sum(1 / n for n in range(1, k + 1)) - np.euler_gamma

    weighted = _series(order, x, turn, weight=lambda k: (digamma(k) + digamma(k + order)) / 2)
    return (x / 2).log() * _series(order, x, turn) - weighted


def _first_kind(order: int, x: TorchValue) -> TorchValue:
    far = _wave(order, abs(x), math.pi * (order / 2 + 0.25)) / (abs(x) * (math.pi / 2)).sqrt()
    return (abs(x) < _NEAR).choose(_series(order, x, -1), far * sign(x) if order else far)


def _second_kind(order: int, x: TorchValue) -> TorchValue:
    near = (_logarithmic_series(order, x, -1) - order / x) * (2 / math.pi)
    far = _wave(order, x, math.pi * (order / 2 + 0.75)) / (x * (math.pi / 2)).sqrt()
    return x.eq(0).choose(-math.inf, (x < _NEAR).choose(near, far))


def _modified_first_kind(order: int, scaled: bool, x: TorchValue) -> TorchValue:
    """Divided by `exp(|x|)` if `scaled`."""
    terms = [math.prod(((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, n + 1)) for n in range(18)]
    t = abs(x)
    near, far = _series(order, t, 1, terms=36), polynomial(1 / t, terms) / (t * math.tau).sqrt()
    value = (t < _FAR_FOR_I).choose(*((near * (-t).exp(), far) if scaled else (near, far * t.exp())))
    return value * sign(x) if order else value


def _modified_second_kind(order: int, scaled: bool, x: TorchValue) -> TorchValue:
    """Times `exp(x)` if `scaled`."""
    near = order / x - _logarithmic_series(order, x, 1) * (-1) ** order
    far = _decay(order, x) * (math.pi / 2 / x).sqrt()
    value = (x < _NEAR).choose(*((near * x.exp(), far) if scaled else (near, far * (-x).exp())))
    return x.eq(0).choose(math.inf, value)


def _airy(x: TorchValue) -> TorchValue:
    """Its power series follows from `y'' = x y`."""
    coefficients = [3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3), 0]
    for n in range(3, 3 * _TERMS):
        coefficients.append(coefficients[n - 3] / (n * (n - 1)))
    near = polynomial(x * x * x, coefficients[::3]) + x * polynomial(x * x * x, coefficients[1::3])
    root = abs(x).sqrt()
    phase = abs(x) * root * (2 / 3)
    far = (x < 0).choose(_wave(1 / 3, phase, math.pi / 4), _decay(1 / 3, phase) * (-phase).exp() / 2)
    return is_infinite(x).choose(math.nan, (phase < _NEAR).choose(near, far / (root * math.pi).sqrt()))


for _order in (0, 1):
    in_doubles(f"special_bessel_j{_order}", partial(_first_kind, _order))
    in_doubles(f"special_bessel_y{_order}", partial(_second_kind, _order))
    in_doubles(f"special_i{_order} special_modified_bessel_i{_order}", partial(_modified_first_kind, _order, False))
    in_doubles(f"special_i{_order}e", partial(_modified_first_kind, _order, True))
    in_doubles(f"special_modified_bessel_k{_order}", partial(_modified_second_kind, _order, False))
    in_doubles(f"special_scaled_modified_bessel_k{_order}", partial(_modified_second_kind, _order, True))
in_doubles("i0", partial(_modified_first_kind, 0, False))
in_doubles("special_airy_ai", _airy)
in_doubles("special_spherical_bessel_j0", lambda x: x.eq(0).choose(1, is_infinite(x).choose(0, x.map("sin") / x)))
