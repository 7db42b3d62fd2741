"""Finding the nodes that ignore padded tokens, and the work behind them that can therefore be packed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from anyshape._compiler.graph import Attention, Graph, Node, Value, ops
from anyshape._compiler.simplify.formulas import literal
from anyshape._compiler.simplify.rows import rows_of_inputs
from anyshape._compiler.sizes import truth
from anyshape._compiler.unpad.proofs import Layout, Mask, at_token, hides_padding, reads_real_tokens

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
            return [layout, layout, layout, None] if layout == self.heads else None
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
            for position, layout in _ignored_inputs(node, plan, attended):
                if (node, position) not in plan.ignored and is_worthwhile(node.inputs[position], layout):
                    plan.ignored[node, position] = layout
        if node in plan.self_attentions or not attended.isdisjoint(node.inputs):
            attended.update(node.outputs)
    for position in free_outputs:
        value = region.outputs[position]
        if found := next((layout for layout in mask.layouts(value.shape) if is_worthwhile(value, layout)), None):
            plan.ignored[None, position] = found
    return plan if _keep_what_runs(plan) else None


def _ignored_inputs(node: Node, plan: Plan, attended: set[Value]) -> Iterator[tuple[int, Layout]]:
    mask, inputs = plan.mask, node.inputs
    match node.op:
        case ops.Slice(axis, start, length) if start == 0 and length == 1:
            yield from ((0, layout) for layout in mask.layouts(inputs[0].shape) if layout.tokens.axis == axis)
        case ops.Gather():
            yield from (
                (0, layout) for layout in mask.layouts(inputs[0].shape) if reads_real_tokens(node, layout, mask)
            )
        case Attention() if hides_padding(node, mask, real_query=False):
            yield from [(1, plan.heads), (2, plan.heads)]
        case ops.Map("mul"):
            for position in (position for position in (0, 1) if inputs[1 - position] not in attended):
                zero, weight = literal(0, inputs[0].dtype), inputs[1 - position]
                layouts = mask.layouts(weight.shape)
                yield from ((position, layout) for layout in layouts if at_token(weight, layout, mask) == zero)
        case ops.Map("where") if inputs[0] not in attended:
            for layout in mask.layouts(inputs[0].shape):
                condition = at_token(inputs[0], layout, mask)
                yield from ((position, layout) for position in (1, 2) if condition is truth(position == 2))
        case ops.MatMul() if inputs[0] not in attended and inputs[1].rank > 2:
            weights, last = inputs[0], inputs[0].rank - 1
            for layout in mask.layouts(weights.shape):
                batched = layout.sequences is None or layout.sequences.axis < last - 1
                if (
                    batched
                    and layout.tokens.axis == last
                    and at_token(weights, layout, mask) == literal(0, weights.dtype)
                ):
                    yield 1, layout._replace(tokens=layout.tokens.on(last - 1))


def _keep_what_runs(plan: Plan) -> bool:
    """Forgets the nodes that will run packed only, and tells whether the plan saves work."""
    region = plan.region
    padded: set[Value] = {x for position, x in enumerate(region.outputs) if (None, position) not in plan.ignored}
    candidates, plan.ignored = plan.ignored, {key: layout for key, layout in plan.ignored.items() if key[0] is None}
    packed: dict[Value, set[Layout]] = {}
    for value, layout in plan.wanted():
        packed.setdefault(value, set()).add(layout)
    saves = False
    for node in reversed(region.nodes):
        runs_packed = False
        for value in node.outputs:
            for layout in packed.get(value, ()):
                if (sources := plan.sources(value, layout)) is None:
                    padded.add(value)
                    continue
                runs_packed = True
                for x, inner in zip(node.inputs, sources, strict=True):
                    padded.add(x) if inner is None else packed.setdefault(x, set()).add(inner)
        saves = saves or (runs_packed and node in plan.self_attentions)
        if node.op.has_effect or node.op.binds or not padded.isdisjoint(node.outputs):
            if runs_packed and isinstance(node.op, Attention | ops.MatMul):
                return False
            for position, x in enumerate(node.inputs):
                if (node, position) in candidates:
                    plan.ignored[node, position] = candidates[node, position]
                    packed.setdefault(x, set()).add(candidates[node, position])
                else:
                    padded.add(x)
            padded.update(value for inner in node.op.regions for value in inner.users)
    return saves
