"""Compiles a graph's native segments, and joins them to the ops that stay in PyTorch."""

from __future__ import annotations

import logging
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.fx import UnsupportedNode, source_of
from anyshape._compiler.frontends.torch.lowering import name_of
from anyshape._compiler.passes.stages import Side
from anyshape._dynamo.cache import compiled_model
from anyshape._dynamo.partition import Partition
from anyshape._dynamo.segment import Segment, inverse, memory_order
from anyshape._errors import CompileError
from anyshape._runtime import Model

_log = logging.getLogger("anyshape")


def compile_graph(module: GraphModule, frozen: Mapping[Node, torch.Tensor], fallback: bool) -> Callable[..., Any]:
    """A function of the graph's own inputs, the frozen ones included."""
    refused: dict[Node, str] = {}
    while True:
        parts = Partition(module.graph, refused)
        segments = _segments(parts, frozen)
        try:
            builds = {stage: compiled_model(segment.key(), segment.program) for stage, segment in segments.items()}
            break
        except UnsupportedNode as refusal:
            culprits = _calls_like(refusal.node, module.graph) - refused.keys()
            if not culprits:
                raise
            refused |= dict.fromkeys(culprits, refusal.what)
    _report(parts, refused, fallback)
    return _Stitcher(module, parts).join(segments, {stage: build() for stage, build in builds.items()})


def _segments(parts: Partition, frozen: Mapping[Node, torch.Tensor]) -> dict[int, Segment]:
    native = (stage for stage in range(parts.last + 1) if Side.of(stage) is Side.ENGINE)
    segments = {stage: Segment(parts, stage, frozen) for stage in native}
    wanted = set(parts.dataflow.cut(parts.nodes_on(Side.HOST)).inputs)
    wanted.update(node for segment in segments.values() for node in segment.inputs)
    for stage, segment in segments.items():
        segment.outputs = [node for node in parts.members[stage] if node in wanted]
    return segments


def _calls_like(node: Node, graph: Graph) -> set[Node]:
    """What goes to PyTorch along with a refused node, so that a model of many layers is not lowered once for each."""
    if node.graph is not graph:  # it is in a branch or a loop, which goes as a whole
        regions = [
            x for x in graph.find_nodes(op="get_attr") if _holds(getattr(graph.owning_module, str(x.target)), node)
        ]
        return {user for region in regions for user in region.users}
    if node.target is operator.getitem:
        node = node.all_input_nodes[0]

    def outline(call: Node) -> object:
        return source_of(call), repr(torch.fx.map_arg((call.args, call.kwargs), lambda _: None))

    return {other for other in graph.nodes if other.target == node.target and outline(other) == outline(node)}


def _holds(region: object, node: Node) -> bool:
    return isinstance(region, GraphModule) and any(getattr(x, "graph", None) is node.graph for x in region.modules())


def _report(parts: Partition, refused: Mapping[Node, str], fallback: bool) -> None:
    left = parts.left_to_pytorch()
    native = [node for node in parts.nodes_on(Side.ENGINE) if node.target is not operator.getitem]
    _log.info("%d ops run natively, and %d in PyTorch", len(native), len(left))
    places = {refused.get(node) or _name(node): source_of(node) for node in reversed(left)}
    listed = "".join(f"\n  {what}" + (f" (at {place})" if place else "") for what, place in reversed(places.items()))
    if listed and not fallback:
        raise CompileError(f"the option 'fallback' is off, and these ops would run in PyTorch:{listed}")
    if listed:
        warnings.warn(f"anyshape runs these ops in PyTorch, and the rest natively:{listed}", stacklevel=1)


def _name(node: Node) -> str:
    """PyTorch wraps a custom op that mutates, or has effects, in an op of its own."""
    wrapped = (arg for arg in node.args if isinstance(arg, internals.OpOverload))
    return name_of(next(wrapped, node.target))


class _Stitcher:
    def __init__(self, module: GraphModule, parts: Partition) -> None:
        self.module, self.parts = module, parts
        self.graph = Graph()
        self.copies: dict[Node, Node] = {}

    def join(self, segments: Mapping[int, Segment], models: Mapping[int, Model]) -> Callable[..., Any]:
        attributes: dict[str, Any] = {}
        for node in self.module.graph.find_nodes(op="placeholder"):
            self._copy(node)
        for stage, nodes in enumerate(self.parts.members):
            if stage in segments:
                attributes[f"segment{stage}"] = models[stage]
                self._call(segments[stage], self.graph.create_node("get_attr", f"segment{stage}"))
            else:
                for node in nodes:
                    self._copy(node)
        for node in self.copies:
            if node.op == "get_attr":
                attributes[str(node.target)] = getattr(self.module, str(node.target))
        self.graph.eliminate_dead_code(lambda node: node.op != "call_function" or not _is_spare(node))
        return GraphModule(attributes, self.graph).forward

    def _copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self._copy)
        return self.copies[node]

    def _call(self, segment: Segment, model: Node) -> None:
        arguments = [self._permuted(self._copy(node), memory_order(node) or []) for node in segment.inputs]
        results = self.graph.call_method("__call__", (model, *arguments))
        for index, node in enumerate(segment.outputs):
            result = self.graph.call_function(operator.getitem, (results, index))
            example = node.meta["val"]
            if isinstance(example, torch.Tensor) and example.dtype in (torch.float16, torch.bfloat16):
                result = self.graph.call_method("to", (result, example.dtype))
            self.copies[node] = self._permuted(result, inverse(memory_order(node) or []), as_base=True)

    def _permuted(self, tensor: Node, order: list[int], as_base: bool = False) -> Node:
        if order == sorted(order):
            return tensor
        view = self.graph.call_method("permute", (tensor, order))
        # Autograd forbids writing to a view that a custom function returns.
        return self.graph.call_method("detach", (view,)) if as_base else view


def _is_spare(node: Node) -> bool:
    """Sizes and views, which native code has worked out for itself."""
    return isinstance(node.meta.get("val"), torch.SymInt) or getattr(node.target, "is_view", False)
