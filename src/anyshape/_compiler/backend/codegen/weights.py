"""Lays out a file's weights: one copy of each, however many kernels and entry points read it."""

from __future__ import annotations

import mmap
from collections import defaultdict

import numpy as np

from anyshape._compiler.backend.memory.formula import ALIGNMENT
from anyshape._compiler.ir.graph import Array
from anyshape._compiler.ir.graph.weights import ArrayWeight
from anyshape._format.scratch import Scratch, extent_of, streaming

_SAMPLED_ELEMENTS = 1 << 8


class WeightSection:
    """`pieces` holds each array with its offset, in the order of first use.

    Arrays are compared by content, since each entry point folds, merges and packs its weights into new arrays.
    """

    def __init__(self) -> None:
        self.pieces: list[tuple[int, Array]] = []
        self._by_sample: dict[tuple[object, ...], list[tuple[int, Array]]] = defaultdict(list)
        self._end = 0
        self._scratch = Scratch()

    def offset(self, array: Array) -> int:
        if array.dtype == bool:  # it may hold any byte for true, and generated code takes that to be 1
            array = array.view(np.uint8) != 0
        weight = ArrayWeight(array)
        with streaming(array):
            alike = self._by_sample[array.dtype, array.shape, weight.sample(_SAMPLED_ELEMENTS).tobytes()]
            for offset, known in alike:
                with streaming(known):
                    if weight.has_bits_of(ArrayWeight(known)):
                        return offset
        piece = array if extent_of(array) else self._scratch.keep([array], array.nbytes)
        alignment = ALIGNMENT if extent_of(piece) is None else mmap.PAGESIZE  # an image maps whole pages of it
        offset = self._end + -self._end % alignment
        self._end = offset + array.nbytes + -array.nbytes % alignment
        alike.append((offset, array))
        self.pieces.append((offset, piece))
        return offset
