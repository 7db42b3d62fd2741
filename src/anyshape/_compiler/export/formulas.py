"""Element-wise functions in terms of others, for a format or an engine that lacks them.

A small result keeps its relative precision, since a logarithm or a division may follow: `1 - erf(4)` is 0 in float32,
and `erfc(4)` is not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial import chebyshev

from anyshape._compiler.ir.graph import DType

Apply: TypeAlias = Callable[..., Any]
"""`apply(function, *operands)`, where an operand may be a number."""

# `(x - _ERFC_MIDDLE) / (x + _ERFC_MIDDLE)` maps 0..inf to -1..1, where one polynomial of these degrees serves.
_ERFC_MIDDLE = 4
_ERFC_DEGREES = {DType.f32: 10, DType.f64: 24}
_ERFC_UNDERFLOW = 28
# Beyond this, `x * x + 1` rounds to `x * x` in doubles.
_LARGE = 2.0**28


def _polynomial(f: Apply, x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda total, term: f("add", f("mul", total, x), term), reversed(coefficients))


def _odd(f: Apply, x: Any, of_magnitude: Any) -> Any:
    return f("where", f("lt", x, 0), f("neg", of_magnitude), of_magnitude)


def _log1p(f: Apply, x: Any) -> Any:
    """Scaling by `x / ((1 + x) - 1)` undoes the rounding of the sum."""
    total = f("add", x, 1)
    scaled = f("mul", f("log", total), f("div", x, f("sub", total, 1)))
    return f("where", f("or", f("eq", total, 1), f("eq", x, math.inf)), x, scaled)


def _expm1(f: Apply, x: Any) -> Any:
    """Scaling by `x / log(exp(x))` undoes the rounding of the power."""
    power = f("exp", x)
    plain = f("sub", power, 1)
    near_zero = f("where", f("eq", power, 1), x, f("mul", plain, f("div", x, f("log", power))))
    return f("where", f("lt", f("abs", x), 1), near_zero, plain)


def _logarithm(f: Apply, x: Any, base: int) -> Any:
    """Exact at powers of the base, which are divided out first: `log(1000) / log(10)` alone is below 3."""
    most = int(math.log(np.finfo(x.dtype.numpy).max, base)) - 1
    whole = f("min", f("max", f("round", f("div", f("log", x), math.log(base))), -most), most)
    exponent, power = f("abs", whole), f("add", f("sub", whole, whole), 1)
    for bit in reversed(range(most.bit_length())):  # Built bit by bit, since an engine's `pow` need not be exact.
        is_set = f("le", 2**bit, exponent)
        power = f("where", is_set, f("mul", power, float(base**2**bit)), power)
        exponent = f("where", is_set, f("sub", exponent, 2**bit), exponent)
    rest = f("where", f("lt", whole, 0), f("mul", x, power), f("div", x, power))
    return f("add", whole, f("div", f("log", rest), math.log(base)))


def _scaled_erfc(x: float) -> float:
    """`exp(x * x) * erfc(x)`. Laplace's continued fraction serves where the two factors would lose precision."""
    if x < 1:
        return math.exp(x * x) * math.erfc(x)
    return 1 / math.sqrt(math.pi) / functools.reduce(lambda tail, n: x + n / 2 / tail, range(400, 0, -1), x)


@functools.cache
def _erfc_coefficients(degree: int) -> list[float]:
    """Of `(1 + 2 * x) * exp(x * x) * erfc(x)`, which stays between 1 and 1.3, as a polynomial in the mapped `x`."""
    count = 8 * degree

    def basis(order: int, point: int) -> float:
        return math.cos(math.pi * (order * (2 * point + 1) % (4 * count)) / (2 * count))

    places = [_ERFC_MIDDLE * (1 + basis(1, point)) / (1 - basis(1, point)) for point in range(count)]
    values = [(1 + 2 * x) * _scaled_erfc(x) for x in places]
    # Exact sums, and not a least-squares fit, whose last bits depend on the machine's BLAS.
    sums = [math.fsum(y * basis(order, point) for point, y in enumerate(values)) for order in range(degree + 1)]
    return chebyshev.cheb2poly([sums[0] / count, *(2 * total / count for total in sums[1:])]).tolist()


def _erfc(f: Apply, x: Any) -> Any:
    a = f("min", f("abs", x), _ERFC_UNDERFLOW)
    mapped = f("div", f("sub", a, _ERFC_MIDDLE), f("add", a, _ERFC_MIDDLE))
    scaled = f("div", _polynomial(f, mapped, _erfc_coefficients(_ERFC_DEGREES[x.dtype])), f("add", f("add", a, a), 1))
    # The exponential would magnify the rounding of `a * a`. The square of a number of few bits is exact.
    head = f("mul", f("round", f("mul", a, 64)), 1 / 64)
    tail = f("mul", scaled, f("exp", f("mul", f("sub", head, a), f("add", head, a))))
    tail = f("mul", tail, f("exp", f("neg", f("mul", head, head))))
    return f("where", f("lt", x, 0), f("sub", 2, tail), tail)


def _erf(f: Apply, x: Any) -> Any:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(13)]
    near_zero = f("mul", x, _polynomial(f, f("mul", x, x), taylor))
    return f("where", f("lt", f("abs", x), 0.5), near_zero, f("sub", 1, f("erfc", x)))


def _atan(f: Apply, x: Any) -> Any:
    """Halving an angle of up to 45 degrees twice brings its tangent within reach of the Taylor series."""
    a = f("abs", x)
    tangent = f("min", a, f("div", 1, a))
    for _ in range(2):
        tangent = f("div", tangent, f("add", f("sqrt", f("add", f("mul", tangent, tangent), 1)), 1))
    taylor = [4 * (-1) ** n / (2 * n + 1) for n in range(12)]
    angle = f("mul", tangent, _polynomial(f, f("mul", tangent, tangent), taylor))
    return _odd(f, x, f("where", f("lt", 1, a), f("sub", math.pi / 2, angle), angle))


def _atan2(f: Apply, y: Any, x: Any) -> Any:
    def is_negative(value: Any) -> Any:  # -0 included
        return f("or", f("lt", value, 0), f("lt", f("div", 1, value), 0))

    rise, run = f("abs", y), f("abs", x)
    angle = f("where", f("eq", rise, 0), f("mul", f("min", run, 1), 0), f("atan", f("div", rise, run)))
    angle = f("where", f("eq", f("min", rise, run), math.inf), math.pi / 4, angle)
    angle = f("where", is_negative(x), f("sub", math.pi, angle), angle)
    return f("mul", angle, f("where", is_negative(y), f("sub", f("mul", angle, 0), 1), 1))


def _cosh(f: Apply, x: Any) -> Any:
    """From the root of `exp(x)`, which overflows later than the result."""
    root = f("exp", f("mul", f("abs", x), 0.5))
    return f("add", f("mul", f("mul", root, 0.5), root), f("div", 0.5, f("mul", root, root)))


def _tanh(f: Apply, x: Any) -> Any:
    shrunk = f("expm1", f("mul", f("abs", x), -2))
    return _odd(f, x, f("div", f("abs", shrunk), f("add", shrunk, 2)))


def _inverse_hyperbolic(f: Apply, x: Any, excess: Any) -> Any:
    """`log(1 + excess)`, where that is `log(x + sqrt(x * x + 1))` or `log(x + sqrt(x * x - 1))`."""
    return f("where", f("lt", _LARGE, x), f("add", f("log", x), math.log(2)), f("log1p", excess))


def _asinh(f: Apply, x: Any) -> Any:
    a, square = f("abs", x), f("mul", x, x)
    excess = f("add", a, f("div", square, f("add", f("sqrt", f("add", square, 1)), 1)))
    return _odd(f, x, _inverse_hyperbolic(f, a, excess))


def _acosh(f: Apply, x: Any) -> Any:
    above = f("sub", x, 1)
    return _inverse_hyperbolic(f, x, f("add", above, f("mul", f("sqrt", above), f("sqrt", f("add", x, 1)))))


def _atanh(f: Apply, x: Any) -> Any:
    a = f("abs", x)
    return _odd(f, x, f("mul", f("log1p", f("div", f("add", a, a), f("sub", 1, a))), 0.5))


def _hypot(f: Apply, a: Any, b: Any) -> Any:
    a, b = f("abs", a), f("abs", b)
    large, small = f("max", a, b), f("min", a, b)
    ratio = f("div", small, large)
    length = f("where", f("eq", large, 0), large, f("mul", large, f("sqrt", f("add", f("mul", ratio, ratio), 1))))
    return f("where", f("or", f("eq", a, math.inf), f("eq", b, math.inf)), math.inf, length)


def _gelu_tanh(f: Apply, x: Any) -> Any:
    inner = f("mul", f("add", x, f("mul", f("mul", f("mul", x, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return f("mul", f("mul", x, 0.5), f("add", f("tanh", inner), 1))


FORMULAS: dict[str, Callable[..., Any]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": functools.partial(_logarithm, base=2),
    "log10": functools.partial(_logarithm, base=10),
    "erf": _erf,
    "erfc": _erfc,
    "tan": lambda f, x: f("div", f("sin", x), f("cos", x)),
    "asin": lambda f, x: f("atan", f("div", x, f("sqrt", f("mul", f("sub", 1, x), f("add", 1, x))))),
    "acos": lambda f, x: f("mul", f("atan", f("sqrt", f("div", f("sub", 1, x), f("add", 1, x)))), 2),
    "atan": _atan,
    "atan2": _atan2,
    "sinh": lambda f, x: f("mul", f("tanh", x), f("cosh", x)),
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "trunc": lambda f, x: f("where", f("lt", x, 0), f("ceil", x), f("floor", x)),
    "sigmoid": lambda f, x: f("div", 1, f("add", f("exp", f("neg", x)), 1)),
    "silu": lambda f, x: f("mul", x, f("sigmoid", x)),
    "gelu": lambda f, x: f("mul", f("mul", x, 0.5), f("add", f("erf", f("mul", x, math.sqrt(0.5))), 1)),
    "gelu_tanh": _gelu_tanh,
    "hypot": _hypot,
    "ne": lambda f, a, b: f("not", f("eq", a, b)),
}
