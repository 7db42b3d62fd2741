"""Intrinsics for the functions of numbers in the builtins, `math` and numpy."""

from __future__ import annotations

import math
import operator
from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import (
    as_number,
    method,
    replaces,
)
from anyshape._compiler.frontends.torch.capture.python.keys import has_sizes
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    ComplexNumber,
    Float,
    Int,
    Number,
    apply,
    cast,
    is_operand,
    numpy_type,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._compiler.ir.sizes import eq, select, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

_LARGEST_FACTORED = 4096


@replaces(abs)
def _abs(py: Interpreter, function: Any, value: Any) -> Any:
    return py.by_method("__abs__", abs, value)


@replaces(complex)
def _complex(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) > 2 or not any(isinstance(x, Number) for x in args) or not all(map(is_operand, args)):
        return DECLINED
    return ComplexNumber(*(apply(py.trace, "float", part) for part in (*args, 0.0)[:2]))


_RENAMED: dict[Any, str] = {
    torch.sym_int: "int", torch.sym_float: "float", torch.sym_not: "not", torch.sym_ite: "ite", torch.sym_min: "min",
    torch.sym_max: "max", math.fabs: "abs", math.pow: "math.pow",
}  # fmt: skip
_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "fmod", "floor", "ceil", "trunc")


@replaces(int, float, operator.index, *(getattr(math, name) for name in _MATH), *_RENAMED)
def _arithmetic(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    numbers = list(map(as_number, args))
    if not any(isinstance(number, Number) for number in numbers):
        return DECLINED if all(map(operator.is_, numbers, args)) else py.directly(function, *numbers, **kwargs)
    if kwargs or (function is int and len(args) > 1) or not all(map(is_operand, numbers)):
        return DECLINED
    if function is math.fabs:
        numbers[0] = apply(py.trace, "float", numbers[0])
    return apply(py.trace, _RENAMED.get(function, function.__name__), *numbers)


@replaces(np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8, np.bool_)
def _numpy_scalar(py: Interpreter, function: Any, *args: Any) -> Any:
    if len(args) != 1 or not isinstance(number := args[0], Number):
        return DECLINED
    return cast(number, function, is_python=not issubclass(number.plain, np.generic))


@replaces(np.isscalar, np.ndim, np.shape)
def _numpy_query(py: Interpreter, function: Any, value: Any) -> Any:
    return function(value.like()) if isinstance(value, Number) else DECLINED


@replaces(np.round, np.around)
def _numpy_round(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return np.rint(args[0]) if len(args) == 1 and not kwargs and isinstance(args[0], Float) else DECLINED


@replaces(math.isqrt)
def _isqrt(py: Interpreter, function: Any, value: Any) -> Any:
    return apply(py.trace, "int", apply(py.trace, "sqrt", value)) if isinstance(value, Int) else DECLINED


@replaces(math.gcd)
def _gcd(py: Interpreter, function: Any, *args: Any) -> Any:
    fixed = math.gcd(*(arg for arg in args if not isinstance(arg, Number)))
    if not 0 < fixed <= _LARGEST_FACTORED or not has_sizes(args) or any(isinstance(arg, Float) for arg in args):
        return DECLINED
    sizes, result = [as_size(arg.expr) for arg in args if isinstance(arg, Number)], size(1)
    for divisor in (divisor for divisor in range(2, fixed + 1) if fixed % divisor == 0):
        result = select(eq(sum(x % divisor for x in sizes), 0), divisor, result)
    return wrap(py.trace, result)


@replaces(math.isnan, math.isinf, math.isfinite)
def _classify(py: Interpreter, function: Any, value: Any) -> Any:
    if not isinstance(x := as_number(value), Number):
        return py.directly(function, x)
    x = apply(py.trace, "float", x)
    return x != x if function is math.isnan else abs(x) == math.inf if function is math.isinf else abs(x) < math.inf


@replaces(np.prod)
def _product(py: Interpreter, function: Any, items: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs.keys() - {"dtype"} or not isinstance(items, list | tuple) or not has_sizes(tuple(items)):
        return DECLINED
    if not all(map(is_operand, items)):
        return DECLINED
    kind = type(np.prod([numpy_type(item)(1) for item in items], **kwargs))
    return math.prod(py.call(kind, (item,), {}) for item in items)


@replaces(np.sum, np.mean)
def _total(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Of a list of doubles. Numpy may add them in another order, which differs by rounding alone."""
    if kwargs or len(args) != 1 or type(items := args[0]) not in (list, tuple, deque):
        return DECLINED
    types = {getattr(item.form, "plain", None) if isinstance(item, Splice) else type_of(item) for item in items}
    if not any(isinstance(item, Number | Splice) for item in items) or not types <= {float, np.float64}:
        return DECLINED
    values = py.call(torch.tensor, (py.call(list, (items,), {}),), {"dtype": torch.float64})
    return wrap(py.trace, unwrap(getattr(values, function.__name__)().item()), np.float64)


@method("numel")
def _numel(py: Interpreter, owner: Any) -> Any:
    return math.prod(owner) if isinstance(owner, torch.Size) else DECLINED
