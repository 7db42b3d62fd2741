"""Looks embeddings up in packed form where that saves space: the table is tied to a product, or is narrow."""

from __future__ import annotations

from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.kernels.packing import half_format
from anyshape._compiler.backend.layout.ops import Unpack
from anyshape._compiler.ir.graph import DType, Graph, Rewriter, Rule, Value, ops, rewrite, rule
from anyshape._compiler.ir.graph.levels import stored_levels
from anyshape._compiler.ir.graph.weights import LazyConstant, weight_of

_LARGE_TABLE = 1 << 18


def packed_table_rule(packer: Packer) -> Rule:
    """To be applied once the products have been packed."""

    @rule(ops.Gather)
    def packed_table(b: Rewriter, op: ops.Gather, table: Value, *indices: Value) -> Value | None:
        if op.axis or len(indices) > 1 or table.rank != 2 or table.dtype != DType.f32:
            return None
        has_levels = stored_levels(table) is not None
        if not has_levels and (table.type.elements.constant or 0) < _LARGE_TABLE:
            return None
        if (weight := weight_of(b.transpose(table, [1, 0]))) is None:
            return None
        packed = packer.already_packed(weight)
        if packed is None:
            if not has_levels and half_format(weight) is None:
                return None
            packed = packer.matrix(weight)
        matrix = b.emit(Unpack(packed.format, *weight.shape), b.constant(packed.data))
        return b.emit(op, b.transpose(matrix, [1, 0]), *indices)

    return packed_table


def widen_lazy_constants(graph: Graph, packer: Packer) -> Graph:
    """For those that are left once products and tables have been packed. Generated code reads them as float32."""

    @rule(LazyConstant)
    def widened(b: Rewriter, op: LazyConstant) -> Value:
        return b.constant(packer.plain(op.weight))

    has_any = any(isinstance(node.op, LazyConstant) for node in graph.walk())
    return rewrite(graph, [widened], once=True) if has_any else graph
