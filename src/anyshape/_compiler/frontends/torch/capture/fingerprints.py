"""Tells whether two traces of a model compute the same results, up to the widths of their types."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from anyshape._compiler.ir.graph import Graph, Node, Op, Program, Value, ops, show_op
from anyshape._compiler.ir.graph.weights import weight_in
from anyshape._compiler.ir.sizes import abbreviated
from anyshape._format.structure import STRUCTURES, Structure
from anyshape._format.trees import Parts

_NAME = re.compile(r"(\w+)")
_IN_ANY_ORDER = ("add", "mul", "max", "min", "and", "or")
_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Unfold, ops.Concat, ops.Gather, ops.Pad)
_SAMPLED = 16


class Fingerprints:
    """Value numbering across programs: values that are computed alike from inputs of one name get one number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._constants: dict[Hashable, list[ops.Constant]] = {}
        self._terms: dict[int, tuple[Hashable, Counter[int]]] = {}
        self._draws = 0

    def of(self, program: Program) -> Hashable:
        """Leaves out checks, since a call that fails gives no result to differ."""
        names = [*(x.name for x in program.inputs), *range(len(program.states))]
        values = {value: self._number(name) for name, value in zip(names, program.graph.parameters, strict=True)}
        self._draws = 0
        self._visit(program.graph, values, {})
        outputs = tuple((values[value], _kind(value)) for value in program.graph.outputs)
        return outputs, program.updates, repr([_as_tuples(variant) for variant in program.variants])

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _visit(self, graph: Graph, values: dict[Value, int], symbols: dict[str, str], depth: int = 0) -> None:
        """`symbols` has a name for each bound symbol that does not depend on how many were made before it."""
        for node in graph.nodes:
            op, inputs = node.op, tuple(values[value] for value in node.inputs)
            own = [*op.binds, *filter(None, [getattr(op, "index", None)])]
            symbols |= {symbol.name: f"<{depth} {place} {inputs}>" for place, symbol in enumerate(own)}
            text = self._text(op, symbols)
            for region in op.regions:
                values |= {x: self._number((depth, inputs, text, place)) for place, x in enumerate(region.parameters)}
                self._visit(region, values, symbols, depth + 1)
            inner = tuple(values[value] for region in op.regions for value in region.outputs)
            number = self._node(node, inputs, (text, inner))
            symbols |= {symbol.name: f"<{number} {place}>" for place, symbol in enumerate(op.binds)}
            values |= {x: self._number((number, place)) if place else number for place, x in enumerate(node.outputs)}

    def _text(self, op: Op, symbols: dict[str, str]) -> str:
        def renamed(text: str) -> str:
            return "".join(symbols.get(word, word) for word in _NAME.split(text))

        with abbreviated(lambda text: f"#{self._number(('term', renamed(text)))}"):
            return renamed(show_op(op))

    def _node(self, node: Node, inputs: tuple[int, ...], attributes: Hashable) -> int:
        op = node.op
        if isinstance(op, ops.Constant):
            return self._constant(op)
        if _keeps_values(node):
            return inputs[0]
        kinds = () if isinstance(op, _MOVES) else tuple(map(_kind, node.outputs))
        if isinstance(op, ops.Map) and op.function in _IN_ANY_ORDER:
            label, terms = (op.function, kinds), Counter[int]()
            for number in inputs:
                inner_label, inner_terms = self._terms.get(number, (None, None))
                terms.update(inner_terms if inner_label == label else [number])
            self._terms[number := self._number((label, frozenset(terms.items())))] = label, terms
            return number
        if op.unique:
            self._draws += 1
        return self._number((attributes, kinds, inputs, self._draws if op.unique else None))

    def _constant(self, op: ops.Constant) -> int:
        weight = weight_in(op)
        key = weight.shape, np.asarray(weight.sample(_SAMPLED), np.float64).tobytes()
        known = self._constants.setdefault(key, [])
        for place, other in enumerate(known):
            if other == op or np.array_equal(other.array, op.array, equal_nan=True):
                return self._number((key, place))
        known.append(op)
        return self._number((key, len(known) - 1))


def _kind(value: Value) -> str:
    """A byte wraps around too soon to count as just another integer."""
    return value.dtype.name if value.dtype.bytes == 1 else value.dtype.numpy.kind


def _keeps_values(node: Node) -> bool:
    """Apart from rounding and overflow."""
    if isinstance(node.op, ops.Map):
        return node.op.function in ("round_f16", "round_bf16")
    if not isinstance(node.op, ops.Cast) or node.op.bitwise:
        return False
    old, new = node.inputs[0].dtype.numpy, node.op.dtype.numpy
    return new.kind == "f" or np.can_cast(old, new) or (old.kind == new.kind == "i" and new.itemsize > 1)


def _as_tuples(structure: Structure) -> Structure:
    def join(parts: Parts, items: Sequence[Structure]) -> Structure:
        group = parts.rebuild(items)
        return replace(group, kind="tuple") if parts.kind == "list" else group

    return STRUCTURES.map(lambda leaf: leaf, structure, join)
