"""Lays out a file's weights: one copy of each, however many kernels and entry points read it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from anyshape._compiler.backend.memory.formula import ALIGNMENT
from anyshape._compiler.ir.graph import Array, ops

_SAMPLED_ELEMENTS = 1 << 8


class WeightSection:
    """`pieces` holds each array with its offset, in the order of first use.

    Arrays are compared by content, since each entry point folds, merges and packs its weights into new arrays.
    """

    def __init__(self) -> None:
        self.pieces: list[tuple[int, Array]] = []
        self._by_sample: dict[tuple[object, ...], list[tuple[int, Array]]] = defaultdict(list)
        self._end = 0

    def offset(self, array: Array) -> int:
        if array.dtype == bool:  # it may hold any byte for true, and generated code takes that to be 1
            array = array.view(np.uint8) != 0
        alike = self._by_sample[array.dtype, array.shape, _sample(array)]
        for offset, known in alike:
            if _same_bits(array, known):
                return offset
        offset = self._end
        self._end += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        alike.append((offset, array))
        self.pieces.append((offset, array))
        return offset


def _sample(array: Array) -> bytes:
    """Tells most arrays apart without reading them. The stride is odd, so that it visits every column."""
    return array.flat[:: array.size // _SAMPLED_ELEMENTS | 1].tobytes()


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return ops.Constant(a) == ops.Constant(b) or np.array_equal(a.view(bits), b.view(bits))
