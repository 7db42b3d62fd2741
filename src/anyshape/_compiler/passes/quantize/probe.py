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
    rewrite,
    rule,
)
from anyshape._compiler.ir.sizes import Size, eq
from anyshape._compiler.passes.quantize.layers import LAYER_OPS, emit_quantized


@dataclasses.dataclass(frozen=True)
class Switch:
    """At position 0 the nodes run in float32, and at position `n` in the `n`th of the `quantizations`."""

    nodes: Sequence[Node]
    quantizations: Sequence[Quantization]


def with_switches(program: Program, switches: Sequence[Switch]) -> Program:
    """The program with one more input, after its own: the position of each switch. `parameters` does not list it."""
    graph, count = program.graph, len(program.inputs)
    positions = Value(TensorType(DType.i64, as_shape([len(switches)])))
    place_of = {node: place for place, switch in enumerate(switches) for node in switch.nodes}

    @rule(*LAYER_OPS)
    def switched(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        if (place := place_of.get(b.node)) is None:
            return None
        position = b.item(b.slice(b.copies[positions], 0, place, 1))
        assert isinstance(position, Size)
        arms = switches[place].quantizations
        if not isinstance(op, ops.Conv):
            return _branches(b, op, inputs, position, arms)
        # Layout cancels a convolution's transposes against its neighbours', but cannot move them out of a branch.
        op, inputs = dataclasses.replace(op, channels_last=True), (b.move_axis(inputs[0], 1, -1), inputs[1])
        return b.move_axis(_branches(b, op, inputs, position, arms), -1, 1)

    graph = dataclasses.replace(graph, parameters=(*graph.parameters[:count], positions, *graph.parameters[count:]))
    return dataclasses.replace(
        program,
        graph=rewrite(graph, [switched], once=True),
        inputs=(*program.inputs, Input("positions")),
        updates=tuple(index + (index >= count) for index in program.updates),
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
