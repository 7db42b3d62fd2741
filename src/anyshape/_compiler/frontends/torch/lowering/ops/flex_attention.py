"""`flex_attention`, written out in the form that the passes make an `Attention` of where its scores allow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.attention import each_head, scaled_scores
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Softmax, TensorType
from anyshape._compiler.ir.recipes.vectorizing import NotVectorizable, vectorized
from anyshape._compiler.ir.sizes import Size, eq

Modifier = Callable[..., TorchValue]
"""A `score_mod` or a `mask_mod`, which lowers itself on 0-d tensors."""


def at_each_position(
    cx: Context, modifier: Modifier, shape: Sequence[Size], index_type: torch.dtype, *scores: TorchValue
) -> TorchValue:
    """The result has a dim of 1 where it does not vary."""
    b = cx.b
    arguments = [*scores, *(cx.iota(length, axis, len(shape)).to(index_type) for axis, length in enumerate(shape))]
    with b.region():
        result = modifier(*(x.like(b.parameter(TensorType(x.value.dtype, ()))) for x in arguments))
        function = b.finish([result.reshape().value])
    try:
        return result.like(vectorized(b, function, [x.value for x in arguments])[0])
    except NotVectorizable as error:
        raise Unsupported(f"a score_mod or mask_mod that uses {error}") from None


def flex_attention(
    cx: Context,
    query: TorchValue,
    key: TorchValue,
    value: TorchValue,
    score_mod: Modifier | None,
    mask_mod: Modifier | None,
    scale: Number | None,
    index_type: torch.dtype,
) -> tuple[TorchValue, TorchValue, TorchValue]:
    """The result, and of each query's scores the log-sum-exp and the largest."""
    b, (batch, heads, _, _) = cx.b, query.shape
    b.require(eq(heads % key.shape[1], 0), key.shape[1], " heads do not divide ", heads)
    keys, values = (each_head(x, heads).broadcast([batch, heads, *x.shape[2:]]) for x in (key, value))
    scores = scaled_scores(cx, query, keys, None, False, scale)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    shape = scores.shape
    if score_mod is not None:
        scores = at_each_position(cx, score_mod, shape, index_type, scores).to(scores.dtype).broadcast(shape)
    if mask_mod is not None:
        scores = at_each_position(cx, mask_mod, shape, index_type).choose(scores, -math.inf)
    is_hidden = scores.eq(-math.inf).reduce("min", 3, keep=True)
    weights = is_hidden.choose(0, scores.like(b.emit(Softmax(3), scores.value)))
    spread = scores.like(recipes.log_sum_exp(b, scores.value, [3]))
    return (weights @ values).to(query.dtype), spread, scores.reduce("max", 3)
