"""Identities of element-wise functions. Each holds for NaN, the infinities and both zeros."""

from __future__ import annotations

import math

import numpy as np

from anyshape._compiler.ir.graph import DType, Rewriter, Value, ops, rule
from anyshape._compiler.passes.simplify.matching import number, operands, pattern

_COMMUTATIVE = frozenset(["add", "mul", "min", "max", "and", "or", "xor"])


def _is_neutral(function: str, operand: Value) -> bool:
    """Whether `function(x, operand)` is x."""
    value, dtype = number(operand), operand.dtype
    if value is None:
        return False
    match function:
        case "add" | "sub" if dtype.is_float:  # -0.0 + 0.0 is 0.0
            return bool(value == 0 and math.copysign(1, value) == (-1 if function == "add" else 1))
        case "add" | "sub" | "or" | "xor" | "shl" | "shr":
            return bool(value == 0)
        case "mul" | "div" | "pow":
            return bool(value == 1)
        case "min":
            return bool(value == dtype.highest)
        case "max":
            return bool(value == dtype.lowest)
        case "and":
            return value is True
    return False


@rule(ops.Map)
def drop_neutral_operand(b: Rewriter, op: ops.Map, *inputs: Value) -> Value | None:
    if len(inputs) != 2:
        return None
    x, y = inputs
    if _is_neutral(op.function, y) or (x is y and op.function in ("min", "max", "and", "or")):
        return x
    return y if op.function in _COMMUTATIVE and _is_neutral(op.function, x) else None


@rule(ops.Map)
def cancel_involution(b: Rewriter, op: ops.Map, x: Value, *others: Value) -> Value | None:
    return x.inputs[0] if op.function in ("neg", "not") and x.op == op else None


@pattern("pow")
def multiply_out_power(b: Rewriter, result: Value) -> Value | None:
    x, exponent = result.inputs
    if number(exponent) not in (2, 3):
        return None
    square = b.map("mul", x, x)
    return square if number(exponent) == 2 else b.map("mul", square, x)


@pattern("div")
def multiply_by_exact_reciprocal(b: Rewriter, result: Value) -> Value | None:
    x, divisor = result.inputs
    value = number(divisor)
    if not x.dtype.is_float or value is None or abs(math.frexp(value)[0]) != 0.5 or not 2**-100 < abs(value) < 2**100:
        return None
    return b.map("mul", x, 1 / value)


@pattern("where")
def settle_where(b: Rewriter, result: Value) -> Value | None:
    condition, then, otherwise = result.inputs
    if (known := number(condition)) is not None or then is otherwise:
        return then if known else otherwise
    if negated := operands(condition, "not"):
        return b.emit(ops.Map("where"), negated[0], otherwise, then)
    return None


def _holds_exactly(narrow: DType, wide: DType) -> bool:
    """numpy calls i64 to f64 safe, though it rounds."""
    return bool(np.can_cast(narrow.numpy, wide.numpy)) and not (narrow.bytes == 8 and narrow != wide)


@rule(ops.Cast)
def merge_casts(b: Rewriter, op: ops.Cast, x: Value) -> Value | None:
    if x.dtype == op.dtype:
        return x
    if op.bitwise or not isinstance(x.op, ops.Cast) or x.op.bitwise or not _holds_exactly(x.inputs[0].dtype, x.dtype):
        return None
    return b.cast(x.inputs[0], op.dtype)


RULES = (
    drop_neutral_operand,
    cancel_involution,
    multiply_out_power,
    multiply_by_exact_reciprocal,
    settle_where,
    merge_casts,
)
