"""Gathers along neighbouring axes, as a roll of an image has, become one. The first would otherwise be stored."""

from __future__ import annotations

from anyshape._compiler.ir.graph import Rewriter, Value, ops, rule


@rule(ops.Gather)
def merge_gathers(b: Rewriter, op: ops.Gather, x: Value, *indices: Value) -> Value | None:
    inner = x.op
    if not isinstance(inner, ops.Gather) or b.use_count(x) != 1 or abs(inner.axis - op.axis) != 1:
        return None
    source, *inner_indices = x.inputs
    if [index.rank for index in (*indices, *inner_indices)] != [1, 1]:
        return None
    axis = min(op.axis, inner.axis)
    if axis + 2 == x.rank:
        return None  # One at a time, the gather of rows copies whole rows.
    rows, columns = (*inner_indices, *indices) if inner.axis == axis else (*indices, *inner_indices)
    return b.gather(source, axis, b.unsqueeze(rows, 1), b.unsqueeze(columns, 0))
