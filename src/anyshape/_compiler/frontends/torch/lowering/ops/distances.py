"""Distances and similarities between vectors."""

from __future__ import annotations

import math

from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.reductions import total, vector_norm
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, promoted
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.sizes import eq

lowers("dist")(lambda cx, input, other, p=2: vector_norm(cx, input - other, p))


@lowers("pairwise_distance")
def pairwise_distance(
    cx: Context, x1: TorchValue, x2: TorchValue, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> TorchValue:
    return vector_norm(cx, x1 - x2 + eps, p, -1, keepdim)


@lowers("cosine_similarity")
def cosine_similarity(cx: Context, x1: TorchValue, x2: TorchValue, dim: int = 1, eps: float = 1e-8) -> TorchValue:
    shape = cx.b.broadcast_shape(x1.shape, x2.shape)
    first, second = (x.broadcast(shape) for x in promoted(cx.b, x1, x2))
    first, second = (x / vector_norm(cx, x, 2, dim, True).clamp(eps) for x in (first, second))
    return total(cx, first * second, dim)


def _lengths(cx: Context, gaps: TorchValue, p: float) -> TorchValue:
    if p != math.inf:
        return vector_norm(cx, gaps, p, -1)
    widest = abs(gaps).reduce("max", -1).clamp(0)
    return widest.with_derivative(lambda: abs(gaps).eq(widest.unsqueeze(-1)).choose(abs(gaps), 0).sum(-1))


@lowers("cdist _cdist_forward torch.cdist")
def all_distances(
    cx: Context, x1: TorchValue, x2: TorchValue, p: float = 2.0, compute_mode: str | int | None = None
) -> TorchValue:
    cx.b.require(eq(x1.shape[-1], x2.shape[-1]), "cdist got vectors of length ", x1.shape[-1], " and ", x2.shape[-1])
    return _lengths(cx, x1.unsqueeze(-2) - x2.unsqueeze(-3), p)


@lowers("pdist _pdist_forward")
def distinct_distances(cx: Context, input: TorchValue, p: float = 2.0) -> TorchValue:
    rows = input.shape[0]
    pairs = recipes.coordinates(cx.b, (cx.iota(rows, 0, 2) < cx.iota(rows)).value)
    first, second = (input.gather(0, cx.tensor(cx.b.conform(x, [rows * (rows - 1) // 2], "the pairs"))) for x in pairs)
    return _lengths(cx, first - second, p)
