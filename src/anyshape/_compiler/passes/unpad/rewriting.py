"""Carrying out the plans."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Graph,
    If,
    Node,
    PackedAttention,
    Program,
    Rewriter,
    Value,
    ops,
)
from anyshape._compiler.passes.simplify import simplify
from anyshape._compiler.passes.simplify.rows import rebuilt
from anyshape._compiler.passes.unpad.packing import Packing
from anyshape._compiler.passes.unpad.planning import PackingPlan, Tokens, plan_region
from anyshape._compiler.passes.unpad.proofs import Mask, TokenAxes, among_real_tokens, masks_behind

# Tokens before heads, as attention's result is laid out for the product that follows it.
_TOKENS_FIRST = (0, 2, 1, 3)


def skip_padding(program: Program, padded_outputs: bool = False) -> Program:
    """Takes a simplified program. With `padded_outputs`, results may hold 0 at padded positions."""
    free = range(len(program.results)) if padded_outputs else ()
    graph = program.graph
    while packer := next(_packers(graph, free), None):
        graph = packer.run()
    return program if graph is program.graph else simplify(dataclasses.replace(program, graph=graph))


def _packers(graph: Graph, free_outputs: Sequence[int]) -> Iterator[_Packer]:
    """The floats that packed work starts from are watched: inputs, or what a padded front end has made of them."""
    for plan in _plans(graph, free_outputs):
        supplied, late = _made_from_float_inputs(graph), plan.made_after_packing()
        watched = [(x, axes) for x, axes in plan.gathered() if x in supplied]
        if all(x in plan.attended for x, _ in watched if x in late):
            yield _Packer(graph, plan, [(x, axes) for x, axes in watched if x not in late])


def _plans(region: Graph, free_outputs: Sequence[int]) -> Iterator[PackingPlan]:
    # Only the float32 kernel takes packed sequences. Any other type would pad them again.
    attentions = (node for node in region.nodes if isinstance(node.op, Attention) and node.output.dtype == DType.f32)
    biased = {node.inputs[3]: node for node in attentions if len(node.inputs) > 3}
    masks: dict[Mask, None] = dict.fromkeys(mask for node in biased.values() for mask in masks_behind(node))
    yield from filter(None, (plan_region(region, mask, free_outputs) for mask in masks))
    returned = {region.outputs[position] for position in free_outputs}
    for node in region.nodes:
        for inner in node.op.regions:
            only_returned = (x in returned and region.users[x] == [None] for x in node.outputs)
            passed_on = [position for position, free in enumerate(only_returned) if free and isinstance(node.op, If)]
            yield from _plans(inner, passed_on)


def _made_from_float_inputs(graph: Graph) -> set[Value]:
    found = {x for x in graph.parameters if x.dtype.is_float}
    for node in graph.walk():
        if node.op.regions or not found.isdisjoint(node.inputs):  # a region may read any outer value
            found.update(x for x in node.outputs if x.dtype.is_float)
    return found


class _Packer(Rewriter):
    """Where a node ignores the padded tokens of an input, computes that input packed and unpacks it.

    Packed work is placed where it is first wanted, so it follows every check that the padded work did.
    """

    def __init__(self, graph: Graph, plan: PackingPlan, watched: Sequence[Tokens]) -> None:
        super().__init__(graph)
        self._plan = plan
        self._watched = watched
        self._order = {x: position for position, node in enumerate(plan.region.nodes) for x in node.outputs}
        self._packed: dict[Tokens, Value] = {}
        self._packing: Packing | None = None

    def copy(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        outputs = super().copy(graph, arguments)
        return self._replaced(None, graph.outputs, outputs) if graph is self._plan.region else outputs

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        self.source = node.source
        axes = self._plan.ignored.get((node, 0))
        if axes is not None and node.op == ops.Gather(0) and len(inputs) - 1 == inputs[0].rank:
            packing, packed = self._computed_packed(node.inputs[0], axes)
            return [packing.gather(packed, axes, inputs[1:])]
        return super().copy_node(node, self._replaced(node, node.inputs, inputs))

    def _replaced(self, user: Node | None, originals: Sequence[Value], copies: Sequence[Value]) -> list[Value]:
        all_axes = (self._plan.ignored.get((user, position)) for position in range(len(copies)))
        return [
            copy if axes is None else self._unpacked(original, axes)
            for original, copy, axes in zip(originals, copies, all_axes, strict=True)
        ]

    def _unpacked(self, value: Value, axes: TokenAxes) -> Value:
        packing, packed = self._computed_packed(value, axes)
        return packing.unpack(packed, value.shape, axes)

    def _computed_packed(self, wanted: Value, wanted_axes: TokenAxes) -> tuple[Packing, Value]:
        packing = self._packing = self._packing or Packing(self, self._plan.mask, self._watched)
        source = self.source
        needed = [tokens for tokens in self._plan.behind((wanted, wanted_axes)) if tokens not in self._packed]
        for value, axes in sorted(needed, key=lambda tokens: self._order.get(tokens[0], -1)):
            self._packed[value, axes] = self._pack(packing, value, axes)
        self.source = source
        return packing, self._packed[wanted, wanted_axes]

    def _pack(self, packing: Packing, value: Value, axes: TokenAxes) -> Value:
        node, sources = value.node, self._plan.sources(value, axes)
        if node is None or sources is None:
            return packing.pack(self.copies[value], value.shape, axes)
        self.source = node.source
        inputs = [
            self.copies[x] if inner is None else self._packed[x, inner]
            for x, inner in zip(node.inputs, sources, strict=True)
        ]
        if node in self._plan.self_attentions:
            return self._attend(packing, node, inputs)
        return rebuilt(self, node.op, inputs, packing.shape(value.shape, axes))

    def _attend(self, packing: Packing, node: Node, inputs: Sequence[Value]) -> Value:
        """With its bias, the attention is right for any mask. It may do without one if all sequences are regular."""
        written, plain = node.op, among_real_tokens(node, self._plan.mask)
        assert isinstance(written, Attention)

        def attend(op: Attention, masks: Sequence[Value]) -> list[Value]:
            packed = PackedAttention(op.scale, op.causal, op.hiding, op.zeroed_rows).map_expressions(self.updated)
            return [self.transpose(self.emit(packed, *inputs[:3], packing.offsets, *masks), _TOKENS_FIRST)]

        if plain is None:
            (result,) = attend(written, inputs[3:])
        else:
            (result,) = self.conditional(
                packing.all_regular, lambda: attend(plain, []), lambda: attend(written, inputs[3:])
            )
        return self.transpose(result, _TOKENS_FIRST)
