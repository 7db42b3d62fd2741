"""Element-wise operators. The rarer activations come from the standard's own definitions."""

from __future__ import annotations

import functools
import math

from anyshape._compiler.frontends.onnx.files import computed_type, type_name
from anyshape._compiler.frontends.onnx.nodes import FLOAT8, Item, NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.graph.contents import from_entries
from anyshape._compiler.ir.recipes import Formula
from anyshape._compiler.ir.sizes import Size

_SAME_NAME = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log1p Mul Neg Not Or Round "
    "Sigmoid Sin Sinh Sqrt Sub Tan Tanh Where Xor"
)
_FUNCTIONS = {name: name.lower() for name in _SAME_NAME.split()} | {
    **{f"Bitwise{name}": name.lower() for name in ("And", "Not", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
}


@operator(*_FUNCTIONS)
def primitive(b: NodeBuilder, *operands: Value) -> Value:
    return b.map(_FUNCTIONS[b.op_type], *operands)


@operator("Greater", "GreaterOrEqual")
def greater(b: NodeBuilder, x: Value, y: Value) -> Value:
    return b.map("lt" if b.op_type == "Greater" else "le", y, x)


@operator("Sum", "Mean", "Min", "Max")
def combine(b: NodeBuilder, *operands: Value) -> Value:
    function = {"Min": "min", "Max": "max"}.get(b.op_type, "add")
    result = functools.reduce(functools.partial(b.map, function), operands)
    return b.map("div", result, len(operands)) if b.op_type == "Mean" else result


@operator("Div")
def divide(b: NodeBuilder, x: Value, y: Value) -> Value:
    return b.map("div", x, y) if x.dtype.is_float else recipes.trunc_divide(b, x, y)


@operator("Mod")
def modulo(b: NodeBuilder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    dividends, divisors = b.contents(x), b.contents(y)
    match divisors:
        case [Size() as divisor] if dividends and not fmod and y.rank <= x.rank and (divisor >= 1).proved:
            # The sign correction of the general form would hide a plain remainder of sizes.
            return b.reshape(from_entries(b, [entry % divisor for entry in dividends], x.dtype), x.shape)  # type: ignore[operator]
    return (recipes.trunc_mod if fmod else recipes.floor_mod)(b, x, y)


@operator("Pow")
def power(b: NodeBuilder, base: Value, exponent: Value) -> Value:
    dtype = DType.f64 if exponent.dtype.is_float and not base.dtype.is_float else base.dtype
    return b.cast(b.map("pow", b.cast(base, dtype), b.cast(exponent, dtype)), base.dtype)


@operator("BitShift")
def shift(b: NodeBuilder, x: Value, count: Value, *, direction: str) -> Value:
    return b.map(b.choice("direction", direction, {"LEFT": "shl", "RIGHT": "shr"}), x, count)


@operator("Reciprocal")
def reciprocal(b: NodeBuilder, x: Value) -> Value:
    return b.map("div", 1, x)


@operator("Sign")
def sign(b: NodeBuilder, x: Value) -> Value:
    signs = recipes.sign(b, x)
    return b.map("where", b.map("eq", x, x), signs, x) if x.dtype.is_float else signs


@operator("IsNaN")
def is_nan(b: NodeBuilder, x: Value) -> Value:
    return b.map("ne", x, x)


@operator("IsInf")
def is_infinite(b: NodeBuilder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    ends = [end for end, wanted in ((-math.inf, detect_negative), (math.inf, detect_positive)) if wanted]
    found = [b.map("eq", x, end) for end in ends] or [b.full(x.shape, False, DType.bool)]
    return functools.reduce(functools.partial(b.map, "or"), found)


@operator("Clip")
def clip(b: NodeBuilder, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    low, high = (b.only(end) if isinstance(end, Value) else end for end in (min, max))
    return Formula(b, x).clamp(low, high).value


@operator("Relu")
def relu(b: NodeBuilder, x: Value) -> Value:
    return b.map("max", x, 0)


@operator("LeakyRelu")
def leaky_relu(b: NodeBuilder, x: Value, alpha: Value | float = 0.01) -> Value:
    return b.map("where", b.map("lt", x, 0), b.map("mul", x, alpha), x)


@operator("PRelu")
def parametric_relu(b: NodeBuilder, x: Value, slope: Value) -> Value:
    if b.opset < 7 and slope.rank == 1:
        slope = b.along(slope, 1, x.rank)
    return leaky_relu(b, x, b.broadcast(slope, x.shape))


@operator("Elu")
def elu(b: NodeBuilder, x: Value, alpha: float = 1.0) -> Value:
    return b.map("where", b.map("lt", x, 0), b.map("mul", b.map("expm1", x), alpha), x)


@operator("HardSigmoid")
def hard_sigmoid(b: NodeBuilder, x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return (Formula(b, x) * alpha + beta).clamp(0, 1).value


@operator("Softplus")
def softplus(b: NodeBuilder, x: Value) -> Value:
    return recipes.softplus(b, x)


@operator("Gelu")
def gelu(b: NodeBuilder, x: Value, *, approximate: str = "none") -> Value:
    return b.map(b.choice("approximate", approximate, {"none": "gelu", "tanh": "gelu_tanh"}), x)


@operator("Identity")
def identity(_: NodeBuilder, x: Item = None) -> Item:
    return x


@operator("Dropout", ignores={"seed": "it needs training mode, which is refused"})
def dropout(
    b: NodeBuilder, x: Value, ratio: Value | float | None = None, training: Value | None = None
) -> tuple[Value, Value]:
    if training is not None:
        drops = b.map("and", training, b.map("ne", ratio, 0)) if isinstance(ratio, Value) else training
        b.require(~b.truth(drops), "Dropout in training mode is not supported")
    return x, b.full(x.shape, 1, DType.bool if b.opset >= 10 else x.dtype)


@operator("Cast", ignores={"saturate": FLOAT8, "round_mode": FLOAT8})
def cast(b: NodeBuilder, x: Value, *, to: int) -> Value:
    return b.convert(x, to)


@operator("CastLike", ignores={"saturate": FLOAT8, "round_mode": FLOAT8})
def cast_like(b: NodeBuilder, x: Value, like: Value) -> Value:
    stored = b.stored_type(1)
    return b.cast(x, like.dtype) if stored is None else b.convert(x, stored)


@operator("BitCast")
def bit_cast(b: NodeBuilder, x: Value, *, to: int) -> Value:
    dtype = computed_type(to)
    if dtype.bytes != x.dtype.bytes or type_name(to).endswith("float16"):
        b.refuse("half-precision tensors are computed in float32, so their bits are not kept")
    if DType.bool in (x.dtype, dtype):
        return b.cast(x, dtype)
    return x if dtype == x.dtype else b.emit(ops.Cast(dtype, bitwise=True), x)
