"""The C library of tuned kernels, with one record for each (record.py), and the packing of constant weights."""

from pathlib import Path

from anyshape._compiler.backend.kernels.attention import AttentionKernel
from anyshape._compiler.backend.kernels.convolution import ConvolutionKernel
from anyshape._compiler.backend.kernels.definitions import NATIVE_DIRECTORY
from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter, pack_filter
from anyshape._compiler.backend.kernels.formats import Format, PackedMatrix
from anyshape._compiler.backend.kernels.matmul import MatMulKernel
from anyshape._compiler.backend.kernels.packing import pack_matrix
from anyshape._compiler.backend.kernels.record import LibraryKernel
from anyshape._compiler.backend.kernels.resident import ResidentMatMulKernel
from anyshape._compiler.ir.graph import Op

__all__ = [
    "LIBRARY",
    "NATIVE_DIRECTORY",
    "ConvolutionForm",
    "Format",
    "LibraryKernel",
    "PackedFilter",
    "PackedMatrix",
    "library_sources",
    "pack_filter",
    "pack_matrix",
    "record_of",
]

LIBRARY: tuple[LibraryKernel, ...] = (MatMulKernel(), ResidentMatMulKernel(), ConvolutionKernel(), AttentionKernel())

_RECORDS = {op: record for record in LIBRARY for op in (*record.takes, *record.runs)}


def record_of(op: Op | None) -> LibraryKernel | None:
    """The kernel that may take an op before layout, and that runs it afterwards."""
    return None if op is None else _RECORDS.get(type(op))


def library_sources() -> list[Path]:
    return sorted(NATIVE_DIRECTORY.glob("*.c"))
