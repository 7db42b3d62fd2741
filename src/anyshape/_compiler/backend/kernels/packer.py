"""Packs constant weights for the kernels, each once however many nodes use it."""

from __future__ import annotations

from collections.abc import Hashable

from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter, choose_winograd, pack_filter
from anyshape._compiler.backend.kernels.formats import PackedMatrix
from anyshape._compiler.backend.kernels.matrices import pack_weight
from anyshape._compiler.backend.kernels.repacking import can_repack, repack
from anyshape._compiler.ir.graph import Array, Quantization
from anyshape._compiler.ir.graph.levels import QuantizedWeight
from anyshape._compiler.ir.graph.weights import Weight
from anyshape._format.scratch import Scratch


class Packer:
    def __init__(self, scratch: Scratch | None = None) -> None:
        self._scratch = scratch or Scratch()
        self._matrices: dict[tuple[Hashable, Quantization | None], PackedMatrix] = {}
        self._filters: dict[tuple[Hashable, ConvolutionForm, Quantization | None], PackedFilter] = {}
        self._held: list[Weight] = []  # a key may be an address, which must not come to hold other numbers

    def beside(self) -> Packer:
        """For a passing build. Together the two hold no more in memory than one would."""
        return Packer(self._scratch.beside())

    @property
    def errors(self) -> list[float]:
        """The relative error of each weight that was quantised."""
        packed = [*self._matrices.values(), *self._filters.values()]
        return [weight.error for weight in packed if weight.error is not None]

    def matrix(self, weight: Weight, quantization: Quantization | None = None) -> PackedMatrix:
        key = weight.key, quantization
        if key not in self._matrices:
            self._held.append(weight)
            self._matrices[key] = pack_weight(weight, quantization, self._scratch)
        return self._matrices[key]

    def already_packed(self, weight: Weight) -> PackedMatrix | None:
        """Its most exact form."""
        forms = (self._matrices.get((weight.key, quantization)) for quantization in (None, *Quantization))
        return next(filter(None, forms), None)

    def filter(self, weight: Weight, form: ConvolutionForm, quantization: Quantization | None = None) -> PackedFilter:
        key = weight.key, form, quantization
        if key not in self._filters:
            self._held.append(weight)
            self._filters[key] = self._pack_filter(weight, form, quantization)
        return self._filters[key]

    def _pack_filter(self, weight: Weight, form: ConvolutionForm, quantization: Quantization | None) -> PackedFilter:
        if isinstance(weight, QuantizedWeight) and form.groups == 1 and choose_winograd(form) is None:
            matrix = weight.transposed([*range(2, len(weight.shape)), 1, 0])
            if can_repack(matrix):
                repacked = repack(matrix, None, self._scratch)
                return PackedFilter(repacked.data, repacked.format)
        return pack_filter(weight.array(), form, quantization, self._scratch)

    def plain(self, weight: Weight) -> Array:
        """Row-major, for generated code to read."""
        array = weight.array()
        return self._scratch.keep([array], array.nbytes).view(weight.dtype.numpy).reshape(weight.shape)
