"""Products of one input by several constant matrices, such as q, k and v, as one wider product."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import (
    Array,
    DType,
    Graph,
    Node,
    Op,
    Program,
    Quantization,
    Rewriter,
    Value,
    ops,
    optional,
    rule,
)
from anyshape._compiler.ir.graph.levels import QuantizedWeight, join_columns
from anyshape._compiler.ir.graph.weights import JoinedWeight, LazyConstant, Weight, as_constant, stored_weight
from anyshape._compiler.passes.simplify.constants import share_constants
from anyshape._compiler.passes.simplify.matching import along, either_way, regions_of
from anyshape._compiler.passes.simplify.weights import is_half_precision


class _Projection(NamedTuple):
    last: Node
    weight: Weight
    bias: Array | None


def merge_projections(program: Program) -> Program:
    graph = program.graph
    columns: dict[Node, tuple[Value, ops.Constant, Quantization | None, Array | None, int]] = {}
    for region in regions_of(graph):
        groups: dict[tuple[Value, Quantization | None, Hashable], list[_Projection]] = {}
        local = set(region.nodes)
        for node in region.nodes:
            if (found := _projection(graph, node)) and found.last in local:
                key = node.inputs[0], node.inputs[1].type.quantization, _storage(found.weight)
                groups.setdefault(key, []).append(found)
        for (left, quantization, _), group in groups.items():
            if len(group) > 1:
                weight, bias, start = *_side_by_side(group), 0
                for member in group:
                    columns[member.last] = left, weight, quantization, bias, start
                    start += member.weight.shape[1]

    @rule(ops.MatMul, ops.Map)
    def read_columns(b: Rewriter, op: Op, *inputs: Value) -> Value | None:
        if b.node not in columns:
            return None
        left, weight, quantization, bias, start = columns[b.node]
        right = b.emit(ops.Quantize(quantization), b.emit(weight)) if quantization else b.emit(weight)
        merged = b.emit(ops.MatMul(), b.copies[left], right)
        if bias is not None:
            merged = b.map("add", merged, b.constant(bias))
        return b.slice(merged, -1, start, b.node.output.shape[-1])

    if not columns:
        return program
    return dataclasses.replace(program, graph=share_constants(Rewriter(graph, optional(read_columns)).run()))


def _projection(graph: Graph, node: Node) -> _Projection | None:
    """A product that feeds element-wise work, as gate and up do, is left alone: that work is its free epilogue."""
    if not isinstance(node.op, ops.MatMul) or node.output.dtype != DType.f32 or node.inputs[1].rank != 2:
        return None
    if (weight := stored_weight(node.inputs[1])) is None:
        return None
    last, bias = node, None
    user, *others = graph.users.get(node.output, [None])
    if user is not None and not others and isinstance(user.op, ops.Map):
        for x, term in either_way(user.output, "add"):
            if x is node.output and (bias := along(term, x.rank - 1)) is not None:
                last = user
    if any(user is None or isinstance(user.op, ops.Map) for user in graph.users.get(last.output, [None])):
        return None
    return _Projection(last, weight, bias)


def _storage(weight: Weight) -> Hashable:
    """Only weights that are stored alike are joined, so that none has to be widened."""
    return weight.layout if isinstance(weight, QuantizedWeight) else is_half_precision(weight)


def _side_by_side(group: list[_Projection]) -> tuple[ops.Constant, Array | None]:
    levels = [member.weight for member in group if isinstance(member.weight, QuantizedWeight)]
    weight = LazyConstant(join_columns(levels)) if levels else as_constant(JoinedWeight([x.weight for x in group]))
    if all(member.bias is None for member in group):
        return weight, None
    # Adding -0.0 changes no bit.
    biases = [np.full(x.weight.shape[1], -0.0, np.float32) if x.bias is None else x.bias for x in group]
    return weight, np.concatenate(biases)
