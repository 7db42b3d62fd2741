"""All that the compiler knows of a library kernel. Layout, fusion and code generation ask the record, and name none."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from anyshape._compiler.backend.indexing import Strided
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.ir.graph import Node, Op, Rewriter, Value
from anyshape._compiler.ir.sizes import Expr, Size, size

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Scratch:
    """Bytes that all tiles share, and that each running tile has to itself. Both are multiples of 64."""

    shared: Size
    per_tile: Size

    @staticmethod
    def of_floats(per_tile: Size, shared: Size | int = 0) -> Scratch:
        return Scratch(size(shared) * FLOAT_BYTES, per_tile * FLOAT_BYTES)


@dataclass(frozen=True)
class Address:
    """Of the first element of the operand at `place`."""

    place: int


@dataclass(frozen=True)
class SharedScratch:
    """The address of the scratch that all tiles share."""


Field: TypeAlias = "Expr | int | str | Address | SharedScratch | tuple[Field, ...]"
"""A value in a kernel's arguments. A string names a constant of C, and a tuple fills an array or a struct."""


@dataclass(frozen=True)
class Window:
    """Line `y` of an image of results reads `span` lines of the input, from `y * stride - padding` on."""

    lines: Size
    width: Size
    input_lines: Size
    input_width: Size
    stride: int
    padding: Size
    span: int


@dataclass(frozen=True)
class RowWise:
    """Says that a kernel can compute any range of its `rows`, which its arguments call `first_row` and `rows`.

    Each takes the same row of the first operand, or a `window` of its rows. Those are `input_stride` elements apart.
    """

    rows: Size
    input_stride: Size
    window: Window | None = None


class LibraryKernel(ABC):
    name: ClassVar[str]
    """In C, the kernel is `ash_NAME` and takes an `ash_NAME_args`."""
    takes: ClassVar[tuple[type[Op], ...]]
    """The graph's ops that it may compute."""
    runs: ClassVar[tuple[type[Op], ...]]
    """The ops that `pack` leaves in their place."""

    @abstractmethod
    def applies(self, op: Op, inputs: Sequence[Value]) -> bool:
        """For inputs that are not empty. If not, the op is decomposed."""

    def pack(self, b: Rewriter, packer: Packer, op: Op, inputs: Sequence[Value]) -> Value | None:
        """Builds the op anew over packed weights and operands of the kernel's ranks, or gives None to keep it."""
        return None

    def operand_count(self, op: Op, inputs: Sequence[Value]) -> int:
        """How many inputs it reads from memory. The others are a bias, which a callback computes."""
        return len(inputs)

    @abstractmethod
    def can_read(self, op: Op, place: int, at: Strided) -> bool:
        """Whether it takes an operand as it lies. If not, the operand is copied."""

    @abstractmethod
    def batch_axes(self, node: Node) -> int:
        """How many axes of the result the epilogue's `batch` counts. Its columns are the last, and rows the rest."""

    def row_wise(self, node: Node, operands: Sequence[Strided]) -> RowWise | None:
        return None

    @abstractmethod
    def scratch(self, node: Node) -> Scratch: ...

    def stacked_scratch(self, node: Node) -> Scratch | None:
        """If calls may share it through `ash_NAME_stacking` (ash_together.h): its scratch at any number of rows."""
        return None

    @abstractmethod
    def arguments(self, node: Node, operands: Sequence[Strided]) -> dict[str, Field]:
        """The fields of its C arguments, but for the callbacks and their context."""

    @abstractmethod
    def flops(self, node: Node) -> Sequence[Size | int]:
        """Factors of the plain algorithm's work."""

    def describe(self, node: Node) -> str:
        """Its name in a profile."""
        return type(node.op).__name__.lower()


def has_dense_rows(at: Strided) -> bool:
    return at.has_stride(-1, size(1)) and not any((stride < 0).proved for stride in at.strides)


def has_a_unit_stride(at: Strided) -> bool:
    return at.has_stride(-1, size(1)) or at.has_stride(-2, size(1))
