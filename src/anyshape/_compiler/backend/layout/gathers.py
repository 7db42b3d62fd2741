"""What gathers read, and in how many steps."""

from __future__ import annotations

from anyshape._compiler.backend.layout.ops import Dense
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.graph import Node, Rewriter, Value, ops, rule

_NARROWEST = 16  # floats in a cache line


@rule(ops.Gather)
def merge_gathers(b: Rewriter, op: ops.Gather, x: Value, *indices: Value) -> Value | None:
    """Two along neighbouring axes, as a roll of an image has, become one. The first would otherwise be stored."""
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


@rule(ops.Transpose)
def store_sampled_channels(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    """Puts an image's channels side by side, if only windows are gathered from it, such as the bins of regions.

    Read in place, each channel of each sample would be a cache line of its own.
    """
    view = b.node.output
    if op.order[-1] == x.rank - 1 or typical(view.shape[-1]) < _NARROWEST:
        return None
    is_sampled = all(user is not None and _gathers_windows(user, view) for user in b.graph.users.get(view, ()))
    return b.emit(Dense(), b.emit(op, x)) if is_sampled else None


def _gathers_windows(node: Node, image: Value) -> bool:
    """Whether it takes whole rows of channels, by indices that have axes within a window besides one for each place."""
    source, *indices = node.inputs
    if not isinstance(node.op, ops.Gather) or source is not image:
        return False
    return node.op.axis + len(indices) == image.rank - 1 and 1 < len(indices) < indices[0].rank
