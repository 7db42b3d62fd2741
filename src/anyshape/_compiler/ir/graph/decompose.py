"""The meaning of composite and tuned ops, in plainer ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.builder import Builder
from anyshape._compiler.ir.graph.composites import Attention, Normalize, PackedAttention, Pool, Softmax
from anyshape._compiler.ir.graph.halves import HALF_BITS, from_halves
from anyshape._compiler.ir.graph.ir import Op, Value
from anyshape._compiler.ir.graph.types import DType
from anyshape._compiler.ir.sizes import Size, SizeLike, product, size


def decompose(b: Builder, op: Op, *inputs: Value) -> Value | None:
    """One step, so the result may hold other composites. None for a primitive."""
    match op:
        case Softmax(axis):
            return _softmax(b, inputs[0], axis)
        case Normalize(axes):
            return normalized(b, op, inputs[0], lambda x: b.mean(x, axes, keep=True))
        case Pool(combiner, window, strides, dilations, low, high):
            (x,) = inputs
            windows = _windows(b, b.pad(x, low, high, ops.identity(combiner, x.dtype)), window, strides, dilations)
            return b.reduce(combiner, windows, range(x.rank, windows.rank))
        case Attention():
            return _attention(b, op, *inputs)
        case PackedAttention():
            return _packed_attention(b, op, *inputs)
        case ops.MatMul():
            left, right = (b.cast(x, op.infer(inputs[0].type, inputs[1].type).dtype) for x in inputs)
            return b.reduce("add", b.map("mul", b.unsqueeze(left, -1), b.unsqueeze(right, -3)), [-2])
        case ops.Conv():
            return _convolution(b, op, *inputs)
    return None


def normalized(
    b: Builder,
    op: Normalize,
    x: Value,
    mean: Callable[[Value], Value],
    expand: Callable[[Value], Value] = lambda statistic: statistic,
) -> Value:
    """`mean` averages each group of elements, and `expand` brings a statistic to a shape that broadcasts with `x`."""
    if op.centered:
        x = b.map("sub", x, expand(mean(x)))
    spread = b.map("sqrt", b.map("add", mean(b.map("mul", x, x)), op.epsilon))
    return b.map("mul", x, expand(b.map("div", 1, spread)))


def _softmax(b: Builder, x: Value, axis: int) -> Value:
    powers = b.map("exp", b.map("sub", x, b.reduce("max", x, [axis], keep=True)))
    return b.map("mul", powers, b.map("div", 1, b.reduce("add", powers, [axis], keep=True)))


def _windows(
    b: Builder, x: Value, window: Sequence[SizeLike], strides: Sequence[int], dilations: Sequence[int]
) -> Value:
    """Adds a last axis for each axis that has a window."""
    for axis, (length, step, dilation) in enumerate(zip(window, strides, dilations, strict=True)):
        if (length, step) != (1, 1):
            x = b.emit(ops.Unfold(axis, size(length), size(step), dilation), x)
    return x


def _attention(
    b: Builder, op: Attention, q: Value, k: Value, v: Value, bias: Value | None = None, kept: Value | None = None
) -> Value:
    k, v = (_repeat_heads(b, from_halves(b, x) if x.dtype == HALF_BITS else x, q.shape[1]) for x in (k, v))
    hidden = q.dtype.lowest
    scores = b.map("mul", b.matmul(q, b.transpose(k, [0, 1, 3, 2])), op.scale)
    if kept is not None:
        scores = b.map("where", kept, scores, 0)
    if bias is not None:
        scores = b.map("add", scores, bias)
    if op.causal is not None:
        visible = b.map("le", b.iota(k.shape[2]), b.map("add", b.iota(q.shape[2], 0, 2), op.causal))
        if op.hiding == "add":
            scores = b.map("add", scores, b.map("where", visible, b.scalar(0, q.dtype), hidden))
        else:
            scores = b.map("where", visible, scores, hidden)
    weights = b.emit(Softmax(3), scores)
    if op.zeroed_rows == "nan":
        weights = b.map("where", b.map("ne", weights, weights), 0, weights)
    elif op.zeroed_rows == "hidden" and (bias is not None or op.causal is not None):
        weights = b.map("where", b.map("eq", b.reduce("max", scores, [3], keep=True), hidden), 0, weights)
    return b.matmul(weights, v)


def _repeat_heads(b: Builder, x: Value, heads: Size) -> Value:
    batch, groups, *rest = x.shape
    if groups == heads:
        return x
    return b.reshape(b.broadcast(b.unsqueeze(x, 2), [batch, groups, heads // groups, *rest]), [batch, heads, *rest])


def _packed_attention(
    b: Builder, op: PackedAttention, q: Value, k: Value, v: Value, offsets: Value, *masks: Value
) -> Value:
    """Pads the sequences, so that not even a NaN passes from one to another."""
    sequences, heads, total = offsets.shape[0] - 1, q.shape[1], q.shape[2]
    length = masks[0].shape[2] if masks else total
    starts, ends = (b.slice(offsets, 0, first, sequences) for first in (0, 1))
    slots = b.map("add", b.unsqueeze(starts, 1), b.iota(length))
    is_token = b.map("lt", slots, b.unsqueeze(ends, 1))

    def padded(x: Value) -> Value:
        with_zeros = b.pad(b.squeeze(x, 0), [0, 0, 0], [0, 1, 0])
        return b.move_axis(b.gather(with_zeros, 1, b.map("where", is_token, slots, total)), 1, 0)

    is_key = b.broadcast(b.reshape(is_token, [sequences, 1, 1, length]), [sequences, heads, length, length])
    bias = b.map("where", is_key, masks[0] if masks else b.scalar(0, q.dtype), q.dtype.lowest)
    kept = b.map("and", is_key, masks[1]) if masks[1:] else is_key
    result = b.emit(op.each_sequence, padded(q), padded(k), padded(v), bias, kept)
    sequence = b.reduce("add", b.cast(b.map("le", ends, b.iota(total, 0, 2)), DType.i64), [1])
    position = b.map("sub", b.iota(total), b.gather(starts, 0, sequence))
    return b.unsqueeze(b.gather(b.move_axis(result, 0, 1), 1, sequence, position), 0)


def _convolution(b: Builder, op: ops.Conv, x: Value, weight: Value) -> Value:
    shape = op.infer(x.type, weight.type).shape
    if not op.channels_last:
        x = b.move_axis(x, 1, -1)
    padded = b.pad(x, [0, *op.low, 0], [0, *op.high, 0])
    patches = _windows(b, padded, [1, *weight.shape[2:], 1], [1, *op.strides, 1], [1, *op.dilations, 1])
    pixels, depth = patches.shape[: x.rank - 1], product(weight.shape[1:])
    rows = b.transpose(b.reshape(patches, [product(pixels), op.groups, depth]), [1, 0, 2])
    columns = b.transpose(b.reshape(weight, [op.groups, weight.shape[0] // op.groups, depth]), [0, 2, 1])
    result = b.reshape(b.transpose(b.matmul(rows, columns), [1, 0, 2]), [*pixels, weight.shape[0]])
    return b.reshape(result if op.channels_last else b.move_axis(result, -1, 1), shape)
