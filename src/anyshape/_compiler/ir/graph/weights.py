"""Large constants that stay as their checkpoint stores them, and are read a few output columns at a time.

A `LazyConstant` is a `Constant` like any other, but each use of its `array` makes a float32 copy. Code that meets the
weights of products, convolutions and lookups asks `weight_of` instead, which copies nothing.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.graph.evaluate import constant_of
from anyshape._compiler.ir.graph.ir import Op, Value
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.graph.types import Array, DType, TensorType
from anyshape._compiler.ir.sizes import size

_FEWEST_LAZY = 1 << 16  # elements. A copy of fewer costs next to nothing.
_SPAN_ELEMENTS = 1 << 19  # so that the float32 copy of a span stays in the cache
_SAMPLED_COLUMNS = 8
_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice)


class Weight(ABC):
    """A constant in its stored form. Its columns are the positions on its last axis: a product's outputs.

    Weights with equal keys have equal contents.
    """

    dtype: DType = DType.f32
    shape: tuple[int, ...]
    key: Hashable
    half_type: Literal["float16", "bfloat16"] | None = None
    """A type that is known to hold every element, without a look at them."""

    @abstractmethod
    def columns(self, start: int, stop: int) -> Array:
        """`array()[..., start:stop]`, at the cost of those columns alone."""

    def array(self) -> Array:
        return self.columns(0, self.shape[-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def viewed(self, op: Op) -> Weight:
        """After a `Reshape`, `Transpose` or `Slice` whose sizes are plain numbers."""
        return ArrayWeight(compute(op, self.dtype, self.array()))

    def sample(self, count: int) -> Array:
        """About `count` elements from all over it, the same ones each time."""
        starts = range(0, self.shape[-1], self.shape[-1] // _SAMPLED_COLUMNS | 1)
        return _sample(np.concatenate([self.columns(start, start + 1) for start in starts], -1), count)

    def spans(self, multiple: int = 1) -> Iterator[tuple[int, int]]:
        """Cuts the columns into runs that are cheap to copy, and that start at multiples of `multiple`."""
        width = max(_SPAN_ELEMENTS // max(math.prod(self.shape[:-1]), 1) // multiple, 1) * multiple
        return ((start, min(start + width, self.shape[-1])) for start in range(0, self.shape[-1], width))

    def has_bits_of(self, other: Weight) -> bool:
        if self.key == other.key:
            return True
        if (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        if self.size <= _SPAN_ELEMENTS:
            return _same_bits(self.array(), other.array())
        return all(_same_bits(self.columns(*span), other.columns(*span)) for span in self.spans())


class ArrayWeight(Weight):
    """Elements that are stored in the type that they are computed in."""

    def __init__(self, stored: Array) -> None:
        self.dtype = DType.of(stored)
        self._hold(stored)

    def _hold(self, stored: Array) -> None:
        self.stored, self.shape = stored, stored.shape
        self.key = type(self), ops.Constant(stored).key

    def _widened(self, stored: Array) -> Array:
        return stored

    def columns(self, start: int, stop: int) -> Array:
        return self._widened(self.stored[..., start:stop])

    def array(self) -> Array:
        return self._widened(self.stored)

    def viewed(self, op: Op) -> Weight:
        bits = self.stored.view(f"u{self.stored.itemsize}")
        view = copy.copy(self)
        view._hold(compute(op, DType.of(bits), bits).view(self.stored.dtype))
        return view

    def sample(self, count: int) -> Array:
        return self._widened(_sample(self.stored, count))


class Float16Weight(ArrayWeight):
    half_type = "float16"

    def __init__(self, stored: Array) -> None:
        self._hold(stored.view(np.float16))

    def _widened(self, stored: Array) -> Array:
        return stored.astype(np.float32)


class BFloat16Weight(ArrayWeight):
    """Numpy has no such type, so `stored` holds the bits."""

    half_type = "bfloat16"

    def __init__(self, stored: Array) -> None:
        self._hold(stored.view(np.uint16))

    def _widened(self, stored: Array) -> Array:
        bits = stored.astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32)


class JoinedWeight(Weight):
    """Several weights side by side."""

    def __init__(self, parts: Sequence[Weight]) -> None:
        self.parts = tuple(parts)
        self.shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        self.key = type(self), *(part.key for part in parts)
        self.half_type = parts[0].half_type if len({part.half_type for part in parts}) == 1 else None

    def columns(self, start: int, stop: int) -> Array:
        pieces = []
        for part in self.parts:
            width = part.shape[-1]
            if start < width and stop > 0:
                pieces.append(part.columns(max(start, 0), min(stop, width)))
            start, stop = start - width, stop - width
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, -1)

    def array(self) -> Array:
        return np.concatenate([part.array() for part in self.parts], -1)

    def sample(self, count: int) -> Array:
        return np.concatenate([part.sample(count * part.size // max(self.size, 1) + 1) for part in self.parts])


class ScaledWeight(Weight):
    """A weight times a factor for each column."""

    def __init__(self, weight: Weight, factors: Array) -> None:
        self._weight, self._factors = weight, np.broadcast_to(factors.astype(weight.dtype.numpy), weight.shape[-1])
        self.dtype, self.shape = weight.dtype, weight.shape
        self.key = type(self), weight.key, self._factors.tobytes()

    def columns(self, start: int, stop: int) -> Array:
        return self._weight.columns(start, stop) * self._factors[start:stop]


class LazyConstant(ops.Constant):
    weight: Weight

    def __init__(self, weight: Weight) -> None:
        object.__setattr__(self, "weight", weight)
        object.__setattr__(self, "key", (weight.key,))

    @property
    def array(self) -> Array:
        return self.weight.array()

    @property
    def symbols(self) -> frozenset[Any]:
        return frozenset()

    def infer(self) -> TensorType:  # type: ignore[override]
        return TensorType(self.weight.dtype, tuple(map(size, self.weight.shape)))


def as_constant(weight: Weight) -> ops.Constant:
    """The op that stands for a weight in the graph. It is lazy where that saves a large copy."""
    is_plain = type(weight) is ArrayWeight or weight.size < _FEWEST_LAZY
    return ops.Constant(weight.array()) if is_plain else LazyConstant(weight)


def weight_in(op: ops.Constant) -> Weight:
    return op.weight if isinstance(op, LazyConstant) else ArrayWeight(op.array)


def stored_weight(value: Value) -> Weight | None:
    """The contents of a constant, or of a view of one that repeats nothing."""
    op = value.op
    if isinstance(op, ops.Constant):
        return weight_in(op)
    if isinstance(op, ops.Quantize):
        return stored_weight(value.inputs[0])
    if isinstance(op, _VIEWS) and not op.symbols and (weight := stored_weight(value.inputs[0])) is not None:
        return weight.viewed(op.map_expressions(int))
    return None


def weight_of(value: Value) -> Weight | None:
    """The contents of any value that depends on constants alone."""
    if (weight := stored_weight(value)) is not None:
        return weight
    return None if (array := constant_of(value)) is None else ArrayWeight(array)


def _sample(array: Array, count: int) -> Array:
    """The stride is odd, so that it visits every column."""
    return array.flat[:: array.size // count | 1]


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))
