"""What a compiled file says about its model: the manifest, and the notes that `inspect` shows."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from anyshape._compiler.backend.codegen.catalog import Catalog
from anyshape._compiler.backend.layout.growth import appended
from anyshape._compiler.backend.memory import MemoryPlan
from anyshape._compiler.ir.graph import Graph, Node, Program, Shape, Value, ops, show_op
from anyshape._compiler.ir.graph.weights import LazyConstant, weight_in
from anyshape._compiler.ir.sizes import upper_bound
from anyshape._compiler.notation import Notation
from anyshape._format import manifest
from anyshape._format.lists import OWN
from anyshape._format.scratch import streaming
from anyshape._format.structure import COMPLEX_KINDS, STRUCTURES, Group, Leaf, Structure, leaves

_DIGESTED_ELEMENTS = 1 << 12


def signature(program: Program, notation: Notation) -> str:
    def typed(leaf: Leaf, values: tuple[Value, ...], in_list: bool, axes: tuple[int, ...] = ()) -> str:
        value = values[leaf.index]
        name, shape = (leaf.kind, value.shape[:-1]) if leaf.kind in COMPLEX_KINDS else (value.dtype.name, value.shape)
        dims = [OWN if axis in axes else str(dim) for axis, dim in enumerate(shape[in_list:])]
        return notation.typed(f"{name}[{', '.join(dims)}]")

    def shown(structure: Structure, values: tuple[Value, ...], in_list: bool = False) -> str:
        if isinstance(structure, Leaf):
            return typed(structure, values, in_list) if structure.kind in ("tensor", *COMPLEX_KINDS) else structure.kind
        if not isinstance(structure, Group):
            return repr(structure.value)
        if structure.kind == "ragged":
            return typed(leaves(structure)[0], values, True, structure.axes)
        if structure.kind == "repeated":
            item = shown(structure.items[0], values, True)
            return f"[{item}, ...]" if structure.name == "list" else f"({item}, ...)"
        if structure.kind == "choice":
            return " | ".join(shown(x.items[0], values, True) for x in structure.items if isinstance(x, Group))
        items = [shown(item, values, in_list) for item in structure.items]
        if structure.kind == "dict":
            return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(structure.keys, items)) + "}"
        if structure.kind in ("record", "object"):
            fields = enumerate(zip(structure.keys, items))
            listed = (f"{key}: {item}" for place, (key, item) in fields if _is_listed(structure, place))
            return f"{structure.name}({', '.join(listed)})"
        return f"[{', '.join(items)}]" if structure.kind == "list" else f"({', '.join(items)}{',' * (len(items) == 1)})"

    arguments = ", ".join(f"{p.name}: {shown(p.structure, program.graph.parameters)}" for p in program.parameters)
    return f"({arguments}) -> {' | '.join(dict.fromkeys(shown(v, program.results) for v in program.variants))}"


def _is_listed(group: Group, place: int) -> bool:
    """What is fixed inside an object would drown the rest."""
    return group.kind == "record" or place in group.shown or bool(leaves(group.items[place]))


def _dims(shape: Shape, written: Callable[[str], str] = str) -> tuple[manifest.Dim, ...]:
    return tuple(written(str(dim)) if dim.constant is None else dim.constant for dim in shape)


def interface_of(program: Program, notation: Notation | None = None) -> manifest.Manifest:
    """As much of the manifest as it takes to read a call's arguments."""
    inputs = tuple(
        manifest.Input(
            given.name, value.dtype.name, _dims(value.shape), index in program.updates, given.is_number, given.limits
        )
        for index, (given, value) in enumerate(zip(program.inputs, program.graph.parameters, strict=False))
    )
    sizes = tuple(manifest.Size(s.name, -(2**63) if s.low is None else s.low, s.high) for s in program.sizes)
    text = signature(program, notation or Notation(program))
    return manifest.Manifest(text, sizes, inputs, (), program.parameters, program.variants)


def manifest_of(program: Program, plan: MemoryPlan, catalog: Catalog, graph: Graph) -> manifest.Manifest:
    """`graph` is the one that was compiled."""
    notation = Notation(program)
    interface, results = interface_of(program, notation), []
    for index, value in enumerate(program.results):
        name = program.result_names[index] if index < len(program.result_names) else f"output{index}"
        ceiling = plan.ceilings(value.type.elements * value.dtype.bytes)
        most = None if ceiling is None else upper_bound(ceiling)
        fits = isinstance(most, int) and most < 2**62
        dims = _dims(value.shape, notation.dim)
        results.append(manifest.Result(name, value.dtype.name, dims, int(most or 0) if fits else None))
    states = []
    updates = dict(zip(program.updates, program.graph.outputs[len(program.results) :], strict=True))
    for index, state in enumerate(program.states, len(program.inputs)):
        value = program.graph.parameters[index]
        initial = None if state.initial is None else np.asarray(state.initial, value.dtype.numpy)
        offset = None if initial is None else catalog.weights.offset(initial)
        added = None if state.growing is None else appended(value, updates.get(index, value), state.growing)
        appends = None if added is None else _dims((added,))[0]
        states.append(manifest.State(state.name, value.dtype.name, _dims(value.shape), state.growing, offset, appends))
    with notation.naming_long_terms():
        steps = tuple(manifest.ProfileStep(notation.typed(step.name), step.source) for step in catalog.steps)
    unbounded = plan.summary.unbounded_size
    return dataclasses.replace(
        interface,
        results=tuple(results),
        states=tuple(states),
        steps=steps,
        hosts=tuple(catalog.hosts),
        memory=dataclasses.replace(plan.summary, unbounded_size=unbounded and notation.renamed(unbounded)),
        notes=program.notes | graph_notes(program, notation, graph, catalog.step_of),
    )


def ties_note(program: Program, pairs: Mapping[int, int]) -> dict[str, Any]:
    """What `anyshape check` needs to call the source of a program that keeps the results `pairs` as state.

    A result's place is counted among all the tensors and numbers that the source returns.
    """
    returned = [x for x in STRUCTURES.leaves(program.variants[0]) if not isinstance(getattr(x, "value", 0), str | None)]
    states = {
        program.inputs[given].name: {
            "input": given,
            "results": [place for place, x in enumerate(returned) if isinstance(x, Leaf) and x.index == result],
        }
        for given, result in pairs.items()
    }
    return {"parameters": list(map(dataclasses.asdict, program.parameters)), "states": states}


def with_notes(described: manifest.Manifest, **notes: Any) -> manifest.Manifest:
    return dataclasses.replace(described, notes=described.notes | notes)


def outline(program: Program) -> dict[str, Any]:
    """What can be said before code is generated: the signature, and the `graph_notes`."""
    notation = Notation(program)
    return {"signature": signature(program, notation), **graph_notes(program, notation)}


def graph_notes(
    program: Program, notation: Notation, graph: Graph | None = None, steps: Mapping[Node, int] | None = None
) -> dict[str, Any]:
    """Every node of `graph`, by default the program's, where each data-dependent size is bound, and long formulas."""
    graph = graph or program.graph
    ids: dict[Value, int] = {}

    def entry(op: str, outputs: tuple[Value, ...], depth: int, node: Node | None = None) -> dict[str, Any]:
        return {
            "op": op,
            "outputs": [[ids.setdefault(value, len(ids)), notation.renamed(str(value.type))] for value in outputs],
            "inputs": [ids[value] for value in node.inputs] if node else [],
            "source": node.source.place if node and node.source else "",
            "depth": depth,
            "step": steps.get(node) if steps and node else None,
        } | ({"digest": _digest(node.op)} if node and isinstance(node.op, ops.Constant) else {})

    def entries(region: Graph, depth: int) -> Iterator[dict[str, Any]]:
        for node in region.nodes:
            yield entry(notation.renamed(show_op(node.op)), node.outputs, depth, node)
            for inner in node.op.regions:
                yield from (entry("carried", (value,), depth + 1) for value in inner.parameters)
                yield from entries(inner, depth + 1)

    names = [f"input {x.name}" for x in program.inputs] + [f"state {x.name}" for x in program.states]
    nodes = [entry(name, (x,), 0) for name, x in zip(names, graph.parameters, strict=True)]
    with notation.naming_long_terms():
        nodes += entries(graph, 0)
    in_shapes = {symbol for node in graph.walk() for value in node.outputs for symbol in value.type.symbols}
    data_dependent = [
        {"name": notation.renamed(s.name), "low": s.low, "high": s.high}
        | {"limit": None if s.limit is None else notation.dim(str(s.limit))}
        | {"source": node.source.portable if node.source else ""}
        for node in graph.walk()
        for s in node.op.binds
        if s in in_shapes
    ]
    data_dependent.sort(key=lambda size: str(size["name"]).rjust(9))  # the signature's come first
    return {"graph": nodes, "born": data_dependent} | ({"formulas": notation.formulas} if notation.formulas else {})


def _digest(op: ops.Constant) -> str:
    """Of an even sample, since hashing every weight again would add seconds to a large model."""
    with nullcontext() if isinstance(op, LazyConstant) else streaming(op.array):
        sample = weight_in(op).sample(_DIGESTED_ELEMENTS)
    return hashlib.blake2b(np.ascontiguousarray(sample).tobytes(), digest_size=6).hexdigest()
