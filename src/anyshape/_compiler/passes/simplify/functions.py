"""Recognising activations, norms and softmax that were written out in primitives."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import polynomial

from anyshape._compiler.ir.graph import Array, DType, Normalize, Rewriter, Softmax, Value, ops, rule
from anyshape._compiler.ir.sizes import product, real, real_function
from anyshape._compiler.passes.simplify.formulas import Formulas, any_index
from anyshape._compiler.passes.simplify.matching import (
    beneath,
    either_way,
    function_of,
    number,
    operands,
    pattern,
    unbroadcast,
)

# Each GELU is x * (1 + f(p(x))) / 2. These are the coefficients of p.
_GELUS = {
    "erf": ("gelu", [0, math.sqrt(0.5)]),
    "tanh": ("gelu_tanh", [0, math.sqrt(2 / math.pi), 0, math.sqrt(2 / math.pi) * 0.044715]),
}


def _is_close(got: Array | float, wanted: Sequence[float] | float, dtype: DType) -> bool:
    """Up to the rounding of the constants."""
    tolerance = 1e-6 if dtype == DType.f32 else 1e-14
    return np.shape(got) == np.shape(wanted) and np.allclose(got, wanted, rtol=tolerance, atol=0)


def _scalings(value: Value, depth: int = 4) -> Iterator[tuple[Value, float]]:
    """The ways to read a value as another one times up to `depth` numbers, starting with itself."""
    yield value, 1.0
    if depth == 0:
        return
    for x, factor in either_way(value, "mul"):
        if (known := number(factor)) is not None:
            yield from ((inner, scale * known) for inner, scale in _scalings(x, depth - 1))
    if (pair := operands(value, "div")) and (known := number(pair[1])):
        yield from ((inner, scale / known) for inner, scale in _scalings(pair[0], depth - 1))


def _polynomial(value: Value, x: Value, depth: int = 8) -> Array | None:
    if value is x:
        return np.array([0.0, 1.0])
    if (known := number(value)) is not None:
        return np.array([float(known)])
    function = function_of(value)
    if depth == 0 or function not in ("add", "mul", "div"):
        return None
    if (left := _polynomial(value.inputs[0], x, depth - 1)) is None:
        return None
    if (right := _polynomial(value.inputs[1], x, depth - 1)) is None:
        return None
    if function == "div":
        return left / right[0] if len(right) == 1 and right[0] else None
    return polynomial.polyadd(left, right) if function == "add" else polynomial.polymul(left, right)


def _one_plus(value: Value) -> Value | None:
    return next((x for x, one in either_way(value, "add") if number(one) == 1), None)


@pattern("mul", "div")
def recognise_gelu(b: Rewriter, result: Value) -> Value | None:
    for core, outer in _scalings(result) if result.dtype.is_float else ():
        for left, right in either_way(core, "mul"):
            *_, (gate, inner) = _scalings(right)
            curve = _one_plus(gate)
            if curve is None or (kind := _GELUS.get(function_of(curve) or "")) is None:
                continue
            for x, scale in _scalings(left):
                argument = _polynomial(curve.inputs[0], x)
                if outer * inner * scale == 0.5 and argument is not None and _is_close(argument, kind[1], x.dtype):
                    return b.map(kind[0], x)
    return None


@pattern("div")
def recognise_sigmoid(b: Rewriter, result: Value) -> Value | None:
    top, bottom = result.inputs
    power = _one_plus(bottom)
    if power is None or function_of(power) != "exp" or not (negated := operands(power.inputs[0], "neg")):
        return None
    return b.map("sigmoid", *negated) if number(top) == 1 else b.map("silu", top) if top is negated[0] else None


@pattern("mul")
def recognise_silu(b: Rewriter, result: Value) -> Value | None:
    x = next((x for x, gate in either_way(result, "mul") if operands(gate, "sigmoid") == (x,)), None)
    return None if x is None else b.map("silu", x)


def _unshaped(value: Value) -> Value:
    """Reshapes keep the order of elements, so they do not matter between a reduction and its broadcast."""
    return beneath(value, ops.Reshape)


def _quotients(result: Value) -> Iterator[tuple[Value, Value, Value]]:
    """Reads a result as `top / bottom`. The last value is the statistic as it was broadcast over `top`."""
    if pair := operands(result, "div"):
        yield pair[0], _unshaped(unbroadcast(pair[1])), unbroadcast(pair[1])
    for top, factor in either_way(result, "mul"):
        if (pair := operands(_unshaped(unbroadcast(factor)), "div")) and number(pair[0]) == 1:
            yield top, _unshaped(pair[1]), unbroadcast(factor)


def _reduction(value: Value, combiner: str, statistic: Value) -> tuple[Value, tuple[int, ...]] | None:
    """What was reduced, and over which axes, if the statistic lines up with it."""
    value = _unshaped(value)
    if isinstance(value.op, ops.Reduce) and value.op.combiner == combiner and value.shape == statistic.shape:
        return value.inputs[0], value.op.axes
    return None


def _mean(value: Value, statistic: Value) -> tuple[Value, tuple[int, ...]] | None:
    value = _unshaped(value)
    for total, factor in [*either_way(value, "mul"), *[pair for pair in [operands(value, "div")] if pair]]:
        if (summed := _reduction(total, "add", statistic)) is None:
            continue
        count = product(summed[0].shape[axis] for axis in summed[1])
        if function_of(value) == "div":
            if Formulas().at(factor, any_index(factor.shape)) in (real(count), real_function("single", real(count))):
                return summed
        elif count.constant and (known := number(factor)) and _is_close(known * count.constant, 1, value.dtype):
            return summed
    return None


def _radicand(value: Value, exponent: float) -> Value | None:
    if exponent > 0 and function_of(value) == "sqrt":
        return value.inputs[0]
    return pair[0] if (pair := operands(value, "pow")) and number(pair[1]) == exponent else None


@pattern("mul", "div")
def recognise_rms_norm(b: Rewriter, result: Value) -> Value | None:
    readings = [(top, _radicand(bottom, 0.5), statistic) for top, bottom, statistic in _quotients(result)]
    for top, factor in either_way(result, "mul"):
        readings.append((top, _radicand(_unshaped(unbroadcast(factor)), -0.5), unbroadcast(factor)))
    for top, radicand, statistic in readings:
        for variance, small in either_way(_unshaped(radicand), "add") if radicand else ():
            epsilon, mean = number(small), _mean(variance, statistic)
            if (
                epsilon is None
                or mean is None
                or not (square := operands(mean[0], "mul"))
                or square[0] is not square[1]
            ):
                continue
            x, norm = square[0], Normalize(mean[1], float(epsilon), centered=False)
            if top is x:
                return b.emit(norm, x)
            if gain := next((gain for gain, other in either_way(top, "mul") if other is x), None):
                return b.map("mul", b.emit(norm, x), gain)
    return None


@rule(Normalize)
def recognise_layer_norm(b: Rewriter, op: Normalize, x: Value) -> Value | None:
    if op.centered or not (pair := operands(x, "sub")):
        return None
    statistic = unbroadcast(pair[1])
    if _mean(statistic, statistic) != (pair[0], op.axes):
        return None
    return b.emit(Normalize(op.axes, op.epsilon, centered=True), pair[0])


def _without_peak(value: Value, axes: tuple[int, ...]) -> Value | None:
    """x, from `x - max(x)`."""
    pair = operands(value, "sub")
    if pair and _reduction(unbroadcast(pair[1]), "max", unbroadcast(pair[1])) == (pair[0], axes):
        return pair[0]
    return None


@pattern("mul", "div")
def recognise_softmax(b: Rewriter, result: Value) -> Value | None:
    """Only with the maximum subtracted: without it the written form overflows where a softmax does not."""
    for top, bottom, statistic in _quotients(result):
        summed = _reduction(bottom, "add", statistic)
        if summed is None or summed[0] is not top or len(summed[1]) != 1 or function_of(top) != "exp":
            continue
        if x := _without_peak(top.inputs[0], summed[1]):
            return b.emit(Softmax(*summed[1]), x)
    return None


@rule(Softmax)
def drop_peak_before_softmax(b: Rewriter, op: Softmax, x: Value) -> Value | None:
    inner = _without_peak(x, (op.axis,))
    return None if inner is None else b.emit(op, inner)


RULES = (
    recognise_gelu,
    recognise_sigmoid,
    recognise_silu,
    recognise_rms_norm,
    recognise_layer_norm,
    recognise_softmax,
    drop_peak_before_softmax,
)
