"""Scaled dot-product attention."""

from __future__ import annotations

import math

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, number
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.activations import safe_softmax
from anyshape._compiler.frontends.torch.lowering.ops.random import dropout
from anyshape._compiler.frontends.torch.lowering.scalars import as_real
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Attention
from anyshape._compiler.ir.graph.composites import Hiding
from anyshape._compiler.ir.sizes import Cond, Real, Size, eq, product, real_function, size


def _scale(query: TorchValue, scale: Number | None) -> Real:
    return 1 / real_function("sqrt", query.shape[-1]) if scale is None else as_real(number(scale))


def _bias(mask: TorchValue, dtype: torch.dtype) -> TorchValue:
    return mask.choose(as_tensor(mask.b, 0, dtype), -math.inf) if mask.dtype == torch.bool else mask.to(dtype)


def each_head(x: TorchValue, heads: Size) -> TorchValue:
    if x.rank < 3 or x.shape[-3] == heads:
        return x
    return x.like(recipes.repeat_each(x.b, x.value, [1] * (x.rank - 3) + [heads // x.shape[-3], 1, 1]))


def scaled_scores(
    cx: Context, query: TorchValue, key: TorchValue, mask: TorchValue | None, is_causal: bool, scale: Number | None
) -> TorchValue:
    scores = query @ key.swap_axes() * _scale(query, scale)
    if mask is not None:
        scores = scores + _bias(mask, query.dtype)
    return (cx.iota(key.shape[-2]) <= cx.iota(query.shape[-2], 0, 2)).choose(scores, -math.inf) if is_causal else scores


def _hiding(query: TorchValue, key: TorchValue, value: TorchValue, enable_gqa: bool) -> Hiding:
    """Eager takes its fused kernel for plain batches of heads, and otherwise adds a causal mask to the scores."""
    if any(x.rank != 4 for x in (query, key, value)):
        return "add"
    axes = (0, 3) if enable_gqa else (0, 1, 3)
    differs = any(eq(x.shape[axis], query.shape[axis]).refuted for x in (key, value) for axis in axes)
    return "add" if differs else "skip"


@lowers("scaled_dot_product_attention")
def attention(
    cx: Context,
    query: TorchValue,
    key: TorchValue,
    value: TorchValue,
    attn_mask: TorchValue | None = None,
    dropout_p: float = 0.0,
    is_causal: bool | Cond = False,
    *,
    scale: Number | None = None,
    enable_gqa: bool = False,
) -> TorchValue:
    b, causal = cx.b, cx.decide(is_causal)
    b.require(
        eq(query.shape[-1], key.shape[-1]), "queries have ", query.shape[-1], " features, but keys have ", key.shape[-1]
    )
    b.require(
        eq(key.shape[-2], value.shape[-2]), "there are ", key.shape[-2], " keys, but ", value.shape[-2], " values"
    )
    if enable_gqa:
        for x in (key, value):
            b.require(eq(query.shape[-3] % x.shape[-3], 0), x.shape[-3], " heads do not divide ", query.shape[-3])
        if dropout_p or key.shape[-3] != value.shape[-3]:
            key, value, enable_gqa = each_head(key, query.shape[-3]), each_head(value, query.shape[-3]), False
    if dropout_p:
        return (
            dropout(cx, safe_softmax(cx, scaled_scores(cx, query, key, attn_mask, causal, scale), -1), dropout_p, True)
            @ value
        )

    shared = enable_gqa or all(x.shape[-3:-2] == (size(1),) for x in (key, value))
    lead = b.broadcast_shape(
        query.shape[:-2], *((*x.shape[:-3], size(1)) if shared else x.shape[:-2] for x in (key, value))
    )
    heads = product(lead[-1:])

    def as_heads(x: TorchValue, count: Size, rows: Size, columns: Size) -> TorchValue:
        return x.broadcast([*lead[:-1], count, rows, columns]).reshape(product(lead[:-1]), count, rows, columns)

    (length, depth), keys, groups = query.shape[-2:], key.shape[-2], key.shape[-3] if shared else heads
    inputs = [
        as_heads(query, heads, length, depth),
        as_heads(key, groups, keys, depth),
        as_heads(value, groups, keys, value.shape[-1]),
    ]
    if attn_mask is not None:
        inputs.append(as_heads(_bias(attn_mask, query.dtype), heads, length, keys))
    op = Attention(_scale(query, scale), size(0) if causal else None, _hiding(query, key, value, enable_gqa))
    result = b.emit(op, *(x.value for x in inputs))

    def written_out() -> TorchValue:
        q, k, v, *bias = inputs
        scores = scaled_scores(cx, q, each_head(k, heads), next(iter(bias), None), causal, scale)
        return safe_softmax(cx, scores, -1) @ each_head(v, heads)

    return query.like(result).with_derivative(written_out).reshape(*lead, length, value.shape[-1])


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    cx: Context,
    query: TorchValue,
    key: TorchValue,
    value: TorchValue,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: TorchValue | None = None,
    scale: Number | None = None,
) -> tuple[TorchValue, TorchValue]:
    result = attention(cx, query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True)
    scores = scaled_scores(cx, query, each_head(key, query.shape[1]), attn_mask, is_causal, scale)
    spread = cx.tensor(recipes.log_sum_exp(cx.b, scores.value, [-1]))
    return result, spread.eq(-math.inf).choose(0, spread)
