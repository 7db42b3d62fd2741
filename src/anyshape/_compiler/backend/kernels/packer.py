"""Packs constant weights for the kernels, each once however many nodes use it."""

from __future__ import annotations

from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter, pack_filter
from anyshape._compiler.backend.kernels.packing import PackedMatrix, pack_integer_matrix
from anyshape._compiler.backend.kernels.quantizing import pack_weights
from anyshape._compiler.ir.graph import Array, Quantization, ops


class Packer:
    def __init__(self) -> None:
        self._matrices: dict[tuple[ops.Constant, Quantization | None], PackedMatrix] = {}
        self._filters: dict[tuple[ops.Constant, ConvolutionForm, Quantization | None], PackedFilter] = {}

    @property
    def errors(self) -> list[float]:
        """The relative error of each weight that was quantised."""
        packed = [*self._matrices.values(), *self._filters.values()]
        return [weight.error for weight in packed if weight.format.is_quantized]

    def matrix(self, array: Array, quantization: Quantization | None = None) -> PackedMatrix:
        key = ops.Constant(array), quantization
        if key not in self._matrices:
            exact = array.dtype.kind == "i"
            self._matrices[key] = pack_integer_matrix(array) if exact else pack_weights(array, quantization)
        return self._matrices[key]

    def already_packed(self, array: Array) -> PackedMatrix | None:
        """Its most exact form."""
        forms = (self._matrices.get((ops.Constant(array), quantization)) for quantization in (None, *Quantization))
        return next(filter(None, forms), None)

    def filter(self, array: Array, form: ConvolutionForm, quantization: Quantization | None = None) -> PackedFilter:
        key = ops.Constant(array), form, quantization
        if key not in self._filters:
            self._filters[key] = pack_filter(array, form, quantization)
        return self._filters[key]
