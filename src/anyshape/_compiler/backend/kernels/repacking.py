"""Packs weights that their file has quantised, with the file's own levels, scales and zero points.

Those that suit the integer kernels of nibbles get their formats (quantizing.py). All others get a SCALED format, which
the float kernel widens a piece at a time (native/ash_formats.h). Its levels are `[panel][word][PANEL]`, and each 32-bit
word has those of neighbouring rows, the first in its lowest bits.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.formats import PANEL, Format, PackedMatrix
from anyshape._compiler.backend.kernels.quantizing import NIBBLE_GROUP, pack_nibbles
from anyshape._compiler.ir.graph import Array, Quantization
from anyshape._compiler.ir.graph.levels import Levels, QuantizedWeight
from anyshape._format.scratch import Scratch

_BLOCK = int(Definitions()("ASH_BLOCK"))
_HEADER_WORDS = 8
_NIBBLE_FORMATS = {Quantization.w4a8: Format.W4A8_FINE, Quantization.w4a16: Format.W4A16}


def can_repack(weight: QuantizedWeight) -> bool:
    """Its numbers must be finite, so that a kernel may skip their products with 0."""
    return weight.is_moderate and (weight.block_depth % _BLOCK == 0 or weight.block_depth >= weight.depth)


def repack(weight: QuantizedWeight, quantization: Quantization | None, scratch: Scratch) -> PackedMatrix:
    """As the matrix `[depth, columns]`, in which all axes but the last are merged."""
    if quantization in _NIBBLE_FORMATS and weight.suits_nibble_kernels:
        format, pieces = _NIBBLE_FORMATS[quantization], _nibble_panels(weight)
    else:
        format, pieces = Format.SCALED_4 if weight.bits == 4 else Format.SCALED_8, _scaled_panels(weight)
    return PackedMatrix(scratch.keep(pieces, weight.size * weight.bits // 8), format)


def _spans(weight: QuantizedWeight, depth: int) -> Iterator[Levels]:
    """Whole panels of matrices, with levels of 0 up to `depth`."""
    for start, stop in weight.spans(PANEL):
        levels, scales, zeros = (array.reshape(-1, stop - start) for array in weight.part(start, stop))
        spare = 0, (start - stop) % PANEL
        levels = np.pad(levels, [(0, depth - len(levels)), spare])
        yield Levels(levels, np.pad(scales, [(0, 0), spare]), np.pad(zeros, [(0, 0), spare], "edge"))


def _nibble_panels(weight: QuantizedWeight) -> Iterator[Array]:
    """Both formats lie as W4A16 does. A longer block repeats its scale for each group."""
    starts = np.arange(0, weight.depth, NIBBLE_GROUP)
    blocks = starts // weight.block_depth
    for levels, scales, zeros in _spans(weight, len(starts) * NIBBLE_GROUP):
        groups = levels.reshape(len(starts), NIBBLE_GROUP, -1)
        yield pack_nibbles(groups, scales[blocks], zeros[blocks], weight.depth, Format.W4A16)


def _scaled_panels(weight: QuantizedWeight) -> Iterator[Array]:
    """An `ash_scaled_header`, the levels, the scales, and the zero points. Equal zero points are stored once."""

    def by_panel(rows: Array) -> Array:
        return np.ascontiguousarray(rows.reshape(len(rows), -1, PANEL).swapaxes(0, 1))

    block = weight.block_depth + -weight.block_depth % _BLOCK
    depth, width = weight.depth + -weight.depth % block, weight.shape[-1] + -weight.shape[-1] % PANEL
    has_one_zero = bool(weight.zeros.min() == weight.zeros.max())
    scales_at = 8 * _HEADER_WORDS + depth * width * weight.bits // 8
    header = [depth, block, scales_at, scales_at + depth // block * width * 4, 0 if has_one_zero else PANEL]
    yield np.resize(np.array(header, np.int64), _HEADER_WORDS)
    all_scales, all_zeros = [], []
    for levels, scales, zeros in _spans(weight, depth):
        rows = levels.reshape(-1, 32 // weight.bits, levels.shape[1])
        yield by_panel(np.bitwise_or.reduce(rows << np.arange(0, 32, weight.bits, dtype=np.uint32)[:, None], 1))
        all_scales.append(by_panel(scales))
        all_zeros.append(by_panel(zeros))
    yield from all_scales
    yield from [all_zeros[0][0, 0]] if has_one_zero else all_zeros
