"""Brings each op to a form that a kernel takes: decomposed, or with operands of the right rank and strides."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from anyshape._compiler.backend.indexing import VIEWS, Strided, base_of, strided
from anyshape._compiler.backend.kernels import ConvolutionForm
from anyshape._compiler.backend.layout.columns import normalize_whole_rows, reduce_by_bands
from anyshape._compiler.backend.layout.ops import Convolution, Dense, PackedMatMul
from anyshape._compiler.backend.layout.weights import Packer
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Graph,
    Normalize,
    Op,
    PackedAttention,
    Pool,
    Rewriter,
    Softmax,
    Value,
    constant_of,
    decompose,
    ops,
    rewrite,
    rule,
)
from anyshape._compiler.ir.sizes import product, size

_MOST_SPATIAL_AXES = 3
_MOST_EXACT = 255  # the largest operand of the integer kernel


def prepare_operands(graph: Graph, packer: Packer) -> Graph:
    @rule(ops.MatMul)
    def product_form(b: Rewriter, op: ops.MatMul, left: Value, right: Value) -> Value:
        shape = op.infer(left.type, right.type).shape
        return b.emit(ops.Reshape(shape), _product(b, packer, left, right))

    @rule(ops.Conv)
    def convolution_form(b: Rewriter, op: ops.Conv, x: Value, weight: Value) -> Value:
        outputs, channels, *kernel = map(int, weight.shape)
        space = op.infer(x.type, weight.type).shape[1:-1]
        form = ConvolutionForm(
            *(channels * op.groups, outputs, op.groups, tuple(kernel), op.strides, op.dilations),
            rectified=_is_rectified(x),
            typical_output=tuple(max(typical(dim), 1) for dim in space) if len(space) == 2 else None,
        )
        x = _laid_out(b, x, lambda at: _has_dense_rows(at) and at.merged_stride(range(x.rank - 1)) is not None)
        if (array := constant_of(weight)) is not None:
            packed = packer.filter(array, form)
            return b.emit(Convolution(form, op.low, op.high, packed), x, b.constant(packed.data))
        matrix = b.reshape(b.transpose(weight, [*range(2, weight.rank), 1, 0]), [form.depth, outputs])
        return b.emit(Convolution(form, op.low, op.high, None), x, _laid_out(b, matrix, _has_a_unit_stride))

    graph = rewrite(graph, [normalize_whole_rows, without_kernel])
    forms = [product_form, convolution_form, attention_form, reduce_by_bands, along_last_axis, dense_inputs]
    graph = rewrite(graph, forms, once=True)
    return rewrite(graph, [packer.table_rule()], once=True)


@rule(Softmax, Normalize, Pool, Attention, PackedAttention, ops.MatMul, ops.Conv)
def without_kernel(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    return None if _has_kernel(op, inputs) else decompose(b, op, *inputs)


def _has_kernel(op: Op, inputs: Sequence[Value]) -> bool:
    if isinstance(op, Softmax | Normalize | Pool) or any(0 in x.shape for x in inputs):
        return False
    first, second = inputs[:2]
    if isinstance(op, ops.MatMul) and first.dtype == DType.i32:
        array = constant_of(second) if second.rank == 2 else None
        return array is not None and max(*map(abs, _range(first)), np.abs(array.astype(int)).max()) <= _MOST_EXACT
    if isinstance(op, ops.MatMul) and (second.shape[-2] == 1 or (second.rank > 2 and second.shape[-1] == 1)):
        return False
    if isinstance(op, ops.Conv) and (second.type.symbols or not 1 <= len(op.strides) <= _MOST_SPATIAL_AXES):
        return False
    return first.dtype == DType.f32


def _range(x: Value) -> tuple[float, float]:
    """Bounds on integers that were widened from a narrower type and had their zero point subtracted."""
    if x.constant is not None and x.constant.size:
        return int(x.constant.min()), int(x.constant.max())
    ends = x.dtype.lowest, x.dtype.highest
    if isinstance(x.op, (*VIEWS, ops.Pad, ops.Concat, ops.Cast)) and all(y.dtype.is_integer for y in x.inputs):
        lows, highs = zip(*map(_range, x.inputs), strict=True)
        ends = min(lows), max(highs)
    elif x.op == ops.Map("sub"):
        (low, high), (least, most) = map(_range, x.inputs)
        ends = low - most, high - least
    return ends if x.dtype.lowest <= ends[0] and ends[1] <= x.dtype.highest else (x.dtype.lowest, x.dtype.highest)


def _is_rectified(x: Value) -> bool:
    """Whether most of it comes from a ReLU, and so is likely to hold many zeros."""
    if x.op == ops.Map("max"):
        return any((floor := base_of(y).constant) is not None and not floor.any() for y in x.inputs)
    if isinstance(x.op, ops.Concat):
        return _is_rectified(max(x.inputs, key=lambda y: typical(y.type.elements)))
    keeps_zeros = isinstance(x.op, (*VIEWS, Dense, ops.Pad)) or getattr(x.op, "combiner", None) == "max"
    return keeps_zeros and _is_rectified(x.inputs[0])


def _laid_out(b: Rewriter, x: Value, accepts: Callable[[Strided], bool]) -> Value:
    at = strided(x)
    return x if at is not None and accepts(at) else b.emit(Dense(), x)


def _has_dense_rows(at: Strided) -> bool:
    return at.has_stride(-1, size(1)) and not any((stride < 0).proved for stride in at.strides)


def _has_a_unit_stride(at: Strided) -> bool:
    return at.has_stride(-1, size(1)) or at.has_stride(-2, size(1))


def dense(b: Rewriter, x: Value) -> Value:
    return _laid_out(b, x, lambda at: at.is_dense)


def _product(b: Rewriter, packer: Packer, left: Value, right: Value) -> Value:
    """The kernel takes plain matrices, or matrices under exactly two batch axes."""
    if right.rank > 2:
        left, right = (b.reshape(x, [product(x.shape[:-3]), *x.shape[-3:]]) for x in (left, right))
    else:
        left = b.reshape(left, [product(left.shape[:-1]), left.shape[-1]])
    array = constant_of(right) if right.rank == 2 else None
    if array is None:
        return b.emit(ops.MatMul(), _laid_out(b, left, _has_dense_rows), _laid_out(b, right, _has_a_unit_stride))
    if left.dtype == DType.i32:
        left = b.pad(b.cast(left, DType.i16), [0, 0], [0, len(array) % 2])
    packed = packer.matrix(array)
    left = _laid_out(b, left, _has_dense_rows)
    return b.emit(PackedMatMul(packed.format, array.shape[1]), left, b.constant(packed.data))


@rule(Attention, PackedAttention)
def attention_form(b: Rewriter, op: Op, *inputs: Value) -> Value:
    heads = [_laid_out(b, x, _has_dense_rows) for x in inputs[:3]]
    return b.emit(op, *heads, *(dense(b, x) if isinstance(op, PackedAttention) else x for x in inputs[3:]))


@rule(ops.Scan, ops.ArgSort)
def along_last_axis(b: Rewriter, op: ops.Scan | ops.ArgSort, x: Value) -> Value:
    rows = dense(b, b.move_axis(x, op.axis, -1))
    return b.move_axis(b.emit(dataclasses.replace(op, axis=x.rank - 1), rows), -1, op.axis)


@rule(ops.Nonzero, ops.HostCall)
def dense_inputs(b: Rewriter, op: Op, *inputs: Value) -> Sequence[Value]:
    return b.place(op, *(dense(b, x) for x in inputs)).outputs
