"""The bytes of scratch memory that each kernel needs, as formulas of its sizes. Each is a multiple of 64."""

from collections.abc import Sequence
from typing import Any

from anyshape._compiler.kernels.filters import ConvolutionForm, PackedFilter
from anyshape._compiler.kernels.packing import Format


def matmul_scratch(rows: Any, columns: Any, depth: Any, format: Format, threads: Any) -> Any:
    return threads * (1 << 19)


def convolution_scratch(
    form: ConvolutionForm, packed: PackedFilter | None, batch: Any, output_size: Sequence[Any], threads: Any
) -> Any:
    """`packed` is None for a filter that arrives at run time."""
    return threads * (1 << 19)


def attention_scratch(depth: Any, value_depth: Any, threads: Any) -> Any:
    return threads * (1 << 19)
