"""Ops that stand for a pattern of primitives. `decompose` gives their meaning to stages that lack them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from anyshape._compiler.ir.graph.halves import HALF_BITS
from anyshape._compiler.ir.graph.ir import Op
from anyshape._compiler.ir.graph.ops import expect, may_match, window_count
from anyshape._compiler.ir.graph.types import DType, Shape, TensorType
from anyshape._compiler.ir.sizes import Real, Size


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(x.dtype.is_float and 0 <= self.axis < len(x.shape), self, x)
        return x


@dataclass(frozen=True)
class Normalize(Op):
    """Divides by `sqrt(mean square + epsilon)` over `axes`, after subtracting the mean if `centered`."""

    axes: tuple[int, ...]
    epsilon: float
    centered: bool

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(x.dtype.is_float and list(self.axes) == [a for a in range(len(x.shape)) if a in self.axes], self, x)
        return x


@dataclass(frozen=True)
class Pool(Op):
    """Combines sliding windows. Every attribute has an entry for every axis, and padding holds the identity."""

    combiner: Literal["add", "max"]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    low: Shape
    high: Shape

    def infer(self, x: TensorType) -> TensorType:  # type: ignore[override]
        expect(len(x.shape) == len(self.window) == len(self.strides) == len(self.dilations), self, x)
        padded = [a + b + c for a, b, c in zip(self.low, x.shape, self.high, strict=True)]
        return TensorType(x.dtype, tuple(map(window_count, padded, self.window, self.strides, self.dilations)))


Hiding: TypeAlias = Literal["add", "replace", "skip"]
"""How a causal mask hides a key, which matters only beside a NaN or an infinity.

`add` adds -inf to the score, so a NaN in a hidden key shows. `replace` puts -inf in its place. Either way the hidden
value is multiplied by 0, so a NaN in it shows. `skip` is PyTorch's fused kernel: it replaces, and is free to leave out
each block of 512 keys that is hidden whole.
"""

ZeroedRows: TypeAlias = Literal["none", "hidden", "nan"]
"""Which queries get weights of 0 where softmax gives NaN: none, those whose scores are all -inf, or all such."""


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(where(kept, scale * q @ k.T, 0) + bias) @ v`.

    The inputs are `q[b, h, s, d]`, `k[b, g, t, d]`, `v[b, g, t, e]`, optionally `bias[b, h, s, t]`, and after that
    optionally the bools `kept[b, h, s, t]`. So `masked_fill` puts its fill in the bias, and wipes the score even if
    that is NaN. Query head `i` reads key head `i // (h / g)`. With a `causal` offset, key `j` is hidden from query `i`
    unless `j <= i + causal`.

    `in_int16` lets the kernel round the operands of both products to 16-bit integers, each row with a scale of its own.
    Beside a float32 `q`, `k` and `v` may be halves (halves.py).
    """

    scale: Real
    causal: Size | None = None
    hiding: Hiding = "replace"
    zeroed_rows: ZeroedRows = "hidden"
    in_int16: bool = False

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *masks: TensorType) -> TensorType:  # type: ignore[override]
        inputs = (q, k, v, *masks)
        stored = (q.dtype, HALF_BITS) if q.dtype == DType.f32 else (q.dtype,)
        expect(q.dtype.is_float and k.dtype in stored and v.dtype in stored, self, *inputs)
        expect([x.dtype for x in masks] == [q.dtype, DType.bool][: len(masks)], self, *inputs)
        expect(all(len(x.shape) == 4 for x in inputs), self, *inputs)
        expect(may_match(q.shape[::3], k.shape[::3]) and may_match(k.shape[:3], v.shape[:3]), self, *inputs)
        expect(all(may_match(x.shape, (*q.shape[:3], k.shape[2])) for x in masks), self, *inputs)
        return TensorType(q.dtype, (*q.shape[:3], v.shape[3]))


@dataclass(frozen=True)
class PackedAttention(Op):
    """Self-attention within each of several sequences that lie end to end in a batch of 1.

    The inputs are `q, k, v` and `offsets`, which rises from 0 to the length: a sequence runs from one to the next.
    A `bias` and `kept` may follow. They are padded: `[sequences, h, s, s]`, where no sequence is longer than `s`.
    """

    scale: Real
    causal: Size | None = None
    hiding: Hiding = "replace"
    zeroed_rows: ZeroedRows = "hidden"
    in_int16: bool = False

    @property
    def each_sequence(self) -> Attention:
        return Attention(self.scale, self.causal, self.hiding, self.zeroed_rows, self.in_int16)

    def infer(self, q: TensorType, k: TensorType, v: TensorType, offsets: TensorType, *masks: TensorType) -> TensorType:  # type: ignore[override]
        expect(q.shape[0] == 1 and offsets.dtype == DType.i64 and len(offsets.shape) == 1, self, q, offsets)
        expect([x.dtype for x in masks] == [q.dtype, DType.bool][: len(masks)], self, q, *masks)
        for x in masks:
            expect(
                may_match(x.shape, (offsets.shape[0] - 1, q.shape[1], *masks[0].shape[-1:] * 2)), self, q, offsets, x
            )
        return self.each_sequence.infer(q, k, v)
