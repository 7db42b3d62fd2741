"""The records of the library's routines: kernels that write their result themselves, and so have no epilogue."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from anyshape._compiler.backend.indexing import Strided, strided
from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.record import Address, Field, SharedScratch
from anyshape._compiler.ir.graph import Node, Op, ops
from anyshape._compiler.ir.sizes import Size, product, size

_WORD_BYTES = 8


class Routine(ABC):
    """Operand 0 is the one tensor that it takes, and operand 1 the result. Most work along the last axis."""

    name: ClassVar[str]
    """In C, the kernel is `ash_NAME` and takes an `ash_NAME_args`."""

    def scratch(self, node: Node) -> Size | None:
        """The bytes that its tiles share, if it needs any."""
        return None

    def tile_scratch(self, node: Node) -> Size:
        """The bytes that each running tile has to itself. They follow the shared ones, and both are multiples of 64."""
        return size(0)

    @abstractmethod
    def arguments(self, node: Node) -> dict[str, Field]: ...


def _operands(node: Node) -> dict[str, Field]:
    return {"input": Address(0), "result": Address(1), "type": f"ASH_TYPE_{node.inputs[0].dtype.name.upper()}"}


def _rows(node: Node) -> dict[str, Field]:
    (x,) = node.inputs
    return _operands(node) | {"rows": product(x.shape[:-1]), "length": x.shape[-1]}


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


class Fourier(Routine):
    """It works along any axis, and reads a view in place."""

    name = "fourier"
    _C = Definitions("fourier_scratch.h")

    @staticmethod
    def can_read(op: ops.Fourier, at: Strided) -> bool:
        return at.has_stride(-1, size(1)) and None not in _around(op.axis, at)

    def scratch(self, node: Node) -> Size:
        assert isinstance(node.op, ops.Fourier)
        return self._C("SHARED_POINTS", node.op.length) * 2 * node.output.dtype.bytes

    def tile_scratch(self, node: Node) -> Size:
        op = node.op
        assert isinstance(op, ops.Fourier)
        longest_short = self._C("LONGEST_SHORT_ROW" if op.axis == node.output.rank - 2 else "LONGEST_SHORT_COLUMN")
        return self._C("TILE_POINTS", op.length, longest_short) * 2 * node.output.dtype.bytes

    def arguments(self, node: Node) -> dict[str, Field]:
        op, (x,) = node.op, node.inputs
        at = strided(x)
        assert isinstance(op, ops.Fourier) and at is not None
        outer_stride, inner_stride = _around(op.axis, at)
        assert outer_stride is not None and inner_stride is not None
        return _operands(node) | {
            "outer": product(x.shape[: op.axis]),
            "count": x.shape[op.axis],
            "inner": product(x.shape[op.axis + 1 : -1]),
            "parts": x.shape[-1],
            "outer_stride": outer_stride,
            "stride": at.strides[op.axis],
            "inner_stride": inner_stride,
            "length": op.length,
            "inverse": int(op.inverse),
            "onesided": f"ASH_ONESIDED_{op.onesided.upper()}",
            "is_last_axis": int(op.axis == x.rank - 2),
            "scale": op.scale,
            "shared": SharedScratch(),
        }


def _around(axis: int, at: Strided) -> tuple[Size | None, Size | None]:
    """The one stride of the axes before this one, and that of those between it and the last."""
    return at.merged_stride(range(axis)), at.merged_stride(range(axis + 1, len(at.shape) - 1))


ROUTINES: dict[type[Op], Routine] = {
    ops.ArgSort: Sort(),
    ops.Scan: Scan(),
    ops.Nonzero: Nonzero(),
    ops.Spectrum: Spectrum(),
    ops.Fourier: Fourier(),
}
