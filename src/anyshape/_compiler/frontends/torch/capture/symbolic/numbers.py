"""Python numbers whose values are known only at run time.

They subclass torch's symbolic numbers, which torch's argument parser and `torch.Size` accept, but share no code.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.frontends.torch.lowering import Unsupported, as_cond, as_size, scalar_function
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import Cond, Expr, Real, Size

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
_ONE_SIDED = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "floor", "ceil", "trunc")
_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv", "remainder": "mod",
           "power": "pow", "minimum": "min", "maximum": "max", "absolute": "abs", "negative": "neg", "less": "lt",
           "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq", "not_equal": "ne",
           "rint": "round"}  # fmt: skip
_QUOTED = re.compile("\u27e6(\\d+)\u27e7")


class Number:
    plain: type

    def __init__(self, trace: Trace, expr: Expr) -> None:
        self.trace, self.expr = trace, expr

    def pin(self) -> Any:
        """The plain number, on a path of its own for each value."""
        if isinstance(self.expr, Cond):
            return self.trace.decide(self.expr)
        return self.trace.pin(self.expr) if isinstance(self.expr, Size) else self.trace.pin_float(self.expr)

    def __bool__(self) -> bool:
        return self.trace.decide(as_cond(self.expr))

    def __int__(self) -> int:
        return int(pinned(apply(self.trace, "int", self)))

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __round__(self, digits: int | None = None) -> Any:
        return apply(self.trace, "round", self) if digits is None else round(self.pin(), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return apply(self.trace, "floordiv", self, other), apply(self.trace, "mod", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return apply(self.trace, "floordiv", other, self), apply(self.trace, "mod", other, self)

    def __format__(self, spec: str) -> str:
        """A placeholder, since most text is for messages. See `settle` and `as_message`."""
        self.trace.quoted.append((self, spec))
        return f"\u27e6{len(self.trace.quoted) - 1}\u27e7"

    def __repr__(self) -> str:
        return format(self)

    __str__ = __repr__

    def __deepcopy__(self, memo: Any) -> Number:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or not all(map(is_number, args)):
            return getattr(ufunc, method)(*map(pinned, args), **kwargs)
        name = _UFUNCS.get(ufunc.__name__, ufunc.__name__)
        result = apply(self.trace, name, *args)
        stays_float = name in ("floor", "ceil", "trunc", "round") and isinstance(self.expr, Real)
        return apply(self.trace, "float", result) if stays_float else result


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(map(is_number, others)):
            return NotImplemented
        return apply(self.trace, name, *((*others, self) if reflected else (self, *others)))

    return method


for _name in _BINARY:
    setattr(Number, f"__r{_name}__", _operator(_name, reflected=True))
for _name in _BINARY + _ONE_SIDED:
    setattr(Number, f"__{_name}__", _operator(_name))


class Int(Number, torch.SymInt):
    plain = int

    def __index__(self) -> int:
        return int(self.pin())

    def bit_length(self) -> Any:
        magnitude = abs(as_size(self.expr))
        return sum(wrap(self.trace, magnitude >= 1 << bit) for bit in range(62))


class Float(Number, torch.SymFloat):
    plain = float

    def is_integer(self) -> Any:
        return apply(self.trace, "eq", apply(self.trace, "mod", self, 1), 0)


class Bool(Number, torch.SymBool):
    plain = bool

    def __index__(self) -> int:
        return int(self.pin())


def is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float | np.integer | np.floating | np.bool_)


def wrap(trace: Trace, expr: Any) -> Any:
    """An expression as the model sees it: a plain number if it is a constant."""
    if isinstance(expr, Cond):
        return Bool(trace, expr) if expr.symbols else expr.proved
    if isinstance(expr, Size | Real):
        return expr.constant if expr.constant is not None else (Int if isinstance(expr, Size) else Float)(trace, expr)
    return expr


def unwrap(value: Any) -> Any:
    return value.expr if isinstance(value, Number) else value.item() if isinstance(value, np.generic) else value


def pinned(value: Any) -> Any:
    return value.pin() if isinstance(value, Number) else value


def kind_of(value: Any) -> type:
    return getattr(type(unwrap(value) if isinstance(value, np.generic) else value), "plain", type(value))


def apply(trace: Trace, name: str, *args: Any) -> Any:
    """A function of `operator`, `math` or the builtins, by its name."""
    exprs = tuple(map(unwrap, args))
    try:
        return wrap(trace, scalar_function(trace.b, name, *exprs))
    except Unsupported:
        if not any(isinstance(arg, Number) for arg in args):
            raise
    return wrap(trace, _plain_function(name)(*map(pinned, args)))


def _plain_function(name: str) -> Callable[..., Any]:
    import builtins
    import math
    import operator

    homes = ((operator, f"__{name}__"), (math, name), (builtins, name), (np, name))
    return next(getattr(home, attribute) for home, attribute in homes if hasattr(home, attribute))


def is_quoted(text: Any) -> bool:
    return isinstance(text, str) and "\u27e6" in text


def settle(trace: Trace, text: Any) -> Any:
    """Text with the true digits in place of each placeholder, for when the model's behaviour depends on it."""
    if not is_quoted(text):
        return text

    def digits(found: re.Match[str]) -> str:
        number, spec = trace.quoted[int(found[1])]
        return format(number.pin(), spec)

    if is_quoted(text := _QUOTED.sub(digits, text)):
        raise trace.refuse("the model depends on the text of a tensor", "use the tensor's values instead")
    return text


def as_message(trace: Trace, text: str) -> ops.Message:
    """Text whose placeholders are filled in when a check fails."""
    parts: list[Any] = _QUOTED.split(re.sub("\u27e6(\\D.*?)\u27e7", r"\1", text))
    exprs = (trace.quoted[int(index)][0].expr for index in parts[1::2])
    parts[1::2] = [expr if isinstance(expr, Size) else str(expr) for expr in exprs]
    return tuple(parts)
