"""The graph's element-wise functions in C. Operands are names or literals, so they may be repeated."""

from __future__ import annotations

from anyshape._compiler.backend.codegen.writer import c_type
from anyshape._compiler.ir.graph import DType

_INFIX = {"add": "+", "sub": "-", "mul": "*", "eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_INFIX |= {"and": "&", "or": "|", "xor": "^"}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}
VECTORIZED = frozenset(
    ["exp", "expm1", "log", "log1p", "pow", "sin", "cos", "tanh", "erf", "sigmoid", "silu", "gelu", "gelu_tanh"]
) | {"log2", "log10", "atan2", "hypot"}
"""The functions that ash_math.h has for f32. The others go to the runtime's libm, one element at a time."""

_IN_DOUBLES = {
    "sigmoid": "1 / (1 + table->exp(-{0}))",
    "silu": "{0} / (1 + table->exp(-{0}))",
    "gelu": "0.5 * {0} * table->erfc(-{0} * 0.70710678118654752)",
    "gelu_tanh": "0.5 * {0} * (1 + table->tanh(0.79788456080286536 * ({0} + 0.044715 * {0} * {0} * {0})))",
    "rem": "table->fmod({0}, {1})",
}
# Adding a power of two whose last bit is worth a float16's last bit, and taking it away again, rounds the rest off.
_F16_SHIFT = "ash_at_least(ash_float_from_bits(ash_float_bits({0}) & 0x7f800000), 0x1p-14f) * 0x1p13f"
_TO_HALVES = {
    "round_f16": "__builtin_copysignf(__builtin_fabsf({0}) >= 65520 ? __builtin_inff() : "
    f"__builtin_fabsf({{0}}) + {_F16_SHIFT} - {_F16_SHIFT}, {{0}})",
    "round_bf16": "{0} != {0} ? {0} : "
    "ash_float_from_bits((ash_float_bits({0}) + 0x7fff + (ash_float_bits({0}) >> 16 & 1)) & 0xffff0000)",
}
"""Each of these C functions takes a float, which rounds an f64 operand first."""

_ON_SIGNED = {
    "abs": "{0} < 0 ? -{0} : {0}",
    "div": "{1} == 0 ? 0 : {1} == -1 ? -{0} : {0} / {1}",
    "rem": "{1} == 0 || {1} == -1 ? 0 : {0} % {1}",
    "pow": "{1} >= 0 || {0} == 1 || {0} == -1 ? ash_integer_power({0}, {1}) : 0",
    "shr": "(int64_t){0} >> ((uint64_t){1} < 64 ? {1} : 63)",
}
_ON_UNSIGNED = {
    "abs": "{0}",
    "div": "{1} == 0 ? 0 : {0} / {1}",
    "rem": "{1} == 0 ? 0 : {0} % {1}",
    "pow": "ash_integer_power({0}, {1})",
    "shr": "{1} < 64 ? (uint64_t){0} >> {1} : 0",
}


def call(function: str, source: DType, result: DType, *operands: str) -> str:
    """`source` is the type of the last operand."""
    if function in _INFIX:
        return f" {_INFIX[function]} ".join(operands)
    return _template(function, source, result).format(*operands)


def _template(function: str, source: DType, result: DType) -> str:
    match function:
        case "neg":
            return "-{0}"
        case "not":
            return "!{0}" if source == DType.bool else "~{0}"
        case "min" | "max":
            return f"ASH_{function.upper()}({{0}}, {{1}})"
        case "where":
            return "{0} ? {1} : {2}"
        case "shl":
            return "(uint64_t){1} < 64 ? (uint64_t){0} << {1} : 0"
        case "cast":
            return _cast(source, result)
        case "bitcast":
            return f"ASH_BITCAST({c_type(source)}, {c_type(result)}, {{0}})"
        case "random":
            shift, scale = (40, "0x1p-24f") if result == DType.f32 else (11, "0x1p-53")
            return f"(int64_t)(ash_random_bits({{0}}, {{1}}) >> {shift}) * {scale}"
    if source.is_float:
        return _on_floats(function, "f" if source == DType.f32 else "")
    return (_ON_SIGNED if source.numpy.kind == "i" else _ON_UNSIGNED)[function]


def _on_floats(function: str, suffix: str) -> str:
    if function == "div":
        return "{0} / {1}"
    if function in _TO_HALVES:
        return _TO_HALVES[function]
    if function == "abs":
        return f"__builtin_fabs{suffix}({{0}})"
    if function == "sqrt":
        return f"ash_sqrt{suffix}({{0}})"
    operands = "{0}, {1}" if function in ("pow", "atan2", "hypot") else "{0}"
    if function in _ROUNDINGS or (suffix and function in VECTORIZED):
        return f"ash_{_ROUNDINGS.get(function, function)}{suffix}({operands})"
    return _IN_DOUBLES.get(function, f"table->{function}({operands})")


def _cast(source: DType, result: DType) -> str:
    if result == DType.bool:
        return "{0} != 0"
    if not (source.is_float and result.is_integer):
        return f"({c_type(result)}){{0}}"
    if source == DType.f32 and result.bytes <= 4 and result != DType.u32:  # the only one that AVX2 can vectorise
        return "ash_to_int32({0})"
    return "ash_to_uint64({0})" if result == DType.u64 else "ash_to_int64({0})"
