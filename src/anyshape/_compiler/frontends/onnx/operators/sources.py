"""Operators that make a tensor from numbers or from a shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from anyshape._compiler.frontends.onnx.files import computed_type
from anyshape._compiler.frontends.onnx.nodes import PRECISION, NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.shapes import dims_from
from anyshape._compiler.ir.graph import Array, DType, Shape, Value, as_shape, ops
from anyshape._compiler.ir.graph.contents import from_entries
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Size, ceil_div, maximum, ne, select

_SEED = {"seed": "the standard names no generator, so a seed fixes no numbers"}


@operator("Constant")
def constant(
    b: NodeBuilder,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    forms = [(value, None), (sparse_value, None), (value_float, DType.f32), (value_floats, DType.f32)]
    ((data, dtype),) = (
        form for form in [*forms, (value_int, DType.i64), (value_ints, DType.i64)] if form[0] is not None
    )
    return b.constant(data, dtype)


@operator("Shape")
def shape_of(b: NodeBuilder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_entries(b, x.shape[start:end], DType.i64)


@operator("Size")
def size_of(b: NodeBuilder, x: Value) -> Value:
    return b.scalar(x.type.elements, DType.i64)


@operator("ConstantOfShape")
def constant_of_shape(b: NodeBuilder, shape: Value, *, value: Array | None = None) -> Value:
    fill = b.constant(np.float32(0) if value is None else value.reshape(()))
    return b.broadcast(fill, dims_from(b, shape, b.output_rank(shape.type.elements)))


@operator("Range", ignores={"stash_type": PRECISION})
def arange(b: NodeBuilder, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = map(b.only, (start, limit, delta))
    count = _float_count(b, start, limit, delta) if start.dtype.is_float else _count(b, start, limit, delta)
    steps = positions(b, b.facts.simplify(maximum(count, 0))).cast(start.dtype)
    steps = steps if _is(delta, 1) else steps * delta
    return (steps if _is(start, 0) else steps + start).value


def _is(x: Value, number: int) -> bool:
    return x.constant is not None and bool(x.constant == number)


def _count(b: NodeBuilder, start: Value, limit: Value, delta: Value) -> Size:
    span, step = b.size(limit) - b.size(start), b.size(delta)
    b.require(ne(step, 0), "the step of a Range cannot be 0")
    return ceil_div(select(step > 0, span, -span), abs(step))


def _float_count(b: NodeBuilder, start: Value, limit: Value, delta: Value) -> Size:
    b.require(b.truth(b.map("ne", delta, 0)), "the step of a Range cannot be 0")
    # In doubles, as in ONNX Runtime and numpy: in float32, 0.4 - 0.1 holds a fourth step of 0.1.
    span = limit if _is(start, 0) else b.map("sub", b.cast(limit, DType.f64), b.cast(start, DType.f64))
    if not _is(delta, 1):
        span = b.map("div", b.cast(span, DType.f64), b.cast(delta, DType.f64))
    return b.size(b.map("ceil", span))


@operator("EyeLike")
def eye_like(b: NodeBuilder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    rows, columns = x.shape
    diagonal = (positions(b, rows, 0, 2) + k).eq(positions(b, columns))
    return b.cast(diagonal.value, x.dtype if dtype is None else computed_type(dtype))


@operator("OneHot")
def one_hot(b: NodeBuilder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, (count,) = b.axis(axis, indices.rank + 1), dims_from(b, depth, 1)
    index = Formula(b, indices).cast(DType.i64).unsqueeze(axis)
    hot = (index < 0).choose(index + count, index).eq(positions(b, count, axis, index.rank))
    pair = Formula(b, b.reshape(values, [2]))
    return hot.choose(pair.pick(0, 1), pair.pick(0, 0)).value


def _random_type(like: Value | None, shape: list[int] | None, dtype: int | None) -> tuple[DType, Shape]:
    if like is not None:
        return like.dtype if dtype is None else computed_type(dtype), like.shape
    return computed_type(dtype or TensorProto.FLOAT), as_shape(shape or ())


@operator("RandomUniform", "RandomUniformLike", ignores=_SEED)
def uniform(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Value:
    return (Formula(b, b.emit(ops.Random(*_random_type(like, shape, dtype)))) * (high - low) + low).value


@operator("RandomNormal", "RandomNormalLike", ignores=_SEED)
def normal(
    b: NodeBuilder,
    like: Value | None = None,
    *,
    shape: list[int] | None = None,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Value:
    first, second = (Formula(b, b.emit(ops.Random(*_random_type(like, shape, dtype)))) for _ in range(2))
    standard = ((1 - first).log() * -2).sqrt() * (second * (2 * math.pi)).map("cos")  # Box-Muller
    return (standard * scale + mean).value
