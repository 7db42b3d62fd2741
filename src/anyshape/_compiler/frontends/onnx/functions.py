"""Operators that are defined by other operators: the model's own functions, and those of the ONNX standard."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import defs, helper

from anyshape._compiler.frontends.onnx.attributes import refuse_unknown
from anyshape._compiler.frontends.onnx.files import check_text
from anyshape._compiler.frontends.onnx.nodes import OPERATORS, Item, Refused
from anyshape._compiler.frontends.onnx.survey import all_nodes
from anyshape._compiler.ir.graph import Value
from anyshape._errors import CompileError


def domain_of(owner: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._local = {(domain_of(body), body.name, body.overload): body for body in model.functions}

    def defines(self, node: onnx.NodeProto) -> bool:
        return _key(node) in self._local

    def refuse_unsupported(self) -> None:
        """Names every operator that is missing at once, so that the user need not meet them one at a time."""
        opsets, newest = opsets_of(self._model), defs.onnx_opset_version()
        for owner in (self._model, *self._model.functions):
            for domain, version in opsets_of(owner).items():
                if not 0 <= version < 2**31:
                    raise CompileError(f"the model is damaged: it uses opset {version} of {domain or 'ai.onnx'!r}")
        if opsets.get("", 0) > newest:
            raise CompileError(f"the model uses opset {opsets['']}; the installed onnx package knows up to {newest}")
        missing: Counter[str] = Counter()
        pending, called = [self._model.graph.node], set()
        while pending:
            for node in all_nodes(pending.pop()):
                domain = domain_of(node)
                check_text(domain, "the domain of an operator")
                check_text(node.op_type, "the name of an operator")
                if self.defines(node):
                    pending += [] if _key(node) in called else [self._local[_key(node)].node]
                    called.add(_key(node))
                elif (domain, node.op_type) not in OPERATORS and _schema(node, opsets.get(domain, newest)) is None:
                    missing[f"{domain}.{node.op_type}" if domain else node.op_type] += 1
        if missing:
            listed = (name if count == 1 else f"{name} ({count} nodes)" for name, count in sorted(missing.items()))
            raise CompileError(f"these ONNX operators are not supported: {', '.join(listed)}")

    def body(
        self, node: onnx.NodeProto, opset: int, inputs: Sequence[Item], attributes: Mapping[str, Any]
    ) -> onnx.FunctionProto:
        if self.defines(node):
            local = self._local[_key(node)]
            used = (attribute.ref_attr_name for inner in all_nodes(local.node) for attribute in inner.attribute)
            refuse_unknown(attributes, {*local.attribute, *(default.name for default in local.attribute_proto), *used})
            return local
        schema: Any = _schema(node, opset)
        if schema is None:
            raise Refused(f"the operator {node.op_type} is not supported")
        refuse_unknown(attributes, schema.attributes)
        if schema.has_context_dependent_function:
            call = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
            call.attribute.extend(_as_attribute(node, name, value) for name, value in attributes.items())
            types = [_type_of(x).SerializeToString() for x in inputs]
            version = max(schema.context_dependent_function_opset_versions)
            text = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
        else:
            text = schema.get_function_with_opset_version(max(schema.function_opset_versions))
        function = onnx.FunctionProto.FromString(text)
        if not function.node:
            raise Refused("the standard gives no definition for these inputs and attributes")
        function.attribute_proto.extend(x.default_value for x in schema.attributes.values() if x.default_value.name)
        return function


def _key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def _schema(node: onnx.NodeProto, opset: int) -> Any:
    """The oldest version of the operator, from `opset` on, that the standard defines by a function."""
    for version in range(opset, max(opset, defs.onnx_opset_version()) + 1):
        if defs.has(node.op_type, version, domain_of(node)):
            schema: Any = defs.get_schema(node.op_type, version, domain_of(node))
            if schema.has_function or schema.has_context_dependent_function:
                return schema
    return None


def _as_attribute(node: onnx.NodeProto, name: str, value: Any) -> onnx.AttributeProto:
    (written,) = (attribute for attribute in node.attribute if attribute.name == name)
    return helper.make_attribute(name, value, attr_type=written.type) if written.ref_attr_name else written


def _type_of(x: Item) -> onnx.TypeProto:
    if isinstance(x, list):
        return helper.make_sequence_type_proto(_type_of(x[0]) if x else onnx.TypeProto())
    if not isinstance(x, Value):
        return onnx.TypeProto()
    dims = [dim.constant for dim in x.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype.numpy), dims)
