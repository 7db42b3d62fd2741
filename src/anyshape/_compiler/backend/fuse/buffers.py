"""Stored tensors."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from anyshape._compiler.ir.graph import Array, DType
from anyshape._compiler.ir.sizes import Size


class BufferKind(enum.Enum):
    INPUT = enum.auto()
    STATE = enum.auto()
    WEIGHT = enum.auto()
    RESULT = enum.auto()
    PLANNED = enum.auto()  # shares working memory with buffers that are live at other times
    RESIZED = enum.auto()  # has a size that a branch or an iteration decides, and so memory of its own
    GROWN = enum.auto()  # a carried value's room, which moves to larger memory of its own when it is full
    POINTER = enum.auto()  # has no memory, and lies wherever it was last pointed
    HOST = enum.auto()  # allocated by the engine that fills it


@dataclass(eq=False)
class Buffer:
    """`number` says which input, state or result it is. A loop may move it to the memory of one of `aliases`."""

    kind: BufferKind
    dtype: DType
    elements: Size
    number: int = 0
    array: Array | None = None
    reuses: Buffer | None = None
    aliases: tuple[Buffer, ...] = ()

    @property
    def storage(self) -> Buffer:
        """The buffer whose memory this one is in."""
        return self.reuses or self

    def possible_storage(self) -> Iterator[Buffer]:
        """Every buffer whose memory a use of this one may touch."""
        yield self.storage
        for alias in self.storage.aliases:
            yield from alias.possible_storage()

    @property
    def bytes(self) -> Size:
        return self.elements * self.dtype.bytes
