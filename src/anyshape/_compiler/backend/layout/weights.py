"""Packs constant weights for the kernels, each once however many nodes use it."""

from __future__ import annotations

from anyshape._compiler.backend.kernels import (
    ConvolutionForm,
    Format,
    PackedFilter,
    PackedMatrix,
    pack_filter,
    pack_integer_matrix,
    pack_matrix,
)
from anyshape._compiler.backend.layout.ops import Unpack
from anyshape._compiler.ir.graph import Array, DType, Rewriter, Rule, Value, constant_of, ops, rule

_LARGE_TABLE = 1 << 18
_LEAST_QUANTIZED = 1 << 12  # a smaller matrix stays in the cache, so int8 would only cost it accuracy


class Packer:
    def __init__(self, quantize: bool) -> None:
        self._quantize = quantize
        self._matrices: dict[ops.Constant, PackedMatrix] = {}
        self._filters: dict[tuple[ops.Constant, ConvolutionForm], PackedFilter] = {}

    @property
    def errors(self) -> list[float]:
        """The relative error of each weight that was quantised."""
        packed = [*self._matrices.values(), *self._filters.values()]
        return [weight.error for weight in packed if weight.format is Format.SCALED_I8]

    def matrix(self, array: Array) -> PackedMatrix:
        key = ops.Constant(array)
        if key not in self._matrices:
            exact = array.dtype.kind == "i"
            packed = pack_integer_matrix(array) if exact else pack_matrix(array, quantize=self._quantizes(array))
            self._matrices[key] = packed
        return self._matrices[key]

    def filter(self, array: Array, form: ConvolutionForm) -> PackedFilter:
        key = ops.Constant(array), form
        if key not in self._filters:
            self._filters[key] = pack_filter(array, form, quantize=self._quantizes(array))
        return self._filters[key]

    def _quantizes(self, array: Array) -> bool:
        return self._quantize and array.size >= _LEAST_QUANTIZED

    def table_rule(self) -> Rule:
        """Looks embeddings up in packed form where that saves space: the table is tied to a product, or is narrow."""

        @rule(ops.Gather)
        def packed_table(b: Rewriter, op: ops.Gather, table: Value, *indices: Value) -> Value | None:
            if op.axis or len(indices) > 1 or table.rank != 2 or table.dtype != DType.f32:
                return None
            if (table.type.elements.constant or 0) < _LARGE_TABLE or (array := constant_of(table)) is None:
                return None
            packed = self._matrices.get(ops.Constant(array.T))
            if packed is None:
                if pack_matrix(array[:: len(array) // 16 + 1]).format is Format.F32:
                    return None
                packed = pack_matrix(array.T)
            matrix = b.emit(Unpack(packed.format, *array.T.shape), b.constant(packed.data))
            return b.emit(op, b.transpose(matrix, [1, 0]), *indices)

        return packed_table
