"""Stored tensors."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from anyshape._compiler.ir.graph import Array, DType
from anyshape._compiler.ir.sizes import Size


class BufferKind(enum.Enum):
    INPUT = enum.auto()
    STATE = enum.auto()
    WEIGHT = enum.auto()
    RESULT = enum.auto()
    PLANNED = enum.auto()  # shares working memory with buffers that are live at other times
    RESIZED = enum.auto()  # has a size that a branch or a turn of a loop decides, and so memory of its own
    HOST = enum.auto()  # allocated by the engine that fills it


@dataclass(eq=False)
class Buffer:
    """`number` says which input, state or result it is."""

    kind: BufferKind
    dtype: DType
    elements: Size
    number: int = 0
    array: Array | None = None
    reuses: Buffer | None = None

    @property
    def storage(self) -> Buffer:
        """The buffer whose memory this one is in."""
        return self.reuses or self

    @property
    def bytes(self) -> Size:
        return self.elements * self.dtype.bytes
