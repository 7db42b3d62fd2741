"""The primitives, each with its shape rule.

Nothing broadcasts, wraps or clamps by itself. Where a rule needs two dims to be equal, or an index to be in range,
whoever builds the node has proved it or placed a `Check` before it; the rule only rejects what it can refute.
Axes count from 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from anyshape._compiler.ir.graph.ir import Op
from anyshape._compiler.ir.graph.types import Array, DType, Quantization, Shape, TensorType
from anyshape._compiler.ir.sizes import Cond, Expr, Real, Size, Symbol, eq, minimum, product, size
from anyshape._errors import CompileError

Message: TypeAlias = tuple[str | Size, ...]
Combiner: TypeAlias = Literal["add", "mul", "min", "max"]
Onesided: TypeAlias = Literal["neither", "input", "result"]


class ShapeError(CompileError):
    """A node breaks its op's rule."""


def expect(holds: bool, op: Op, *inputs: TensorType) -> None:
    if not holds:
        raise ShapeError(f"{op} cannot take {', '.join(map(str, inputs))}")


def may_match(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return a == b or (len(a) == len(b) and not any(eq(x, y).refuted for x, y in zip(a, b, strict=True)))


def with_dim(shape: Shape, axis: int, dim: Size) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def window_count(length: Size, window: Size | int, step: Size | int, dilation: int) -> Size:
    return (length - dilation * (window - 1) - 1) // step + 1


def identity(combiner: Combiner, dtype: DType) -> float:
    return {"add": 0, "mul": 1, "min": dtype.highest, "max": dtype.lowest}[combiner]


@dataclass(frozen=True)
class Constant(Op):
    """Small constants are equal by content, large ones by the memory they view, which must not change."""

    array: Array = field(compare=False, repr=False)
    key: tuple[Any, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        array = self.array
        content = array.tobytes() if array.size <= 256 else (array.ctypes.data, array.strides)
        object.__setattr__(self, "key", (array.dtype.char, array.shape, content))

    def infer(self) -> TensorType:  # type: ignore[override]
        return TensorType(DType.of(self.array), tuple(map(size, self.array.shape)))

    def map_expressions(self, function: Any) -> Constant:
        return self


@dataclass(frozen=True)
class Scalar(Op):
    """An expression as a 0-d tensor: i64 for a `Size`, f64 for a `Real`, bool for a `Cond`."""

    expr: Expr

    def infer(self) -> TensorType:  # type: ignore[override]
        is_size, is_cond = isinstance(self.expr, Size), isinstance(self.expr, Cond)
        return TensorType(DType.i64 if is_size else DType.bool if is_cond else DType.f64, ())


@dataclass(frozen=True)
class Iota(Op):
    length: Size

    def infer(self) -> TensorType:  # type: ignore[override]
        return TensorType(DType.i64, (self.length,))


@dataclass(frozen=True)
class Random(Op):
    """Uniform in [0, 1)."""

    unique: ClassVar[bool] = True
    dtype: DType
    shape: Shape

    def infer(self) -> TensorType:  # type: ignore[override]
        expect(self.dtype.is_float, self)
        return TensorType(self.dtype, self.shape)


# Each function's operand count, and the numpy kinds it takes. Integers wrap, and no function traps:
#   div, rem   truncate as in C; on integers they give 0 for a divisor of 0
#   pow        on integers gives 0 for a negative exponent, unless the base is 1 or -1
#   min, max   give NaN if either operand is NaN
#   shl, shr   shift every bit out for a count that is negative or too large
#   round      goes to the even neighbour on a tie
#   round_f16  gives the nearest float16, likewise, and round_bf16 the nearest bfloat16; an f64 goes through f32
FUNCTIONS: dict[str, tuple[int, str]] = {
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf", "erfc", "lgamma"], (1, "f")),
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan"], (1, "f")),
    **dict.fromkeys(["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], (1, "f")),
    **dict.fromkeys(["sigmoid", "silu", "gelu", "gelu_tanh", "floor", "ceil", "trunc", "round"], (1, "f")),
    **dict.fromkeys(["round_f16", "round_bf16"], (1, "f")),
    **dict.fromkeys(["atan2", "hypot"], (2, "f")),
    **dict.fromkeys(["neg", "abs"], (1, "fiu")),
    **dict.fromkeys(["add", "sub", "mul", "div", "rem", "pow"], (2, "fiu")),
    **dict.fromkeys(["min", "max", "eq", "ne", "lt", "le"], (2, "fiub")),
    **dict.fromkeys(["and", "or", "xor"], (2, "iub")),
    **dict.fromkeys(["shl", "shr"], (2, "iu")),
    "not": (1, "iub"),
    "where": (3, "fiub"),
}
COMPARISONS = frozenset(["eq", "ne", "lt", "le"])


@dataclass(frozen=True)
class Map(Op):
    """One of `FUNCTIONS`, on operands of one shape and type. The first operand of `where` is a bool."""

    function: str

    def infer(self, *inputs: TensorType) -> TensorType:
        count, kinds = FUNCTIONS[self.function]
        dtype = inputs[-1].dtype
        wanted = [DType.bool, dtype, dtype] if self.function == "where" else [dtype] * count
        expect([x.dtype for x in inputs] == wanted and dtype.numpy.kind in kinds, self, *inputs)
        shapes = [x.shape for x in inputs]
        if shapes.count(shapes[0]) == count and self.function not in COMPARISONS:
            return inputs[-1]  # and with it what has been worked out about the type
        expect(all(may_match(shape, shapes[0]) for shape in shapes[1:]), self, *inputs)
        return TensorType(DType.bool if self.function in COMPARISONS else dtype, _plainest(shapes))


def _plainest(shapes: list[Shape]) -> Shape:
    """Of several spellings of one shape, the simplest for each dim."""
    if all(shape == shapes[0] for shape in shapes[1:]):
        return shapes[0]
    return tuple(min(dims, key=lambda dim: (dim.depth, len(dim.symbols))) for dims in zip(*shapes, strict=True))


@dataclass(frozen=True)
class Cast(Op):
    """Floats truncate to integers, through i64 as PyTorch does. `bitwise` keeps the bits, at the same width."""

    dtype: DType
    bitwise: bool = False

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(not self.bitwise or (x.dtype.bytes == self.dtype.bytes and self.dtype != DType.bool), self, x)
        return TensorType(self.dtype, x.shape)


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(may_match([x.elements], [product(self.shape)]), self, x)
        return TensorType(x.dtype, self.shape)


@dataclass(frozen=True)
class Transpose(Op):
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(sorted(self.order) == list(range(len(x.shape))), self, x)
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in self.order))


@dataclass(frozen=True)
class Broadcast(Op):
    """Keeps the rank. Each input dim is the result's or 1, and which of the two may be known only at run time."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(len(x.shape) == len(self.shape), self, x)
        dims = zip(x.shape, self.shape, strict=True)
        expect(all(a in (b, 1) or may_match([a], [b]) or may_match([a], [size(1)]) for a, b in dims), self, x)
        return TensorType(x.dtype, self.shape)


@dataclass(frozen=True)
class Slice(Op):
    """Entries `start + i * step` for `i < length`. The step may be negative."""

    axis: int
    start: Size
    length: Size
    step: Size

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(0 <= self.axis < len(x.shape), self, x)
        return TensorType(x.dtype, with_dim(x.shape, self.axis, self.length))


@dataclass(frozen=True)
class Unfold(Op):
    """Sliding windows: `axis` counts them, and a new last axis runs over each."""

    axis: int
    window: Size
    step: Size
    dilation: int = 1

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        count = window_count(x.shape[self.axis], self.window, self.step, self.dilation)
        return TensorType(x.dtype, (*with_dim(x.shape, self.axis, count), self.window))


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: TensorType) -> TensorType:
        expect(0 <= self.axis < len(inputs[0].shape), self, *inputs)
        total = sum((x.shape[self.axis] for x in inputs), size(0))
        shapes = [with_dim(x.shape, self.axis, total) for x in inputs]
        expect(all(x.dtype == inputs[0].dtype for x in inputs), self, *inputs)
        expect(all(may_match(shape, shapes[0]) for shape in shapes), self, *inputs)
        return TensorType(inputs[0].dtype, _plainest(shapes))


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds the first input with the second, which is 0-d. No amount is negative."""

    low: Shape
    high: Shape

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:  # type: ignore[override]
        expect(fill == TensorType(x.dtype, ()) and len(self.low) == len(self.high) == len(x.shape), self, x, fill)
        return TensorType(x.dtype, tuple(a + b + c for a, b, c in zip(self.low, x.shape, self.high, strict=True)))


@dataclass(frozen=True)
class Gather(Op):
    """`x[:, ..., i, j]` from inputs `x, i, j`: i64 tensors of one shape index adjacent axes, starting at `axis`."""

    axis: int

    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:  # type: ignore[override]
        end = self.axis + len(indices)
        expect(0 <= self.axis < end <= len(x.shape), self, x, *indices)
        expect(all(i.dtype == DType.i64 and may_match(i.shape, indices[0].shape) for i in indices), self, x, *indices)
        return TensorType(x.dtype, (*x.shape[: self.axis], *indices[0].shape, *x.shape[end:]))


@dataclass(frozen=True)
class Scatter(Op):
    """From inputs `x, updates, *indices`: `x` with the entries that `Gather` would read updated, in row-major order."""

    axis: int
    combiner: Combiner | None = None

    def infer(self, x: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:  # type: ignore[override]
        read = Gather(self.axis).infer(x, *indices)
        expect(updates.dtype == x.dtype and may_match(updates.shape, read.shape), self, x, updates, *indices)
        expect(x.dtype != DType.bool or self.combiner not in ("add", "mul"), self, x)
        return x


@dataclass(frozen=True)
class Reduce(Op):
    """Leaves each of `axes` at 1. Over no elements it gives the combiner's identity. Bools take min and max."""

    combiner: Combiner
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(list(self.axes) == [axis for axis in range(len(x.shape)) if axis in self.axes], self, x)
        expect(x.dtype != DType.bool or self.combiner in ("min", "max"), self, x)
        return TensorType(x.dtype, tuple(size(1) if axis in self.axes else dim for axis, dim in enumerate(x.shape)))


@dataclass(frozen=True)
class Scan(Op):
    """Inclusive running combination."""

    combiner: Combiner
    axis: int

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        Reduce(self.combiner, (self.axis,)).infer(x)
        return x


@dataclass(frozen=True)
class ArgSort(Op):
    """The first `count` indices of a stable sort, in which NaN is the largest value. A count of 1 is an argmax."""

    axis: int
    descending: bool
    count: Size

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(0 <= self.axis < len(x.shape), self, x)
        return TensorType(DType.i64, with_dim(x.shape, self.axis, self.count))


@dataclass(frozen=True)
class Fourier(Op):
    """`scale` times the discrete Fourier transform of `length` points along `axis`, which is cut or padded with zeros.

    The last axis holds each number's parts: 1 if it is real, and 2 if it is complex. The side that is `onesided` has
    only the first `length // 2 + 1` points, of which the others are conjugates, and the other side is then real. The
    `inverse` transform differs only in the sign of its exponent.
    """

    axis: int
    length: Size
    inverse: bool
    onesided: Onesided
    scale: Real

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        parts = {"neither": (1, 2), "input": (2,), "result": (1,)}[self.onesided]
        expect(x.dtype.is_float and 0 <= self.axis < len(x.shape) - 1 and x.shape[-1] in parts, self, x)
        shape = with_dim(x.shape[:-1], self.axis, self.length // 2 + 1 if self.onesided == "result" else self.length)
        return TensorType(x.dtype, (*shape, size(1 if self.onesided == "input" else 2)))


@dataclass(frozen=True)
class Nonzero(Op):
    """The positions at which a 1-d bool tensor is true."""

    count: Symbol

    def infer(self, mask: TensorType) -> TensorType:  # type: ignore[override]
        expect(mask.dtype == DType.bool and len(mask.shape) == 1, self, mask)
        return TensorType(DType.i64, (size(self.count),))

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.count,)


@dataclass(frozen=True)
class Spectrum(Op):
    """The singular values of f64 matrices `[..., m, n]`, falling, or the eigenvalues of `symmetric` ones, rising.

    Each value starts a row of the result. With `vectors`, its left and right singular vectors follow, or its
    eigenvector, with any sign. A matrix that is not finite gives NaN throughout.
    """

    symmetric: bool
    vectors: bool

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(x.dtype == DType.f64 and len(x.shape) >= 2, self, x)
        *batch, rows, columns = x.shape
        expect(not self.symmetric or may_match([rows], [columns]), self, x)
        vectors = size(0) if not self.vectors else columns if self.symmetric else rows + columns
        return TensorType(x.dtype, (*batch, minimum(rows, columns), vectors + 1))


@dataclass(frozen=True)
class Item(Op):
    """Reads a 0-d i64, or an f64 for a real symbol.

    With a `message`, a value outside the symbol's bounds fails the call. Without one, the bounds are known to hold.
    """

    symbol: Symbol
    message: Message | None = None

    def infer(self, x: TensorType) -> tuple[()]:  # type: ignore[override]
        expect(x == TensorType(DType.f64 if self.symbol.real else DType.i64, ()), self, x)
        return ()

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)

    @property
    def has_effect(self) -> bool:
        return self.message is not None


@dataclass(frozen=True)
class Check(Op):
    """Fails the call with an `InputError` unless `cond` holds. Nothing moves up past a check."""

    has_effect: ClassVar[bool] = True
    cond: Cond
    message: Message

    def infer(self) -> tuple[()]:  # type: ignore[override]
        return ()


@dataclass(frozen=True)
class Quantize(Op):
    """Makes constant weights a quantised tensor. The `MatMul` or `Conv` that takes one is computed in integers.

    The kernel rounds the activations at run time, and gives floats. The evaluator rounds neither side.
    """

    quantization: Quantization

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(x.dtype == DType.f32 and not x.symbols, self, x)
        return TensorType(x.dtype, x.shape, self.quantization)


def sum_type(x: DType, weight: DType) -> DType | None:
    """That of a `MatMul` or `Conv`. Levels of u8 by weights of i16 are a quantised product, which is exact in i32."""
    return DType.i32 if (x, weight) == (DType.u8, DType.i16) else x if x == weight != DType.bool else None


@dataclass(frozen=True)
class MatMul(Op):
    """`[..., m, k]` by `[..., k, n]` with equal batch dims, or by a plain `[k, n]`."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:  # type: ignore[override]
        dtype = sum_type(a.dtype, b.dtype)
        expect(dtype is not None and len(a.shape) >= 2 and len(b.shape) >= 2, self, a, b)
        batch = a.shape[:-2] if len(b.shape) > 2 else ()
        expect(may_match((*batch, a.shape[-1]), b.shape[:-1]), self, a, b)
        return TensorType(dtype or a.dtype, (*a.shape[:-1], b.shape[-1]))


@dataclass(frozen=True)
class Conv(Op):
    """`[n, c, *space]` by weights `[o, c / groups, *window]`, padded with zeros, without bias.

    The layout stage sets `channels_last`, which moves axis 1 of the input and of the result to the end.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    low: Shape
    high: Shape
    groups: int = 1
    channels_last: bool = False

    def infer(self, x: TensorType, weight: TensorType) -> TensorType:  # type: ignore[override]
        dtype = sum_type(x.dtype, weight.dtype)
        expect(dtype is not None and len(x.shape) == len(weight.shape) == len(self.strides) + 2, self, x, weight)
        channels, space = (x.shape[-1], x.shape[1:-1]) if self.channels_last else (x.shape[1], x.shape[2:])
        expect(may_match([channels], [weight.shape[1] * self.groups]), self, x, weight)
        padded = [a + b + c for a, b, c in zip(self.low, space, self.high, strict=True)]
        counts = tuple(map(window_count, padded, weight.shape[2:], self.strides, self.dilations))
        rest = (*counts, weight.shape[0]) if self.channels_last else (weight.shape[0], *counts)
        return TensorType(dtype or x.dtype, (x.shape[0], *rest))


@dataclass(frozen=True)
class HostCall(Op):
    """A subgraph that another engine runs. `config` is JSON, and `payload` is stored in the file for the engine.

    Each of `bound` is a whole dim of a result, which only the engine knows.
    """

    engine: str
    config: str
    payload: bytes = field(repr=False)
    results: tuple[TensorType, ...] = ()
    bound: tuple[Symbol, ...] = ()

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return self.results

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.bound
