"""Recognising attention that was written out, and moving scales and repeated heads into the op."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import Attention, DType, Rewriter, Shape, Softmax, Value, ops, rule
from anyshape._compiler.ir.graph.composites import ZeroedRows
from anyshape._compiler.ir.sizes import Real, product, real, size
from anyshape._compiler.passes.simplify.formulas import Formulas, is_closed
from anyshape._compiler.passes.simplify.matching import (
    beneath,
    either_way,
    function_of,
    number,
    operands,
    reshaped,
    unbroadcast,
)

# Adding any score that a model computes leaves a number this low as it is.
_ABSORBING = -1e30
_MOST_STEPS = 8


class _Scores(NamedTuple):
    """`where(kept, scale * queries @ keys, 0) + bias`, where `kept` and `bias` have the shape of the scores."""

    queries: Value
    keys: Value
    scale: Real
    bias: Value | None = None
    kept: Value | None = None

    @property
    def masks(self) -> list[Value]:
        return [x for x in (self.bias, self.kept) if x]


def _factor(value: Value) -> Real | None:
    """The number that every element is, if it follows from the sizes."""
    source = beneath(value)
    if (known := number(value)) is not None:
        return real(known) if np.isfinite(known) and known != 0 else None
    if source.type.elements != 1:
        return None
    formula: Real = Formulas().at(source, (size(0),) * source.rank)
    return formula if is_closed(formula) else None


def _scaled(value: Value) -> tuple[Value, Real] | None:
    for x, other in either_way(value, "mul"):
        if (factor := _factor(other)) is not None:
            return x, factor
    if (pair := operands(value, "div")) and (factor := _factor(pair[1])) is not None:
        return pair[0], 1 / factor
    return None


def _keeps_matrices(value: Value) -> bool:
    return isinstance(value.op, ops.Reshape) and value.inputs[0].shape[-2:] == value.shape[-2:]


def _scores(b: Rewriter, value: Value, steps: int = 0, uses: int = 1) -> _Scores | None:
    """Builds the bias as it goes. What it builds in vain is pruned."""
    if steps > _MOST_STEPS or b.use_count(value) > uses:
        return None
    if isinstance(value.op, ops.MatMul):
        queries, keys = value.inputs
        return _Scores(queries, keys, real(1)) if keys.rank == queries.rank else None
    if _keeps_matrices(value):
        inner = _scores(b, value.inputs[0], steps)
        return inner and _Scores(
            inner.queries, inner.keys, inner.scale, *(reshaped(b, x, value.shape) for x in inner.masks)
        )
    if (scaled := _scaled(value)) and (inner := _scores(b, scaled[0], steps + 1)):
        if inner.bias is not None and not 1e-3 < (scaled[1].constant or 0) < 1e3:
            return None  # It could undo a mask.
        return inner._replace(scale=inner.scale * scaled[1], bias=inner.bias and b.map("mul", inner.bias, scaled[1]))
    for x, term in either_way(value, "add"):
        if inner := _scores(b, x, steps + 1):
            return inner._replace(bias=b.map("add", inner.bias, term) if inner.bias else term)
    if (pair := operands(value, "sub")) and (inner := _scores(b, pair[0], steps + 1)):
        return inner._replace(bias=b.map("sub", inner.bias, pair[1]) if inner.bias else b.map("neg", pair[1]))
    for x, floor in either_way(value, "max"):
        if (number(floor) or 0) <= _ABSORBING and (inner := _scores(b, x, steps + 1)):
            return inner._replace(bias=inner.bias and b.map("max", inner.bias, floor))
    if function_of(value) == "where":
        mask, then, otherwise = value.inputs
        if number(otherwise) is not None and (inner := _scores(b, then, steps + 1)):
            return _filled(b, inner, mask, otherwise)
        if number(then) is not None and (inner := _scores(b, otherwise, steps + 1)):
            return _filled(b, inner, b.map("not", mask), then)
    return None


def _filled(b: Rewriter, scores: _Scores, kept: Value, fill: Value) -> _Scores:
    bias = b.map("where", kept, scores.bias or b.scalar(0, fill.dtype), fill)
    return scores._replace(bias=bias, kept=b.map("and", scores.kept, kept) if scores.kept else kept)


class _Weights(NamedTuple):
    """A softmax, and the `where` after it, if any, that zeroes some rows."""

    softmax: Value
    zeroed_rows: ZeroedRows = "none"
    uses: int = 1
    """How often the pattern itself reads the softmax."""
    score_uses: int = 1


def _unguarded(value: Value) -> _Weights | None:
    if function_of(value) != "where":
        return None
    test, then, otherwise = value.inputs
    weights, zero = (otherwise, then) if isinstance(otherwise.op, Softmax) else (then, otherwise)
    if not isinstance(weights.op, Softmax) or number(zero) != 0:
        return None
    holds_if_hidden = zero is then
    if operands(test, "ne" if holds_if_hidden else "eq") == (weights, weights):
        return _Weights(weights, "nan", uses=3)
    statistic = unbroadcast(test)
    rows = beneath(statistic, ops.Reshape)
    if rows.op == ops.Reduce("min" if holds_if_hidden else "max", (value.rank - 1,)) and rows.shape == statistic.shape:
        for x, lowest in either_way(rows.inputs[0], "eq" if holds_if_hidden else "ne"):
            if x is weights.inputs[0] and number(lowest) == -np.inf:
                return _Weights(weights, "hidden", score_uses=2)
    return None


def _batch_and_heads(*candidates: Value) -> Shape:
    """The two leading dims, as the model had them before it merged them."""
    batch = candidates[0].shape[:-2]
    for value in candidates:
        for x in (value, *value.inputs) if _keeps_matrices(value) else (value,):
            if x.rank == 4 and product(x.shape[:2]) == product(batch):
                return x.shape[:2]
    return (product(batch), size(1)) if len(batch) < 2 else (product(batch[:-1]), batch[-1])


@rule(ops.MatMul)
def recognise_attention(b: Rewriter, op: ops.MatMul, weights: Value, values: Value) -> Value | None:
    shape = op.infer(weights.type, values.type).shape
    if weights.dtype != DType.f32 or weights.rank != values.rank or b.use_count(weights) > 3:
        return None
    if _keeps_matrices(weights) and b.use_count(weights) == 1:
        (weights,) = weights.inputs
    guard = _unguarded(weights) if b.use_count(weights) == 1 else None
    weights, zeroed_rows, uses, score_uses = guard or _Weights(weights)
    if weights.op != Softmax(weights.rank - 1) or b.use_count(weights) > uses:
        return None
    scores = _scores(b, weights.inputs[0], uses=score_uses)
    if scores is None:
        return None
    keys = b.move_axis(scores.keys, -1, -2)
    leading = _batch_and_heads(values, scores.queries, weights, *scores.masks)
    inputs = [reshaped(b, x, leading + x.shape[-2:]) for x in (scores.queries, keys, values, *scores.masks)]
    return reshaped(b, b.emit(Attention(scores.scale, zeroed_rows=zeroed_rows), *inputs), shape)


def _unscaled(b: Rewriter, value: Value) -> tuple[Value, Real] | None:
    if b.use_count(value) != 1:
        return None
    if isinstance(value.op, ops.Reshape | ops.Transpose):
        inner = _unscaled(b, value.inputs[0])
        return inner and (b.emit(value.op, inner[0]), inner[1])
    return _scaled(value)


@rule(Attention)
def absorb_scales(b: Rewriter, op: Attention, q: Value, k: Value, *rest: Value) -> Value | None:
    (queries, first), (keys, second) = (_unscaled(b, x) or (x, real(1)) for x in (q, k))
    if queries is q and keys is k:
        return None
    return b.emit(dataclasses.replace(op, scale=op.scale * first * second), queries, keys, *rest)


def _distinct_heads(b: Rewriter, x: Value) -> Value | None:
    """The heads of `x`, if each is repeated in place."""
    batch, heads, *matrix = x.shape
    repeated = beneath(x, ops.Reshape)
    if not isinstance(repeated.op, ops.Broadcast):
        return None
    (source,) = repeated.inputs
    changed = [axis for axis in range(source.rank) if source.shape[axis] != repeated.shape[axis]]
    if len(changed) != 1 or source.shape[axis := changed[0]] != 1 or 0 in x.shape:
        return None
    groups = heads.exact_quotient(repeated.shape[axis])
    if groups is None or not (heads >= 1).proved or product(source.shape[axis:]) != product(matrix):
        return None
    return reshaped(b, source, [batch, groups, *matrix]) if repeated.type.elements == x.type.elements else None


@rule(Attention)
def group_query_heads(b: Rewriter, op: Attention, q: Value, k: Value, v: Value, *masks: Value) -> Value | None:
    keys, values = _distinct_heads(b, k), _distinct_heads(b, v)
    return b.emit(op, q, keys, values, *masks) if keys and values and keys.shape[1] == values.shape[1] else None


RULES = (recognise_attention, absorb_scales, group_query_heads)
