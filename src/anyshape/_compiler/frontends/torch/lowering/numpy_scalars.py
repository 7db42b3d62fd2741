"""numpy's arithmetic on scalars that are known only at run time.

It differs from Python's: float32 rounds after each step, narrow integers wrap, and nothing raises.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape._compiler.frontends.torch.lowering.scalars import (
    as_cond,
    as_real,
    as_size,
    ieee_function,
    require_convertible,
    scalar_function,
)
from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, Unsupported
from anyshape._compiler.ir.graph import Builder
from anyshape._compiler.ir.sizes import Expr, Real, Size, eq, real, real_compare, real_function, select, to_int

# The ufunc behind each of Python's operators.
UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal, "neg": np.negative, "pos": np.positive,
    "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
_NAMES = {ufunc.__name__: name for name, ufunc in UFUNCS.items()}
_NAMES |= {"minimum": "min", "maximum": "max", "rint": "round", "fabs": "abs"}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ROUNDINGS = ("floor", "ceil", "trunc", "round")
_ON_BOOLS = {
    "add": "or", "max": "or", "or": "or", "logical_or": "or", "mul": "and", "min": "and", "and": "and",
    "logical_and": "and", "xor": "xor", "logical_xor": "xor", "invert": "not", "logical_not": "not",
}  # fmt: skip


def numpy_function(b: Builder, ufunc: np.ufunc, args: Sequence[Scalar], types: Sequence[type]) -> tuple[Expr, type]:
    """The result and its type. Each argument has one of Python's or numpy's scalar `types`."""
    name = _NAMES.get(ufunc.__name__, ufunc.__name__)
    examples = [kind(1) for kind in types]
    try:
        with np.errstate(all="ignore"):
            result = type(ufunc(*examples))
    except TypeError as error:
        raise Unsupported(f"numpy's {name} of these types") from error
    if name in _COMPARISONS:
        common = np.result_type(*examples)
        operands = [numpy_cast(b, x, common.type) for x in args] if common.kind == "f" else args
        return scalar_function(b, name, *operands), result
    if result is np.bool_:
        return _predicate(b, name, *args), result
    if not issubclass(result, np.number):
        raise Unsupported(f"numpy's {name}")
    operands = [numpy_cast(b, x, result, is_python=kind is int) for x, kind in zip(args, types, strict=True)]
    compute = _on_floats if issubclass(result, np.floating) else _on_integers
    return numpy_cast(b, compute(b, name, *operands), result), result


def numpy_cast(b: Builder, x: Scalar, to: type, *, is_python: bool = False) -> Expr:
    """As `astype`. If `x` is one of Python's numbers, it must fit."""
    dtype: np.dtype[Any] = np.dtype(to)
    if dtype.kind == "b":
        return as_cond(x)
    if dtype in (np.float32, np.float64):
        is_exact = dtype == np.float64 or (isinstance(x, Real) and x.op == "real_single")
        return as_real(x) if is_exact else real_function("single", as_real(x))
    if dtype.kind not in "iu" or dtype == np.uint64:
        raise Unsupported(f"a number of type {dtype} that is known only at run time")
    if isinstance(x, Real | float):
        require_convertible(b, real(x), raises=is_python)
        x = to_int(x)
    whole, limits = as_size(x), np.iinfo(dtype)
    if is_python and limits.bits < 32:  # a wider limit would become the bound of a size
        fits = (whole >= limits.min) & (whole <= limits.max)
        b.require(fits, "Python integer ", whole, f" out of bounds for {dtype}", raises=OverflowError)
    return whole if limits.bits == 64 else (whole - limits.min) % (1 << limits.bits) + limits.min


def _predicate(b: Builder, name: str, *args: Scalar) -> Expr:
    if name in _ON_BOOLS:
        return scalar_function(b, _ON_BOOLS[name], *map(as_cond, args))
    magnitude = real_function("abs", as_real(args[0]))
    match name:
        case "isnan":
            return ~real_compare("eq", magnitude, magnitude)
        case "isinf":
            return real_compare("eq", magnitude, np.inf)
        case "isfinite":
            return real_compare("lt", magnitude, np.inf)
    raise Unsupported(f"numpy's {name} of bools")


def _on_floats(b: Builder, name: str, x: Any, *rest: Any) -> Scalar:
    if name in _ROUNDINGS and not any(symbol.real for symbol in x.symbols):
        return real(to_int(x, name))  # type: ignore[arg-type]
    return x * x if name == "square" else ieee_function(name, x, *rest)


def _on_integers(b: Builder, name: str, x: Any, *rest: Any) -> Scalar:
    if name in ("floordiv", "mod"):
        is_zero = b.facts.simplify(eq(rest[0], 0))
        result = scalar_function(b, name, x, select(is_zero, 1, rest[0]))
        assert isinstance(result, Size)
        return select(is_zero, 0, result)
    if name == "fmod":
        raise Unsupported("numpy's fmod of integers")
    return x * x if name == "square" else scalar_function(b, name, x, *rest)
