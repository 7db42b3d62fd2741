"""Float16 as a way to store floats. The graph has no such type, so a tensor of halves holds their bits."""

from __future__ import annotations

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.ir import Value
from anyshape._compiler.ir.graph.types import DType

HALF_BITS = DType.u16

_SIGN, _INFINITY, _NAN, _LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x400
_SHIFT = 13  # a float32's mantissa has so many more bits
_REBIAS = (127 - 15) << 23
_DENORMAL_UNIT = 2.0**-24


def to_halves(b: Builder, x: Value) -> Value:
    """Rounds float32 to the nearest."""
    magnitude = b.map("abs", b.map("round_f16", x))
    normal = b.map("min", b.map("shr", b.map("sub", _as(b, magnitude, DType.u32), _REBIAS), _SHIFT), _INFINITY)
    # Adding 0.5 leaves the units in the low bits.
    denormal = b.map("and", _as(b, b.map("add", magnitude, 0.5), DType.u32), _LEAST_NORMAL - 1)
    bits = b.map("where", b.map("lt", magnitude, _LEAST_NORMAL * _DENORMAL_UNIT), denormal, normal)
    bits = b.map("where", b.map("ne", x, x), _NAN, bits)
    return b.cast(b.map("or", bits, b.map("and", b.map("shr", _as(b, x, DType.u32), 16), _SIGN)), HALF_BITS)


def from_halves(b: Builder, halves: Value) -> Value:
    bits = b.cast(halves, DType.i32)
    magnitude = b.map("and", bits, _SIGN - 1)
    rebias = b.map("where", b.map("lt", magnitude, _INFINITY), b.scalar(_REBIAS, DType.i32), 2 * _REBIAS)
    normal = b.map("add", b.map("shl", magnitude, _SHIFT), rebias)
    denormal = _as(b, b.map("mul", b.cast(magnitude, DType.f32), _DENORMAL_UNIT), DType.i32)
    unsigned = b.map("where", b.map("lt", magnitude, _LEAST_NORMAL), denormal, normal)
    return _as(b, b.map("or", unsigned, b.map("shl", b.map("and", bits, _SIGN), 16)), DType.f32)


def _as(b: Builder, x: Value, dtype: DType) -> Value:
    return b.emit(ops.Cast(dtype, bitwise=True), x)
