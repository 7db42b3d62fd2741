"""Finding the nodes that ignore padded tokens, and the work behind them that can therefore be packed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape._compiler.ir.graph import Attention, Graph, Node, Value, ops
from anyshape._compiler.passes.simplify.rows import rows_of_inputs
from anyshape._compiler.passes.unpad.proofs import Layout, Mask, hides_padding, ignores

Tokens: TypeAlias = tuple[Value, Layout]


@dataclass
class Plan:
    """`ignored` has each input, by node and position, whose padded tokens cannot change the node's result.

    The node None stands for the region's outputs.
    """

    region: Graph
    mask: Mask
    ignored: dict[tuple[Node | None, int], Layout] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._local = set(self.region.nodes)
        self.heads = self.mask.layout(0, 2)
        self.self_attentions = {
            node
            for node in self.region.nodes
            if isinstance(node.op, Attention)
            and node.inputs[0].shape[::2] == (self.mask.batch, self.mask.length)
            and hides_padding(node, self.mask, real_query=True)
        }

    def sources(self, value: Value, layout: Layout) -> Sequence[Layout | None] | None:
        """The layout of each input from which a value's real tokens follow. None if they must be gathered."""
        node = value.node
        if node is None or node not in self._local:
            return None
        if node in self.self_attentions:
            return [layout, layout, layout, None, None][: len(node.inputs)] if layout == self.heads else None
        tokens = rows_of_inputs(node, layout.tokens)
        if tokens is None or isinstance(node.op, Attention):
            return None
        if layout.sequences is None:
            return [rows and Layout(rows, None) for rows in tokens]
        sequences = rows_of_inputs(node, layout.sequences)
        if sequences is None or [rows is None for rows in tokens] != [rows is None for rows in sequences]:
            return None
        return [rows and Layout(rows, other) for rows, other in zip(tokens, sequences, strict=True)]

    def behind(self, *wanted: Tokens) -> Iterator[Tokens]:
        """Everything whose real tokens are needed for those of `wanted`, the nearest first."""
        queue, seen = list(wanted), set(wanted)
        for value, layout in queue:
            yield value, layout
            for x, inner in zip(value.inputs, self.sources(value, layout) or (), strict=False):
                if inner is not None and (x, inner) not in seen:
                    seen.add((x, inner))
                    queue.append((x, inner))

    def wanted(self) -> list[Tokens]:
        return [
            ((self.region.outputs if node is None else node.inputs)[position], layout)
            for (node, position), layout in self.ignored.items()
        ]


def plan_region(region: Graph, mask: Mask, free_outputs: Sequence[int]) -> Plan | None:
    """None unless some attention can be packed, and nothing costly would also have to run padded."""
    plan = Plan(region, mask)
    attended: set[Value] = set()

    def is_worthwhile(value: Value, layout: Layout) -> bool:
        return value in attended and any(x.node in plan.self_attentions for x, _ in plan.behind((value, layout)))

    for node in region.nodes:
        if not attended.isdisjoint(node.inputs):
            for position, layout in _ignored_inputs(node, plan):
                if (node, position) not in plan.ignored and is_worthwhile(node.inputs[position], layout):
                    plan.ignored[node, position] = layout
        if node in plan.self_attentions or not attended.isdisjoint(node.inputs):
            attended.update(node.outputs)
    for position in free_outputs:
        value = region.outputs[position]
        if found := next((layout for layout in mask.layouts(value.shape) if is_worthwhile(value, layout)), None):
            plan.ignored[None, position] = found
    return plan if _keep_what_runs(plan) else None


def _ignored_inputs(node: Node, plan: Plan) -> Iterator[tuple[int, Layout]]:
    mask, inputs = plan.mask, node.inputs
    if isinstance(node.op, Attention):
        yield from [(1, plan.heads), (2, plan.heads)] if hides_padding(node, mask, real_query=False) else ()
        return
    for position, x in enumerate(inputs):
        yield from ((position, layout) for layout in mask.layouts(x.shape) if ignores(node, position, layout, mask))


def _keep_what_runs(plan: Plan) -> bool:
    """Drops from the plan the nodes that will not run padded, and tells whether it saves work."""
    candidates, plan.ignored = plan.ignored, {}
    padded: set[Value] = set()
    packed: dict[Value, set[Layout]] = defaultdict(set)

    def want(value: Value, layout: Layout | None) -> None:
        if layout is None:
            padded.add(value)
        else:
            packed[value].add(layout)

    def run_padded(node: Node | None, inputs: Sequence[Value]) -> None:
        for position, x in enumerate(inputs):
            want(x, candidates.get((node, position)))
            if (node, position) in candidates:
                plan.ignored[node, position] = candidates[node, position]

    run_padded(None, plan.region.outputs)
    saves = False
    for node in reversed(plan.region.nodes):
        ways = [plan.sources(value, layout) for value in node.outputs for layout in packed[value]]
        for sources in filter(None, ways):
            for x, layout in zip(node.inputs, sources, strict=True):
                want(x, layout)
        saves = saves or (any(ways) and node in plan.self_attentions)
        if node.op.has_effect or node.op.binds or None in ways or not padded.isdisjoint(node.outputs):
            if any(ways) and isinstance(node.op, Attention | ops.MatMul):
                return False
            run_padded(node, node.inputs)
            padded.update(value for inner in node.op.regions for value in inner.users)
    return saves
