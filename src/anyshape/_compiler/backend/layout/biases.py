"""Lays an attention's bias out along the keys.

A bias is computed afresh for each block of scores. Where a term of it is a transposed view, as a table of relative
positions is, each score would cost a scalar load. So a term that is read several times is copied once instead.
"""

from __future__ import annotations

from anyshape._compiler.backend.indexing import VIEWS, strided
from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.ir.graph import Attention, Op, PackedAttention, Rewriter, Value, ops, rule
from anyshape._compiler.ir.sizes import size

_DEEPEST = 32


@rule(Attention, PackedAttention)
def bias_along_keys(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    done: dict[tuple[Value, bool], Value] = {}

    def laid_out(x: Value, is_reread: bool, depth: int) -> Value:
        if x.op is None or x.shape[-1] == 1 or depth > _DEEPEST:
            return x
        is_reread = is_reread or isinstance(x.op, ops.Broadcast) or b.use_count(x) > 1
        if (x, is_reread) not in done:
            if _keeps_last_axis(x):
                done[x, is_reread] = b.emit(x.op, *(laid_out(y, is_reread, depth + 1) for y in x.inputs))
            else:
                done[x, is_reread] = b.emit(Dense(), x) if is_reread and _is_scattered(x) else x
        return done[x, is_reread]

    first = 4 if isinstance(op, PackedAttention) else 3
    masks = [laid_out(x, False, 0) for x in inputs[first:]]
    return b.emit(op, *inputs[:first], *masks) if masks else None


def _keeps_last_axis(x: Value) -> bool:
    match x.op:
        case ops.Reshape():
            return x.inputs[0].shape[-1:] == x.shape[-1:]
        case ops.Slice(axis):
            return axis != x.rank - 1
    return isinstance(x.op, ops.Map | ops.Cast | ops.Broadcast)


def _is_scattered(x: Value) -> bool:
    """Whether it is a view whose neighbours along the last axis lie apart. One that repeats elements is left."""
    source = x
    while isinstance(source.op, VIEWS):
        if isinstance(source.op, ops.Broadcast | ops.Unfold):
            return False
        (source,) = source.inputs
    at = strided(x)
    return at is None or not at.has_stride(-1, size(1))
