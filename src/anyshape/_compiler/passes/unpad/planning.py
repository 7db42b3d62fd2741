"""Finding the nodes that ignore padded tokens, and the work behind them that can therefore be packed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape._compiler.ir.graph import Attention, Graph, Node, Value, ops
from anyshape._compiler.passes.simplify.rows import rows_of_inputs
from anyshape._compiler.passes.unpad.proofs import Mask, TokenAxes, hides_padding, ignores
from anyshape._compiler.passes.unpad.scores import score_reads

Tokens: TypeAlias = tuple[Value, TokenAxes]


@dataclass
class PackingPlan:
    """`ignored` has each input, by node and position, whose padded tokens cannot change a result that is used.

    The node None stands for the region's outputs. `attended` has the values that follow from a self-attention.
    """

    region: Graph
    mask: Mask
    ignored: dict[tuple[Node | None, int], TokenAxes] = field(default_factory=dict)
    attended: set[Value] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._local = set(self.region.nodes)
        self.heads = self.mask.axes(0, 2)
        self.self_attentions = {
            node
            for node in self.region.nodes
            if isinstance(node.op, Attention)
            and node.inputs[0].shape[::2] == (self.mask.batch, self.mask.length)
            and hides_padding(node, self.mask, real_query=True)
        }

    def sources(self, value: Value, axes: TokenAxes) -> Sequence[TokenAxes | None] | None:
        """The token axes of each input from which a value's real tokens follow. None if they must be gathered."""
        node = value.node
        if node is None or node not in self._local:
            return None
        if node in self.self_attentions:
            return [axes, axes, axes, None, None][: len(node.inputs)] if axes == self.heads else None
        tokens = rows_of_inputs(node, axes.tokens)
        if tokens is None or isinstance(node.op, Attention):
            return None
        if axes.sequences is None:
            return [rows and TokenAxes(rows, None) for rows in tokens]
        sequences = rows_of_inputs(node, axes.sequences)
        if sequences is None or [rows is None for rows in tokens] != [rows is None for rows in sequences]:
            return None
        return [rows and TokenAxes(rows, other) for rows, other in zip(tokens, sequences, strict=True)]

    def behind(self, *wanted: Tokens) -> Iterator[Tokens]:
        """Everything whose real tokens are needed for those of `wanted`, the nearest first."""
        queue, seen = list(wanted), set(wanted)
        for value, axes in queue:
            yield value, axes
            for x, inner in zip(value.inputs, self.sources(value, axes) or (), strict=False):
                if inner is not None and (x, inner) not in seen:
                    seen.add((x, inner))
                    queue.append((x, inner))

    def gathered(self) -> list[Tokens]:
        """The padded tensors from which packed work starts."""
        wanted = [
            ((self.region.outputs if node is None else node.inputs)[position], axes)
            for (node, position), axes in self.ignored.items()
        ]
        return [(x, axes) for x, axes in self.behind(*wanted) if self.sources(x, axes) is None]

    def made_after_packing(self) -> set[Value]:
        """The values that do not exist yet when the kept tokens are chosen, which is where one is first wanted."""
        users = {node for node, _ in self.ignored}
        later = itertools.dropwhile(lambda node: node not in users, self.region.nodes)
        return {x for node in later for x in node.outputs}


def plan_region(region: Graph, mask: Mask, free_outputs: Sequence[int]) -> PackingPlan | None:
    """None unless some attention can be packed, and nothing costly would also have to run padded."""
    plan = PackingPlan(region, mask)
    attended = plan.attended

    def is_worthwhile(value: Value, axes: TokenAxes) -> bool:
        return value in attended and any(x.node in plan.self_attentions for x, _ in plan.behind((value, axes)))

    for node in region.nodes:
        if not attended.isdisjoint(node.inputs):
            for position, axes in _ignored_inputs(node, plan):
                if (node, position) not in plan.ignored and is_worthwhile(node.inputs[position], axes):
                    plan.ignored[node, position] = axes
        if node in plan.self_attentions or not attended.isdisjoint(node.inputs):
            attended.update(node.outputs)
    for position in free_outputs:
        value = region.outputs[position]
        if found := next((axes for axes in mask.possible_axes(value.shape) if is_worthwhile(value, axes)), None):
            plan.ignored[None, position] = found
    return plan if _keep_what_runs(plan) else None


def _ignored_inputs(node: Node, plan: PackingPlan) -> Iterator[tuple[int, TokenAxes]]:
    mask, inputs = plan.mask, node.inputs
    if isinstance(node.op, Attention):
        yield from [(1, plan.heads), (2, plan.heads)] if hides_padding(node, mask, real_query=False) else ()
        return
    for position, x in enumerate(inputs):
        yield from ((position, axes) for axes in mask.possible_axes(x.shape) if ignores(node, position, axes, mask))


def _keep_what_runs(plan: PackingPlan) -> bool:
    """Drops from the plan the nodes that will not run padded, and tells whether it saves work."""
    candidates, plan.ignored = plan.ignored, {}
    padded: set[Value] = set()
    packed: dict[Value, set[TokenAxes]] = defaultdict(set)

    def want(value: Value, axes: TokenAxes | None) -> None:
        if axes is None:
            padded.add(value)
        else:
            packed[value].add(axes)

    def run_padded(node: Node | None, inputs: Sequence[Value]) -> None:
        for position, x in enumerate(inputs):
            want(x, candidates.get((node, position)))
            if (node, position) in candidates:
                plan.ignored[node, position] = candidates[node, position]

    run_padded(None, plan.region.outputs)
    saves = False
    for node in reversed(plan.region.nodes):
        ways = [plan.sources(value, axes) for value in node.outputs for axes in packed[value]]
        for sources in filter(None, ways):
            for x, axes in zip(node.inputs, sources, strict=True):
                want(x, axes)
        is_packed_attention = any(ways) and node in plan.self_attentions
        saves = saves or is_packed_attention
        if is_packed_attention or (isinstance(node.op, Attention) and (node, 1) in candidates):
            # Padded keys are hidden in both cases, but only a packed attention is not asked about padded queries.
            for read in score_reads(node, plan.mask, plan.region):
                if is_packed_attention or not read.by_query:
                    candidates[read.gather, 0] = read.axes
        if node.op.has_effect or node.op.binds or None in ways or not padded.isdisjoint(node.outputs):
            if any(ways) and isinstance(node.op, Attention | ops.MatMul):
                return False
            run_padded(node, node.inputs)
            padded.update(value for inner in node.op.regions for value in inner.users)
    return saves
