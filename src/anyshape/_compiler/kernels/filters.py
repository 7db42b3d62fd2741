"""Chooses a convolution's algorithm and packs its filter. The choice never depends on the size of the input."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape._compiler.kernels.packing import PackedMatrix, pack_float32_matrix, pack_matrix


@dataclass(frozen=True)
class ConvolutionForm:
    """What is known of a convolution at compile time. The tuples have one entry for each spatial axis."""

    channels: int
    output_channels: int
    groups: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.channels == self.output_channels

    @property
    def depth(self) -> int:
        """The number of products in each output."""
        return math.prod(self.kernel) * (self.channels // self.groups)


@dataclass(frozen=True, eq=False)
class PackedFilter(PackedMatrix):
    pass


def pack_filter(weight: NDArray[Any], form: ConvolutionForm, *, quantize: bool = False) -> PackedFilter:
    """Packs `weight[output_channels, channels / groups, *kernel]`."""
    weight = np.asarray(weight, np.float32)
    rows = np.moveaxis(weight, 1, -1).reshape(form.output_channels, form.depth)
    if form.depthwise:
        packed = pack_float32_matrix(rows.T)
    else:
        by_group = rows.reshape(form.groups, form.output_channels // form.groups, form.depth)
        packed = pack_matrix(by_group.swapaxes(1, 2), quantize=quantize)
    return PackedFilter(packed.data, packed.format, packed.error)
