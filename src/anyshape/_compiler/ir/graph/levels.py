"""Weights that their file holds as integer levels, with scales and zero points. They are never rounded again."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.ir import Op, Value
from anyshape._compiler.ir.graph.types import Array
from anyshape._compiler.ir.graph.weights import LazyConstant, Weight

_NIBBLE_ROWS = 32  # that share a scale in the integer kernels of 4-bit weights
_LARGEST_MODERATE = 2.0**50


class Levels(NamedTuple):
    """Some columns: unsigned `levels`, and the float `scales` and `zeros` of their blocks."""

    levels: Array
    scales: Array
    zeros: Array


@dataclass(eq=False, repr=False)
class QuantizedWeight(Weight):
    """`(levels - zeros) * scales`. One scale and one zero point serve a block, which is `blocks[axis]` long.

    A level has `bits` bits, 4 or 8. With `per_byte` above 1, so many share a byte along `packed_axis`, lowest first.
    """

    shape: tuple[int, ...]
    levels: Array
    scales: Array
    zeros: Array
    blocks: tuple[int, ...]
    bits: int
    per_byte: int = 1
    packed_axis: int = 0

    def __post_init__(self) -> None:
        arrays = (ops.Constant(array).key for array in (self.levels, self.scales, self.zeros))
        self.key = type(self), self.shape, self.blocks, self.bits, self.per_byte, self.packed_axis, *arrays

    def part(self, start: int, stop: int) -> Levels:
        """Here each column has scales and zero points of its own."""
        if self.per_byte > 1 and self.packed_axis == len(self.shape) - 1:
            levels = self._unpacked(self.levels)[..., start:stop]
        else:
            levels = self._unpacked(self.levels[..., start:stop])
        places = np.arange(start, stop) // self.blocks[-1]
        scales, zeros = (array[..., places].astype(np.float32) for array in (self.scales, self.zeros))
        half = 1 << self.bits - 1 if levels.dtype == np.int8 else 0
        return Levels(levels.view(np.uint8) + np.uint8(half) if half else levels, scales, zeros + half)

    def _unpacked(self, levels: Array) -> Array:
        if self.per_byte == 1:
            return levels
        rows = unpack(np.moveaxis(levels, self.packed_axis, -1), 8 // self.per_byte)
        return np.moveaxis(rows[..., : self.shape[self.packed_axis]], -1, self.packed_axis)

    def columns(self, start: int, stop: int) -> Array:
        levels, scales, zeros = self.part(start, stop)
        for axis, (length, block) in enumerate(zip(self.shape[:-1], self.blocks)):
            if 1 < block < length:
                scales, zeros = (array.take(np.arange(length) // block, axis) for array in (scales, zeros))
        with np.errstate(all="ignore"):
            return (levels - zeros) * scales

    def viewed(self, op: Op) -> Weight:
        return self.transposed(op.order) if isinstance(op, ops.Transpose) else super().viewed(op)

    def transposed(self, order: Sequence[int]) -> QuantizedWeight:
        shape, blocks = (tuple(entries[axis] for axis in order) for entries in (self.shape, self.blocks))
        levels, scales, zeros = (array.transpose(order) for array in (self.levels, self.scales, self.zeros))
        packed_axis = order.index(self.packed_axis) if self.per_byte > 1 else 0
        return QuantizedWeight(shape, levels, scales, zeros, blocks, self.bits, self.per_byte, packed_axis)

    @property
    def depth(self) -> int:
        """Its rows, as a matrix in which all axes but the last are merged."""
        return math.prod(self.shape[:-1])

    @property
    def block_depth(self) -> int:
        """How many neighbouring rows of that matrix share a scale. 1 if its blocks are not runs of equal length."""
        if math.prod(self.scales.shape[:-1]) == 1:
            return self.depth
        is_regular = len(self.shape) == 2 or (set(self.blocks[:-2]) == {1} and self.shape[-2] % self.blocks[-2] == 0)
        return self.blocks[-2] if is_regular else 1

    @property
    def suits_nibble_kernels(self) -> bool:
        if self.bits != 4 or (self.block_depth % _NIBBLE_ROWS and self.block_depth < self.depth):
            return False
        zeros = self.zeros.astype(np.float32) + 8 * (self.levels.dtype == np.int8)
        return self.is_moderate and bool((zeros == np.rint(zeros).clip(0, 15)).all())

    @property
    def is_moderate(self) -> bool:
        """Whether its numbers are far from overflowing."""
        return all((np.abs(array) < _LARGEST_MODERATE).all() for array in (self.scales, self.zeros))

    @property
    def layout(self) -> Hashable:
        """Matrices of one layout can be joined. One whose bytes hold several columns has a layout of its own."""
        if self.per_byte > 1 and self.packed_axis:
            return id(self)
        return self.blocks[:-1], self.bits, self.per_byte, self.levels.dtype, self.suits_nibble_kernels


def stored_levels(value: Value) -> QuantizedWeight | None:
    """The weight behind a value, if no view on the way has made floats of it."""
    if isinstance(value.op, LazyConstant):
        return value.op.weight if isinstance(value.op.weight, QuantizedWeight) else None
    inner = stored_levels(value.inputs[0]) if isinstance(value.op, ops.Transpose | ops.Quantize) else None
    return inner.transposed(value.op.order) if inner and isinstance(value.op, ops.Transpose) else inner


def join_columns(parts: Sequence[QuantizedWeight]) -> QuantizedWeight:
    """Side by side, for matrices of one depth and layout."""

    def by_column(array: Array, part: QuantizedWeight) -> Array:
        return array[:, np.arange(part.shape[1]) // part.blocks[1]]

    first = parts[0]
    return dataclasses.replace(
        first,
        shape=(first.shape[0], sum(part.shape[1] for part in parts)),
        levels=np.concatenate([part.levels for part in parts], 1),
        scales=np.concatenate([by_column(part.scales, part) for part in parts], 1),
        zeros=np.concatenate([by_column(part.zeros, part) for part in parts], 1),
        blocks=(first.blocks[0], 1),
    )


def unpack(packed: Array, bits: int) -> Array:
    """The bytes of the last axis as numbers of a few bits, the lowest bits first."""
    numbers = np.empty((*packed.shape, 8 // bits), np.uint8)
    for place in range(8 // bits):
        numbers[..., place] = packed >> place * bits & (1 << bits) - 1
    return numbers.reshape(*packed.shape[:-1], -1)
