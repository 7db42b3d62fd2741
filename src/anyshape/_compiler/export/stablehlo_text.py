"""The part of the StableHLO writer that prints ops, and that writes element-wise functions and shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from anyshape._compiler.export.writer import Exported, Writer, constant
from anyshape._compiler.ir.graph import Array, DType, Shape, TensorType, as_shape, ops
from anyshape._compiler.ir.sizes import Size

# `atan2` is left to a formula, since IREE gives NaN at the origin.
_STABLEHLO = {
    **{name: name for name in ["log", "sqrt", "tan", "tanh", "floor", "ceil", "abs", "add"]},
    **{name: name for name in ["and", "or", "xor", "not"]},
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sigmoid": "logistic",
    "sin": "sine",
    "cos": "cosine",
    "round": "round_nearest_even",
    "neg": "negate",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "rem": "remainder",
    "pow": "power",
    "min": "minimum",
    "max": "maximum",
    "shl": "shift_left",
    "shr": "shift_right_arithmetic",
    "where": "select",
    **dict.fromkeys(ops.COMPARISONS, "compare"),
}
# StableHLO leaves these to CHLO, its companion dialect.
_CHLO = ["erf", "erfc", "lgamma", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
# On doubles, IREE lacks these or computes them coarsely.
_SINGLES_ONLY = "expm1 log1p erfc asin acos atan sinh cosh tanh asinh acosh atanh"
_HALF_MANTISSAS = {"round_f16": 10, "round_bf16": 7}
_MOST_LISTED = 16


def type_text(type: TensorType) -> str:
    name = "i1" if type.dtype == DType.bool else type.dtype.name.replace("u", "ui")
    dims = ["?" if dim.constant is None else str(max(dim.constant, 0)) for dim in type.shape]
    return f"tensor<{'x'.join([*dims, name])}>"


def integers(values: Iterable[int | Size]) -> str:
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def is_fixed(shape: Iterable[Size]) -> bool:
    return not any(dim.symbols for dim in shape)


def _dense(array: Array) -> str:
    if array.size == 0:
        return "dense<>"
    if array.dtype.kind == "b" or (array.size <= _MOST_LISTED and array.dtype.kind != "f"):
        return f"dense<{str(array.tolist()).lower()}>"
    if array.size == 1 and np.isfinite(array).all():
        return f"dense<{np.format_float_scientific(array.item(), trim='0')}>"
    return f'dense<"0x{array.tobytes().hex().upper()}">'


class TextWriter(Writer):
    format = "StableHLO"
    functions = frozenset([*_STABLEHLO, *_CHLO, *_HALF_MANTISSAS])
    functions_on_doubles = functions.difference(_SINGLES_ONLY.split())

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._counter = itertools.count()

    def new_tensor(self, type: TensorType) -> Exported:
        return Exported(type, f"%{next(self._counter)}")

    def name(self, x: Exported) -> str:
        array = x.array
        if array is None:
            return x.handle

        def declare() -> str:
            name = self.new_tensor(x.type).handle
            self.lines.append(f"{name} = stablehlo.constant {_dense(array)} : {type_text(x.type)}")
            return name

        return self.once(ops.Constant(array), declare)

    def place(
        self,
        op: str,
        types: Sequence[TensorType],
        *inputs: Exported,
        regions: Sequence[list[str]] = (),
        **attributes: object,
    ) -> list[Exported]:
        """Prints an op in MLIR's generic form, which every version reads."""
        outputs = [self.new_tensor(type) for type in types]
        op = op if "." in op else f"stablehlo.{op}"
        line = f"{', '.join(x.handle for x in outputs)} = " * bool(outputs)
        line += f'"{op}"({", ".join(map(self.name, inputs))})'
        for number, region in enumerate(regions):
            self.lines += ["}, {" if number else f"{line} ({{", *(f"  {inner}" for inner in region)]
        listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
        results = ", ".join(map(type_text, types))
        signature = (
            f"({', '.join(type_text(x.type) for x in inputs)}) -> {results if len(types) == 1 else f'({results})'}"
        )
        self.lines.append(f"{'})' if regions else line}{f' {{{listed}}}' if listed else ''} : {signature}")
        return outputs

    def emit(self, op: str, type: TensorType, *inputs: Exported, **attributes: object) -> Exported:
        """Shares an op that already does this."""
        key = (op, type, *map(self.name, inputs), *attributes.items())
        return self.once(key, lambda: self.place(op, [type], *inputs, regions=(), **attributes)[0])

    def region(self, types: Sequence[TensorType], build: Callable[..., Sequence[Exported]]) -> list[str]:
        """The lines of a region that gives `build(*parameters)`."""
        parameters = [self.new_tensor(type) for type in types]
        listed = ", ".join(f"{x.handle}: {type_text(x.type)}" for x in parameters)
        outer, self.lines = self.lines, [f"^bb0({listed}):"] if parameters else []
        with self.scope():
            self.place("return", [], *build(*parameters))
        lines, self.lines = self.lines, outer
        return lines

    def primitive(self, function: str, type: TensorType, *operands: Exported) -> Exported:
        dtype, operands = operands[-1].dtype, tuple(self.conform(x, type.shape) for x in operands)
        if function in _CHLO:
            return self.emit(f"chlo.{function}", type, *operands)
        if function in _HALF_MANTISSAS:
            return self.cast(self._rounded_to_half(function, self.cast(operands[0], DType.f32)), dtype)
        if function in ops.COMPARISONS:
            direction = f"#stablehlo<comparison_direction {function.upper()}>"
            if dtype == DType.bool:
                operands = tuple(self.convert(x, DType.i32) for x in operands)
            return self.emit("compare", type, *operands, comparison_direction=direction)
        if dtype == DType.bool:
            function = {"min": "and", "max": "or"}.get(function, function)
        if dtype.numpy.kind == "u" and function == "abs":
            return operands[0]
        is_logical = dtype.numpy.kind == "u" and function == "shr"
        return self.emit("shift_right_logical" if is_logical else _STABLEHLO[function], type, *operands)

    def _rounded_to_half(self, function: str, x: Exported) -> Exported:
        """On the bits, since XLA and IREE may take a conversion there and back to cancel."""
        f, bits, dropped = self.map, self.convert(x, DType.u32, bitwise=True), 23 - _HALF_MANTISSAS[function]
        raised = f("add", f("add", bits, 2 ** (dropped - 1) - 1), f("and", f("shr", bits, dropped), 1))
        rounded = self.convert(f("and", raised, 2**32 - 2**dropped), DType.f32, bitwise=True)
        if function == "round_f16":
            subnormal = f("mul", f("round", f("mul", x, 2.0**24)), 2.0**-24)
            rounded = f("where", f("lt", f("abs", x), 2.0**-14), subnormal, rounded)
            rounded = f("where", f("lt", f("abs", rounded), 2.0**16), rounded, f("mul", x, math.inf))
        return f("where", f("eq", x, x), rounded, x)

    def convert(self, x: Exported, dtype: DType, bitwise: bool = False) -> Exported:
        if dtype == DType.bool:
            return self.map("ne", x, 0)
        return self.emit("bitcast_convert" if bitwise else "convert", TensorType(dtype, x.shape), x)

    def conform(self, x: Exported, shape: Shape) -> Exported:
        """`x`, broadcast if need be, with exactly the type that `shape` prints as."""
        return x if type_text(x.type) == type_text(TensorType(x.dtype, shape)) else self.expand(x, shape)

    def expand(self, x: Exported, shape: Shape) -> Exported:
        """`x` is 0-d or has the same rank."""
        return self.spread(x, shape, range(x.rank))

    def spread(self, x: Exported, shape: Shape, axes: Sequence[int]) -> Exported:
        """Broadcasts `x`, whose dims become `axes` of the result."""
        type = TensorType(x.dtype, shape)
        if is_fixed(shape + x.shape):
            return self.emit("broadcast_in_dim", type, x, broadcast_dimensions=integers(axes))
        stretched = [n for n, axis in enumerate(axes) if x.shape[n] == 1 != shape[axis]]
        return self.emit(
            "dynamic_broadcast_in_dim",
            type,
            x,
            self.vector(shape),
            broadcast_dimensions=integers(axes),
            known_expanding_dimensions=integers(stretched),
            known_nonexpanding_dimensions=integers(n for n in range(x.rank) if n not in stretched),
        )

    def transpose(self, x: Exported, order: Sequence[int]) -> Exported:
        return self.emit("transpose", ops.Transpose(tuple(order)).infer(x.type), x, permutation=integers(order))

    def dim(self, x: Exported, axis: int) -> Exported:
        length = self.emit("get_dimension_size", TensorType(DType.i32, ()), x, dimension=axis)
        return self.convert(length, DType.i64)

    def vector(self, sizes: Sequence[Size]) -> Exported:
        """Sizes as a 1-d tensor."""
        if is_fixed(sizes):
            return constant([int(dim) for dim in sizes], DType.i64)
        one = TensorType(DType.i64, as_shape([1]))
        parts = [self.emit("reshape", one, self.size(dim)) if dim.symbols else self.vector([dim]) for dim in sizes]
        return self.concat(parts, 0)

    def concat(self, parts: Sequence[Exported], axis: int) -> Exported:
        if len(parts) == 1:
            return parts[0]
        return self.emit("concatenate", ops.Concat(axis).infer(*(x.type for x in parts)), *parts, dimension=axis)

    def iota(self, shape: Shape, axis: int) -> Exported:
        """Counts along `axis` of `shape`, and keeps every other dim at 1."""
        type = TensorType(DType.i64, ops.with_dim(as_shape([1] * len(shape)), axis, shape[axis]))
        if is_fixed(type.shape):
            return self.emit("iota", type, iota_dimension=axis)
        return self.emit("dynamic_iota", type, self.vector(type.shape), iota_dimension=axis)
