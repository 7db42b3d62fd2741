"""What can be read off a graph before any node is translated."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import TensorProto, defs

from anyshape._compiler.frontends.onnx.files import HALF_ROUNDINGS
from anyshape._errors import CompileError

_KEEP_RANK = frozenset(["Identity", "Cast", "CastLike", "Abs", "Neg", "Exp", "Log", "Sqrt", "Relu", "Sigmoid", "Tanh"])


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def in_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node after those it reads. Files should be sorted so, but some graph editors leave them otherwise."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    for index, node in enumerate(nodes):
        if twice := [name for name in node.output if name and makers[name] != index]:
            raise CompileError(f"two nodes compute {twice[0]!r}")
    entered, done = set(), set()
    for first in range(len(nodes)):
        pending = [first]
        while pending:
            index = pending[-1]
            waiting = [makers[name] for name in _reads(nodes[index]) if name in makers and makers[name] not in done]
            if waiting and index in entered:
                raise CompileError(f"the graph has a cycle through {nodes[index].output[0]!r}")
            entered.add(index)
            pending += waiting
            if not waiting and pending.pop() not in done:
                done.add(index)
                yield nodes[index]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)} | {x for inner in graph.node for x in inner.output}
        read = [name for inner in graph.node for name in _reads(inner)] + [output.name for output in graph.output]
        yield from (name for name in read if name not in own)


def declared_types(graph: onnx.GraphProto) -> dict[str, int]:
    """The element types of a graph's inputs and initializers, by name."""
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: type for name, type in types.items() if type}


def stored_types(nodes: Sequence[onnx.NodeProto], known: Mapping[str, int]) -> dict[str, int]:
    """The element types of tensors as the file has them, as far as they follow from those that are `known`."""
    types = dict(known)
    for node in in_order(nodes):
        if type := _result_type(node, types):
            types.update(dict.fromkeys(node.output[:1] if node.op_type != "Split" else node.output, type))
    return types


def _result_type(node: onnx.NodeProto, types: Mapping[str, int]) -> int | None:
    for attribute in node.attribute:
        if attribute.HasField("t") and node.op_type in ("Constant", "ConstantOfShape"):
            return attribute.t.data_type
        if attribute.name == "to" and node.op_type == "Cast":
            return attribute.i
    alike = (node.input[n] for n in _inputs_typed_as_result(node.op_type, node.domain) if n < len(node.input))
    return next((types[name] for name in alike if name in types), None)


@functools.cache
def _inputs_typed_as_result(op_type: str, domain: str) -> list[int]:
    if domain not in ("", "ai.onnx") or not defs.has(op_type):
        return []
    schema = defs.get_schema(op_type)
    result = schema.outputs[0]
    return [n for n, x in enumerate(schema.inputs) if x.type_str == result.type_str and result.is_homogeneous]


def is_half_model(graph: onnx.GraphProto) -> bool:
    """Whether it computes with half-precision weights, rather than just widening them, or takes only such floats."""
    nodes = list(all_nodes(graph.node))
    tensors = {node.output[0]: x.t for node in nodes for x in node.attribute if x.HasField("t") and node.output}
    tensors |= {
        x.name: x for inner in (graph, *(x for node in nodes for x in subgraphs(node))) for x in inner.initializer
    }
    weights = {name for name, x in tensors.items() if x.data_type in HALF_ROUNDINGS and math.prod(x.dims) > 1}
    if any(weights.intersection(node.input) for node in nodes if node.op_type not in ("Cast", "CastLike")):
        return True
    inputs = {value.type.tensor_type.elem_type for value in graph.input if value.name not in tensors}
    return not inputs.isdisjoint(HALF_ROUNDINGS) and inputs.isdisjoint([TensorProto.FLOAT, TensorProto.DOUBLE])


def rank_hints(graph: onnx.GraphProto) -> dict[str, int]:
    """Ranks are the only part of the file's annotations that is used, and only where nothing else tells them."""
    typed = ((value.name, value.type.tensor_type) for value in (*graph.value_info, *graph.output))
    ranks = {name: len(tensor.shape.dim) for name, tensor in typed if tensor.HasField("shape")}
    for node in reversed(graph.node):
        if node.op_type in _KEEP_RANK and node.input and node.output and node.output[0] in ranks:
            ranks.setdefault(node.input[0], ranks[node.output[0]])
    return ranks
