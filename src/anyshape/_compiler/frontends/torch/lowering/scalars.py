"""Python's arithmetic on numbers that are known only at run time."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, Unsupported
from anyshape._compiler.ir import sizes
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.ir.sizes import Cond, Real, Size, real, real_compare, real_function, real_select, select, to_int

_ROUNDINGS = {"int": "trunc", "trunc": "trunc", "floor": "floor", "ceil": "ceil", "round": "round"}
_MATH = frozenset(["sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "fmod", "math.pow"])
_LARGEST_EXPONENT = math.log(sys.float_info.max)
_EXACT_POWERS = 22  # of ten, that a double holds
_SWAPPED = {"gt": "lt", "ge": "le"}
_LOGIC: dict[str, Callable[[Cond, Cond], Cond]] = {
    "and": operator.and_,
    "or": operator.or_,
    "min": operator.and_,
    "max": operator.or_,
    "xor": lambda a, b: (a & ~b) | (~a & b),
}


def as_size(x: Scalar) -> Size:
    if isinstance(x, Real | float):
        raise Unsupported("a float where an integer is needed")
    return select(x, 1, 0) if isinstance(x, Cond) else sizes.size(x)


def as_real(x: Scalar) -> Real:
    return real(as_size(x) if isinstance(x, Cond) else x)


def as_cond(x: Scalar) -> Cond:
    if isinstance(x, Cond):
        return x
    return ~real_compare("eq", x, 0) if isinstance(x, Real | float) else sizes.ne(x, 0)


def scalar_function(b: Builder, name: str, *args: Scalar) -> Size | Real | Cond:
    """`name` is that of a function of `operator` (without a trailing `_`), of `math`, or a builtin.

    What Python would raise for becomes a run-time check. The name `math.pow` is apart from the operator's `pow`.
    """
    first = args[0]
    is_real = any(isinstance(arg, Real | float) for arg in args)
    if name in _ROUNDINGS and len(args) == 1:
        if is_real:
            require_convertible(b, as_real(first))
        return to_int(as_real(first), _ROUNDINGS[name]) if is_real else as_size(first)  # type: ignore[arg-type]
    if name == "round" and isinstance(first, Real) and type(digits := args[1]) is int and 0 <= digits <= _EXACT_POWERS:
        return _round_to_digits(first, 10.0**digits)
    if name in ("bool", "not"):
        return as_cond(first) if name == "bool" else ~as_cond(first)
    if name in _LOGIC and all(isinstance(arg, Cond | bool) for arg in args):
        return reduce(_LOGIC[name], map(as_cond, args))
    if name in _SWAPPED:
        return scalar_function(b, _SWAPPED[name], *reversed(args))
    if name == "ne":
        return ~as_cond(scalar_function(b, "eq", *args))
    if name == "ite":
        if any(isinstance(arg, Real | float) for arg in args[1:]):
            return real_select(as_cond(first), *map(as_real, args[1:]))
        if all(isinstance(arg, Cond | bool) for arg in args):
            flag, then, otherwise = map(as_cond, args)
            return (flag & then) | (~flag & otherwise)
        return select(as_cond(first), *map(as_size, args[1:]))
    if name in ("truediv", "floordiv", "mod"):
        b.require(as_cond(args[1]), "division by zero", raises=ZeroDivisionError)
    if is_real or name in _MATH or name in ("truediv", "float") or (name == "pow" and (as_size(args[1]) < 0).proved):
        return _on_reals(b, name, *map(as_real, args))
    return _on_sizes(b, name, *map(as_size, args))


def _round_to_digits(x: Real, scale: float) -> Real:
    """Python rounds the exact product: `round(2.675, 2)` is 2.67, though `2.675 * 100` rounds to 267.5.

    So where the rounded product is a tie, the sign of its error decides. Dekker's product gives that exactly.
    """

    def halves(whole: Real) -> tuple[Real, Real]:
        spread = whole * (2.0**27 + 1)
        high = spread - (spread - whole)
        return high, whole - high

    product, (a, b), (c, d) = x * scale, halves(x), halves(real(scale))
    error = a * c - product + a * d + b * c + b * d
    nearest = real_function("round", product)
    is_false_tie = real_compare("eq", real_function("abs", product - nearest), 0.5) & ~real_compare("eq", error, 0)
    beside = real_select(real_compare("lt", error, 0), real_function("floor", product), real_function("ceil", product))
    has_more_digits = real_compare("lt", real_function("abs", product), 2.0**53)
    return real_select(has_more_digits, real_select(is_false_tie, beside, nearest) / scale, x)


def require_convertible(b: Builder, x: Real, *, raises: bool = True) -> None:
    """That `x` has a 64-bit integer part. Python `raises` for NaN and infinity, where numpy gives any number."""
    if not _from_data(x):
        return
    fits = real_compare("lt", real_function("abs", x), 2.0**63)
    if raises and not b.facts.prove(fits):
        b.require(real_compare("eq", x, x), "cannot convert float NaN to integer", raises=ValueError)
        b.require(~_is_infinite(x), "cannot convert float infinity to integer", raises=OverflowError)
    b.require(fits, "cannot convert a float this large, or NaN, to an int")


def ieee_function(name: str, x: Real, *rest: Real) -> Real | Cond:
    """Where Python would raise, this gives infinity or NaN."""
    if name in ("float", "pos", "neg"):
        return -x if name == "neg" else x
    if name in ("lt", "le", "eq"):
        return real_compare(name, x, *rest)  # type: ignore[arg-type]
    if name in ("mod", "floordiv"):
        (y,) = rest
        left = real_function("fmod", x, y)
        wraps = real_compare("lt", left * y, 0)
        if name == "mod":
            return real_select(wraps, left + y, left)
        quotient = real_function("round", (x - left) / y) - real_select(wraps, 1, 0)
        return real_select(real_compare("eq", y, 0), x / y, quotient)
    if name == "truediv":
        return x / rest[0]
    if name not in sizes.REAL_FUNCTIONS:
        raise Unsupported(f"'{name}' of a float that is known only at run time")
    return real_function(name, x, *rest)


def _from_data(*values: Real) -> bool:
    """A float that sizes alone decide is taken to be finite."""
    return any(symbol.real for value in values for symbol in value.symbols)


def _is_infinite(x: Real) -> Cond:
    return real_compare("eq", real_function("abs", x), math.inf)


def _is_finite(x: Real) -> Cond:
    return real_compare("lt", real_function("abs", x), math.inf)


def _on_reals(b: Builder, name: str, x: Real, *rest: Real) -> Real | Cond:
    def require_domain(cond: Cond) -> None:
        b.require(cond, "math domain error", raises=ValueError)

    if name in _ROUNDINGS:
        raise Unsupported(f"'{name}' with digits of a float that is known only at run time")
    if name in ("min", "max"):
        return reduce(lambda first, second: _extreme(name, first, second), rest, x)
    if name in ("pow", "math.pow"):
        return _power(b, x, *rest, is_math=name == "math.pow")
    if name == "log" and rest:
        return scalar_function(b, "truediv", _on_reals(b, name, x), _on_reals(b, name, *rest))  # type: ignore[return-value]
    if name == "sqrt":
        require_domain(~real_compare("lt", x, 0))
    elif name.startswith("log"):
        require_domain(~real_compare("le", x, 0))
    elif name == "exp":
        is_large = real_compare("lt", _LARGEST_EXPONENT, x) & real_compare("lt", x, math.inf)
        b.require(~is_large, "math range error", raises=OverflowError)
    elif name == "fmod":
        require_domain(~real_compare("eq", rest[0], 0) | ~real_compare("eq", x, x))
    if name in ("sin", "cos", "tan", "fmod") and _from_data(x):
        require_domain(~_is_infinite(x))
    return ieee_function(name, x, *rest)


def _extreme(name: str, first: Real, second: Real) -> Real:
    """Python keeps the first unless the second beats it, so `max(1.0, nan)` is 1.0 and `max(nan, 1.0)` is NaN."""
    if not _from_data(first, second) and not any(math.isnan(x.constant or 0) for x in (first, second)):
        return real_function(name, first, second)
    beats = real_compare("lt", first, second) if name == "max" else real_compare("lt", second, first)
    return real_select(beats, second, first)


def _power(b: Builder, x: Real, y: Real, *, is_math: bool) -> Real:
    result = x**y
    is_negative = real_compare("lt", y, 0) & real_compare("lt", -math.inf, y)
    message = "0.0 cannot be raised to a negative power"
    b.require(~(real_compare("eq", x, 0) & is_negative), message, raises=ValueError if is_math else ZeroDivisionError)
    # The operator gives a complex number here, which is no error but cannot be compiled.
    is_complex = real_compare("lt", x, 0) & _is_finite(x) & real_compare("lt", real_function("floor", y), y)
    b.require(~is_complex, "a negative number is raised to a fractional power", raises=ValueError if is_math else None)
    if y.constant is None or abs(y.constant) > (1 if _from_data(x) else 8):  # a 64-bit size to the 8th is finite
        overflows = _is_infinite(result) & _is_finite(x) & _is_finite(y)
        b.require(~overflows, "math range error", raises=OverflowError)
    return result


def _on_sizes(b: Builder, name: str, x: Size, *rest: Size) -> Any:
    known = rest[0].constant if rest else None
    if name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "lt", "le"):
        return getattr(operator, name)(x, *rest)
    if name in ("min", "max", "eq"):
        return {"min": sizes.minimum, "max": sizes.maximum, "eq": sizes.eq}[name](x, *rest)  # type: ignore[operator]
    if name in ("pos", "index", "invert"):
        return -x - 1 if name == "invert" else x
    if name in ("pow", "lshift", "rshift"):
        b.require(rest[0] >= 0, f"'{name}' of integers by ", rest[0], raises=None if name == "pow" else ValueError)
        if name != "pow":
            scale = _on_sizes(b, "pow", sizes.size(2), rest[0])
            return x * scale if name == "lshift" else x // scale
        if known is not None:
            return math.prod([x] * known, start=sizes.size(1))
        power = real(x) ** rest[0]
        b.require(real_compare("le", real_function("abs", power), 2.0**53), "an integer power is too large")
        return to_int(power, "round")
    if name == "and" and known is not None and known >= 0 and known & (known + 1) == 0:
        return x % (known + 1)
    if name == "and" and known is not None and known < 0 and -known & (-known - 1) == 0:
        return x - x % -known
    raise Unsupported(f"'{name}' of integers that are known only at run time")
