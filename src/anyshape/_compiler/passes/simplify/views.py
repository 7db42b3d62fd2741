"""The algebra of views. Broadcasts move towards the results, so that work is done at its smallest shape."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from anyshape._compiler.ir.graph import Rewriter, Shape, Value, ops, rule
from anyshape._compiler.ir.sizes import Size, eq, product, size
from anyshape._compiler.passes.simplify.matching import beneath, reshaped, stretched, unbroadcast


@rule(ops.Reshape)
def merge_reshapes(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    return reshaped(b, x, op.shape) if x.shape == op.shape or isinstance(x.op, ops.Reshape) else None


@rule(ops.Transpose)
def merge_transposes(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    return b.transpose(x, op.order) if isinstance(x.op, ops.Transpose) or list(op.order) == sorted(op.order) else None


class _Digit(NamedTuple):
    """One digit of an index. Sorting by `rank` gives the order that the digits have in the source."""

    rank: tuple[int, ...]
    extent: Size


def _regroup(digits: Sequence[_Digit], shape: Shape) -> list[list[_Digit]] | None:
    """The digits that make up each dim, split where a dim ends inside one."""
    pending, axes = list(reversed(digits)), []
    for dim in shape:
        taken = []
        while dim != 1:
            if not pending:
                return None
            digit = pending.pop()
            if (rest := dim.exact_quotient(digit.extent)) is not None:
                taken.append(digit)
                dim = rest
            elif (rest := digit.extent.exact_quotient(dim)) is not None:
                taken.append(_Digit((*digit.rank, 0), dim))
                pending.append(_Digit((*digit.rank, 1), rest))
                break
            else:
                return None
        axes.append(taken)
    return None if pending else axes


@rule(ops.Transpose)
def merge_transposes_across_reshape(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    inner = beneath(x, ops.Reshape)
    if not isinstance(inner.op, ops.Transpose) or 0 in x.shape:
        return None
    (source,) = inner.inputs
    axes = _regroup(
        [_Digit((axis,), source.shape[axis]) for axis in inner.op.order if source.shape[axis] != 1], x.shape
    )
    if axes is None:
        return None
    wanted = [digit for axis in op.order for digit in axes[axis]]
    held = sorted(wanted, key=lambda digit: digit.rank)
    if wanted != held:
        source = b.transpose(reshaped(b, source, [digit.extent for digit in held]), list(map(held.index, wanted)))
    return reshaped(b, source, op.infer(x.type).shape)


@rule(ops.Broadcast)
def merge_broadcasts(b: Rewriter, op: ops.Broadcast, x: Value) -> Value | None:
    if x.shape == op.shape or isinstance(x.op, ops.Broadcast):
        return stretched(b, unbroadcast(x), op.shape)
    settled = [
        wanted if dim not in (1, wanted) and (b.facts.prove(eq(dim, wanted)) or b.facts.prove(~eq(dim, 1))) else dim
        for dim, wanted in zip(x.shape, op.shape, strict=True)
    ]
    return None if tuple(settled) == x.shape else stretched(b, reshaped(b, x, settled), op.shape)


@rule(ops.Map, ops.Cast)
def broadcast_after_map(b: Rewriter, op: ops.Map | ops.Cast, *inputs: Value) -> Value | None:
    if not all(isinstance(x.op, ops.Broadcast) for x in inputs):
        return None
    shape = op.infer(*(x.type for x in inputs)).shape
    sources = [unbroadcast(x) for x in inputs]
    lengths = [{x.shape[axis] for x in sources} - {size(1)} for axis in range(len(shape))]
    least = tuple(dim if len(seen) > 1 else next(iter(seen), size(1)) for dim, seen in zip(shape, lengths, strict=True))
    if not any(small == 1 and dim != 1 for small, dim in zip(least, shape, strict=True)):
        return None
    return stretched(b, b.emit(op, *(stretched(b, x, least) for x in sources)), shape)


@rule(ops.Transpose)
def broadcast_after_transpose(b: Rewriter, op: ops.Transpose, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Broadcast):
        return None
    return stretched(b, b.transpose(x.inputs[0], op.order), op.infer(x.type).shape)


@rule(ops.Reshape)
def broadcast_after_reshape(b: Rewriter, op: ops.Reshape, x: Value) -> Value | None:
    """Applies where no new dim mixes repeated entries with distinct ones."""
    if not isinstance(x.op, ops.Broadcast):
        return None
    (source,) = x.inputs
    if source.type.elements == 1:
        return stretched(b, reshaped(b, source, []), op.shape)
    if 0 in x.shape or any(dim not in (1, full) for dim, full in zip(source.shape, x.shape, strict=True)):
        return None
    axes = _regroup([_Digit((axis,), dim) for axis, dim in enumerate(x.shape) if dim != 1], op.shape)
    if axes is None:
        return None
    least = [product(digit.extent for digit in digits if source.shape[digit.rank[0]] != 1) for digits in axes]
    if any(dim not in (1, full) for dim, full in zip(least, op.shape, strict=True)):
        return None
    return stretched(b, reshaped(b, source, least), op.shape)


@rule(ops.Slice)
def broadcast_after_slice(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    if not isinstance(x.op, ops.Broadcast):
        return None
    (source,) = x.inputs
    if source.shape[op.axis] not in (1, x.shape[op.axis]):
        return None
    return stretched(b, source if source.shape[op.axis] == 1 else b.emit(op, source), op.infer(x.type).shape)


@rule(ops.MatMul)
def multiply_by_plain_matrix(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value | None:
    """A right side that is the same for the whole batch."""
    source = unbroadcast(right)
    if right.rank == 2 or any(dim != 1 for dim in source.shape[:-2]) or source.shape[-2:] != right.shape[-2:]:
        return None
    return b.emit(op, left, reshaped(b, source, right.shape[-2:])) if beneath(source).constant is not None else None


@rule(ops.Slice)
def drop_whole_slice(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    if op.step == 1 and b.facts.prove(eq(op.length, x.shape[op.axis])):
        return reshaped(b, x, op.infer(x.type).shape)
    return None


@rule(ops.Slice)
def merge_slices(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    inner = x.op
    if not isinstance(inner, ops.Slice) or inner.axis != op.axis:
        return None
    return b.slice(x.inputs[0], op.axis, inner.start + inner.step * op.start, op.length, inner.step * op.step)


@rule(ops.Slice)
def slice_one_part(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    """A slice that lies within one input of a concatenation, or within what was padded."""
    if isinstance(x.op, ops.Concat) and x.op.axis == op.axis:
        start, parts = op.start, x.inputs
    elif isinstance(x.op, ops.Pad) and x.op.low[op.axis] + x.op.high[op.axis] != 0:
        start, parts = op.start - x.op.low[op.axis], x.inputs[:1]
    else:
        return None
    if not (op.step >= 1).proved:
        return None
    offsets = _offsets(tuple(part.shape[op.axis] for part in parts))
    found = bisect_left(offsets, True, 1, len(parts), key=lambda offset: not b.facts.prove(start >= offset)) - 1
    part, start = parts[found], start - offsets[found]
    if not b.facts.prove((start >= 0) & (start + (op.length - 1) * op.step < part.shape[op.axis])):
        return None
    result = b.slice(part, op.axis, start, op.length, op.step)
    if isinstance(x.op, ops.Pad):
        low, high = (ops.with_dim(side, op.axis, size(0)) for side in (x.op.low, x.op.high))
        return b.emit(ops.Pad(low, high), result, x.inputs[1])
    return result


@lru_cache(maxsize=64)
def _offsets(lengths: tuple[Size, ...]) -> list[Size]:
    return list(accumulate(lengths, initial=size(0)))


@rule(ops.Concat)
def tidy_concat(b: Rewriter, op: ops.Concat, *inputs: Value) -> Value | None:
    """Drops empty inputs, opens nested concatenations and joins adjacent slices."""
    user, *other_users = b.graph.users.get(b.node.output, [None])
    if user is not None and user.op == op and not other_users:
        return None  # The user opens this one, so that a long chain is flattened once and not at each link.
    parts: list[Value] = []
    pending = list(reversed(inputs))
    while pending:
        part = pending.pop()
        if part.op == op and b.use_count(part) == 1:
            pending += reversed(part.inputs)
        elif parts and (joined := _joined(b, parts[-1], part, op.axis)):
            parts[-1] = joined
        elif part.shape[op.axis] != 0:
            parts.append(part)
    if len(parts) <= 1:
        return parts[0] if parts else inputs[0]
    return None if tuple(parts) == inputs else b.emit(op, *parts)


@rule(ops.Map)
def repeat_after_map(b: Rewriter, op: ops.Map, x: Value, *others: Value) -> Value | None:
    """A function of `concat(y, y)`, as rotary tables take it, is computed once."""
    if others or not isinstance(x.op, ops.Concat) or len(set(x.inputs)) > 1:
        return None
    return b.emit(x.op, *[b.emit(op, x.inputs[0])] * len(x.inputs))


def _joined(b: Rewriter, first: Value, second: Value, axis: int) -> Value | None:
    head, tail = first.op, second.op
    if not (isinstance(head, ops.Slice) and isinstance(tail, ops.Slice) and first.inputs == second.inputs):
        return None
    if not (head.axis == tail.axis == axis and head.step == tail.step == 1 and tail.start == head.start + head.length):
        return None
    return b.slice(first.inputs[0], axis, head.start, head.length + tail.length)


@rule(ops.Pad)
def drop_empty_pad(b: Rewriter, op: ops.Pad, x: Value, fill: Value) -> Value | None:
    return x if all(amount == 0 for amount in op.low + op.high) else None


@rule(ops.Reduce)
def drop_unit_reduction(b: Rewriter, op: ops.Reduce, x: Value) -> Value | None:
    return b.reduce(op.combiner, x, op.axes, keep=True) if all(x.shape[axis] == 1 for axis in op.axes) else None


RULES = (
    merge_reshapes,
    merge_transposes,
    merge_transposes_across_reshape,
    merge_broadcasts,
    broadcast_after_map,
    broadcast_after_transpose,
    broadcast_after_reshape,
    broadcast_after_slice,
    multiply_by_plain_matrix,
    drop_whole_slice,
    merge_slices,
    slice_one_part,
    tidy_concat,
    repeat_after_map,
    drop_empty_pad,
    drop_unit_reduction,
)
