"""Graphs as text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from anyshape._compiler.ir.graph.ir import Graph, Op, Value
from anyshape._compiler.ir.graph.ops import Constant, Map


def show_op(op: Op) -> str:
    if isinstance(op, Map):
        return op.function
    if isinstance(op, Constant):
        return f"Constant({op.array.tolist()})" if int(op.infer().elements) <= 4 else "Constant"
    if op.regions:
        return repr(op)
    attributes = [str(getattr(op, field.name)) for field in dataclasses.fields(op) if field.repr]
    return type(op).__name__ + (f"({', '.join(attributes)})" if attributes else "")


def show_graph(graph: Graph, known: dict[Value, str] | None = None) -> str:
    """Graphs that are shown with the same dict `known` give a value the same name."""
    names = {} if known is None else known

    def defined(values: Iterable[Value]) -> str:
        return ", ".join(f"{names.setdefault(value, f'%{len(names)}')}: {value.type}" for value in values)

    def used(values: Iterable[Value]) -> str:
        return " ".join(names.get(value, "%?") for value in values)

    def lines(region: Graph, indent: str) -> Iterator[str]:
        yield f"{indent}({defined(region.parameters)}):"
        for node in region.nodes:
            results = f"{defined(node.outputs)} = " if node.outputs else ""
            place = f"  # {node.source.place}" if node.source else ""
            yield f"{indent}  {results}{show_op(node.op)} {used(node.inputs)}".rstrip() + place
            for inner in node.op.regions:
                yield from lines(inner, indent + "    ")
        yield f"{indent}  -> {used(region.outputs)}"

    return "\n".join(lines(graph, "")) + "\n"
