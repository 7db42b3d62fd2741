"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from anyshape._compiler.frontends.onnx.nodes import Ints, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.shapes import axis_flags, drop_dims, flatten
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Softmax, Value, ops
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import FALSE, eq, select

_Reduction = Callable[[Formula, Sequence[int]], Formula]


def _in_floats(reduction: _Reduction) -> _Reduction:
    return lambda x, axes: (
        reduction(x, axes) if x.value.dtype.is_float else reduction(x.cast(DType.f64), axes).cast(x.value.dtype)
    )


_REDUCTIONS: dict[str, _Reduction] = {
    "ReduceSum": lambda x, axes: x.sum(*axes, keep=True),
    "ReduceProd": lambda x, axes: x.reduce("mul", *axes, keep=True),
    "ReduceMin": lambda x, axes: x.reduce("min", *axes, keep=True),
    "ReduceMax": lambda x, axes: x.reduce("max", *axes, keep=True),
    "ReduceMean": lambda x, axes: x.mean(*axes, keep=True),
    "ReduceL1": lambda x, axes: abs(x).sum(*axes, keep=True),
    "ReduceSumSquare": lambda x, axes: x.square().sum(*axes, keep=True),
    "ReduceL2": _in_floats(lambda x, axes: x.square().sum(*axes, keep=True).sqrt()),
    "ReduceLogSum": _in_floats(lambda x, axes: x.sum(*axes, keep=True).log()),
    "ReduceLogSumExp": _in_floats(lambda x, axes: x.like(recipes.log_sum_exp(x.b, x.value, axes, keep=True))),
}


@operator(*_REDUCTIONS)
def reduce(
    b: NodeBuilder, x: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    reduction, axes = _REDUCTIONS[b.op_type], b.vector(() if axes is None else axes)
    everything = FALSE if noop_with_empty_axes else eq(axes.shape[0], 0)
    flags = [flag | everything for flag in axis_flags(b, axes, x.rank)]
    if not any(flag.symbols for flag in flags):
        known = [axis for axis, flag in enumerate(flags) if flag.proved]
        result = reduction(Formula(b, x), known).value
        return result if keepdims else b.squeeze(result, *known)
    # Each dim becomes a kept one and a reduced one, and the call decides which of the two is 1.
    kept = [select(flag, 1, dim) for flag, dim in zip(flags, x.shape, strict=True)]
    pairs = [part for flag, dim, own in zip(flags, x.shape, kept, strict=True) for part in (own, select(flag, dim, 1))]
    result = reduction(Formula(b, b.reshape(x, pairs)), range(1, 2 * x.rank, 2)).reshape(*kept).value
    return result if keepdims else drop_dims(b, result, flags, select(everything, x.rank, axes.shape[0]))


@operator("ArgMax", "ArgMin")
def arg_extreme(b: NodeBuilder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    """As in ONNX Runtime, the first entry leads until another beats it: a NaN wins if it is first, and never else."""
    axis, largest, last = b.axis(axis, x.rank), b.op_type == "ArgMax", bool(select_last_index)
    if x.dtype.is_float:
        entries, is_first = Formula(b, x), positions(b, x.shape[axis], axis, x.rank).eq(0)
        x = (entries.eq(entries) | is_first).choose(entries, -math.inf if largest else math.inf).value
        if last:  # What stands for a NaN must not tie with a real infinity.
            is_best = entries.eq(b.reduce("max" if largest else "min", x, [axis], keep=True))
            x, largest = (is_best | is_first).cast(DType.u8).value, True
    index = recipes.arg_extreme(b, x, axis, largest=largest, last=last)
    return index if keepdims else b.squeeze(index, axis)


@operator("CumSum", "CumProd")
def running(b: NodeBuilder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    combiner: ops.Combiner = "add" if b.op_type == "CumSum" else "mul"
    result = x
    for n, flag in enumerate(axis_flags(b, b.only(axis), x.rank)):

        def along(n: int = n) -> list[Value]:
            turned = [n] if reverse else []
            terms = recipes.flip(b, x, turned)
            if exclusive:
                shift = [int(other == n) for other in range(x.rank)]
                terms = b.slice(b.pad(terms, shift, [0] * x.rank, ops.identity(combiner, x.dtype)), n, 0, x.shape[n])
            return [recipes.flip(b, b.emit(ops.Scan(combiner, n), terms), turned)]

        (result,) = b.conditional(flag, along, lambda result=result: [result])  # type: ignore[misc]
    return result


@operator("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: NodeBuilder, x: Value, *, axis: int | None = None) -> Value:
    axis = b.axis((-1 if b.opset >= 13 else 1) if axis is None else axis, x.rank)
    shape = x.shape
    if b.opset < 13 and axis < x.rank - 1:  # It then spans all the remaining axes.
        x, axis = flatten(b, x, axis=axis), 1
    if b.op_type == "Hardmax":
        best = positions(b, x.shape[axis], axis, x.rank).eq(recipes.arg_extreme(b, x, axis, largest=True))
        return b.reshape(b.cast(best.value, x.dtype), shape)
    if b.op_type == "Softmax":
        return b.reshape(b.emit(Softmax(axis), x), shape)
    shifted = Formula(b, x) - b.reduce("max", x, [axis], keep=True)
    return (shifted - logarithm(b, shifted.exp().sum(axis, keep=True).value)).reshape(*shape).value


@operator("Log")
def logarithm(b: NodeBuilder, x: Value) -> Value:
    """In a log-softmax the largest term of the sum is 1, which is kept apart so that it does not swamp the others."""
    if not isinstance(x.op, ops.Reduce) or x.op.combiner != "add" or x.inputs[0].op != ops.Map("exp"):
        return b.map("log", x)
    axes, shifted = x.op.axes, Formula(b, x.inputs[0].inputs[0])
    if shifted.value.op != ops.Map("sub"):
        return b.map("log", x)
    scores, peak = shifted.value.inputs
    if peak is not b.broadcast(b.reduce("max", scores, axes, keep=True), scores.shape):
        return b.map("log", x)
    others = shifted.eq(0).choose(0, shifted.exp()).sum(*axes, keep=True)
    return (others + (shifted.eq(0).cast(x.dtype).sum(*axes, keep=True) - 1)).map("log1p").value
