"""Makes a probe: a program in which each call says which precision each layer runs in."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from anyshape._compiler.ir.graph import (
    DType,
    Input,
    Node,
    Op,
    Program,
    Quantization,
    Rewriter,
    TensorType,
    Value,
    as_shape,
    ops,
    prune,
    rule,
)
from anyshape._compiler.ir.sizes import Size, eq
from anyshape._compiler.passes.quantize.layers import LAYER_OPS, emit_quantized


@dataclasses.dataclass(frozen=True)
class Switch:
    """At position 0 the nodes run in float32, and at position `n` in the `n`th of the `quantizations`."""

    nodes: Sequence[Node]
    quantizations: Sequence[Quantization]


def with_switches(program: Program, switches: Sequence[Switch], watched: Sequence[Node]) -> Program:
    """The program with two more inputs after its own, which `parameters` does not list.

    The first has the position of each switch. To the second, a call writes the share of each `watched` node's input
    that is not zero. Those nodes have a switch, are in no region, and come in order.
    """
    graph, count = program.graph, len(program.inputs)
    place_of = {node: place for place, switch in enumerate(switches) for node in switch.nodes}
    densities: list[Value] = []

    @rule(*LAYER_OPS)
    def switched(b: Rewriter, op: Op, x: Value, *others: Value) -> Value | None:
        if (place := place_of.get(b.node)) is None:
            return None
        position, arms = b.item(b.slice(positions, 0, place, 1)), switches[place].quantizations
        assert isinstance(position, Size)
        if isinstance(op, ops.Conv):
            # Layout cancels a convolution's transposes against its neighbours', but cannot move them out of a branch.
            op, x = dataclasses.replace(op, channels_last=True), b.move_axis(x, 1, -1)
        if b.node in watched:
            densities.append(b.reshape(b.mean(b.cast(b.map("ne", x, 0), DType.f32), range(x.rank)), [1]))
        result = _branches(b, op, (x, *others), position, arms)
        return b.move_axis(result, -1, 1) if isinstance(op, ops.Conv) else result

    b = Rewriter(graph, [switched])
    inputs = [b.parameter(value.type) for value in graph.parameters[:count]]
    positions = b.parameter(TensorType(DType.i64, as_shape([len(switches)])))
    b.parameter(TensorType(DType.f32, as_shape([len(watched)])))
    outputs = b.copy(graph, [*inputs, *(b.parameter(value.type) for value in graph.parameters[count:])])
    written = [b.concat(densities, 0)] if densities else []
    return dataclasses.replace(
        program,
        graph=prune(b.finish([*outputs, *written])),
        inputs=(*program.inputs, Input("positions"), Input("densities")),
        updates=(*(index + 2 * (index >= count) for index in program.updates), *[count + 1] * len(written)),
    )


def _branches(b: Rewriter, op: Op, inputs: Sequence[Value], position: Size, arms: Sequence[Quantization]) -> Value:
    if not arms:
        return b.emit(op, *inputs)
    (result,) = b.conditional(
        eq(position, len(arms)),
        lambda: [emit_quantized(b, op, inputs, arms[-1])],
        lambda: [_branches(b, op, inputs, position, arms[:-1])],
    )
    return result
