"""Chooses the format of a constant matrix, and packs it in that."""

from anyshape._compiler.backend.kernels.exact import pack_exact
from anyshape._compiler.backend.kernels.formats import Format, PackedMatrix
from anyshape._compiler.backend.kernels.packing import pack_losslessly
from anyshape._compiler.backend.kernels.quantizing import pack_quantized, quantized_format
from anyshape._compiler.backend.kernels.repacking import can_repack, repack
from anyshape._compiler.backend.kernels.spans import map_spans
from anyshape._compiler.ir.graph import Quantization
from anyshape._compiler.ir.graph.levels import QuantizedWeight
from anyshape._compiler.ir.graph.weights import Weight
from anyshape._format.scratch import Scratch


def pack_weight(weight: Weight, quantization: Quantization | None, scratch: Scratch) -> PackedMatrix:
    """Packs `weight[..., depth, columns]` as quantised, if it can be, and otherwise without loss."""
    if weight.dtype.is_integer:
        panels = (packed.data for packed in map_spans(pack_exact, weight))
        return PackedMatrix(scratch.keep(panels, weight.size), Format.EXACT)
    if isinstance(weight, QuantizedWeight):
        if can_repack(weight):
            return repack(weight, quantization, scratch)
    elif quantization and (format := quantized_format(weight, quantization)):
        return pack_quantized(weight, format, scratch)
    return pack_losslessly(weight, scratch)
