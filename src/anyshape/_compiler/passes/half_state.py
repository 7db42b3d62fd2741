"""`state_dtype="float16"`: keeps growing state as halves.

    both = cat([past, new])             both = cat([past, to_halves(new)])
    attention(q, both, ...)      =>     attention(q, both, ...)
    f(both), g(new)                     f(from_halves(both)), g(from_halves(to_halves(new)))

New entries are rounded where they are computed, for all of their readers. So this call sees what later calls will, and
results do not depend on how a sequence is cut into calls.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Graph,
    If,
    Node,
    Op,
    Program,
    Rewriter,
    TensorType,
    Value,
    ops,
    prune,
)
from anyshape._compiler.ir.graph.dependence import affected
from anyshape._compiler.ir.graph.halves import HALF_BITS, from_halves, to_halves
from anyshape._compiler.ir.sizes import Cond
from anyshape._errors import CompileError

_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Gather)
_OVERFLOW = 65520.0  # the least magnitude that rounds to infinity


@dataclasses.dataclass(frozen=True)
class _Route:
    """How a state gets its update: its old contents and new `entries` are only moved, by the values `on_the_way`."""

    on_the_way: set[Value]
    entries: set[Value]


def store_state_as_halves(program: Program) -> Program:
    """For each growing float32 state that allows it. The note "half_states" names those."""
    graph = program.graph
    updates = dict(zip(program.updates, graph.outputs[len(program.results) :], strict=True))
    states = dict(enumerate(program.states, len(program.inputs)))
    fixed = [updates[index] for index, state in states.items() if state.growing is None and index in updates]
    copied_to_fixed = {source for update in fixed for source in _sources(update)}
    routes, obstacles = {}, []
    for index, state in states.items():
        old = graph.parameters[index]
        if state.growing is None or old.dtype != DType.f32:
            continue
        route = _route(old, updates.get(index, old))
        # A recurrence would meet rounded numbers between calls, but not within one.
        recurring = route.entries.intersection(affected(graph.nodes, [old], lambda node: False))
        if any(isinstance(entry.op, ops.HostCall) for entry in recurring):
            obstacles.append(f"the delegate reads the entries of '{state.name}' before they are stored")
        elif recurring:
            obstacles.append(f"the entries of '{state.name}' are computed from its earlier ones")
        elif not copied_to_fixed.isdisjoint(route.entries):
            obstacles.append(f"the entries of '{state.name}' are also kept in a state of fixed shape")
        else:
            routes[index] = route
    if obstacles and not routes:
        raise CompileError(f"state_dtype: {obstacles[0]}, so rounding them would make results depend on the calls")
    if not routes:
        raise CompileError(
            "state_dtype: this model has no float32 state that grows; keep its cache with state=, or with --kv-cache"
        )

    names = {entry: states[index].name for index, route in routes.items() for entry in route.entries}
    b = _Narrower(graph, names, {value for route in routes.values() for value in route.on_the_way})
    arguments = [b.half_parameter(x) if n in routes else b.parameter(x.type) for n, x in enumerate(graph.parameters)]
    outputs = b.copy(graph, list(map(b.rounded_if_entry, graph.parameters, arguments)))
    for place, index in enumerate(program.updates, len(program.results)):
        if index in routes:
            outputs[place] = b.halves[outputs[place]]
    notes = program.notes | {"half_states": [states[index].name for index in routes]}
    return dataclasses.replace(program, graph=prune(b.finish(outputs)), notes=notes)


def _moved_count(op: Op | None, inputs: Sequence[Value]) -> int:
    """For an op that only moves elements, how many of its inputs supply them."""
    return len(inputs) if isinstance(op, ops.Concat) else int(isinstance(op, _VIEWS))


def _moved_from(value: Value) -> Sequence[Value]:
    if value.node is not None and isinstance(value.op, If):
        return [arm.outputs[value.node.outputs.index(value)] for arm in value.op.regions]
    return value.inputs[: _moved_count(value.op, value.inputs)]


def _sources(value: Value) -> set[Value]:
    """The value, and all whose elements may have been moved into it."""
    found, pending = {value}, [value]
    while pending:
        fresh = set(_moved_from(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _route(old: Value, update: Value) -> _Route:
    route, pending = _Route({old}, set()), [update]
    while pending:
        value = pending.pop()
        if value in route.on_the_way:
            continue
        if old in _sources(value) or _rearranges_entries(value):
            route.on_the_way.add(value)
            pending += _moved_from(value)
        else:
            route.entries.add(value)
    return route


def _rearranges_entries(value: Value) -> bool:
    """Then others may read the same entries before it. A window of a sequence does that, but not the `k` of a `qkv`."""
    if isinstance(value.op, ops.Slice | ops.Gather):
        return value.inputs[0].shape[value.op.axis].constant is None
    return isinstance(value.op, ops.Reshape | ops.Transpose | ops.Concat | If)


class _Narrower(Rewriter):
    """Every float tensor keeps a copy. `halves` has the same numbers for some, and pruning drops what nothing reads."""

    def __init__(self, graph: Graph, state_of_entry: dict[Value, str], on_the_way: set[Value]) -> None:
        super().__init__(graph)
        self.halves: dict[Value, Value] = {}
        self._state_of_entry, self._on_the_way = state_of_entry, on_the_way

    def half_parameter(self, original: Value) -> Value:
        return self._widened(self.parameter(TensorType(HALF_BITS, original.shape)))

    def rounded_if_entry(self, original: Value, x: Value) -> Value:
        if original not in self._state_of_entry or x in self.halves:
            return x
        magnitude = self.map("abs", x)
        overflows = self.map("and", self.map("le", _OVERFLOW, magnitude), self.map("lt", magnitude, math.inf))
        fits = self.item(self.reduce("min", self.map("not", overflows), range(x.rank)))
        assert isinstance(fits, Cond)
        problem = f"state '{self._state_of_entry[original]}': a new entry is beyond 65504, the most that float16 holds"
        self.require(fits, f"{problem}; compile without state_dtype")
        return self._widened(to_halves(self, x))

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        return list(map(self.rounded_if_entry, node.outputs, super().copy_node(node, inputs)))

    def copy_op(self, op: Op, inputs: Sequence[Value]) -> Sequence[Value]:
        if isinstance(op, If):
            return self._branch(op, [value in self._on_the_way for value in self.node.outputs])
        if isinstance(op, Attention):
            query, key, value, *masks = inputs
            return [self.emit(op, query, self.halves.get(key, key), self.halves.get(value, value), *masks)]
        count = _moved_count(op, inputs)
        if count and all(x in self.halves for x in inputs[:count]):
            return [self._widened(self.emit(op, *(self.halves[x] for x in inputs[:count]), *inputs[count:]))]
        return super().copy_op(op, inputs)

    def _branch(self, op: If, are_halves: list[bool]) -> list[Value]:
        def arm(region: Graph) -> list[Value]:
            return [self.halves[x] if half else x for x, half in zip(self.copy(region, ()), are_halves, strict=True)]

        outputs = self.conditional(op.cond, lambda: arm(op.then), lambda: arm(op.otherwise))
        return [self._widened(x) if half else x for x, half in zip(outputs, are_halves, strict=True)]

    def _widened(self, halves: Value) -> Value:
        floats = from_halves(self, halves)
        self.halves[floats] = halves
        return floats
