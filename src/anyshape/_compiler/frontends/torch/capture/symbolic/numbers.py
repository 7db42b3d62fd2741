"""Numbers whose values are known only at run time.

They subclass torch's symbolic numbers, which torch's argument parser and `torch.Size` accept, but share no code.
"""

from __future__ import annotations

import builtins
import enum
import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.files import is_own
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.text import placeholder
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.frontends.torch.lowering import Unsupported, as_cond, as_real, as_size, scalar_function
from anyshape._compiler.frontends.torch.lowering.numpy_scalars import UFUNCS, numpy_cast, numpy_function
from anyshape._compiler.frontends.torch.lowering.tensor import ComplexScalar
from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Cond, Expr, Real, Size, eq, real

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor")
_ONE_SIDED = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "floor", "ceil", "trunc")


class StandIn:
    """Stands for a value of the type `plain`, and says so to any code but the compiler's.

    `isinstance`, `match`, abstract base classes and `singledispatch` all ask an object for its `__class__`.
    """

    plain: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self) if is_own(sys._getframe(1).f_code.co_filename) else self.plain

    def __copy__(self) -> StandIn:
        return self

    def attribute(self, name: str) -> Any:
        """As `getattr` of the real value, which has none of the attributes that only a stand-in has."""
        if name == "__class__":
            return self.plain
        if not hasattr(self.plain, name):
            raise eager(self.missing(name))
        return getattr(self, name)

    def missing(self, name: str) -> AttributeError:
        error = AttributeError(f"{self.plain.__name__!r} object has no attribute {name!r}")
        return error if hasattr(self.plain, name) else eager(error)


class Number(StandIn):
    """One of Python's numbers, or one of numpy's scalars."""

    def __init__(self, trace: Trace, expr: Expr) -> None:
        self.trace, self.expr = trace, expr

    def specialize(self) -> Any:
        """The plain number, on a path of its own for each value."""
        if isinstance(self.expr, Cond):
            return self.plain(self.trace.decide(self.expr))
        return self.plain(
            self.trace.specialize(self.expr) if isinstance(self.expr, Size) else self.trace.specialize_float(self.expr)
        )

    def like(self, value: Any = 1) -> Any:
        """A plain number of its type."""
        return self.plain(value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.plain, name):
            raise self.missing(name)
        if name in ("dtype", "shape", "ndim", "size", "itemsize"):
            return getattr(self.like(), name)
        if name in ("item", "tolist"):
            return partial(wrap, self.trace, self.expr)
        if name == "is_integer":  # of an int
            return lambda: True
        if name == "astype":
            return lambda dtype: cast(self, np.dtype(dtype).type)
        if name in ("clip", "round", "reshape", "repeat", "sum", "mean", "max", "min", "any", "all"):
            return partial(self.trace.call_numpy, getattr(np.ndarray, name), self)
        return self if name in ("real", "numerator") else getattr(self.specialize(), name)

    def __bool__(self) -> bool:
        return self.trace.decide(as_cond(self.expr))

    def __int__(self) -> int:
        return int(specialized(apply(self.trace, "int", self)))

    def __float__(self) -> float:
        return float(self.specialize())

    def __hash__(self) -> int:
        return hash(self.specialize())

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return apply(self.trace, "round", self)
        if self.plain is not float:
            return round(self.specialize(), digits)
        rounded, b = apply(self.trace, "round", self, digits), self.trace.b
        if not isinstance(rounded, Number) or rounded.expr.symbols <= b.example.keys():
            return rounded
        # The formula is long, and data decides it anyway. A symbol keeps the sizes that are made from it short.
        (symbol,) = b.place(ops.Item(b.fresh(None, real=True)), b.scalar(rounded.expr, DType.f64)).op.binds
        return wrap(self.trace, real(symbol))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __format__(self, spec: str) -> str:
        number = self._as_digits() if spec in ("", "d") else None
        return placeholder(self.trace, lambda: format(self.specialize(), spec), self._shown(), number)

    def __repr__(self) -> str:
        number = self._as_digits() if self.plain is int else None
        return placeholder(self.trace, lambda: repr(self.specialize()), self._shown(), number)

    def __str__(self) -> str:
        return placeholder(self.trace, lambda: str(self.specialize()), self._shown(), self._as_digits())

    def _as_digits(self) -> Number | None:
        """The int that its text spells, if it does."""
        is_whole = isinstance(self.expr, Size) and (self.plain is int or issubclass(self.plain, np.integer))
        return Int(self.trace, self.expr) if is_whole else None

    def _shown(self) -> tuple[Size | str]:
        return (self.expr if isinstance(self.expr, Size) else str(self.expr),)

    @property
    def node(self) -> _Node:
        return _Node(self)

    def __deepcopy__(self, memo: Any) -> Number:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain, (self.specialize(),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.specialize(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        args = tuple(x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in args)
        if method != "__call__" or kwargs or not all(map(is_operand, args)):
            return self.trace.call_numpy(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)
        return _apply_ufunc(self.trace, ufunc, args)


class _Node:
    """What torch's own Python asks for the value of a symbolic number, as in `a.node.guard_bool(file, line)`."""

    def __init__(self, number: Number) -> None:
        self._number = number

    def guard_bool(self, *_: Any) -> Any:
        return self._number.specialize()

    guard_int = guard_float = guard_size_oblivious = expect_true = guard_bool


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        args = (others[0], self, *others[1:]) if reflected else (self, *others)
        if len(args) > 2:
            return _on_specialized(pow, args)
        is_complex = any(type(other) in (complex, ComplexNumber) for other in others)
        if name in _COMPLEX_ARITHMETIC and is_complex and type_of(self) in (bool, int, float):
            return _on_complex(name, *args)
        if not all(map(is_operand, others)):
            is_exotic = isinstance(others[0], numbers.Number)  # a fraction, a decimal or a complex number
            return _on_specialized(_plain_function(name), args) if is_exotic else NotImplemented
        if name in UFUNCS and any(issubclass(type_of(arg), np.generic) for arg in args):
            return _apply_ufunc(self.trace, UFUNCS[name], args)
        return apply(self.trace, name, *args)

    return method


def _of_the_plain_number(name: str) -> property:
    return property(lambda self: self.__getattr__(name))


for _name in _BINARY:
    setattr(Number, f"__r{_name}__", _operator(_name, reflected=True))
for _name in _BINARY + _ONE_SIDED:
    setattr(Number, f"__{_name}__", _operator(_name))
for _name in ("as_integer_ratio", "conjugate", "hex"):  # torch's classes have their own
    setattr(Number, _name, _of_the_plain_number(_name))


class Int(Number, torch.SymInt):
    plain = int

    def __index__(self) -> int:
        return int(self.specialize())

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
        return int(self.specialize())


class Member(Int):
    """One of the members of the `IntEnum` that is `plain`."""

    def __init__(self, trace: Trace, expr: Size, plain: type[int]) -> None:
        super().__init__(trace, expr)
        self.plain, trace.has_members = plain, True

    def specialize(self) -> Any:
        *others, last = _members(self.plain).values()
        return next((member for member in others if self.trace.decide(eq(as_size(self.expr), int(member)))), last)

    def like(self, value: Any = 1) -> Any:
        members = _members(self.plain)
        return members.get(value, min(members.values()))

    def __getattr__(self, name: str) -> Any:
        if not any(name in vars(owner) for owner in (*self.plain.__mro__, self.like())):
            raise self.missing(name)
        return getattr(self.specialize(), name)


@cache
def _members(kind: type) -> dict[int, Any]:
    """By value, those of an enum of ints. Empty for any other type, and for one with operators, such as a flag."""
    if not issubclass(kind, enum.Enum) or not issubclass(kind, int):
        return {}
    names = ("bool", "contains", "len", "iter", "call", "getitem", "int", "float", "round", *_ONE_SIDED)
    methods = [f"__{name}__" for name in (*names, *(side + name for side in ("", "r", "i") for name in _BINARY))]
    bases = (base for base in kind.__mro__ if base not in (int, object))
    has_operators = any(method in vars(base) for base in bases for method in methods)
    members = {int(member): member for member in kind}
    return {} if has_operators or len(members) < len(kind) else members


def is_number(value: Any) -> bool:
    """Whether its type and its value say all there is to it, so that a selection, a loop or a state can hold it."""
    kind: type = type(value)
    if kind in (bool, int, float) or isinstance(value, Number):
        return True
    return is_operand(value) and (kind.__module__ == "numpy" or _members(kind).get(value) is value)


class ComplexNumber(StandIn):
    """A Python complex number with a part that is known only at run time, as in `torch.exp(-2j * math.pi / n * k)`."""

    plain = complex

    def __init__(self, real: Any, imag: Any) -> None:
        self.real, self.imag = real, imag

    @staticmethod
    def of(value: Any) -> ComplexNumber:
        return ComplexNumber(value * 1.0, 0.0) if is_operand(value) else ComplexNumber(value.real, value.imag)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Has torch's argument parser let it through to the trace."""
        return NotImplemented

    def __complex__(self) -> complex:
        return complex(specialized(self.real), specialized(self.imag))

    def conjugate(self) -> ComplexNumber:
        return ComplexNumber(self.real, -self.imag)

    def __neg__(self) -> ComplexNumber:
        return ComplexNumber(-self.real, -self.imag)

    def _product(self, other: ComplexNumber) -> ComplexNumber:
        real = self.real * other.real - self.imag * other.imag
        return ComplexNumber(real, self.real * other.imag + self.imag * other.real)

    def _quotient(self, other: ComplexNumber) -> Any:
        if isinstance(other.imag, Number) or other.imag:
            return _on_specialized(operator.truediv, [complex(self), complex(other)])
        return ComplexNumber(self.real / other.real, self.imag / other.real)


_COMPLEX_ARITHMETIC: dict[str, Callable[[ComplexNumber, ComplexNumber], Any]] = {
    "add": lambda x, y: ComplexNumber(x.real + y.real, x.imag + y.imag),
    "sub": lambda x, y: ComplexNumber(x.real - y.real, x.imag - y.imag),
    "mul": ComplexNumber._product,
    "truediv": ComplexNumber._quotient,
}


def _on_complex(name: str, x: Any, y: Any) -> Any:
    """From Python 3.14 a real operand gets no imaginary 0. That shows in the sign of a 0, and with infinity."""
    if sys.version_info >= (3, 14):
        operation = getattr(operator, name)
        if is_operand(y):
            return ComplexNumber(operation(x.real, y), x.imag if name in ("add", "sub") else operation(x.imag, y))
        if is_operand(x) and name != "truediv":
            return ComplexNumber(operation(x, y.real), {"add": y.imag, "sub": -y.imag, "mul": x * y.imag}[name])
    return _COMPLEX_ARITHMETIC[name](ComplexNumber.of(x), ComplexNumber.of(y))


def _complex_operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: ComplexNumber, *others: Any) -> Any:
        if any(isinstance(other, torch.Tensor) for other in others):
            return NotImplemented
        args = (*others, self) if reflected else (self, *others)
        is_python = all(type_of(x) in (bool, int, float, complex, ComplexNumber) for x in others)
        if name in _COMPLEX_ARITHMETIC and is_python:
            return _on_complex(name, *args)
        function = _plain_function(name)
        return _on_specialized(function, [complex(x) if isinstance(x, ComplexNumber) else x for x in args])

    return method


for _name in (*_COMPLEX_ARITHMETIC, "pow"):
    setattr(ComplexNumber, f"__r{_name}__", _complex_operator(_name, reflected=True))
for _name in (*_COMPLEX_ARITHMETIC, "pow", "eq", "ne", "abs", "pos", "bool", "hash", "repr", "format"):
    setattr(ComplexNumber, f"__{_name}__", _complex_operator(_name))


def is_operand(value: Any) -> bool:
    """Whether arithmetic takes it for a number, as it does an instance of any subclass of `int` or `float`."""
    return isinstance(value, Number | int | float | np.integer | np.floating | np.bool_)


def wrap(trace: Trace, expr: Any, plain: type | None = None) -> Any:
    """An expression as the model sees it: a plain number if it is a constant. `plain` is its type in eager."""
    number: Any
    if isinstance(expr, ComplexScalar):
        number = ComplexNumber(wrap(trace, expr.real), wrap(trace, expr.imag))
        return number if expr.real.symbols or expr.imag.symbols else complex(number)
    if isinstance(expr, Cond):
        number = Bool(trace, expr) if expr.symbols else expr.proved
    elif isinstance(expr, Size | Real):
        number = (Int if isinstance(expr, Size) else Float)(trace, expr) if expr.constant is None else expr.constant
    else:
        number = expr
    if plain is not None and (members := _members(plain)):
        return Member(trace, expr, plain) if isinstance(number, Number) else members[number]
    if plain is None or not issubclass(plain, np.generic):
        return number
    if not isinstance(number, Number):
        return plain(number)
    number.plain = plain
    return number


def unwrap(value: Any) -> Any:
    if isinstance(value, ComplexNumber):
        return ComplexScalar(as_real(unwrap(value.real)), as_real(unwrap(value.imag)))
    return value.expr if isinstance(value, Number) else value.item() if isinstance(value, np.generic) else value


def specialized(value: Any) -> Any:
    return value.specialize() if isinstance(value, Number) else value


def type_of(value: Any) -> type:
    """The type that a number has in eager."""
    return value.plain if isinstance(value, Number) else type(value)


def kind_of(value: Any) -> type:
    """Which of `bool`, `int` and `float` a number is, leaving aside whether it is numpy's or of a subclass."""
    kind = type(value).plain if isinstance(value, Number) else type(unwrap(value))
    return next((base for base in (bool, int, float) if issubclass(kind, base)), kind)


def numpy_type(value: Any) -> type:
    """The type that numpy takes a number for. An instance of a subclass of `int` is an `int64` there."""
    kind = type_of(value)
    return kind if kind in (bool, int, float) or issubclass(kind, np.generic) else np.dtype(kind_of(value)).type


def apply(trace: Trace, name: str, *args: Any) -> Any:
    """A function of `operator`, `math` or the builtins, by its name, with every number taken as one of Python's."""
    try:
        with trace.failing_as(None):
            return wrap(trace, scalar_function(trace.b, name, *map(unwrap, args)))
    except Unsupported:
        if not any(isinstance(arg, Number) for arg in args):
            raise
    return _on_specialized(_plain_function(name), args)


def cast(number: Number, to: type, *, is_python: bool = False) -> Any:
    """As one of numpy's scalars. If it `is_python`, a number that does not fit is an error, and does not wrap."""
    trace = number.trace
    try:
        with trace.failing_as(None):
            return wrap(trace, numpy_cast(trace.b, number.expr, to, is_python=is_python), to)
    except Unsupported:
        return _on_specialized(to, [number])


def _apply_ufunc(trace: Trace, ufunc: np.ufunc, args: Sequence[Any]) -> Any:
    types = list(map(numpy_type, args))
    try:
        with trace.failing_as(None):
            return wrap(trace, *numpy_function(trace.b, ufunc, list(map(unwrap, args)), types))
    except Unsupported:
        return trace.call_numpy(ufunc, *args, out=None)  # with a keyword, it is computed on 0-d tensors


def _on_specialized(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    plain = list(map(specialized, args))
    try:
        return function(*plain)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise eager(error) from None


def _plain_function(name: str) -> Callable[..., Any]:
    owners = ((operator, f"__{name}__"), (math, name), (builtins, name))
    return next(getattr(owner, attribute) for owner, attribute in owners if hasattr(owner, attribute))
