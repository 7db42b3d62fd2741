"""The standard's attention and rotary embedding, and the parts that ONNX Runtime's own versions share with them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from anyshape._compiler.frontends.onnx.nodes import PRECISION, NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Attention, Softmax, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Real, Size, SizeLike, eq, real, real_function, size


def split_heads(b: NodeBuilder, x: Value, heads: SizeLike) -> Value:
    """`[batch, length, heads * width]` as `[batch, heads, length, width]`."""
    return b.move_axis(b.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), 2, 1)


def merge_heads(b: NodeBuilder, x: Value) -> Value:
    return b.reshape(b.move_axis(x, 1, 2), [x.shape[0], x.shape[2], x.shape[1] * x.shape[3]])


def after(b: NodeBuilder, past: Value | None, new: Value) -> Value:
    return new if past is None else b.concat([past, new], 2)


@dataclass
class Attending:
    """One attention over `[batch, heads, length, width]` tensors, to which masks are added one by one."""

    b: NodeBuilder
    q: Value
    k: Value
    v: Value
    scale: float | None = None
    softcap: float = 0.0
    causal: Size | None = None
    biases: list[Value] = field(default_factory=list)

    def __post_init__(self) -> None:
        b, (batch, heads, _, width), (_, groups, keys, _) = self.b, self.q.shape, self.k.shape
        b.require((groups >= 1) & eq(heads % groups, 0), "cannot share ", groups, " key heads among ", heads)
        self.k = b.conform(self.k, [batch, groups, keys, width], "the keys")
        self.v = b.conform(b.cast(self.v, self.q.dtype), [batch, groups, keys, self.v.shape[3]], "the values")

    @property
    def queries(self) -> Formula:
        return positions(self.b, self.q.shape[2], 2, 4)

    @property
    def keys(self) -> Formula:
        return positions(self.b, self.k.shape[2], 3, 4)

    def show_only(self, visible: Formula, penalty: float = -math.inf) -> None:
        self.biases.append(visible.choose(self.b.scalar(0, self.q.dtype), penalty).value)

    def result(self) -> Value:
        b = self.b
        if self.softcap:
            return b.matmul(self.stages()[-1], self._for_each_head(self.v))
        bias = [self._total(self.biases)] if self.biases else []
        return b.emit(Attention(self._scale(), self.causal), self.q, self.k, self.v, *bias)

    def stages(self) -> list[Value]:
        """The scores, then capped, then masked, and the weights."""
        b = self.b
        scores = Formula(b, self.q) @ Formula(b, self._for_each_head(self.k)).swap_axes() * self._scale()
        capped = (scores / self.softcap).map("tanh") * self.softcap if self.softcap else scores
        masked = capped.like(self._total([capped.value, *self.biases]))
        if self.causal is not None:
            masked = (self.keys <= self.queries + self.causal).choose(masked, -math.inf)
        weights = masked.reduce("max", 3, keep=True).eq(-math.inf).choose(0, b.emit(Softmax(3), masked.value))
        return [scores.value, capped.value, masked.value, weights.value]

    def _scale(self) -> Real:
        return 1 / real_function("sqrt", self.q.shape[3]) if self.scale is None else real(self.scale)

    def _total(self, terms: Iterable[Value]) -> Value:
        shape = [*self.q.shape[:3], self.k.shape[2]]
        return functools.reduce(functools.partial(self.b.map, "add"), (self.b.broadcast(x, shape) for x in terms))

    def _for_each_head(self, x: Value) -> Value:
        batch, heads = self.q.shape[:2]
        return self.b.reshape(
            recipes.repeat_each(self.b, x, [1, heads // x.shape[1], 1, 1]), [batch, heads, *x.shape[2:]]
        )


@operator("Attention", ignores={"softmax_precision": PRECISION})
def attention(
    b: NodeBuilder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Value, ...]:
    merged = q.rank == 3
    if merged:
        q, k, v = split_heads(b, q, q_num_heads), split_heads(b, k, kv_num_heads), split_heads(b, v, kv_num_heads)
    keys, values = after(b, past_key, k), after(b, past_value, v)
    heads = Attending(b, q, keys, values, scale, max(softcap, 0))
    if mask is not None:
        hidden = -math.inf if mask.dtype.is_float else 0
        mask = b.pad(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), keys.shape[2] - mask.shape[-1]], hidden)
        if mask.dtype.is_float:
            heads.biases.append(b.cast(mask, q.dtype))
        else:
            heads.show_only(Formula(b, mask).ne(0))
    past = keys.shape[2] - k.shape[2]
    place = heads.queries + past
    if lengths is not None:
        filled = Formula(b, b.conform(lengths, q.shape[:1], "nonpad_kv_seqlen")).along(0, 4)
        place = heads.queries + filled - q.shape[2]
        heads.show_only(heads.keys <= place if is_causal else heads.keys < filled)
    elif is_causal:
        heads.causal = past
    if left_window_size >= 0:
        heads.show_only(heads.keys >= place - left_window_size)
    if right_window_size >= 0:
        heads.show_only(heads.keys <= place + right_window_size)
    result = b.cast(merge_heads(b, heads.result()) if merged else heads.result(), q.dtype)
    stage = b.one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    return result, keys, values, *([heads.stages()[stage]] if b.wants(3) else [])


def rotated(b: NodeBuilder, x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Rotates the first channels of `x[batch, heads, length, width]`, by tables of `[batch, length, pairs]`."""
    pairs, width = cos.shape[-1], x.shape[3]
    b.require(2 * pairs <= width, "cannot rotate ", 2 * pairs, " channels of ", width)
    cosine, sine = (Formula(b, b.broadcast(b.unsqueeze(table, 1), [*x.shape[:3], pairs])) for table in (cos, sin))
    starts, step = ((0, 1), 2) if interleaved else ((0, pairs), 1)
    first, second = (Formula(b, x).slice(3, start, pairs, step) for start in starts)
    halves = [(cosine * first - sine * second).value, (sine * first + cosine * second).value]
    if interleaved:
        halves = [b.reshape(b.concat([b.unsqueeze(half, 4) for half in halves], 4), [*x.shape[:3], 2 * pairs])]
    return b.concat([*halves, b.slice(x, 3, 2 * pairs, width - 2 * pairs)], 3)


def at_positions(b: NodeBuilder, table: Value, places: Value) -> Value:
    return b.gather(table, 0, b.checked_index(places, table.shape[0], wrap=False, what="position"))


@operator("RotaryEmbedding")
def rotary_embedding(
    b: NodeBuilder,
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(b, x, num_heads) if x.rank == 3 else x
    pairs = (size(rotary_embedding_dim) if rotary_embedding_dim else heads.shape[3]) // 2
    tables = [table if places is None else at_positions(b, table, places) for table in (cos, sin)]
    cos, sin = (b.conform(table, [*table.shape[:2], pairs], "a table of RotaryEmbedding") for table in tables)
    result = rotated(b, heads, cos, sin, interleaved=bool(interleaved))
    return b.reshape(merge_heads(b, result) if x.rank == 3 else result, x.shape)
