"""Element-wise functions of two or more operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite, is_nan, sign_bit
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import Scalar, TorchValue, as_tensor, promoted, result_type
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Builder, Value
from anyshape._compiler.ir.sizes import all_of, eq

_HAS_NEW_CLAMP = torch.__version__ >= "2.14"


def _operands(cx: Context, x: Number, y: Number, floating: bool = False, scales: bool = False) -> list[TorchValue]:
    """In their common type. Half precision rounds them first, except for a single number that `scales` the other."""
    pair = promoted(cx.b, x, y, floating=floating)
    if scales and not isinstance(x, TorchValue):
        return pair
    first, second = (new if new is old else cx.rounded(new) for old, new in zip((x, y), pair))
    return [first, pair[1] if scales and not second.rank else second]


def _binary(
    names: str,
    formula: Callable[[TorchValue, TorchValue], TorchValue],
    reflected: str = "",
    floating: bool = False,
    scales: bool = False,
) -> None:
    def lowering(cx: Context, input: Number, other: Number) -> TorchValue:
        return formula(*_operands(cx, input, other, floating, scales))

    lowers(names)(lowering)
    lowers(reflected)(lambda cx, input, other: lowering(cx, other, input))


def _primitive(function: str) -> Callable[[TorchValue, TorchValue], TorchValue]:
    return lambda x, y: x.apply(function, x, y)


def _recipe(recipe: Callable[[Builder, Value, Value], Value]) -> Callable[[TorchValue, TorchValue], TorchValue]:
    return lambda x, y: x.like(recipe(x.b, x.value, y.value))


def scaled(x: TorchValue, factor: Number) -> TorchValue:
    return x if isinstance(factor, int | float) and factor == 1 else x * as_tensor(x.b, factor, x.dtype)


@lowers("add __add__ __radd__")
def add(cx: Context, input: Number, other: Number, alpha: Number = 1) -> TorchValue:
    if isinstance(alpha, TorchValue) and not isinstance(other, TorchValue):  # the old order of arguments
        other, alpha = alpha, other
    x, y = _operands(cx, input, other)
    return x + scaled(y, alpha)


@lowers("sub subtract __sub__")
def subtract(cx: Context, input: Number, other: Number, alpha: Number = 1) -> TorchValue:
    if isinstance(alpha, TorchValue) and not isinstance(other, TorchValue):  # the old order of arguments
        other, alpha = alpha, other
    x, y = _operands(cx, input, other)
    return x - scaled(y, alpha)


@lowers("rsub Tensor.__rsub__")
def subtract_from(cx: Context, input: Number, other: Number, alpha: Number = 1) -> TorchValue:
    return subtract(cx, other, input, alpha=alpha)


@lowers("div divide true_divide __div__ __truediv__")
def divide(cx: Context, input: Number, other: Number, *, rounding_mode: str | None = None) -> TorchValue:
    x, y = _operands(cx, input, other, floating=rounding_mode is None, scales=True)
    if rounding_mode is None:
        return x / y
    return _recipe({"floor": recipes.floor_divide, "trunc": recipes.trunc_divide}[rounding_mode])(x, y)


@lowers("Tensor.__rdiv__")
def divide_into(cx: Context, input: TorchValue, other: Number) -> TorchValue:
    return cx.rounded(1 / input) * other


_POWERS: dict[float, Callable[[TorchValue], TorchValue]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow Tensor.pow Tensor.__pow__")
def power(cx: Context, input: Number, exponent: Number) -> TorchValue:
    x, y = _operands(cx, input, exponent)
    if isinstance(exponent, int | float):
        if exponent < 0 and not x.dtype.is_floating_point:
            reject(cx, "integers cannot be raised to a negative power")
        if exponent in _POWERS:
            return _POWERS[exponent](x)
    return x.apply("pow", x, y)


lowers("Tensor.__rpow__")(lambda cx, input, other: power(cx, other, input))


@lowers("float_power")
def float_power(cx: Context, input: Number, exponent: Number) -> TorchValue:
    return power(cx, as_tensor(cx.b, input, torch.float64), as_tensor(cx.b, exponent, torch.float64))


def _logical(function: str) -> Callable[[TorchValue, TorchValue], TorchValue]:
    return lambda x, y: x.apply(function, x.to(torch.bool), y.to(torch.bool))


def log_add_exp(x: TorchValue, y: TorchValue) -> TorchValue:
    def smooth() -> TorchValue:
        high, low = (x < y).choose(y, x), (x < y).choose(x, y)
        return high + (low - high).exp().map("log1p")

    return x.eq(y).choose(x + math.log(2), x.clamp(y) + (-abs(x - y)).exp().map("log1p")).with_derivative(smooth)


def either_extreme(combiner: str, x: TorchValue, y: Number) -> TorchValue:
    """At a tie, each gets half of the gradient."""
    best = x.apply(combiner, x, y)
    return best.with_derivative(lambda: x.eq(y).choose((x + y) / 2, best))


def x_log_y(x: TorchValue, y: TorchValue, logarithm: str = "log") -> TorchValue:
    return (x.eq(0) & ~is_nan(y)).choose(0, x * y.map(logarithm))


def _greatest_common_divisor(x: TorchValue, y: TorchValue) -> TorchValue:
    def step(carried: Sequence[Value]) -> list[Value]:
        first, second = map(x.like, carried)
        rest = second.eq(0).choose(0, x.apply("rem", first, second))
        again = rest.ne(0).reduce("max", *range(rest.rank))
        return [again.value, second.eq(0).choose(first, second).value, rest.value]

    start = x.b.broadcast_all(abs(x).value, abs(y).value)
    return x.like(x.b.while_loop(x.b.constant(True), start, step)[0])


def _least_common_multiple(x: TorchValue, y: TorchValue) -> TorchValue:
    return abs(x.like(x.b.map("div", x.value, _greatest_common_divisor(x, y).value)) * y)


_binary("mul multiply __mul__ __rmul__", operator.mul, scales=True)
_binary(
    "floor_divide __floordiv__ Tensor.__floordiv__", _recipe(recipes.floor_divide), "Tensor.__rfloordiv__", scales=True
)
_binary("remainder __mod__", _recipe(recipes.floor_mod), "Tensor.__rmod__")
_binary("fmod", _recipe(recipes.trunc_mod))
_binary("eq __eq__", TorchValue.eq)
_binary("ne not_equal __ne__", TorchValue.ne)
_binary("lt less __lt__", operator.lt)
_binary("le less_equal __le__", operator.le)
_binary("gt greater __gt__", operator.gt)
_binary("ge greater_equal __ge__", operator.ge)
_binary("bitwise_and __and__ __rand__", _primitive("and"))
_binary("bitwise_or __or__ __ror__", _primitive("or"))
_binary("bitwise_xor __xor__ __rxor__", _primitive("xor"))
_binary("bitwise_left_shift __lshift__", _primitive("shl"), "Tensor.__rlshift__")
_binary("bitwise_right_shift __rshift__", _primitive("shr"), "Tensor.__rrshift__")
_binary("logical_and", _logical("and"))
_binary("logical_or", _logical("or"))
_binary("logical_xor", _logical("xor"))
_binary("maximum", partial(either_extreme, "max"))
_binary("minimum", partial(either_extreme, "min"))
_binary("fmax", lambda x, y: (is_nan(x) | (y > x)).choose(y, x))
_binary("fmin", lambda x, y: (is_nan(x) | (y < x)).choose(y, x))
_binary("atan2 arctan2", _primitive("atan2"))
_binary("hypot", _primitive("hypot"))
_binary("copysign", lambda x, y: sign_bit(y).choose(-abs(x), abs(x)), floating=True)
_binary("ldexp", lambda x, y: x * y.apply("pow", 2, y), floating=True)
_binary("logaddexp", log_add_exp, floating=True)
_binary("logaddexp2", lambda x, y: log_add_exp(x * math.log(2), y * math.log(2)) / math.log(2), floating=True)
_binary("xlogy special_xlogy", x_log_y, floating=True)
_binary("special_xlog1py", lambda x, y: x_log_y(x, y, "log1p"), floating=True)
_binary("gcd", _greatest_common_divisor)
_binary("lcm", _least_common_multiple)


@lowers("heaviside")
def heaviside(cx: Context, input: TorchValue, values: TorchValue) -> TorchValue:
    return input.eq(0).choose(values, (input > 0).to(input.dtype))


def limited(x: TorchValue, low: Number | None, high: Number | None = None) -> TorchValue:
    """Clamps, with a slope of 0 at the ends."""

    def flat_at_the_ends() -> TorchValue:
        raised = x if low is None else (x <= low).choose(low, x)
        return raised if high is None else (raised >= high).choose(high, raised)

    return x.clamp(low, high).with_derivative(flat_at_the_ends)


@lowers("clamp clip")
def clamp(cx: Context, input: TorchValue, min: Number | None = None, max: Number | None = None) -> TorchValue:
    """From torch 2.14, an input at an end gets no gradient, or half if that is a tensor. Before, it gets all."""
    x = input.to(result_type(input, *(end for end in (min, max) if end is not None)))
    has_tensors = isinstance(min, TorchValue) or isinstance(max, TorchValue)
    if _HAS_NEW_CLAMP and not has_tensors:
        return limited(x, min, max)

    result = x.clamp(min, max)

    def between_tensors() -> TorchValue:
        meet = as_tensor(cx.b, False) if min is None or max is None else as_tensor(cx.b, min).eq(max)
        if not _HAS_NEW_CLAMP:
            return (meet & (x < result)).choose(0, result)
        raised = x if min is None else either_extreme("max", x, min)
        return meet.choose(result, raised if max is None else either_extreme("min", raised, max))

    return result.with_derivative(between_tensors) if has_tensors else result


lowers("clamp_min")(lambda cx, input, min: clamp(cx, input, min))
lowers("clamp_max")(lambda cx, input, max: clamp(cx, input, None, max))


@lowers("where")
def where(cx: Context, condition: TorchValue, input: Number | None = None, other: Number | None = None) -> Any:
    if input is None or other is None:
        return tuple(
            map(cx.tensor, recipes.coordinates(cx.b, condition.value if condition.rank else condition.reshape(1).value))
        )
    return condition.choose(input, other)


lowers("Tensor.where")(lambda cx, input, condition, other: condition.choose(input, other))


@lowers("masked_fill")
def masked_fill(cx: Context, input: TorchValue, mask: TorchValue, value: Number) -> TorchValue:
    return mask.choose(as_tensor(cx.b, value, input.dtype), input)


@lowers("lerp")
def lerp(cx: Context, input: TorchValue, end: TorchValue, weight: Number) -> TorchValue:
    share = as_tensor(cx.b, weight, input.dtype)
    return (abs(share) < 0.5).choose(input + share * (end - input), end - (end - input) * (1 - share))


@lowers("addcmul")
def add_product(
    cx: Context, input: TorchValue, tensor1: TorchValue, tensor2: TorchValue, *, value: Number = 1
) -> TorchValue:
    x, y, z = promoted(cx.b, input, tensor1, tensor2)
    return x + scaled(y, value) * z


@lowers("addcdiv")
def add_quotient(
    cx: Context, input: TorchValue, tensor1: TorchValue, tensor2: TorchValue, *, value: Number = 1
) -> TorchValue:
    x, y, z = promoted(cx.b, input, tensor1, tensor2, floating=True)
    return x + scaled(y, value) / z


@lowers("isclose")
def is_close(
    cx: Context, input: TorchValue, other: TorchValue, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> TorchValue:
    error = abs(input.floating() - other.floating())
    close = input.eq(other) | (is_finite(error) & (error <= abs(other.floating() * rtol) + atol))
    return close | (is_nan(input) & is_nan(other)) if equal_nan else close


@lowers("allclose")
def all_close(cx: Context, input: TorchValue, other: TorchValue, *tolerances: Any, **named: Any) -> Scalar:
    close = is_close(cx, input, other, *tolerances, **named)
    return number(close.reduce("min", *range(close.rank)))


@lowers("equal")
def equal(cx: Context, input: TorchValue, other: TorchValue) -> Scalar:
    if input.rank != other.rank or not cx.decide(all_of(map(eq, input.shape, other.shape))):
        return False
    return as_cond(number(input.eq(other).reduce("min", *range(input.rank))))
