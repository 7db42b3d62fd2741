"""The records of the library's routines: kernels that write their result themselves, and so have no epilogue."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.record import Address, Field, SharedScratch
from anyshape._compiler.ir.graph import Node, Op, ops
from anyshape._compiler.ir.sizes import Size, product

_WORD_BYTES = 8


class Routine(ABC):
    """It takes one dense tensor, and works along its last axis. Operand 0 is that tensor, and operand 1 the result."""

    name: ClassVar[str]
    """In C, the kernel is `ash_NAME` and takes an `ash_NAME_args`."""

    def scratch(self, node: Node) -> Size | None:
        """The bytes that its tiles share, if it needs any."""
        return None

    @abstractmethod
    def arguments(self, node: Node) -> dict[str, Field]: ...


def _rows(node: Node) -> dict[str, Field]:
    (x,) = node.inputs
    fields: dict[str, Field] = {"input": Address(0), "result": Address(1), "type": f"ASH_TYPE_{x.dtype.name.upper()}"}
    return fields | {"rows": product(x.shape[:-1]), "length": x.shape[-1]}


class Sort(Routine):
    name = "sort"
    _C = Definitions("sort.c")

    def scratch(self, node: Node) -> Size:
        *rows, length = node.inputs[0].shape
        count = node.output.shape[-1]
        words = self._C("MOST_PARTS") if count == 1 else self._C("SHARED", product(rows), length, count)
        return words * _WORD_BYTES

    def arguments(self, node: Node) -> dict[str, Field]:
        op = node.op
        assert isinstance(op, ops.ArgSort)
        order: dict[str, Field] = {"count": op.count, "descending": int(op.descending)}
        return _rows(node) | order | {"shared": SharedScratch(), "call": "call"}


class Scan(Routine):
    name = "scan"

    def arguments(self, node: Node) -> dict[str, Field]:
        assert isinstance(node.op, ops.Scan)
        return _rows(node) | {"combiner": f"ASH_COMBINER_{node.op.combiner.upper()}"}


class Spectrum(Routine):
    name = "spectrum"
    _C = Definitions("spectrum.c")

    def scratch(self, node: Node) -> Size:
        *batch, rows, columns = node.inputs[0].shape
        return product(batch) * self._C("SCRATCH", rows, columns) * _WORD_BYTES

    def arguments(self, node: Node) -> dict[str, Field]:
        assert isinstance(node.op, ops.Spectrum)
        *batch, rows, columns = node.inputs[0].shape
        fields: dict[str, Field] = {"input": Address(0), "result": Address(1), "shared": SharedScratch()}
        fields |= {"matrices": product(batch), "rows": rows, "columns": columns, "width": node.output.shape[-1]}
        return fields | {"symmetric": int(node.op.symmetric), "call": "call"}


class Nonzero(Routine):
    name = "nonzero"

    def arguments(self, node: Node) -> dict[str, Field]:
        length, count = node.inputs[0].shape[0], node.output.shape[0]
        return {"mask": Address(0), "result": Address(1), "length": length, "count": count}


ROUTINES: dict[type[Op], Routine] = {
    ops.ArgSort: Sort(),
    ops.Scan: Scan(),
    ops.Nonzero: Nonzero(),
    ops.Spectrum: Spectrum(),
}
