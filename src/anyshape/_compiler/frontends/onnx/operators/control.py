"""If and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape._compiler.frontends.onnx.nodes import Item, NodeBuilder, Subgraph, operator
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value


@operator("If")
def branch(b: NodeBuilder, flag: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    cond = b.truth(flag)
    if not cond.symbols:
        return tuple(then_branch() if cond.proved else else_branch())
    hints = [b.rank_hint(n) for n in range(b.output_count)]
    seen: list[list[int]] = []

    def build(run: Subgraph) -> list[Value]:
        results = tensors(b, run())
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


def tensors(b: NodeBuilder, items: Sequence[Item]) -> list[Value]:
    if not all(isinstance(item, Value) for item in items):
        b.refuse("sequences and optionals are supported only where control flow is decided at compile time")
    return list(items)  # type: ignore[arg-type]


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
        results = _for_each(b, inputs[:kept], scanned, lambda arguments: tensors(b, body(*arguments)))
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
