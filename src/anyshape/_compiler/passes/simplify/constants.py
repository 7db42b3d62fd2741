"""Work on constants, done at compile time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape._compiler.ir.graph import (
    Evaluator,
    Graph,
    Node,
    Op,
    Rewriter,
    Value,
    constant_of,
    ops,
    optional,
    rewrite,
    rule,
)
from anyshape._compiler.ir.graph.levels import QuantizedWeight
from anyshape._compiler.ir.graph.weights import weight_in
from anyshape._compiler.passes.simplify.matching import VIEWS, beneath

# A result may be as large as its inputs together, or have this many elements.
_MOST_NEW_ELEMENTS = 1 << 16
_MOST_WEIGHT_ELEMENTS = 1 << 26
# A view of anything larger is left for the back end to read through, so that a tied weight stays one array.
_MOST_VIEWED_ELEMENTS = 1 << 12
_NEVER_FOLDED = (ops.Broadcast, ops.HostCall, ops.Quantize)


def _stored_elements(value: Value) -> int | None:
    """How many elements stand behind a view of a constant. None for any other value."""
    source = beneath(value)
    if not isinstance(source.op, ops.Constant | ops.Iota):
        return None
    while value is not source:
        if value.type.symbols or (value.op is not None and value.op.symbols):
            return None
        value = value.inputs[0]
    return source.type.elements.constant


def _largest_result(op: Op, inputs: Sequence[Value], held: int) -> int:
    if isinstance(op, VIEWS):
        return min(held, _MOST_VIEWED_ELEMENTS)
    is_low_rank_weight = isinstance(op, ops.MatMul) and inputs[0].rank == 2 and inputs[0].shape[1] != 1
    return max(held, _MOST_WEIGHT_ELEMENTS if is_low_rank_weight else _MOST_NEW_ELEMENTS)


@rule(Op)
def fold_constants(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
    held = 0
    for value in inputs:
        if (count := _stored_elements(value)) is None:
            return None
        held += count
    if not inputs or op.symbols or op.binds or op.regions or op.unique or isinstance(op, _NEVER_FOLDED):
        return None
    node = Node(op, inputs, None)
    made = int(node.output.type.elements)
    if made > _largest_result(op, inputs, held):
        return None
    if isinstance(op, ops.Map | ops.Cast) and all(isinstance(x.op, ops.Broadcast) for x in inputs) and made > held:
        return None  # The broadcast moves past it first.
    evaluator = Evaluator()
    evaluator.values.update((value, np.asarray(constant_of(value))) for value in inputs)
    (result,) = evaluator.run_node(node)
    return b.constant(np.asarray(result, order="C"))


@rule(ops.Scalar)
def fold_known_scalar(b: Rewriter, op: ops.Scalar) -> Value | None:
    known = b.facts.simplify(op.expr)  # type: ignore[type-var]
    return None if known.symbols else b.scalar(known, op.infer().dtype)


def share_constants(graph: Graph) -> Graph:
    """Makes large constants of equal contents one array, as after two branches have each folded the same weight."""
    alike: dict[tuple[Any, ...], list[ops.Constant]] = {}
    twins: dict[Op, ops.Constant] = {}
    for op in dict.fromkeys(node.op for node in graph.walk()):
        if isinstance(op, ops.Constant) and (weight := weight_in(op)).size > _MOST_VIEWED_ELEMENTS:
            candidates = alike.setdefault(
                (isinstance(weight, QuantizedWeight), weight.dtype, weight.shape, weight.sample(64).tobytes()), []
            )
            if twin := next((other for other in candidates if weight.has_bits_of(weight_in(other))), None):
                twins[op] = twin
            else:
                candidates.append(op)

    @rule(ops.Constant)
    def use_twin(b: Rewriter, op: ops.Constant) -> Value | None:
        return b.emit(twins[op]) if op in twins else None

    return rewrite(graph, optional(use_twin), once=True) if twins else graph


RULES = (fold_constants, fold_known_scalar)
