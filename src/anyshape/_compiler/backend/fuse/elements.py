"""Builds the loop nest of a group, by following each element back through the graph to stored values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile

import numpy as np

from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.expressions import (
    Apply,
    Choice,
    Expression,
    Let,
    Literal,
    Load,
    Loop,
    Nest,
    OfSizes,
    PackedLoad,
    Produced,
    Reduction,
    Store,
    merged_loops,
    walk,
)
from anyshape._compiler.backend.fuse.grouping import reduced_index
from anyshape._compiler.backend.indexing import VIEWS, Index, counter, counters, counters_in, flat, slope, source_index
from anyshape._compiler.backend.layout.ops import Dense, Unpack
from anyshape._compiler.ir.graph import DType, Node, Shape, Value, ops
from anyshape._compiler.ir.sizes import Cond, Expr, Size, Symbol, all_of, size

_LARGEST_PROGRESSION = 1 << 31  # far from any overflow
_SINGLE = Loop(Symbol(str(counter("single", size(2))), 0, None, size(0)), size(1))
"""The columns of a nest that has none."""


class Elements:
    """`stored` gives a value's buffer, or None if it is computed here. `produced` comes from a library kernel."""

    def __init__(
        self, stored: Callable[[Value], Buffer | None], keys: Mapping[Node, Symbol], produced: Value | None = None
    ) -> None:
        self._stored, self._keys, self._produced = stored, keys, produced
        self._built: dict[tuple[Value, Index], Expression] = {}
        self._lookups = 0

    def at(self, value: Value, index: Index) -> Expression:
        if (value, index) not in self._built:
            self._built[value, index] = self._build(value, index)
        return self._built[value, index]

    def scatter(self, node: Node, target: Buffer) -> Nest:
        """Threads can share a loop whose counter decides some index into the target, since they then never meet."""
        op, (x, updates, *indices) = node.op, node.inputs
        assert isinstance(op, ops.Scatter)
        index = counters("i", updates.shape)
        separating: set[Symbol] = set()

        def store(at: Index) -> Expression:
            separating.update(*(counters_in([entry]) for entry in at if _is_one_to_one(entry)))
            return Store(x.dtype, (self.at(updates, index),), target, flat(at, x.shape), op.combiner)

        body = self._looked_up(x.shape, op.axis, indices, index, store)
        *outer, columns = loops = merged_loops(index, updates.shape, _uses(body)) or (_SINGLE,)
        ordered = tuple(loop for loop in loops if not separating.issuperset([loop.counter, *loop.absorbed]))
        rows = tuple(takewhile(lambda loop: loop not in ordered, outer))
        return Nest(body, (), rows, tuple(outer[len(rows) :]), columns, serial=True, ordered=ordered)

    def _build(self, value: Value, index: Index) -> Expression:
        dtype, inputs = value.dtype, value.inputs
        if value is self._produced:
            return Produced(dtype, ())
        if 0 in value.shape:  # never evaluated
            return Literal(dtype, (), 0)
        if value.constant is not None and (value.constant.size == 1 or not any(value.constant.strides)):
            return Literal(dtype, (), value.constant.flat[0].item())
        if (entry := _in_progression(value, index)) is not None:
            return OfSizes(dtype, (), entry)
        if buffer := self._stored(value):
            return Load(dtype, (), buffer, flat(index, value.shape))
        match op := value.op:
            case ops.Map(function):
                return Apply(dtype, tuple(self.at(x, index) for x in inputs), function)
            case ops.Cast(_, bitwise):
                return Apply(dtype, (self.at(inputs[0], index),), "bitcast" if bitwise else "cast")
            case Dense():
                return self.at(inputs[0], index)
            case ops.Scalar(expr):
                return OfSizes(dtype, (), expr)
            case ops.Iota():
                return OfSizes(dtype, (), index[0])
            case ops.Random():
                assert value.node is not None
                operands = size(self._keys[value.node]), flat(index, value.shape)
                return Apply(dtype, tuple(OfSizes(DType.i64, (), x) for x in operands), "random")
            case Unpack():
                data = self._stored(inputs[0])
                assert data is not None
                return PackedLoad(dtype, (), data, op, index)
            case ops.Gather(axis):
                return self._looked_up(inputs[0].shape, axis, inputs[1:], index, lambda at: self.at(inputs[0], at))
            case ops.Concat(axis):
                return self._concatenation(inputs, axis, index)
            case ops.Pad(low):
                x, fill = inputs
                inner = tuple(entry - amount for entry, amount in zip(index, low, strict=True))
                padded = [axis for axis in range(x.rank) if x.shape[axis] != value.shape[axis]]
                inside = all_of(cond for a in padded for cond in (inner[a] >= 0, inner[a] < x.shape[a]))
                return _choice(inside, lambda: self.at(x, inner), lambda: self.at(fill, ()))
            case ops.Reduce():
                return self._reduction(op, inputs[0], index)
        assert isinstance(op, VIEWS), f"{value} is neither stored nor computed in a loop"
        return self.at(inputs[0], source_index(value, index))

    def _looked_up(
        self, shape: Shape, axis: int, indices: Sequence[Value], index: Index, use: Callable[[Index], Expression]
    ) -> Expression:
        end, first = axis + indices[0].rank, self._lookups
        self._lookups += len(indices)
        entries = [counter(f"g{first + n}", shape[axis + n]) for n in range(len(indices))]
        found = [self.at(tensor, index[axis:end]) for tensor in indices]
        # An index that is arithmetic on sizes stays so, and the load is then a plain strided one.
        entries = [_as_size(x) if _as_size(x) is not None else entry for x, entry in zip(found, entries, strict=True)]  # type: ignore[misc]
        body = use((*index[:axis], *entries, *index[end:]))
        for entry, x in zip(entries, found, strict=True):
            if _as_size(x) is None and entry.symbol in body.counters:
                body = Let(body.dtype, (x, body), entry.symbol)
        return body

    def _concatenation(self, pieces: Sequence[Value], axis: int, index: Index) -> Expression:
        first, *rest = pieces
        if not rest:
            return self.at(first, index)
        later = ops.with_dim(index, axis, index[axis] - first.shape[axis])
        return _choice(later[axis] < 0, lambda: self.at(first, index), lambda: self._concatenation(rest, axis, later))

    def _reduction(self, op: ops.Reduce, x: Value, index: Index) -> Expression:
        if 0 in x.shape:
            return Literal(x.dtype, (), ops.identity(op.combiner, x.dtype))
        inner = reduced_index(index, op, x.shape)
        body = self.at(x, inner)
        uses = _uses(body, into_reductions=False)
        loops = merged_loops([inner[axis] for axis in op.axes], [x.shape[axis] for axis in op.axes], uses)
        return Reduction(x.dtype, (body,), op.combiner, loops) if loops else body


def _in_progression(value: Value, index: Index) -> Size | None:
    """The entry of a constant such as `arange(64)`. As arithmetic, it makes a lookup by that constant a plain load."""
    array = value.constant
    if array is None or value.dtype != DType.i64 or array.size not in array.shape:
        return None
    entries = array.ravel()
    first, step = int(entries[0]), int(entries[1]) - int(entries[0])
    if first + step * (array.size - 1) != int(entries[-1]) or abs(first) + abs(step) >= _LARGEST_PROGRESSION:
        return None
    return first + step * index[array.shape.index(array.size)] if np.all(np.diff(entries) == step) else None


def _is_one_to_one(entry: Size) -> bool:
    """Whether an index follows a single counter, and differs wherever that does."""
    steps = [slope(entry, size(symbol)) for symbol in counters_in([entry])]
    return len(steps) == 1 and steps[0] is not None and steps[0].constant not in (None, 0)


def _as_size(x: Expression) -> Size | None:
    if isinstance(x, Literal):
        return size(int(x.value))
    return x.expr if isinstance(x, OfSizes) and isinstance(x.expr, Size) else None


def _choice(cond: Cond, then: Callable[[], Expression], otherwise: Callable[[], Expression]) -> Expression:
    if cond.proved or cond.refuted:
        return then() if cond.proved else otherwise()
    first = then()
    return Choice(first.dtype, (first, otherwise()), cond)


def _uses(body: Expression, *, into_reductions: bool = True) -> list[Expr]:
    return list(dict.fromkeys(expr for part in walk(body, into_reductions=into_reductions) for expr in part.sizes))


def plain_nest(body: Expression, shape: Shape) -> Nest:
    """Over `shape`. Rows end where the first reduction can be computed, so that none is computed twice."""
    *outer, columns = merged_loops(counters("i", shape), shape, _uses(body)) or (_SINGLE,)
    hoisted = [x for x in walk(body) if isinstance(x, Reduction) and columns.counter not in x.counters]
    depths = [max((n + 1 for n, loop in enumerate(outer) if loop.counter in x.counters), default=0) for x in hoisted]
    rows = min(depths, default=len(outer))
    return Nest(body, (), tuple(outer[:rows]), tuple(outer[rows:]), columns)


def block_nest(body: Expression, shape: Shape, batch_axes: int) -> Nest:
    """Over the blocks of a library kernel, whose columns are the last axis."""
    index, uses = counters("i", shape), _uses(body)
    sides = slice(batch_axes), slice(batch_axes, -1), slice(-1, None)
    batch, rows, columns = (merged_loops(index[side], shape[side], uses) for side in sides)
    return Nest(body, batch, rows, (), columns[0] if columns else _SINGLE)
