"""Packs integer weights for exact products with unsigned bytes (native/exact.c).

A panel has each column's sum as an int32, and its offset as an int16, twice. Then comes a byte for the kind of each
block of 16 rows, and then the blocks. They hold the weights less the offsets as int8, in steps of four rows.

Without a dot product instruction, x86 multiplies bytes two at a time, and adds both products in 16 bits. Adding more
of them there, before they are widened, is faster. A block's kind says for how many steps that is safe for any input,
or else for input that has been clipped to half the range (native/exact.h).
"""

from __future__ import annotations

import numpy as np

from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.formats import PANEL, Format, PackedMatrix
from anyshape._compiler.ir.graph import Array

_C = Definitions("quantized.h")
_BLOCK = int(_C("ASH_BLOCK"))
_MOST_PAIR = 32767 // 255  # the sum of two weights that meet bytes in [0, 255]
_MOST_RUN = 32767 // 128  # the sum of the magnitudes of weights that meet centred bytes
_MOST_CLIPPED_RUN = 32767 // int(_C("HALF_WINDOW"))  # more than any four bytes come to


def spans_a_byte(matrix: Array) -> bool:
    """Whether each column of `matrix[..., depth, columns]` is bytes less a zero point."""
    return bool((matrix.max(-2).astype(np.int32) - matrix.min(-2) <= 255).all())


def pack_exact(matrix: Array) -> PackedMatrix:
    """Packs `matrix[..., depth, columns]`, which spans a byte. Each panel depends on its own columns alone."""
    *batch, depth, columns = matrix.shape
    rows, width = depth + -depth % _BLOCK, columns + -columns % PANEL
    padded = np.zeros((*batch, rows, width), np.int16)
    padded[..., :depth, :columns] = matrix
    low, high = padded[..., :depth, :].min(-2, keepdims=True), padded[..., :depth, :].max(-2, keepdims=True)
    offsets = np.maximum(high.astype(np.int32) - 127, 0) + np.minimum(low.astype(np.int32) + 128, 0)
    sums = padded.sum(-2, np.int32, keepdims=True) + (rows - depth) * offsets
    padded[..., :depth, :] -= offsets.astype(np.int16)

    def by_panel(x: Array) -> Array:
        return x.reshape(-1, x.shape[-2], width // PANEL, PANEL).swapaxes(1, 2).reshape(-1, x.shape[-2], PANEL)

    blocks = by_panel(padded).reshape(-1, rows // _BLOCK, 4, 4, PANEL)
    kinds = np.where(by_panel(offsets).any(-1), int(_C("WITH_OFFSETS")), _kinds(blocks)).astype(np.uint8)
    header_bytes = int(_C("EXACT_HEADER_BYTES", depth))
    parts = [
        by_panel(sums.astype(np.int32)),
        by_panel(offsets.astype(np.int16)).repeat(2, -1),
        np.pad(kinds, [(0, 0), (0, header_bytes - 8 * PANEL - kinds.shape[1])]),
        np.stack([blocks[:, :, :, row].astype(np.int8) for row in range(4)], -1),
    ]
    data = np.concatenate([np.ascontiguousarray(x).reshape(len(blocks), -1).view(np.uint8) for x in parts], 1)
    return PackedMatrix(data.reshape(-1), Format.EXACT)


def _kinds(blocks: Array) -> Array:
    """From `[panel, block, step, row, column]`. Rows 0 and 1 of the steps share a 16-bit sum, and so do 2 and 3."""
    first, second = blocks[:, :, :, 0::2], blocks[:, :, :, 1::2]
    pairs = np.abs(first) + np.abs(second)
    twos = pairs[:, :, 0::2] + pairs[:, :, 1::2]

    def largest(x: Array) -> Array:
        return x.reshape(*blocks.shape[:2], -1).max(-1)

    fours = largest(twos[:, :, 0] + twos[:, :, 1])
    has_a_run = (largest(np.abs(first + second)) <= _MOST_PAIR) & (largest(twos) <= _MOST_RUN)
    allowed = {
        "RUN_OF_FOUR": has_a_run & (fours <= _MOST_RUN),
        "RUN_OF_TWO": has_a_run,
        "CLIPPED_RUN_OF_FOUR": fours <= _MOST_CLIPPED_RUN,
    }
    return np.select([*allowed.values()], [int(_C(name)) for name in allowed], int(_C("CLIPPED_RUN_OF_TWO")))
