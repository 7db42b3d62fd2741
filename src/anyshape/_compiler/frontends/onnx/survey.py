"""What can be read off a graph before any node is translated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx

from anyshape._errors import CompileError

_KEEP_RANK = frozenset(["Identity", "Cast", "CastLike", "Abs", "Neg", "Exp", "Log", "Sqrt", "Relu", "Sigmoid", "Tanh"])
_KEEP_TYPE = frozenset(
    [
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Slice",
        "Split",
        "Concat",
        "Gather",
    ]
)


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


def stored_types(nodes: Sequence[onnx.NodeProto], known: Mapping[str, int]) -> dict[str, int]:
    """The element types of constants as the file has them, by name. `known` has those of the initializers."""
    types = dict(known)
    for node in in_order(nodes):
        tensors = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
        if tensors or (node.op_type in _KEEP_TYPE and node.input and node.input[0] in types):
            types.update(dict.fromkeys(node.output, tensors[0].data_type if tensors else types[node.input[0]]))
    return types


def rank_hints(graph: onnx.GraphProto) -> dict[str, int]:
    """Ranks are the only part of the file's annotations that is used, and only where nothing else tells them."""
    typed = ((value.name, value.type.tensor_type) for value in (*graph.value_info, *graph.output))
    ranks = {name: len(tensor.shape.dim) for name, tensor in typed if tensor.HasField("shape")}
    for node in reversed(graph.node):
        if node.op_type in _KEEP_RANK and node.input and node.output and node.output[0] in ranks:
            ranks.setdefault(node.input[0], ranks[node.output[0]])
    return ranks
