"""Python's arithmetic on numbers that are known only at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, Unsupported
from anyshape._compiler.ir import sizes
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.ir.sizes import Cond, Real, Size, real, real_compare, real_function, real_select, select, to_int

_ROUNDINGS = {"int": "trunc", "trunc": "trunc", "floor": "floor", "ceil": "ceil", "round": "round"}
_MATH = frozenset(["sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "fmod"])
_SWAPPED = {"gt": "lt", "ge": "le"}
_LOGIC: dict[str, Callable[[Cond, Cond], Cond]] = {
    "and": operator.and_,
    "or": operator.or_,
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

    What Python would raise for becomes a run-time check.
    """
    first = args[0]
    is_real = any(isinstance(arg, Real | float) for arg in args)
    if name in _ROUNDINGS and len(args) == 1:
        if is_real:
            _require_integral(b, as_real(first))
        return to_int(as_real(first), _ROUNDINGS[name]) if is_real else as_size(first)  # type: ignore[arg-type]
    if name in ("bool", "not"):
        return as_cond(first) if name == "bool" else ~as_cond(first)
    if name in _LOGIC and all(isinstance(arg, Cond | bool) for arg in args):
        return _LOGIC[name](*map(as_cond, args))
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
        b.require(as_cond(args[1]), "division by zero")
    if is_real or name in _MATH or name in ("truediv", "float") or (name == "pow" and (as_size(args[1]) < 0).proved):
        return _on_reals(b, name, *map(as_real, args))
    return _on_sizes(b, name, *map(as_size, args))


def _require_integral(b: Builder, x: Real) -> None:
    if any(symbol.real for symbol in x.symbols):
        b.require(
            real_compare("lt", real_function("abs", x), 2.0**63), "cannot convert a float this large, or NaN, to an int"
        )


def _on_reals(b: Builder, name: str, x: Real, *rest: Real) -> Real | Cond:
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
        return real_function("round", (x - left) / y) - real_select(wraps, 1, 0)
    if name == "truediv":
        return x / rest[0]
    if name == "log" and rest:
        return as_real(_on_reals(b, name, x)) / as_real(_on_reals(b, name, *rest))
    if name == "sqrt":
        b.require(~real_compare("lt", x, 0), "math domain error")
    elif name.startswith("log"):
        b.require(~real_compare("le", x, 0), "math domain error")
    if name in ("min", "max"):
        for y in rest:
            x = real_function(name, x, y)
        return x
    if name not in sizes.REAL_FUNCTIONS or name in _ROUNDINGS:
        raise Unsupported(f"'{name}' of a float that is known only at run time")
    return real_function(name, x, *rest)


def _on_sizes(b: Builder, name: str, x: Size, *rest: Size) -> Any:
    known = rest[0].constant if rest else None
    if name in ("add", "sub", "mul", "floordiv", "mod", "neg", "abs", "lt", "le"):
        return getattr(operator, name)(x, *rest)
    if name in ("min", "max", "eq"):
        return {"min": sizes.minimum, "max": sizes.maximum, "eq": sizes.eq}[name](x, *rest)  # type: ignore[operator]
    if name in ("pos", "index", "invert"):
        return -x - 1 if name == "invert" else x
    if name in ("pow", "lshift", "rshift"):
        b.require(rest[0] >= 0, f"'{name}' of integers by ", rest[0])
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
