"""Decides where each node of a graph runs.

Nodes are put in stages, each as early as it can go. Even stages run in PyTorch and odd ones natively, so a graph with
nothing left to PyTorch has the one native stage. Views belong to no stage: whoever needs one takes it from its base.
That keeps them fused in native code, and keeps a result a true view where eager returns one.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.fx import is_lowered
from anyshape._compiler.frontends.torch.lowering import Unsupported, graph_dtype

aten = torch.ops.aten

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_VIEWS_BY_STRIDES = (aten.as_strided.default, aten._reshape_alias.default)
_SHARED = (aten._unsafe_view.default, aten.empty.memory_format)


@dataclass(frozen=True)
class Partition:
    stages: dict[Node, int]
    shared: set[Node]

    def is_native(self, node: Node) -> bool:
        return node not in self.shared and self.stages[node] % 2 == 1

    def members(self, stage: int) -> list[Node]:
        return [node for node, at in self.stages.items() if at == stage and node not in self.shared]

    def reach(self, roots: Iterable[Node]) -> set[Node]:
        """The roots and all that they read, seen through shared nodes."""
        found = set(roots)
        pending = list(found)
        while pending:
            for node in pending.pop().all_input_nodes:
                if node not in found:
                    found.add(node)
                    pending += [node] if node in self.shared else []
        return found

    def left_to_pytorch(self) -> list[Node]:
        """The ops that do real work there, and not by choice."""
        nodes = (node for node in self.stages if node.op == "call_function" and node not in self.shared)
        idle = (_is_number, _is_view, is_random, lambda node: node.target is operator.getitem, self.is_native)
        return [node for node in nodes if not any(test(node) for test in idle)]


def partition(graph: Graph, refused: Collection[Node]) -> Partition:
    stages: dict[Node, int] = {}
    shared: set[Node] = set()
    last_effect = 0
    for node in graph.nodes:
        stage = max((stages[source] for source in node.all_input_nodes), default=0)
        if node.op == "get_attr" or (node.target is operator.getitem and node.args[0] in shared):
            shared.add(node)
        elif node.op == "placeholder" or node.target is operator.getitem:
            pass
        elif node.op == "output" or _writes(node):
            stage = max(stages.values(), default=0)
            stage += stage % 2
        elif is_random(node):
            last_effect = stage = max(stage + stage % 2, last_effect)
        elif node in refused or not _can_be_native(node):
            stage += stage % 2
        elif _is_view(node) or node.target in _SHARED:
            shared.add(node)
        elif not _is_number(node):
            stage |= 1
        stages[node] = stage
    return Partition(stages, shared)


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
