"""Translating a graph node by node, with its subgraphs and the functions that it calls."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto

from anyshape._compiler.frontends.onnx import operators  # noqa: F401 (fills the table)
from anyshape._compiler.frontends.onnx.attributes import check_well_formed, keywords
from anyshape._compiler.frontends.onnx.files import ModelFile
from anyshape._compiler.frontends.onnx.functions import Functions, domain_of, opsets_of
from anyshape._compiler.frontends.onnx.nodes import OPERATORS, Context, Item, NodeBuilder
from anyshape._compiler.frontends.onnx.survey import declared_types, in_order, is_half_model, rank_hints, stored_types
from anyshape._compiler.ir.graph import Rejected, Source
from anyshape._compiler.ir.graph.weights import as_constant
from anyshape._compiler.ir.sizes import Size
from anyshape._errors import CompileError

_MOST_NESTING = 48
# What a translation raises when a node's attributes or inputs break its operator's specification.
_MALFORMED = (ValueError, TypeError, IndexError, AttributeError, ZeroDivisionError, OverflowError, StopIteration)


class _NodeError(CompileError):
    """An error that already names its node."""


@dataclass(frozen=True)
class Scope:
    """The names that a node can see. Within a function, `attributes` are the caller's, and `caller` names the call."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Item] = field(default_factory=ChainMap)
    ranks: Mapping[str, int] = field(default_factory=dict)
    stored: Mapping[str, int] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    caller: Source | None = None
    depth: int = 0


class Importer(NodeBuilder):
    def __init__(self, file: ModelFile, winners: Mapping[tuple[Size, Size], Size]) -> None:
        super().__init__(winners, is_half_model(file.model.graph))
        self._file = file
        self._functions = Functions(file.model)

    def run_main(self, arguments: Mapping[str, Item]) -> Mapping[str, Item]:
        """Gives every named value of the model's graph."""
        model = self._file.model
        return self._run_graph(model.graph, Scope(opsets_of(model)), arguments)

    def _run_graph(self, graph: onnx.GraphProto, outer: Scope, arguments: Mapping[str, Item]) -> Mapping[str, Item]:
        scope = replace(
            outer,
            values=outer.values.new_child(dict(arguments)),
            ranks=rank_hints(graph),
            stored={**outer.stored, **declared_types(graph)},
        )
        for tensor in graph.initializer:
            if tensor.name not in arguments:
                scope.values[tensor.name] = self.emit(as_constant(self._file.weight(tensor)))
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self.constant(self._file.sparse_array(sparse))
        self._run_nodes(graph.node, scope)
        for output in graph.output:
            if output.name not in scope.values:
                raise CompileError(f"no node computes the output {output.name!r}")
        return scope.values

    def _run_subgraph(self, graph: onnx.GraphProto, scope: Scope, *arguments: Item) -> list[Item]:
        values = self._run_graph(graph, scope, dict(zip((x.name for x in graph.input), arguments, strict=True)))
        return [values[output.name] for output in graph.output]

    def _run_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        outer = self.context, self.source
        scope = replace(scope, stored=stored_types(nodes, scope.stored))
        try:
            for node in in_order(nodes):
                self.context = Context(node, scope.opsets.get(domain_of(node), 0), scope.ranks, scope.stored)
                self.source = scope.caller or Source(str(node.name or next(iter(node.output), "")), node.op_type)
                self._run_node(node, scope)
        finally:
            self.context, self.source = outer

    def _run_node(self, node: onnx.NodeProto, scope: Scope) -> None:
        source = self.source
        assert source is not None
        try:
            outputs = self._translate(node, scope)
        except (Rejected, _NodeError):
            raise
        except (CompileError, *_MALFORMED) as error:
            reason = (
                error if isinstance(error, CompileError) else f"these inputs and attributes do not fit it ({error})"
            )
            raise _NodeError(f"{source.text} node {source.place!r}: {reason}") from error
        scope.values.update((name, value) for name, value in zip(node.output, outputs) if name)

    def _translate(self, node: onnx.NodeProto, scope: Scope) -> Sequence[Item]:
        for name in node.input:
            if name and name not in scope.values:
                self.refuse(f"no node computes its input {name!r}")
        inputs = [scope.values[name] if name else None for name in node.input]
        if not self.opset and domain_of(node) == "":
            self.refuse("the model does not say which opset it uses, and an operator's meaning depends on that")
        check_well_formed(node, domain_of(node))
        attributes, key = self._attributes(node.attribute, scope), (domain_of(node), node.op_type)
        if key not in OPERATORS or self._functions.defines(node):
            return self._call(self._functions.body(node, self.opset, inputs, attributes), inputs, attributes, scope)
        while inputs and inputs[-1] is None:
            inputs.pop()
        result = OPERATORS[key](self, *inputs, **keywords(key, attributes))
        outputs = result if isinstance(result, tuple) else (result,)
        if extra := [name for name in node.output[len(outputs) :] if name]:
            self.refuse(f"the output {extra[0]!r} is not supported")
        return outputs

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Item], attributes: dict[str, Any], outer: Scope
    ) -> list[Item]:
        if outer.depth > _MOST_NESTING:
            self.refuse("functions call each other without end")
        ranks = {name: self.rank_hint(n) for n, name in enumerate(function.output[: self.output_count])}
        scope = Scope(
            {**outer.opsets, **opsets_of(function)},
            ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs))),
            {name: rank for name, rank in ranks.items() if rank is not None},
            {name: stored for n, name in enumerate(function.input) if (stored := self.stored_type(n))},
            attributes=self._attributes(function.attribute_proto, outer) | attributes,
            caller=None if self._functions.defines(self.context.node) else self.source,
            depth=outer.depth + 1,
        )
        self._run_nodes(function.node, scope)
        return [scope.values.get(name) for name in function.output]

    def _attributes(self, attributes: Sequence[AttributeProto], scope: Scope) -> dict[str, Any]:
        found = {}
        for attribute in attributes:
            if not attribute.ref_attr_name:
                found[attribute.name] = self._attribute(attribute, scope)
            elif attribute.ref_attr_name in scope.attributes:
                found[attribute.name] = scope.attributes[attribute.ref_attr_name]
        return found

    def _attribute(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._file.array(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._file.sparse_array(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return functools.partial(self._run_subgraph, attribute.g, scope)
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)
