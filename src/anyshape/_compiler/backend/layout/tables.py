"""Looks embeddings up in packed form where that saves space: the table is tied to a product, or is narrow."""

from __future__ import annotations

from anyshape._compiler.backend.kernels import Format, pack_matrix
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.layout.ops import Unpack
from anyshape._compiler.ir.graph import DType, Rewriter, Rule, Value, constant_of, ops, rule

_LARGE_TABLE = 1 << 18


def packed_table_rule(packer: Packer) -> Rule:
    """To be applied once the products have been packed."""

    @rule(ops.Gather)
    def packed_table(b: Rewriter, op: ops.Gather, table: Value, *indices: Value) -> Value | None:
        if op.axis or len(indices) > 1 or table.rank != 2 or table.dtype != DType.f32:
            return None
        if (table.type.elements.constant or 0) < _LARGE_TABLE or (array := constant_of(table)) is None:
            return None
        packed = packer.already_packed(array.T)
        if packed is None:
            if pack_matrix(array[:: len(array) // 16 + 1]).format is Format.F32:
                return None
            packed = pack_matrix(array.T)
        matrix = b.emit(Unpack(packed.format, *array.T.shape), b.constant(packed.data))
        return b.emit(op, b.transpose(matrix, [1, 0]), *indices)

    return packed_table
