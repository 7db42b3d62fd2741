"""Element-wise functions in terms of others, for a format that lacks them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

Apply: TypeAlias = Callable[..., Any]
"""`apply(function, *operands)`, where an operand may be a number."""


def _log1p(f: Apply, x: Any) -> Any:
    """Scaling by `x / ((1 + x) - 1)` undoes the rounding of the sum."""
    total = f("add", x, 1)
    scaled = f("mul", f("log", total), f("div", x, f("sub", total, 1)))
    return f("where", f("or", f("eq", total, 1), f("eq", x, math.inf)), x, scaled)


def _atan2(f: Apply, y: Any, x: Any) -> Any:
    def is_negative(value: Any) -> Any:  # -0 included
        return f("or", f("lt", value, 0), f("lt", f("div", 1, value), 0))

    rise, run = f("abs", y), f("abs", x)
    angle = f("where", f("eq", rise, 0), f("mul", f("min", run, 1), 0), f("atan", f("div", rise, run)))
    angle = f("where", f("eq", f("min", rise, run), math.inf), math.pi / 4, angle)
    angle = f("where", is_negative(x), f("sub", math.pi, angle), angle)
    return f("mul", angle, f("where", is_negative(y), f("sub", f("mul", angle, 0), 1), 1))


def _hypot(f: Apply, a: Any, b: Any) -> Any:
    large, small = f("max", f("abs", a), f("abs", b)), f("min", f("abs", a), f("abs", b))
    ratio = f("div", small, large)
    length = f("mul", large, f("sqrt", f("add", f("mul", ratio, ratio), 1)))
    return f("where", f("or", f("eq", large, 0), f("eq", large, math.inf)), large, length)


def _gelu_tanh(f: Apply, x: Any) -> Any:
    inner = f("mul", f("add", x, f("mul", f("mul", f("mul", x, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return f("mul", f("mul", x, 0.5), f("add", f("tanh", inner), 1))


FORMULAS: dict[str, Callable[..., Any]] = {
    "expm1": lambda f, x: f("mul", f("tanh", f("mul", x, 0.5)), f("add", f("exp", x), 1)),
    "log1p": _log1p,
    "log2": lambda f, x: f("div", f("log", x), math.log(2)),
    "log10": lambda f, x: f("div", f("log", x), math.log(10)),
    "erfc": lambda f, x: f("sub", 1, f("erf", x)),
    "trunc": lambda f, x: f("where", f("lt", x, 0), f("ceil", x), f("floor", x)),
    "silu": lambda f, x: f("mul", x, f("sigmoid", x)),
    "gelu": lambda f, x: f("mul", f("mul", x, 0.5), f("add", f("erf", f("mul", x, math.sqrt(0.5))), 1)),
    "gelu_tanh": _gelu_tanh,
    "atan2": _atan2,
    "hypot": _hypot,
    "ne": lambda f, a, b: f("not", f("eq", a, b)),
}
