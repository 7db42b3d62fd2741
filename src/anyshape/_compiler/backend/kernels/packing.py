"""Packs constant matrices into panels of 16 columns, in one layout for every instruction set."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape._compiler.backend.kernels.formats import PANEL, Format, PackedMatrix
from anyshape._compiler.backend.kernels.spans import all_spans, map_spans
from anyshape._compiler.ir.graph.weights import ArrayWeight, Weight
from anyshape._format.scratch import Scratch

_FEWEST_CODED = 1 << 16  # smaller matrices stay in the cache
_CODING_SAMPLE = 1 << 14
_MOST_ESCAPES = 0.04  # of the blocks
_ESCAPE = 0xFFFFFFFF
_HEADER = 64


def pack_matrix(matrix: NDArray[Any]) -> PackedMatrix:
    return pack_losslessly(ArrayWeight(np.asarray(matrix, np.float32)), Scratch())


def pack_losslessly(weight: Weight, scratch: Scratch) -> PackedMatrix:
    """Packs `weight[..., depth, columns]` in the narrowest type that loses nothing."""
    format = half_format(weight)
    if format is Format.BF16:
        with suppress(_NotWorthCoding):
            return PackedMatrix(scratch.keep(_coded_bfloat16(weight), weight.size * 3 // 2), Format.CODED_BF16)
    if format is None:
        format = Format.F32 if all_spans(lambda span: bool(np.isfinite(span).all()), weight) else Format.NONFINITE_F32
    narrowed = _NARROWINGS.get(format, np.asarray)
    panels = map_spans(lambda span: _panels(narrowed(span)), weight)
    return PackedMatrix(scratch.keep(panels, weight.size * (2 if format in _NARROWINGS else 4)), format)


def half_format(weight: Weight) -> Format | None:
    """The 16-bit type that holds every element exactly, if there is one."""
    if fits_bfloat16(weight):
        return Format.BF16
    return Format.F16 if weight.half_type == "float16" or all_spans(_fits_float16, weight) else None


def pack_float32_matrix(matrix: NDArray[np.float32]) -> PackedMatrix:
    return PackedMatrix(_as_bytes(_panels(matrix)), Format.F32 if np.isfinite(matrix).all() else Format.NONFINITE_F32)


def fits_bfloat16(weight: Weight) -> bool:
    return weight.half_type == "bfloat16" or all_spans(_fits_bfloat16, weight)


def _fits_bfloat16(matrix: NDArray[np.float32]) -> bool:
    return not np.bitwise_or.reduce(matrix.view(np.uint32), axis=None) & 0xFFFF


def _fits_float16(matrix: NDArray[np.float32]) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(matrix.astype(np.float16), matrix)


def _as_bfloat16(matrix: NDArray[np.float32]) -> NDArray[np.uint16]:
    return matrix[..., None].view("<u2")[..., 1]


_NARROWINGS: dict[Format, Callable[[NDArray[Any]], NDArray[Any]]] = {
    Format.BF16: _as_bfloat16,
    Format.F16: lambda matrix: matrix.astype(np.float16),
}


class _NotWorthCoding(Exception):
    pass


def _coded_bfloat16(weight: Weight) -> Iterator[NDArray[np.uint8]]:
    """Trained weights span few exponents, so that nearly all their high bytes are among 16 values.

    Those values fill the header. Then each two rows of a panel make a block: 32 low bytes, and 16 bytes that each hold
    the codes of high bytes i and 16 + i. A block that needs other values holds, in place of codes, an escape word and
    the distance to its 32 high bytes, which lie after all blocks.
    """
    *leading, depth, columns = weight.shape
    count = math.prod(leading) * depth * (columns + -columns % PANEL) // 32
    if not _FEWEST_CODED <= 32 * count < 1 << 31 or depth % 2:
        raise _NotWorthCoding
    frequencies = np.bincount(_as_bfloat16(weight.sample(_CODING_SAMPLE)) >> 8, minlength=256)
    frequencies[0] += frequencies.sum() * (-columns % PANEL) // columns  # the zeros after the last column
    common = np.argsort(-frequencies, kind="stable")[:16]
    code_of = np.full(256, 16, np.uint8)
    code_of[common] = range(16)
    yield np.resize(common.astype(np.uint8), _HEADER)

    blocks_left, escaped, plain = count, 0, []
    for blocks, escapes, high in map_spans(lambda span: _code_blocks(_panels(_as_bfloat16(span)), code_of), weight):
        words = blocks.view("<u4")[:, 8:]
        words[escapes, 0] = _ESCAPE
        words[escapes, 1] = 48 * (blocks_left - escapes) + 32 * (escaped + np.arange(len(escapes)))
        blocks_left, escaped = blocks_left - len(blocks), escaped + len(escapes)
        if escaped > _MOST_ESCAPES * count:
            raise _NotWorthCoding
        plain.append(high)
        yield blocks
    yield from plain


def _code_blocks(panels: NDArray[np.uint16], code_of: NDArray[np.uint8]) -> tuple[NDArray[Any], ...]:
    """The blocks, the numbers of those that must escape, and the high bytes of these."""
    # Column 8a + 4b + c of row r goes to place 16b + 8r + 2c + a.
    places = np.arange(32).reshape(2, 2, 2, 4).transpose(2, 0, 3, 1).ravel()
    ordered = panels.reshape(-1, 32).take(places, axis=1)
    low, high = ordered.astype(np.uint8), (ordered >> 8).astype(np.uint8)
    codes = np.frombuffer(high.tobytes().translate(code_of.tobytes()), "<u8").reshape(-1, 4)
    words = (codes[:, :2] | codes[:, 2:] << np.uint64(4)).view("<u4")
    uncoded = (codes[:, 0] | codes[:, 1] | codes[:, 2] | codes[:, 3]) & np.uint64(0x1010101010101010)
    (escapes,) = np.nonzero((uncoded != 0) | (words[:, 0] == _ESCAPE))
    return np.hstack([low, words.view(np.uint8)]), escapes, high[escapes]


def _panels(matrix: NDArray[Any]) -> NDArray[Any]:
    """[..., depth, columns] as [..., panel, depth, PANEL], with zeros after the last column."""
    *batch, depth, columns = matrix.shape
    whole, rest = divmod(columns, PANEL)
    panels = np.zeros((*batch, whole + bool(rest), depth, PANEL), matrix.dtype)
    panels[..., :whole, :, :] = matrix[..., : whole * PANEL].reshape(*batch, depth, whole, PANEL).swapaxes(-2, -3)
    if rest:
        panels[..., whole, :, :rest] = matrix[..., whole * PANEL :]
    return panels


def _as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
