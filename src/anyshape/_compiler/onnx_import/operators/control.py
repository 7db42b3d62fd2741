"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from anyshape._compiler import recipes
from anyshape._compiler.graph import DType, TensorType, Value
from anyshape._compiler.graph.contents import from_entries
from anyshape._compiler.onnx_import.nodes import Item, NodeBuilder, Subgraph, operator
from anyshape._compiler.sizes import TRUE, Cond, Size, all_of, eq, maximum, select

_MOST_UNROLLED = 1024


@operator("If")
def branch(b: NodeBuilder, flag: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    cond = b.truth(flag)
    if not cond.symbols:
        return tuple(then_branch() if cond.proved else else_branch())
    hints = [b.rank_hint(n) for n in range(b.output_count)]
    seen: list[list[int]] = []

    def build(run: Subgraph) -> list[Value]:
        results = _tensors(b, run())
        seen.append([x.rank for x in results])
        if seen[0] != seen[-1]:
            raise _RanksDiffer
        return results

    try:
        return b.conditional(cond, lambda: build(then_branch), lambda: build(else_branch))
    except _RanksDiffer:
        # Exporters write this for `x.squeeze(dim)`. What follows can only have been traced for one of the ranks.
        take_then = seen[1] != hints
        b.require(cond if take_then else ~cond, "the branches of an If differ in rank, and the other one was compiled")
        return tuple(then_branch() if take_then else else_branch())


class _RanksDiffer(Exception):
    pass


def _tensors(b: NodeBuilder, items: Sequence[Item]) -> list[Value]:
    if not all(isinstance(item, Value) for item in items):
        b.refuse("sequences and optionals are supported only where control flow is decided at compile time")
    return list(items)  # type: ignore[arg-type]


@operator("Loop")
def loop(
    b: NodeBuilder, limit: Value | None = None, flag: Value | None = None, *carried: Item, body: Subgraph
) -> tuple[Item, ...]:
    starts = TRUE if flag is None else b.truth(flag)
    count = None if limit is None else b.facts.simplify(select(starts, maximum(b.size(limit), 0), 0))

    def turn(index: Value, state: Sequence[Item]) -> tuple[Value, list[Item]]:
        again, *results = body(index, b.constant(True), *state)
        return b.constant(True) if flag is None else b.only(again), results

    if count is None and flag is None:
        b.refuse("it has neither a trip count nor a condition")
    if count is not None and count.constant is not None and not all(isinstance(x, Value) for x in carried):
        return _unrolled(b, count.constant, carried, turn)
    tensors = _tensors(b, carried)
    if count is not None:
        try:
            return b.for_loop(count, tensors, functools.partial(_regular_turn, b, turn))
        except _Irregular:
            pass
    return _open_loop(b, starts if count is None else count > 0, count, tensors, turn)


_Turn = Callable[[Value, Sequence[Item]], tuple[Value, list[Item]]]


class _Irregular(Exception):
    """The loop may stop early, or its shapes may change from turn to turn."""


def _unrolled(b: NodeBuilder, count: int, carried: Sequence[Item], turn: _Turn) -> tuple[Item, ...]:
    if not 0 < count <= _MOST_UNROLLED:
        b.refuse(f"a loop over sequences must have from 1 to {_MOST_UNROLLED} turns")
    rows = []
    for index in range(count):
        again, results = turn(b.constant(index, DType.i64), carried)
        b.require(b.truth(again), "a Loop over sequences cannot stop early")
        carried = results[: len(carried)]
        rows.append([b.unsqueeze(x, 0) for x in _tensors(b, results[len(carried) :])])
    return *carried, *(b.concat(column, 0) for column in zip(*rows, strict=True))


def _regular_turn(b: NodeBuilder, turn: _Turn, index: Size, carried: Sequence[Value]) -> list[Value]:
    again, items = turn(b.scalar(index, DType.i64), carried)
    results, local = _tensors(b, items), index.symbols | b.finish([]).bound_symbols
    same = (
        old.rank == new.rank and b.facts.prove(all_of(map(eq, old.shape, new.shape)))
        for old, new in zip(carried, results)
    )
    if b.contents(again) != [TRUE] or not all(same) or any(x.type.symbols & local for x in results[len(carried) :]):
        raise _Irregular
    return results


def _open_loop(
    b: NodeBuilder, starts: Cond, count: Size | None, carried: list[Value], turn: _Turn
) -> tuple[Value, ...]:
    """Each stacked result is carried as a growing flat tensor, with the shape of one turn's part."""
    stacked = _stacked_types(b, carried, turn)
    piles = [b.full([0], 0, x.dtype) for x in stacked]
    shapes = [from_entries(b, [dim.constant or 0 for dim in x.shape], DType.i64) for x in stacked]
    kept, grown = len(carried), len(stacked)

    def step(state: Sequence[Value]) -> list[Value]:
        index, *rest = state
        again, items = turn(index, rest[:kept])
        results, following = _tensors(b, items), b.map("add", index, 1)
        parts = results[kept:]
        new_piles = [b.concat([pile, b.reshape(x, [x.type.elements])], 0) for pile, x in zip(rest[kept:], parts)]
        new_shapes = [from_entries(b, x.shape, DType.i64) for x in parts]
        for old, x in zip(rest[kept + grown :], parts, strict=True):
            unchanged = all_of(map(eq, b.sizes(old, x.rank), x.shape))
            b.require(eq(b.size(index), 0) | unchanged, "a scan output of a Loop changes its shape between turns")
        again = again if count is None else b.map("and", again, b.map("lt", following, count))
        return [again, following, *results[:kept], *new_piles, *new_shapes]

    first = [b.constant(0, DType.i64), *carried, *piles, *shapes]
    turns, *final = b.while_loop(b.scalar(starts, DType.bool), first, step)
    results = final[:kept]
    for type, pile, shape in zip(stacked, final[kept:], final[kept + grown :]):
        dims = [b.size(turns), *b.sizes(shape, len(type.shape))]
        dims[1:] = [read if known.symbols else known for known, read in zip(type.shape, dims[1:], strict=True)]
        b.require(all_of(dim >= 0 for dim in dims), "a Loop ran too many turns")
        results.append(b.reshape(pile, dims))
    return tuple(results)


def _stacked_types(b: NodeBuilder, carried: list[Value], turn: _Turn) -> list[TensorType]:
    """The types of one turn's scan outputs. Only their constant dims mean anything outside the loop."""
    types: list[TensorType] = []
    if b.output_count <= len(carried):
        return types

    def step(state: Sequence[Value]) -> list[Value]:
        again, items = turn(state[0], state[1:])
        results = _tensors(b, items)
        types[:] = [x.type for x in results[len(carried) :]]
        return [again, state[0], *results[: len(carried)]]

    with b.region():
        b.while_loop(b.constant(True), [b.constant(0, DType.i64), *carried], step)
    return types


@operator("Scan")
def scan(
    b: NodeBuilder,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    def run(inputs: Sequence[Value]) -> list[Value]:
        kept = len(inputs) - num_scan_inputs
        scanned = [b.move_axis(x, b.axis(_entry(scan_input_axes, n), x.rank), 0) for n, x in enumerate(inputs[kept:])]
        scanned = [_turned(b, x, scan_input_directions or directions, n) for n, x in enumerate(scanned)]
        results = _for_each(b, inputs[:kept], scanned, lambda arguments: _tensors(b, body(*arguments)))
        stacked = [_turned(b, x, scan_output_directions, n) for n, x in enumerate(results[kept:])]
        stacked = [b.move_axis(x, 0, b.axis(_entry(scan_output_axes, n), x.rank)) for n, x in enumerate(stacked)]
        return [*results[:kept], *stacked]

    if b.opset > 8:
        return tuple(run(inputs))
    if inputs[0] is not None:
        b.refuse("sequence_lens is not supported")
    return _for_each(b, [], inputs[1:], run)  # Opset 8 has a batch axis.


def _entry(entries: Sequence[int], n: int) -> int:
    return entries[n] if entries else 0


def _turned(b: NodeBuilder, x: Value, directions: Sequence[int], n: int) -> Value:
    return recipes.flip(b, x, [0]) if _entry(directions, n) else x


def _for_each(
    b: NodeBuilder, carried: Sequence[Value], scanned: Sequence[Value], run: Callable[[list[Value]], list[Value]]
) -> tuple[Value, ...]:
    count = scanned[0].shape[0]
    rows = [b.conform(x, [count, *x.shape[1:]], "an input of Scan") for x in scanned]
    return b.for_loop(
        count, carried, lambda n, state: run([*state, *(b.squeeze(b.slice(x, 0, n, 1), 0) for x in rows)])
    )
