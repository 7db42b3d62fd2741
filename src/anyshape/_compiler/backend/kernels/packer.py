"""Packs constant weights for the kernels, each once however many nodes use it."""

from __future__ import annotations

from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter, pack_filter
from anyshape._compiler.backend.kernels.packing import Format, PackedMatrix, pack_integer_matrix, pack_matrix
from anyshape._compiler.ir.graph import Array, ops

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

    def already_packed(self, array: Array) -> PackedMatrix | None:
        return self._matrices.get(ops.Constant(array))

    def filter(self, array: Array, form: ConvolutionForm) -> PackedFilter:
        key = ops.Constant(array), form
        if key not in self._filters:
            self._filters[key] = pack_filter(array, form, quantize=self._quantizes(array))
        return self._filters[key]

    def _quantizes(self, array: Array) -> bool:
        return self._quantize and array.size >= _LEAST_QUANTIZED
