"""Loop. It becomes a `For` if its iterations can be counted and its shapes stay the same, and otherwise a `While`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.frontends.onnx.nodes import Item, Joined, NodeBuilder, Subgraph, Tail, operator
from anyshape._compiler.frontends.onnx.operators.control import tensors
from anyshape._compiler.ir.graph import DType, Shape, Value
from anyshape._compiler.ir.graph.contents import from_entries
from anyshape._compiler.ir.sizes import TRUE, Cond, Size, all_of, eq, maximum, select

_MOST_UNROLLED = 1024


class _Irregular(Exception):
    """The loop may stop early, or its shapes may change between iterations."""


@dataclass(frozen=True)
class _Body:
    """Hides the sequences that a loop only adds to. What an iteration adds is a scan output, before the others."""

    b: NodeBuilder
    graph: Subgraph
    collects: Sequence[bool]  # for each carried item

    def __call__(self, index: Value, state: Sequence[Item]) -> tuple[Value, list[Item], list[Value]]:
        """Whether to go on, the next state, and the scan outputs."""
        b, remaining = self.b, iter(state)
        arguments = [Tail() if collects else next(remaining) for collects in self.collects]
        again, *results = self.graph(index, b.constant(True), *arguments)
        pairs = list(zip(results, self.collects))
        added = [item.added if isinstance(item, Tail) else None for item, collects in pairs if collects]
        return (
            b.only(again),
            [item for item, collects in pairs if not collects],
            tensors(b, added + results[len(pairs) :]),
        )


@operator("Loop")
def loop(
    b: NodeBuilder, limit: Value | None = None, flag: Value | None = None, *carried: Item, body: Subgraph
) -> tuple[Item, ...]:
    starts = TRUE if flag is None else b.truth(flag)
    count = None if limit is None else b.facts.simplify(select(starts, maximum(b.size(limit), 0), 0))
    iterations = None if count is None else count.constant
    if iterations and iterations <= _MOST_UNROLLED and not all(isinstance(item, Value) for item in carried):
        return _unrolled(_Body(b, body, [False] * len(carried)), iterations, carried)

    collects = [item == [] for item in carried]
    iteration, state = _Body(b, body, collects), tensors(b, [item for item in carried if item != []])
    finals, gathered = _counted(iteration, count, state) or _open(
        iteration, starts if count is None else count > 0, count, state
    )
    results: list[Item] = [gathered.pop(0) if collected else finals.pop(0) for collected in collects]
    return *results, *(joined.data for joined in gathered)


def _unrolled(iteration: _Body, count: int, state: Sequence[Item]) -> tuple[Item, ...]:
    b, rows = iteration.b, []
    for index in range(count):
        again, state, parts = iteration(b.constant(index, DType.i64), state)
        b.require(b.truth(again), "a Loop over sequences cannot stop early")
        rows.append([b.unsqueeze(x, 0) for x in parts])
    return *state, *(b.concat(column, 0) for column in zip(*rows, strict=True))


def _counted(iteration: _Body, count: Size | None, first: list[Value]) -> tuple[list[Value], list[Joined]] | None:
    b = iteration.b

    def step(index: Size, state: Sequence[Value]) -> list[Value]:
        again, items, parts = iteration(b.scalar(index, DType.i64), state)
        following, local = tensors(b, items), index.symbols | b.finish([]).bound_symbols
        same = (
            old.rank == new.rank and b.facts.prove(all_of(map(eq, old.shape, new.shape)))
            for old, new in zip(state, following, strict=True)
        )
        if b.contents(again) != [TRUE] or not all(same) or any(x.type.symbols & local for x in parts):
            raise _Irregular
        return following + parts

    if count is not None:
        with contextlib.suppress(_Irregular):
            results = list(b.for_loop(count, first, step))
            return results[: len(first)], [
                Joined(x, b.map("add", b.iota(count), 1), None) for x in results[len(first) :]
            ]
    return None


@dataclass(frozen=True)
class _Pile:
    """A scan output while a `While` gathers it: its entries so far, where each part ends, and the parts' other dims.

    `dims` has those of them that are the same in every iteration, and None for the others.
    """

    dtype: DType
    axis: int | None
    dims: Sequence[Size | None]

    def start(self, b: NodeBuilder) -> list[Value]:
        dims = from_entries(b, [0 if dim is None else dim for dim in self.dims], DType.i64)
        return [b.full([0], 0, self.dtype), b.constant([0], DType.i64), dims]

    def add(self, b: NodeBuilder, state: Sequence[Value], x: Value) -> list[Value]:
        (entries, ends, dims), x = state, _leading(b, x, self.axis)
        unchanged = all_of(map(eq, b.sizes(dims, x.rank - 1), x.shape[1:]))
        b.require(eq(ends.shape[0], 1) | unchanged, "what a Loop gathers changes its shape between iterations")
        end = b.map("add", b.slice(ends, 0, ends.shape[0] - 1, 1), x.shape[0])
        flat = b.reshape(x, [x.type.elements])
        return [b.concat([entries, flat], 0), b.concat([ends, end], 0), from_entries(b, x.shape[1:], DType.i64)]

    def finish(self, b: NodeBuilder, state: Sequence[Value]) -> Joined:
        entries, ends, dims = state
        b.require(ends.shape[0] >= 1, "a Loop lost count of its iterations")
        iterations = ends.shape[0] - 1
        total = iterations if self.axis is None else maximum(b.size(b.slice(ends, 0, iterations, 1)), 0)
        read = b.sizes(dims, len(self.dims))
        shape = [total, *(maximum(last, 0) if dim is None else dim for dim, last in zip(self.dims, read, strict=True))]
        return Joined(b.reshape(entries, shape), b.slice(ends, 0, 1, iterations), self.axis)


def _leading(b: NodeBuilder, x: Value, axis: int | None) -> Value:
    return b.unsqueeze(x, 0) if axis is None else b.move_axis(x, axis, 0)


def _open(iteration: _Body, starts: Cond, count: Size | None, first: list[Value]) -> tuple[list[Value], list[Joined]]:
    b, kept, piles = iteration.b, len(first), _plan_piles(iteration, first)

    def each_pile(state: Sequence[Value]) -> list[tuple[_Pile, Sequence[Value]]]:
        return [(pile, state[kept + 3 * n : kept + 3 * n + 3]) for n, pile in enumerate(piles)]

    def step(carried: Sequence[Value]) -> list[Value]:
        index, *state = carried
        again, items, parts = iteration(index, state[:kept])
        grown = [x for (pile, own), part in zip(each_pile(state), parts) for x in pile.add(b, own, part)]
        following = b.map("add", index, 1)
        again = again if count is None else b.map("and", again, b.map("lt", following, count))
        return [again, following, *tensors(b, items), *grown]

    start = [b.constant(0, DType.i64), *first, *(x for pile in piles for x in pile.start(b))]
    _, *final = b.while_loop(b.scalar(starts, DType.bool), start, step)
    return final[:kept], [pile.finish(b, own) for pile, own in each_pile(final)]


def _plan_piles(iteration: _Body, first: list[Value]) -> list[_Pile]:
    """Builds the loop once without them, to learn their types. The items of a sequence may vary along one axis."""
    b, sequences = iteration.b, sum(iteration.collects)
    parts: list[Value] = []
    if b.output_count <= len(first):
        return []

    def step(state: Sequence[Value]) -> list[Value]:
        again, items, parts[:] = iteration(state[0], state[1:])
        return [again, state[0], *tensors(b, items)]

    with b.region():
        b.while_loop(b.constant(True), [b.constant(0, DType.i64), *first], step)
        local = {symbol for node in b.finish([]).walk() for symbol in node.op.binds}

    def plan(n: int, shape: Shape) -> _Pile:
        dims = [None if dim.symbols & local else dim for dim in shape]
        axis = next((axis for axis, dim in enumerate(dims) if dim is None and n < sequences), None)
        return _Pile(parts[n].dtype, axis, [dim for other, dim in enumerate(dims) if other != axis])

    return [plan(n, x.shape) for n, x in enumerate(parts)]
