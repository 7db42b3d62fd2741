"""Operators that rearrange a tensor.

Their axes and sizes may be constants, expressions or data. Each is translated once, in terms of conditions and sizes
that reduce to plain numbers where the inputs are known.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from anyshape._compiler.frontends.onnx.nodes import Ints, NodeBuilder, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, spell
from anyshape._compiler.ir.graph.contents import from_entries, read_entries
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.sizes import (
    FALSE,
    TRUE,
    Cond,
    Size,
    any_of,
    ceil_div,
    eq,
    maximum,
    minimum,
    ne,
    product,
    select,
    size,
)

_TO_THE_END = (1 << 63) - 1
_INT32_END = (1 << 31) - 1


def dims_from(b: NodeBuilder, shape: Ints, rank: int) -> list[Size]:
    dims = b.sizes(shape, rank)
    for dim in dims:
        b.require(dim >= 0, f"{b.op_type} got a size of ", dim)
    return dims


def axis_flags(b: NodeBuilder, axes: Ints, rank: int) -> list[Cond]:
    """For each axis, whether `axes` lists it."""
    if (known := b.known(axes)) is not None:
        listed = {b.axis(axis, rank) for axis in known}
        return [TRUE if axis in listed else FALSE for axis in range(rank)]
    wrapped = Formula(b, b.checked_index(b.vector(axes), rank, wrap=True, what="axis"))
    return read_entries(b, wrapped.eq(positions(b, rank, 0, 2)).reduce("max", 1).value)  # type: ignore[return-value]


def by_axis(b: NodeBuilder, entries: Value, axes: Ints | None, defaults: Sequence[Size | float]) -> Value:
    """One entry for every axis: those given for `axes`, or for the first axes, and the defaults for the others."""
    count = entries.shape[0]
    if axes is None:
        b.require(count <= len(defaults), f"{b.op_type} got ", count, f" entries for {len(defaults)} dims")
        index = b.iota(count)
    else:
        index = b.conform(b.vector(axes), [count], f"the axes of {b.op_type}")
        index = b.checked_index(index, len(defaults), wrap=True, what="axis")
    return b.scatter(from_entries(b, defaults, entries.dtype), 0, [index], entries)


def drop_dims(b: NodeBuilder, x: Value, dropped: Sequence[Cond], count: Size) -> Value:
    """Removes `count` dims that are 1."""
    rank = b.output_rank(x.rank - count)
    places = list(itertools.accumulate((select(flag, 0, 1) for flag in dropped), initial=size(0)))
    b.require(eq(places[-1], rank), f"{b.op_type} was compiled for a result of rank {rank}, not ", places[-1])
    dims = [size(1)] * rank
    for (flag, place, dim), n in itertools.product(zip(dropped, places, x.shape), range(rank)):
        dims[n] = select(~flag & eq(place, n), dim, dims[n])
    return b.reshape(x, dims)


def _is_datum(entry: Size) -> bool:
    """Whether it was read from a tensor, rather than computed from dims."""
    return any(symbol.low is None for symbol in entry.symbols) and not (entry >= 0).proved


@operator("Reshape")
def reshape(b: NodeBuilder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = b.sizes(shape, b.output_rank(shape.type.elements))
    message = ("cannot reshape ", *spell(x.shape), " to ", *spell(wanted))
    dims = list(wanted)
    for axis, (entry, copied) in enumerate(zip(wanted, () if allowzero else x.shape)):
        dims[axis] = b.facts.simplify(select(eq(entry, 0), copied, entry))
        if entry.symbols and not _is_datum(entry) and dims[axis] != entry:
            # The exporter meant the size itself, and a 0 that copied some other dim would be an accident.
            b.require(ne(entry, 0) | eq(copied, 0), *message)
            dims[axis] = entry
    inferred = [b.facts.simplify(eq(entry, -1)) if _is_datum(entry) else FALSE for entry in wanted]
    if -1 not in wanted and not any_of(inferred).refuted:
        rest = product(select(flag, 1, dim) for flag, dim in zip(inferred, dims, strict=True))
        b.require(sum(select(flag, 1, 0) for flag in inferred) <= select(rest > 0, 1, 0), *message)
        dims = [select(flag, x.type.elements // rest, dim) for flag, dim in zip(inferred, dims, strict=True)]
    for dim in dims:
        if dim != -1 or dims.count(size(-1)) > 1:
            b.require(dim >= 0, *message)
    return b.reshape(x, dims)


@operator("Flatten")
def flatten(b: NodeBuilder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else b.axis(axis, x.rank)
    return b.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze")
def squeeze(b: NodeBuilder, x: Value, axes: Ints | None = None) -> Value:
    ones = [b.facts.simplify(eq(dim, 1)) for dim in x.shape]
    if axes is not None and b.vector(axes).shape[0] != 0:
        flags = axis_flags(b, axes, x.rank)
        for axis, (flag, one) in enumerate(zip(flags, ones, strict=True)):
            b.require(~flag | one, f"cannot drop dim {axis} of ", *spell(x.shape))
        return drop_dims(b, x, flags, b.vector(axes).shape[0])
    certain, hint = sum(one.proved for one in ones), b.rank_hint()
    if hint is not None and certain < x.rank - hint <= sum(not one.refuted for one in ones):
        return drop_dims(b, x, ones, size(x.rank - hint))
    for axis, one in enumerate(ones):
        if not one.proved:
            b.require(~one, f"a Squeeze without axes was compiled to keep dim {axis} of ", *spell(x.shape))
    return b.squeeze(x, *(axis for axis, one in enumerate(ones) if one.proved))


@operator("Unsqueeze")
def unsqueeze(b: NodeBuilder, x: Value, axes: Ints) -> Value:
    rank = b.output_rank(x.rank + b.vector(axes).shape[0])
    dims, taken = [], size(0)
    for flag in axis_flags(b, axes, rank):
        dim = size(1)
        for n, candidate in enumerate(x.shape):
            dim = select(~flag & eq(taken, n), candidate, dim)
        dims.append(dim)
        taken += select(flag, 0, 1)
    b.require(eq(taken, x.rank), "Unsqueeze got the same axis twice")
    return b.reshape(x, dims)


@operator("Transpose")
def transpose(b: NodeBuilder, x: Value, *, perm: list[int] | None = None) -> Value:
    return b.transpose(x, range(x.rank)[::-1] if perm is None else [b.axis(axis, x.rank) for axis in perm])


@operator("Expand")
def expand(b: NodeBuilder, x: Value, shape: Value) -> Value:
    count = shape.type.elements
    rank = b.output_rank(maximum(count, x.rank))
    dims = dims_from(b, b.pad(b.vector(shape), [rank - count], [0], 1), rank)
    return b.broadcast(x, b.broadcast_shape(x.shape, dims))


@operator("Tile")
def tile(b: NodeBuilder, x: Value, repeats: Value) -> Value:
    return recipes.tile(b, x, b.sizes(repeats, x.rank))


@operator("Concat")
def concat(b: NodeBuilder, *parts: Value, axis: int) -> Value:
    axis = b.axis(axis, parts[0].rank)
    return b.concat([part for part in parts if part.type.elements != 0 or part.shape[axis] != 0] or parts, axis)


@operator("Split")
def split(
    b: NodeBuilder, x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Value, ...]:
    axis, count = b.axis(axis, x.rank), b.output_count
    if split is not None and b.vector(split).shape[0] != 0:
        return tuple(split_by(b, x, axis, dims_from(b, split, count)))
    length = x.shape[axis]
    if num_outputs is None:
        return tuple(split_by(b, x, axis, [length // count] * count))
    if num_outputs != count:
        b.refuse(f"num_outputs is {num_outputs}, but it has {count} outputs")
    chunk = ceil_div(length, count)
    ends = [b.facts.simplify(minimum(chunk * n, length)) for n in range(count)] + [length]
    return tuple(split_by(b, x, axis, [end - start for start, end in itertools.pairwise(ends)]))


def split_by(b: NodeBuilder, x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    starts = list(itertools.accumulate(lengths, initial=size(0)))
    b.require(eq(starts[-1], x.shape[axis]), "cannot split a dim of ", x.shape[axis], " into ", *spell(lengths))
    return [b.slice(x, axis, start, length) for start, length in zip(starts, lengths)]


@operator("Slice")
def slice_(
    b: NodeBuilder, x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    def spread(entries: Ints | None, default: int) -> list[Size]:
        if entries is None:
            return [size(default)] * x.rank
        return b.sizes(by_axis(b, b.vector(entries), axes, [default] * x.rank), x.rank)

    for axis, (start, end, step) in enumerate(zip(spread(starts, 0), spread(ends, _TO_THE_END), spread(steps, 1))):
        # As in ONNX Runtime, the largest int64 or int32 means "to the end", whichever way the step goes.
        endless = (end >= _TO_THE_END) | eq(end, _INT32_END)
        if _is_datum(end):
            end = select(endless & (step < 0), -x.shape[axis] - 1, end)
        # Unlike Python's, a backward slice that starts before the first entry takes that entry.
        start = select((step < 0) & (start < -x.shape[axis]), 0, start) if start != -1 else start
        x = recipes.slice_axis(b, x, axis, start, None if endless.proved else end, step)
    return x


@operator("Pad")
def pad(
    b: NodeBuilder,
    x: Value,
    pads: Ints,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    mode = b.choice("mode", mode, {name: name for name in ("constant", "reflect", "edge", "wrap")})
    count = size(x.rank) if axes is None else axes.type.elements
    amounts = b.conform(b.vector(pads), [2 * count], "the pads of Pad")
    low, high = (b.sizes(by_axis(b, b.slice(amounts, 0, n * count, count), axes, [0] * x.rank), x.rank) for n in (0, 1))
    fill = b.only(value) if isinstance(value, Value) else value or 0
    if mode != "constant":  # Cropping comes first, so what is cropped is not copied.
        x = b.pad(x, [minimum(amount, 0) for amount in low], [minimum(amount, 0) for amount in high])
        low, high = ([b.facts.simplify(maximum(amount, 0)) for amount in side] for side in (low, high))
    return recipes.pad(b, x, low, high, mode, fill)


@operator("Trilu")
def triangle(b: NodeBuilder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return recipes.triangle(b, x, 0 if k is None else b.size(k), upper=bool(upper))


@operator("DepthToSpace")
def depth_to_space(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), k = x.shape, blocksize
    depth = c // (k * k)
    forms = {"DCR": ([n, k, k, depth, h, w], [0, 3, 4, 1, 5, 2]), "CRD": ([n, depth, k, k, h, w], [0, 1, 4, 2, 5, 3])}
    blocks, order = b.choice("mode", mode, forms)
    return b.reshape(b.transpose(b.reshape(x, blocks), order), [n, depth, h * k, w * k])


@operator("SpaceToDepth")
def space_to_depth(b: NodeBuilder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (n, c, h, w), k = x.shape, blocksize
    order = b.choice("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    blocks = b.reshape(x, [n, c, h // k, k, w // k, k])
    return b.reshape(b.transpose(blocks, order), [n, c * k * k, h // k, w // k])
