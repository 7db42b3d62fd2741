"""Rules that restate, in other ops, what an export format has no op for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Graph,
    Normalize,
    Op,
    PackedAttention,
    Pool,
    Rewriter,
    Rule,
    Softmax,
    Value,
    as_shape,
    decompose,
    ops,
    rewrite,
    rule,
)
from anyshape._compiler.ir.sizes import Size, product, upper_bound


def legalize(graph: Graph, keeps: Callable[..., bool], rules: Sequence[Rule]) -> Graph:
    """Decomposes each composite unless `keeps(op, *inputs)`. Neither format can fail a call, so checks are dropped."""

    @rule(Softmax, Normalize, Pool, Attention, PackedAttention, ops.Conv)
    def decompose_unknown(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        return None if keeps(op, *inputs) else decompose(b, op, *inputs)

    @rule(ops.MatMul, ops.Conv)
    def widen_levels(b: Rewriter, op: Op, x: Value, weight: Value) -> Value | None:
        if x.dtype == weight.dtype or keeps(op, x, weight):
            return None
        return b.emit(op, b.cast(x, DType.i32), b.cast(weight, DType.i32))

    common = [
        _dequantize,
        _pad_before_window,
        widen_levels,
        decompose_unknown,
        _unfold_as_gather,
        _slice_as_gather,
        _scatter_on_one_axis,
        _scan_in_doubles,
    ]
    # The checks go last, since what they establish keeps the other rules' shapes simple.
    return rewrite(rewrite(graph, [*common, *rules]), [_drop_check], once=True)


@rule(ops.Quantize)
def _dequantize(b: Rewriter, op: ops.Quantize, x: Value) -> Value:
    return x


@rule(ops.Check)
def _drop_check(b: Rewriter, op: ops.Check) -> Sequence[Value]:
    return ()


@rule(ops.Conv, Pool)
def _pad_before_window(b: Rewriter, op: ops.Conv | Pool, x: Value, *weight: Value) -> Value | None:
    """Amounts of padding are attributes in both formats, so they must be fixed."""
    if not op.symbols:
        return None
    none = as_shape([0] * len(op.low))
    leading = [0] * (x.rank - len(op.low))
    fill = ops.identity(op.combiner, x.dtype) if isinstance(op, Pool) else 0
    padded = b.emit(ops.Pad(as_shape([*leading, *op.low]), as_shape([*leading, *op.high])), x, b.scalar(fill, x.dtype))
    return b.emit(dataclasses.replace(op, low=none, high=none), padded, *weight)


@rule(ops.Unfold)
def _unfold_as_gather(b: Rewriter, op: ops.Unfold, x: Value) -> Value:
    count = ops.window_count(x.shape[op.axis], op.window, op.step, op.dilation)
    positions = b.map("add", _steps(b, b.iota(count, 0, 2), op.step), _steps(b, b.iota(op.window), op.dilation))
    return b.move_axis(b.gather(x, op.axis, positions), op.axis + 1, -1)


@rule(ops.Slice)
def _slice_as_gather(b: Rewriter, op: ops.Slice, x: Value) -> Value | None:
    if op.step.constant is not None and op.step.constant > 0:
        return None
    return b.gather(x, op.axis, b.map("add", _steps(b, b.iota(op.length), op.step), op.start))


def _steps(b: Rewriter, count: Value, step: Size | int) -> Value:
    return count if step == 1 else b.map("mul", count, step)


@rule(ops.Gather)
def gather_on_one_axis(b: Rewriter, op: ops.Gather, x: Value, *indices: Value) -> Value | None:
    if len(indices) == 1:
        return None
    merged, index = _merge_indexed(b, x, op.axis, indices)
    return b.gather(merged, op.axis, index)


@rule(ops.Scatter)
def _scatter_on_one_axis(b: Rewriter, op: ops.Scatter, x: Value, updates: Value, *indices: Value) -> Value | None:
    if len(indices) == 1 and indices[0].rank == 1:
        return None
    merged, index = _merge_indexed(b, x, op.axis, indices)
    count = index.type.elements
    listed = b.reshape(updates, ops.with_dim(merged.shape, op.axis, count))
    return b.reshape(b.emit(op, merged, listed, b.reshape(index, [count])), x.shape)


def _merge_indexed(b: Rewriter, x: Value, axis: int, indices: Sequence[Value]) -> tuple[Value, Value]:
    end = axis + len(indices)
    index = indices[0]
    for dim, following in zip(x.shape[axis + 1 : end], indices[1:], strict=True):
        index = b.emit(ops.Map("add"), _steps(b, index, dim), following)
    return b.reshape(x, [*x.shape[:axis], product(x.shape[axis:end]), *x.shape[end:]]), index


@rule(ops.Scan)
def _scan_in_doubles(b: Rewriter, op: ops.Scan, x: Value) -> Value | None:
    """A running sum or product is kept in doubles, as in PyTorch: in float32 a long one drifts."""
    if x.dtype != DType.f32 or op.combiner not in ("add", "mul"):
        return None
    return b.cast(b.emit(op, b.cast(x, DType.f64)), DType.f32)


@rule(ops.Scan)
def scan_by_doubling(b: Rewriter, op: ops.Scan, x: Value) -> Value:
    """Each step combines every entry with the one `reach` before it, and doubles `reach`."""
    length = x.shape[op.axis]

    def step(value: Value, reach: Value) -> Value:
        earlier = b.gather(value, op.axis, b.map("max", b.map("sub", b.iota(length), reach), 0))
        reaches = b.map("le", reach, b.iota(length, op.axis, x.rank))
        return b.map("where", reaches, b.map(op.combiner, earlier, value), value)

    def iteration(carried: Sequence[Value]) -> list[Value]:
        doubled = b.map("mul", carried[1], 2)
        return [b.map("lt", doubled, length), step(*carried), doubled]

    most = upper_bound(length)
    if not isinstance(most, int):
        return b.while_loop(b.scalar(length > 1, DType.bool), [x, b.scalar(1, DType.i64)], iteration)[0]
    for power in range(max(most - 1, 0).bit_length()):
        x = step(x, b.scalar(2**power, DType.i64))
    return x
