"""Operators that read or write by index, or whose result's size depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import Size, minimum

_REDUCTIONS = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max", "mean": "mean"}


@operator("Gather")
def gather(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = b.axis(axis, x.rank)
    match b.contents(indices):
        case [Size() as position]:
            picked = b.slice(x, axis, recipes.wrap_position(b, position, x.shape[axis]), 1)
            return b.reshape(picked, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    return b.gather(x, axis, b.checked_index(indices, x.shape[axis], wrap=True))


def _element_indices(b: NodeBuilder, x: Value, indices: Value, axis: int) -> list[Value]:
    axis = b.axis(axis, x.rank)
    for n, (used, dim) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if n != axis:
            b.require(used <= dim, f"dim {n} of the indices is ", used, ", but that of the data only ", dim)
    return b.along_axis(b.checked_index(indices, x.shape[axis], wrap=True), axis)


def _tuple_indices(b: NodeBuilder, dims: Sequence[Size], indices: Value, count: int) -> list[Value]:
    """One index for each entry along the last axis."""
    tuples = Formula(b, b.conform(indices, [*indices.shape[:-1], count], f"the indices of {b.op_type}"))
    if count > len(dims):
        b.refuse(f"its indices have {count} entries, for {len(dims)} dims")
    return [b.checked_index(tuples.pick(-1, n).value, dims[n], wrap=True) for n in range(count)]


@operator("GatherElements")
def gather_elements(b: NodeBuilder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.gather(x, 0, *_element_indices(b, x, indices, axis))


@operator("GatherND")
def gather_nd(b: NodeBuilder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    outer = indices.rank - 1
    count = outer + x.rank - batch_dims - b.output_rank(outer + x.rank - batch_dims - indices.shape[-1])
    indices = b.conform(indices, [*x.shape[:batch_dims], *indices.shape[batch_dims:]], "the indices of GatherND")
    batch = [b.iota(x.shape[n], n, outer) for n in range(batch_dims)]
    return b.gather(x, 0, *batch, *_tuple_indices(b, x.shape[batch_dims:], indices, count))


@operator("ScatterElements", "Scatter")
def scatter_elements(
    b: NodeBuilder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    updates = b.conform(updates, indices.shape, f"the updates of {b.op_type}")
    return _scatter(b, x, _element_indices(b, x, indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_nd(b: NodeBuilder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    count = indices.rank - 1 + x.rank - updates.rank
    updates = b.conform(updates, [*indices.shape[:-1], *x.shape[count:]], "the updates of ScatterND")
    whole = b.full(indices.shape[:-1], 0, DType.i64)
    if parts := _tuple_indices(b, x.shape, indices, count):
        return _scatter(b, x, parts, updates, reduction)
    return b.squeeze(_scatter(b, b.unsqueeze(x, 0), [whole], updates, reduction), 0)


def _scatter(b: NodeBuilder, x: Value, indices: list[Value], updates: Value, reduction: str) -> Value:
    combiner = b.choice("reduction", reduction, _REDUCTIONS)
    if x.dtype == DType.bool:
        combiner = {"add": "max", "mul": "min"}.get(combiner, combiner)
    if combiner != "mean":
        return b.scatter(x, 0, indices, updates, combiner)
    wide = DType.f64 if x.dtype.is_float else DType.i64
    total = b.scatter(b.cast(x, wide), 0, indices, b.cast(updates, wide), "add")
    counts = b.scatter(b.full(x.shape, 1, wide), 0, indices, b.scalar(1, wide), "add")
    return b.cast(b.map("div", total, counts) if x.dtype.is_float else recipes.floor_divide(b, total, counts), x.dtype)


@operator("TensorScatter")
def tensor_scatter(
    b: NodeBuilder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = b.axis(axis, cache.rank)
    length, count = cache.shape[axis], update.shape[axis]
    update = b.conform(update, ops.with_dim(cache.shape, axis, count), "the update of TensorScatter")
    place = positions(b, count, axis, axis + 1)
    if starts is not None:
        place += b.along(b.conform(starts, cache.shape[:1], "the write indices of TensorScatter"), 0, axis + 1)
    if b.choice("mode", mode, {"linear": False, "circular": True}):
        place = place.apply("rem", place, length)
    outer = [b.iota(cache.shape[n], n, axis + 1) for n in range(axis)]
    return b.scatter(cache, 0, [*outer, b.checked_index(place.value, length, wrap=False)], update)


@operator("NonZero")
def nonzero(b: NodeBuilder, x: Value) -> Value:
    mask = b.cast(x if x.rank else b.unsqueeze(x, 0), DType.bool)
    return b.concat([b.unsqueeze(axis, 0) for axis in recipes.coordinates(b, mask)], 0)


@operator("Compress")
def compress(b: NodeBuilder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (b.reshape(x, [x.type.elements]), 0) if axis is None else (x, b.axis(axis, x.rank))
    (length,) = condition.shape
    return b.gather(x, axis, b.nonzero(b.slice(condition, 0, 0, b.facts.simplify(minimum(length, x.shape[axis])))))


@operator("Unique")
def unique(b: NodeBuilder, x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    found = recipes.unique(b, x, None if axis is None else b.axis(axis, x.rank), sort=bool(sorted))
    return found.values, found.first, b.vector(found.inverse), found.counts


@operator("TopK", ignores={"sorted": "0 allows any order, and that includes the sorted one"})
def top_k(b: NodeBuilder, x: Value, k: Value | int, *, axis: int = -1, largest: int = 1) -> tuple[Value, Value]:
    return tuple(recipes.top_k(b, x, b.axis(axis, x.rank), b.size(k), largest=bool(largest)))  # type: ignore[return-value]


@operator("ReverseSequence")
def reverse_sequence(b: NodeBuilder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        b.refuse("its batch and time axes must be 0 and 1")
    lengths = b.conform(lengths, [x.shape[batch_axis]], "the lengths of ReverseSequence")
    ends = Formula(b, b.checked_index(lengths, x.shape[time_axis] + 1, wrap=False, what="length")).along(batch_axis, 2)
    time = positions(b, x.shape[time_axis], time_axis, 2)
    indices = [(time < ends).choose(ends - 1 - time, time).value, b.iota(x.shape[batch_axis], batch_axis, 2)]
    return b.gather(x, 0, *(indices if time_axis == 0 else indices[::-1]))
