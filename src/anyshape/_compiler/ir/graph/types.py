"""Element types and tensor types."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from anyshape._compiler.ir.sizes import Size, Symbol, product

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[Size, ...]


class DType(enum.Enum):
    """Half-precision types are widened to f32 by the front ends, so the graph has none."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f32 = "float32"
    f64 = "float64"

    def __init__(self, name: str) -> None:
        self.numpy = np.dtype(name)
        self.bytes = self.numpy.itemsize
        self.is_float = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"

    @staticmethod
    def of(array: Array) -> DType:
        return _BY_NUMPY_TYPE.get(array.dtype) or DType(array.dtype.name)

    @property
    def lowest(self) -> float:
        return -np.inf if self.is_float else np.iinfo(self.numpy).min if self.is_integer else False

    @property
    def highest(self) -> float:
        return np.inf if self.is_float else np.iinfo(self.numpy).max if self.is_integer else True

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


_BY_NUMPY_TYPE = {dtype.numpy: dtype for dtype in DType}  # numpy works a type's name out slowly, each time


class Quantization(enum.Enum):
    """Weights that are held as integer levels and scales: their bits, and those of the activations that meet them."""

    w16a16 = 16, 16
    w14a14 = 14, 14
    w8a16 = 8, 16
    w8a8 = 8, 8
    w4a16 = 4, 16
    w4a8 = 4, 8

    def __init__(self, weight_bits: int, activation_bits: int) -> None:
        self.weight_bits, self.activation_bits = weight_bits, activation_bits

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


@dataclass(frozen=True)
class TensorType:
    """With a `quantization`, the levels and scales stand for numbers of the `dtype`."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    @cached_property
    def elements(self) -> Size:
        return product(self.shape)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(dim.symbols for dim in self.shape))

    def __repr__(self) -> str:
        return f"{self.quantization or self.dtype}[{', '.join(map(str, self.shape))}]"
