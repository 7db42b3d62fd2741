"""The C library of tuned kernels, the packing of its constant weights, and the scratch memory it needs."""

from pathlib import Path

from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter, pack_filter
from anyshape._compiler.backend.kernels.packing import Format, PackedMatrix, pack_integer_matrix, pack_matrix
from anyshape._compiler.backend.kernels.scratch import attention_scratch, convolution_scratch, matmul_scratch

NATIVE_DIRECTORY = Path(__file__).parent / "native"

__all__ = [
    "NATIVE_DIRECTORY",
    "ConvolutionForm",
    "Format",
    "PackedFilter",
    "PackedMatrix",
    "attention_scratch",
    "convolution_scratch",
    "library_sources",
    "matmul_scratch",
    "pack_filter",
    "pack_integer_matrix",
    "pack_matrix",
]


def library_sources() -> list[Path]:
    return sorted(NATIVE_DIRECTORY.glob("*.c"))
