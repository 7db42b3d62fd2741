"""Rounds weights to integer levels, and packs them for the quantised kernels (native/quantized.h).

A panel has 16 columns, and its depth is padded to blocks of 16. Levels lie in steps, each of which gives every column
two neighbouring rows, or four where the activations are bytes.

| Format | Its columns' | A group's header | Its levels |
|---|---|---|---|
| W14A14 | | | for two panels, seven of W16A16 with half the depth (native/ash_formats.h) |
| W16A16 | scales, cross sums | none | int16 |
| W12A16 | scales, cross sums | none | a byte times a signed power of two, which a nibble names |
| W8A16 | scales, cross sums | for 64 rows: an int16 multiplier, twice | int8 |
| W7A8 | | for 64 rows: a scale | bytes, with 64 for zero |
| W4A8 | scales | for 32 rows: an int16 of a 12-bit multiplier and a zero point | two steps in a byte |
| W4A16 | | for 32 rows: a scale whose last 4 bits are a zero point | the same |
| W4A8_FINE | | as W4A16: for a file's own scales, which W4A8 would round | the same |

A cross sum (native/dots.h) is the int32 dot product of the even steps with the odd ones.
Here matrices are `[depth, columns]` and groups are `[group, row, columns]`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.formats import PANEL, Format, PackedMatrix
from anyshape._compiler.backend.kernels.packing import fits_bfloat16
from anyshape._compiler.backend.kernels.spans import map_spans
from anyshape._compiler.ir.graph import Quantization
from anyshape._compiler.ir.graph.weights import Weight
from anyshape._format.scratch import Scratch

Floats: TypeAlias = NDArray[np.float32]
Words: TypeAlias = NDArray[np.int16]
Bytes: TypeAlias = NDArray[np.uint8]

_C = Definitions("quantized.h")
_BLOCK, _GROUP, NIBBLE_GROUP, _BYTE_ZERO, _WIDE_NORM, _BYTE_NORM = (
    int(_C(name))
    for name in ("ASH_BLOCK", "ASH_GROUP", "ASH_NIBBLE_GROUP", "ASH_BYTE_ZERO", "WIDE_NORM", "BYTE_WEIGHT_NORM")
)
_MOST_LEVELS = {
    Format.W14A14: int(_C("MOST_STRASSEN_WEIGHT_LEVEL")),
    Format.W16A16: int(_C("MOST_WIDE_LEVEL")),
    Format.W12A16: 255 << 6,
    Format.W8A16: 127 * 127,
}
_STORED_BITS = {
    Format.W14A14: 28,
    Format.W16A16: 16,
    Format.W12A16: 12,
    Format.W8A16: 8,
    Format.W7A8: 8,
    Format.W4A8: 4,
    Format.W4A16: 4,
}
_PAIR = 2 * PANEL
_CACHED_WEIGHTS = 1 << 16  # are rounded at a time
_DEEPEST = 1 << 20
_MAGNITUDES = 2.0**-30, 2.0**40  # of a matrix's largest weight, so that squares and scales stay normal floats
_LEAST_SCALE = np.float32(2.0**-60)  # rounds to 0 the weights whose squares underflow, and so escape the norm
_NIBBLE_SPANS = (14.4, 15, 15.5, 16, 16.5, 17.2)  # steps from a group's least weight to its greatest, of which 15 fit

_FORMATS = {
    Quantization.w16a16: Format.W16A16,
    Quantization.w14a14: Format.W14A14,
    Quantization.w8a16: Format.W8A16,
    Quantization.w8a8: Format.W7A8,
    Quantization.w4a16: Format.W4A16,
    Quantization.w4a8: Format.W4A8,
}


def quantized_format(matrix: Weight, quantization: Quantization) -> Format | None:
    """For `matrix[..., depth, columns]`. None if it must stay in floats."""
    if not matrix.size or matrix.shape[-2] > _DEEPEST:
        return None
    if not _MAGNITUDES[0] < np.max([*map_spans(lambda x: max(x.max(), -x.min()), matrix)]) < _MAGNITUDES[1]:
        return None
    # Without loss such weights take 12 bits, and a product of few rows is bound by their bytes.
    if quantization is Quantization.w16a16 and fits_bfloat16(matrix):
        return Format.W12A16
    return _FORMATS[quantization]


def pack_quantized(weight: Weight, format: Format, scratch: Scratch) -> PackedMatrix:
    """Packs `weight[..., depth, columns]`. Each panel depends on its own columns alone."""
    squares = np.zeros(2)  # of what rounding has changed, and of the weights

    def panels() -> Iterator[Bytes]:
        for parts in map_spans(lambda span: [*_round_parts(span, format)], weight):
            for data, *own_squares in parts:
                squares[:] += own_squares
                yield data

    data = scratch.keep(panels(), weight.size * _STORED_BITS[format] // 8)
    return PackedMatrix(data, format, math.sqrt(squares[0] / squares[1]) if squares[1] else 0.0)


def _round_parts(matrix: Floats, format: Format) -> Iterator[tuple[Bytes, float, float]]:
    depth, columns = matrix.shape[-2:]
    width = max(_CACHED_WEIGHTS // depth // _PAIR, 2) * _PAIR
    for index in np.ndindex(matrix.shape[:-2]):
        for first in range(0, columns, width):
            part = _padded(matrix[index][:, first : first + width], _PAIR if format is Format.W14A14 else PANEL)
            panels, rounded = _ROUNDERS[format](part, depth, format)
            yield panels, _squares(rounded.reshape(part.shape) - part), _squares(part)


def pack_nibbles(levels: NDArray[Any], scales: Floats, zeros: NDArray[Any], depth: int, format: Format) -> Bytes:
    """The panels of `(levels - zeros) * scales`, for groups of levels and zero points in [0, 15]."""
    steps = _steps(levels.astype(np.uint8), 4)
    body = steps[:, 0::2] | steps[:, 1::2] << 4
    if format is Format.W4A16:
        words = (scales.view(np.int32) + 8 & -16) | zeros.astype(np.int32)
        return _panels(None, words, body, depth, NIBBLE_GROUP)
    units = _nibble_units(scales)
    words = np.rint(scales / units).astype(np.int16) << 4 | zeros.astype(np.int16)
    return _panels(units[None], words, body, depth, NIBBLE_GROUP)


def _nibble_units(scales: Floats) -> Floats:
    return np.maximum(np.abs(scales).max(0) / np.float32(2047), _LEAST_SCALE)


def _round_to_nibbles(matrix: Floats, depth: int, format: Format) -> tuple[Bytes, Floats]:
    """Tries a few steps for each group, and keeps the levels that are nearest once their scale is fitted to them."""
    groups = matrix.reshape(-1, NIBBLE_GROUP, matrix.shape[1])
    low, high = np.minimum(groups.min(1, keepdims=True), 0), np.maximum(groups.max(1, keepdims=True), 0)
    extent, middle, levels = np.maximum(high - low, _LEAST_SCALE), (low + high) / 2, np.empty_like(groups)

    def round_by(factors: Floats, zeros: Floats) -> None:
        np.rint(np.multiply(groups, factors, out=levels), out=levels)
        np.minimum(np.maximum(levels, -zeros, out=levels), 15 - zeros, out=levels)

    best, scales, zeros = np.zeros_like(low), np.zeros_like(low), np.zeros_like(low)
    for span in _NIBBLE_SPANS:
        factors = span / extent
        tried_zeros = np.rint(7.5 - middle * factors).clip(0, 15)
        round_by(factors, tried_zeros)
        products = _dots(levels, groups)
        fitted = products / np.maximum(_dots(levels, levels), 1)
        explained = products * fitted
        scales, zeros = np.where(explained > best, fitted, scales), np.where(explained > best, tried_zeros, zeros)
        best = np.maximum(best, explained)
    if format is Format.W4A8:
        scales = np.rint(scales / _nibble_units(scales)) * _nibble_units(scales)
    round_by(1 / np.maximum(scales, extent / 32), zeros)
    return pack_nibbles(levels + zeros, scales[:, 0], zeros[:, 0], depth, format), levels * scales


def _round_to_bytes(matrix: Floats, depth: int, format: Format) -> tuple[Bytes, Floats]:
    groups = matrix.reshape(-1, _GROUP, matrix.shape[1])
    halves = groups.reshape(len(groups), -1, 2, 2, matrix.shape[1])
    norms = np.sqrt(np.einsum("gqhpc,gqhpc->ghc", halves, halves).max(1, keepdims=True))
    # Rounding 32 levels adds less than 3 to their norm.
    scales = np.maximum(np.abs(groups).max(1, keepdims=True) / (_BYTE_ZERO - 1), norms / (_BYTE_NORM - 3))
    scales = np.maximum(scales, _LEAST_SCALE)
    levels = np.rint(groups / scales)
    body = _steps((levels + _BYTE_ZERO).astype(np.uint8), 4)
    return _panels(None, scales[:, 0], body, depth, _GROUP), levels * scales


def _round_to_wide(matrix: Floats, depth: int, format: Format) -> tuple[Bytes, Floats]:
    groups = matrix.reshape(-1, _GROUP, matrix.shape[1])
    largest = np.abs(groups).max(1, keepdims=True)
    norms = np.sqrt(_dots(groups, groups).sum(0, np.float64)).astype(np.float32)
    # Rounding adds a half to each level, and to a multiple of 8 bits also 1/254 of its group's largest.
    most_norm = (_WIDE_NORM - math.sqrt(depth) / 2) * (0.965 if format is Format.W8A16 else 0.9999)
    scales = np.maximum(np.maximum(largest.max(0) / _MOST_LEVELS[format], norms / most_norm), _LEAST_SCALE)
    if format is Format.W12A16:  # with a power of two, a bfloat16 of 128 steps or more is a whole number of them
        scales = (scales.view(np.int32) + 0x7FFFFF & -0x800000).view(np.float32)
    multipliers = np.maximum(np.ceil(largest / scales / 127), 1) if format is Format.W8A16 else np.ones_like(largest)
    steps = scales * multipliers
    rounded = np.rint(groups / steps)
    if format is Format.W12A16:
        rounded = (rounded.view(np.int32) & -0x10000).view(np.float32)
    levels = rounded.astype(np.int16)
    if format is Format.W14A14:
        return _pack_factors(levels.reshape(matrix.shape), scales[0], depth), rounded * steps
    return _pack_wide(levels, scales[0], multipliers[:, 0].astype(np.int32), depth, format), rounded * steps


def _pack_factors(levels: Words, scales: Floats, depth: int) -> Bytes:
    half = -(-depth // (2 * _BLOCK)) * _BLOCK
    (e, f), (g, h) = levels[: 2 * half].reshape(2, half, -1, 2, PANEL).transpose(0, 3, 1, 2, 4)
    factors = np.stack([e + h, f - h, h, g + h, e, g - e, e + f], 2)
    all_scales = np.zeros(factors.shape[1:], np.float32)
    all_scales[:, :2] = scales.reshape(-1, 2, PANEL)
    return _pack_wide(factors.reshape(1, half, -1), all_scales.ravel(), np.int32(1), half, Format.W16A16)


def _pack_wide(levels: Words, scales: Floats, multipliers: Any, depth: int, format: Format) -> Bytes:
    """The panels of `levels * multipliers * scales`, for activations of 16 bits. Only W8A16 has multipliers but 1."""
    fours = levels.reshape(len(levels), -1, 2, 2, levels.shape[2])
    crossed = np.multiply(fours[:, :, 0], fours[:, :, 1], dtype=np.int32).sum((1, 2), np.int32)
    leading = np.stack([scales.view(np.int32), (crossed * multipliers * multipliers).sum(0, np.int32)])
    if format is Format.W8A16:
        return _panels(leading, multipliers * 0x10001, _steps(levels.astype(np.int8), 2), depth, _GROUP)
    words = _twelve_bit_words(levels) if format is Format.W12A16 else levels
    return _panels(leading, None, _steps(words, 2), depth, levels.shape[1])


def _twelve_bit_words(levels: Words) -> Words:
    """Three steps for each four: the bytes of the first two, those of the last two, and the nibbles of all."""
    magnitudes = np.abs(levels).reshape(len(levels), -1, 4, 2, levels.shape[2])
    shifts = np.maximum(magnitudes.astype(np.float32).view(np.int32) >> 23, 134).astype(np.int16) - 134
    bytes_, nibbles = magnitudes >> shifts, shifts | levels.reshape(shifts.shape) >> 15 & 8
    two_bytes, two_nibbles = (x[:, :, 0::2] | x[:, :, 1::2] << 8 for x in (bytes_, nibbles))
    four_nibbles = two_nibbles[:, :, :1] | two_nibbles[:, :, 1:] << 4
    return np.concatenate([two_bytes, four_nibbles], 2).reshape(len(levels), -1, levels.shape[2])


_ROUNDERS = {
    **dict.fromkeys(_MOST_LEVELS, _round_to_wide),
    Format.W7A8: _round_to_bytes,
    **dict.fromkeys([Format.W4A8, Format.W4A16], _round_to_nibbles),
}


def _padded(matrix: Floats, width: int) -> Floats:
    depth, columns = matrix.shape
    padded = np.zeros((depth + -depth % _GROUP, columns + -columns % width), np.float32)
    padded[:depth, :columns] = matrix
    return padded


def _dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("grc,grc->gc", a, b)[:, None]


def _squares(matrix: Floats) -> float:
    return float(np.einsum("rc,rc->c", matrix, matrix).sum(dtype=np.float64))


def _steps(groups: NDArray[Any], rows: int) -> NDArray[Any]:
    """[group, step, columns, rows]."""
    steps = np.empty((len(groups), groups.shape[1] // rows, groups.shape[2], rows), groups.dtype)
    for row in range(rows):
        steps[..., row] = groups[:, row::rows]
    return steps


def _panels(
    leading: NDArray[Any] | None, headers: NDArray[Any] | None, steps: NDArray[Any], depth: int, group: int
) -> Bytes:
    """Lays out `leading[row, columns]`, `headers[group, columns]` and the steps, up to the last block of `depth`."""
    count = steps.shape[2] // PANEL

    def by_panel(rows: NDArray[Any]) -> Bytes:
        return np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), count, -1).swapaxes(0, 1)

    body = by_panel(steps.reshape(-1, *steps.shape[2:])).reshape(count, len(steps), -1)
    block_bytes = body.shape[2] * _BLOCK // group
    if headers is not None:
        body = np.concatenate([by_panel(headers), body], 2)
    length = -(-depth // group) * body.shape[2] - -depth % group // _BLOCK * block_bytes
    body = body.reshape(count, -1)[:, :length]
    return body if leading is None else np.concatenate([by_panel(leading).reshape(count, -1), body], 1)
