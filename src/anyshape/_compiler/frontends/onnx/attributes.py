"""Which of a node's attributes reach its translation. None is dropped unless the translation says why."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import onnx
from onnx import AttributeProto, defs

from anyshape._compiler.frontends.onnx.nodes import IGNORED, OPERATORS, Refused

_VALUE_FIELDS = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.GRAPH: "g",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.TYPE_PROTOS: "type_protos",
}
_WIDER = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}


def check_well_formed(node: onnx.NodeProto, domain: str) -> None:
    """A value of the wrong type would be read as 0, or as true. Of two values under one name, one would be lost."""
    standard, seen = _standard_attributes().get((domain, node.op_type)), set()
    for attribute in node.attribute:
        name, type = attribute.name, attribute.type
        filled = {field.name for field, _ in attribute.ListFields() if field.name in _VALUE_FIELDS.values()}
        if name in seen:
            raise Refused(f"the attribute {name!r} is given twice")
        if not attribute.ref_attr_name and (type not in _VALUE_FIELDS or filled - {_VALUE_FIELDS[type]}):
            raise Refused(f"the attribute {name!r} is damaged: its value is not of its type")
        if standard and name in standard and type and standard[name].isdisjoint([type, _WIDER.get(type)]):
            raise Refused(f"the attribute {name!r} cannot be of type {AttributeProto.AttributeType.Name(type).lower()}")
        seen.add(name)


def keywords(operator: tuple[str, str], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What to pass to the operator's translation."""
    # Operators that share a translation do not share all its attributes.
    refuse_unknown(attributes, _standard_attributes().get(operator, attributes))
    read = {name: value for name, value in attributes.items() if name not in IGNORED[operator]}
    refuse_unknown(read, [name for name in read if _takes(OPERATORS[operator], name)])
    return read


def refuse_unknown(attributes: Iterable[str], known: Container[str]) -> None:
    for name in attributes:
        if name not in known:
            raise Refused(f"the attribute {name!r} is not supported")


@functools.cache
def _takes(translation: Callable[..., Any], attribute: str) -> bool:
    """A translation with `**options` passes them to one without, and that call refuses the rest."""
    parameters = inspect.signature(translation).parameters
    return attribute in parameters or any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())


@functools.cache
def _standard_attributes() -> dict[tuple[str, str], dict[str, set[int]]]:
    """For each of the standard's operators, the types that its attributes have had in any opset."""
    table: dict[tuple[str, str], dict[str, set[int]]] = {}
    schemas: Iterable[Any] = defs.get_all_schemas_with_history()
    for schema in schemas:
        types = table.setdefault((schema.domain, schema.name), {})
        for name, attribute in schema.attributes.items():
            types.setdefault(name, set()).add(int(attribute.type))
    return table
