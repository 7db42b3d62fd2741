"""ONNX Runtime's attention operators. Each takes a missing or zero `scale` for the usual one."""

from __future__ import annotations

from typing import Any

from anyshape._compiler.frontends.onnx.nodes import MICROSOFT, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.attention import (
    Attending,
    after,
    at_positions,
    merge_heads,
    rotated,
    split_heads,
)
from anyshape._compiler.frontends.onnx.operators.quantized import integer_product, scaled_product
from anyshape._compiler.frontends.onnx.operators.shapes import split_by
from anyshape._compiler.ir.graph import DType, Value, as_shape
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Size, eq, maximum, size


def _refuse_set(b: NodeBuilder, **options: object) -> None:
    for name, value in options.items():
        if value:
            b.refuse(f"{name} is not supported")


def _mask_padding(heads: Attending, mask: Value, penalty: float) -> None:
    """The mask has an entry for each key, or for each query and key; or it lists the ends, and perhaps the starts."""
    b, batch = heads.b, heads.q.shape[0]
    if mask.rank == 1 and mask.shape[0] == 2 * batch:
        ends, starts = (Formula(b, b.slice(mask, 0, n * batch, batch)).cast(DType.i64).along(0, 4) for n in (0, 1))
        heads.show_only((heads.keys < ends) & (heads.keys >= starts), penalty)
    elif mask.rank == 1:
        ends = Formula(b, b.conform(mask, [batch], "the lengths of the keys")).cast(DType.i64)
        heads.show_only(heads.keys < ends.along(0, 4), penalty)
    elif mask.rank <= 3:
        heads.show_only(Formula(b, b.unsqueeze(mask if mask.rank == 3 else b.unsqueeze(mask, 1), 1)) > 0, penalty)
    else:
        b.refuse("a mask of 4 dims is not supported")


def _attend(heads: Attending, mask: Value | None, bias: Value | None, penalty: float) -> Value:
    if mask is not None:
        _mask_padding(heads, mask, penalty)
    if bias is not None:
        heads.biases.append(bias)
    return merge_heads(heads.b, heads.result())


def _self_attention(
    b: NodeBuilder,
    projected: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Value, Value | None]:
    _refuse_set(b, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = projected if bias is None else b.map("add", projected, bias)
    widths = as_shape(qkv_hidden_sizes) if qkv_hidden_sizes else [projected.shape[2] // 3] * 3
    q, k, v = (split_heads(b, part, num_heads) for part in split_by(b, projected, 2, widths))
    if past is not None:
        stacked = Formula(b, b.conform(past, [2, *past.shape[1:]], "the past"))
        k, v = after(b, stacked.pick(0, 0).value, k), after(b, stacked.pick(0, 1).value, v)
    heads = Attending(b, q, k, v, scale or None, causal=k.shape[2] - q.shape[2] if unidirectional else None)
    result = _attend(heads, mask, attention_bias, mask_filter_value)
    return result, b.concat([b.unsqueeze(k, 0), b.unsqueeze(v, 0)], 0) if b.wants(1) else None


@operator("Attention", domain=MICROSOFT, ignores={"rotary_embedding_dim": "it needs do_rotary, which is refused"})
def attention(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    **options: Any,
) -> tuple[Value, Value | None]:
    return _self_attention(b, b.matmul(x, weights), bias, mask, past, attention_bias, **options)


@operator("QAttention", domain=MICROSOFT)
def quantized_attention(
    b: NodeBuilder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **options: Any,
) -> tuple[Value, Value | None]:
    projected = scaled_product(b, integer_product(b, x, weights, x_zero, weight_zero), x_scale, weight_scale)
    return _self_attention(b, projected, bias, mask, past, None, **options)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float | None = None,
    mask_filter_value: float = -10000.0,
) -> tuple[Value, ...]:
    if key is None or value is None or query.rank != 3:
        b.refuse("packed inputs are not supported")
    parts = [query, key, value]
    if bias is not None:  # Keys and values that come as heads have had theirs added.
        widths: list[Size] = [query.shape[2], query.shape[2], bias.shape[0] - 2 * query.shape[2]]
        parts = [b.map("add", x, own) if x.rank == 3 else x for x, own in zip(parts, split_by(b, bias, 0, widths))]
    q, k, v = (split_heads(b, x, num_heads) if x.rank == 3 else x for x in parts)
    keys, values = after(b, past_key, k), after(b, past_value, v)
    heads = Attending(b, q, keys, values, scale or None)
    past, queries = keys.shape[2] - k.shape[2], q.shape[2]
    if unidirectional and b.facts.prove(k.shape[2] <= queries):
        heads.causal = past
    elif unidirectional:  # The first query lines up with the first new key, but the last one sees every key.
        heads.show_only((heads.keys <= heads.queries + past) | heads.queries.eq(queries - 1))
    return _attend(heads, mask, attention_bias, mask_filter_value), keys, values


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: NodeBuilder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float | None = None,
    softcap: float = 0.0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    smooth_softmax: int = 0,
) -> tuple[Value, ...]:
    """Each row's new keys are written after its own past ones, in a cache that grows if it must."""
    _refuse_set(b, smooth_softmax=smooth_softmax > 0)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        query, key, value = split_by(b, query, 2, [query.shape[2] // sum(counts) * count for count in counts])
    q, k, v = (split_heads(b, x, count) for x, count in zip((query, key, value), counts, strict=True))
    (batch, _, new, _), longest = q.shape, b.size(total)
    filled = Formula(b, b.reshape(last_places, [batch, 1])).cast(DType.i64) + 1
    own = filled.apply("where", eq(longest, new), 0, filled - new) + positions(b, new)
    if do_rotary:
        if cos is None or sin is None:
            b.refuse("do_rotary needs cos_cache and sin_cache")
        tables = [at_positions(b, table, places or own.value) for table in (cos, sin)]
        q, k = (rotated(b, x, *tables, interleaved=bool(rotary_interleaved)) for x in (q, k))

    def cache(past: Value | None, x: Value) -> Value:
        past = (
            b.slice(x, 2, 0, 0)
            if past is None
            else b.conform(past, [*x.shape[:2], past.shape[2], x.shape[3]], "the past")
        )
        room = b.pad(past, [0] * 4, [0, 0, maximum(longest - past.shape[2], 0), 0])
        index = b.unsqueeze(b.checked_index(own.value, room.shape[2], wrap=False, what="position"), 1)
        return b.scatter(room, 0, [b.iota(batch, 0, 3), b.iota(kv_num_heads, 1, 3), index], x)

    heads = Attending(b, q, cache(past_key, k), cache(past_value, v), scale or None, softcap)
    place = own.reshape(batch, 1, new, 1)
    heads.show_only(heads.keys <= place)
    if local_window_size > 0:
        heads.show_only(heads.keys > place - local_window_size)
    if attention_bias is not None:
        heads.biases.append(b.pad(attention_bias, [0] * 4, [0, 0, 0, heads.k.shape[2] - attention_bias.shape[3]]))
    return merge_heads(b, heads.result()), heads.k, heads.v


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: NodeBuilder,
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    _refuse_set(b, is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = split_heads(b, x, num_heads or x.shape[2] // (2 * cos.shape[1])) if x.rank == 3 else x
    _, _, length, width = heads.shape
    rotated_width = size(rotary_embedding_dim) if rotary_embedding_dim else width
    (rows, columns), pairs = cos.shape, rotated_width // 2
    b.require(eq(2 * pairs, rotated_width), "RotaryEmbedding needs an even number of channels")
    b.require(eq(columns, pairs) | eq(columns, width // 2), "cannot rotate ", pairs, " pairs by a table of ", columns)
    if places.rank < 2:  # The first position alone.
        places = b.map("add", b.only(places), b.iota(length, 1, 2))
    places = b.conform(places, [places.shape[0], length], "the positions of RotaryEmbedding")

    def looked_up(table: Value) -> Value:
        """ONNX Runtime reads rows of `pairs` entries from the start, even if the table is as wide as half a head."""
        flat = b.reshape(b.conform(table, [rows, columns], "a table of RotaryEmbedding"), [rows * columns])
        used = table if columns == pairs else b.reshape(b.slice(flat, 0, 0, rows * pairs), [rows, pairs])
        return at_positions(b, used, places)

    result = rotated(b, heads, looked_up(cos), looked_up(sin), interleaved=bool(interleaved))
    return merge_heads(b, result) if x.rank == 3 else result
