"""Decides where each node of a graph runs: PyTorch is the host of `passes/stages.py`, and native code is the engine.

A graph with nothing left to PyTorch has one native stage. Views are shared, so whoever needs one takes it from its
base. That keeps them fused in native code, and keeps a result a true view where eager returns one.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.fx import is_lowered
from anyshape._compiler.frontends.torch.lowering import Unsupported, graph_dtype
from anyshape._compiler.passes.stages import Dataflow, Side, Stages

aten = torch.ops.aten

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_VIEWS_BY_STRIDES = (aten.as_strided.default, aten._reshape_alias.default)
_SHARED = (aten._unsafe_view.default, aten.empty.memory_format)


class Partition(Stages[Node]):
    """The `refused` nodes stay in PyTorch although they have lowerings."""

    def __init__(self, graph: Graph, refused: Collection[Node]) -> None:
        super().__init__()
        self.graph = graph
        self.dataflow: Dataflow[Node, Node] = Dataflow(
            lambda node: node.all_input_nodes, lambda node: node, self.shared.__contains__
        )
        last_draw = 0
        for node in graph.nodes:
            earliest = self.after(node.all_input_nodes)
            if node.op == "get_attr" or (node.target is operator.getitem and node.args[0] in self.shared):
                self.share(node, earliest)
            elif node.op == "placeholder" or node.target is operator.getitem:
                self.place(node, earliest)
            elif node.op == "output" or _writes(node):
                self.place(node, self.last, Side.HOST)
            elif is_random(node):
                last_draw = self.place(node, max(earliest, last_draw), Side.HOST)
            elif node in refused or not _can_be_native(node):
                self.place(node, earliest, Side.HOST)
            elif _is_view(node) or node.target in _SHARED:
                self.share(node, earliest)
            else:
                self.place(node, earliest, None if _is_number(node) else Side.ENGINE)

    def nodes_on(self, side: Side) -> list[Node]:
        """In the graph's order."""
        return [node for node, stage in self.ready.items() if Side.of(stage) is side and node not in self.shared]

    def left_to_pytorch(self) -> list[Node]:
        """The ops that do real work there, and not by choice."""
        calls = (node for node in self.nodes_on(Side.HOST) if node.op == "call_function")
        idle = (_is_number, _is_view, is_random, lambda node: node.target is operator.getitem)
        return [node for node in calls if not any(test(node) for test in idle)]


def is_random(node: Node) -> bool:
    """PyTorch draws the numbers, in the graph's order, so that `torch.manual_seed` means what it does in eager."""
    if isinstance(node.target, internals.HigherOrderOperator):
        module = node.graph.owning_module
        parts = (getattr(module, str(x.target)) for x in node.all_input_nodes if x.op == "get_attr")
        return any(map(is_random, (x for part in parts if hasattr(part, "graph") for x in part.graph.nodes)))
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and "attention" not in str(node.target)


def _can_be_native(node: Node) -> bool:
    examples = internals.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes) if x.op != "get_attr"])
    return is_lowered(node.target) and node.target not in _VIEWS_BY_STRIDES and all(map(is_plain, examples))


def is_plain(example: Any) -> bool:
    if not isinstance(example, torch.Tensor):
        return example is None or isinstance(example, _NUMBERS)
    try:
        graph_dtype(example.dtype)
    except Unsupported:
        return False
    return example.device.type == "cpu" and example.layout == torch.strided


def _is_number(node: Node) -> bool:
    """Arithmetic and assertions on numbers run on whichever side their operands are."""
    example = node.meta.get("val")
    return isinstance(example, _NUMBERS) or (example is None and is_lowered(node.target))


def _is_view(node: Node) -> bool:
    return isinstance(node.target, internals.OpOverload) and bool(node.target.is_view)


def _writes(node: Node) -> bool:
    return isinstance(node.target, internals.OpOverload) and internals.is_mutating(node.target)
