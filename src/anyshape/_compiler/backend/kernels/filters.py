"""Chooses a convolution's algorithm and packs its filter. The choice never depends on the size of the input."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape._compiler.backend.kernels.formats import PANEL, Format, PackedMatrix
from anyshape._compiler.backend.kernels.matrices import pack_weight
from anyshape._compiler.backend.kernels.packing import pack_float32_matrix
from anyshape._compiler.backend.kernels.winograd import Algorithm, algorithms, transform_filter
from anyshape._compiler.ir.graph import Quantization
from anyshape._compiler.ir.graph.weights import ArrayWeight
from anyshape._format.scratch import Scratch

# Costs, in multiplications that take as long.
_WEIGHT_COST = 10  # reading one float from memory
_POINT_COST = 12  # transforming one point of one channel
_GATHER_COST = 3  # copying one value of a patch
_RECTIFIED_COST = 0.6  # one product whose input comes from a ReLU, and so may be skipped

_WIDEST_DILATION = 12
_LARGEST_TRANSFORMED = 2.0**60  # so that no transformed weight overflows

# Networks stack dozens of layers with small kernels, but only a few with large ones.
_MOST_ERROR_GROWTH_PER_TAP = 1.3
_LEAST_ERROR_GROWTH = 45
# Along one axis a larger tile saves little, and speech models are sensitive.
_MOST_1D_ERROR_GROWTH_PER_TAP = 0.75
_LEAST_1D_ERROR_GROWTH = 2.8


@dataclass(frozen=True)
class ConvolutionForm:
    """What is known of a convolution at compile time. The tuples have one entry for each spatial axis."""

    channels: int
    output_channels: int
    groups: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    rectified: bool = False
    """Whether the input comes from a ReLU, so that the direct algorithm can skip about half of it."""
    typical_output: tuple[int, ...] | None = None
    """A guess at the output's spatial size."""

    @property
    def depthwise(self) -> bool:
        return 1 < self.groups == self.channels == self.output_channels

    @property
    def one_group(self) -> "ConvolutionForm":
        channels, outputs = self.channels // self.groups, self.output_channels // self.groups
        return replace(self, channels=channels, output_channels=outputs, groups=1)

    @property
    def depth(self) -> int:
        """The number of products in each output."""
        return math.prod(self.kernel) * (self.channels // self.groups)


@dataclass(frozen=True, eq=False)
class PackedFilter(PackedMatrix):
    axes: tuple[Algorithm, Algorithm] | None = None
    """The Winograd algorithms down and across the image, if any."""


def pack_filter(
    weight: NDArray[Any],
    form: ConvolutionForm,
    quantization: Quantization | None = None,
    scratch: Scratch | None = None,
) -> PackedFilter:
    """Packs `weight[output_channels, channels / groups, *kernel]`. Weights of int16 are for an exact convolution."""
    scratch, is_exact = scratch or Scratch(), weight.dtype == np.int16
    weight = weight if is_exact else np.asarray(weight, np.float32)
    if not is_exact and quantization is None and (axes := choose_winograd(form)) and _may_be_transformed(weight):
        planar = weight.reshape(form.groups, -1, weight.shape[1], *_last_two(form.kernel))
        transformed = transform_filter(planar, *axes)
        return PackedFilter(scratch.keep([transformed], transformed.nbytes), Format.WINOGRAD, axes=axes)
    rows = np.moveaxis(weight, 1, -1).reshape(form.output_channels, form.depth)
    if form.depthwise:
        packed = pack_float32_matrix(rows.T)
        return PackedFilter(scratch.keep([packed.data], packed.data.nbytes), packed.format)
    by_group = rows.reshape(form.groups, form.output_channels // form.groups, form.depth).swapaxes(1, 2)
    packed = pack_weight(ArrayWeight(by_group[0] if form.groups == 1 else by_group), quantization, scratch)
    return PackedFilter(packed.data, packed.format, packed.error)


def _may_be_transformed(weight: NDArray[np.float32]) -> bool:
    """Whether Winograd keeps all that a direct sum guarantees for these weights."""
    largest = np.abs(weight).max((0, 1))
    # A masked filter, such as a causal one, must not let in what lies under its zeros.
    if not ((largest > 0) & (largest < _LARGEST_TRANSFORMED)).all():
        return False
    # A filter of 1, 0 and -1 counts, and models compare its exact sums.
    return bool(largest.max() != 1 or (weight != np.rint(weight)).any())


def choose_winograd(form: ConvolutionForm) -> tuple[Algorithm, Algorithm] | None:
    """The cheapest algorithm that is accurate enough, if it clearly beats the direct one."""
    form = form.one_group
    if len(form.kernel) > 2:
        return None
    if max(form.dilations) > (_WIDEST_DILATION if form.strides == (1,) else 1):
        return None
    if min(form.channels, form.output_channels) < PANEL:
        return None
    most_growth = max(_LEAST_ERROR_GROWTH, _MOST_ERROR_GROWTH_PER_TAP * math.prod(form.kernel))
    if len(form.kernel) == 1:
        most_growth = max(_LEAST_1D_ERROR_GROWTH, _MOST_1D_ERROR_GROWTH_PER_TAP * form.kernel[0])
    choices = map(algorithms, _last_two(form.kernel), _last_two(form.strides))
    accurate = [
        (down, across)
        for down, across in itertools.product(*choices)
        if down.error_growth * across.error_growth <= most_growth and across.points > 1
    ]
    costs = {axes: _winograd_cost(form, *axes) for axes in accurate}
    least = min(costs.values(), default=math.inf)
    if least >= 0.9 * _direct_cost(form):
        return None
    # Of those that are about as fast, the smallest makes the smallest file and rounds least.
    nearly_best = [axes for axes, cost in costs.items() if cost <= 1.04 * least]
    return min(nearly_best, key=lambda axes: axes[0].points * axes[1].points)


def winograd_share(form: ConvolutionForm) -> float:
    """What Winograd leaves of the direct algorithm's work, or 1 if it is not chosen."""
    form = form.one_group
    axes = choose_winograd(form)
    return _winograd_cost(form, *axes) / _direct_cost(replace(form, rectified=False)) if axes else 1


def _last_two(values: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, *values)[-2:]


def _typical_output(form: ConvolutionForm) -> tuple[float, float]:
    if form.typical_output:
        height, width = _last_two(form.typical_output)
        return max(height, 1), max(width, 1)
    # Networks halve an image's side whenever they double its channels.
    side = max(5000 / math.sqrt(form.channels * form.output_channels), 8)
    return (1, 512) if len(form.kernel) == 1 else (side, side)


def _product_cost(rows: float, weights: int) -> float:
    """Reading the weights overlaps with using them, though not fully."""
    return weights * math.hypot(rows, _WEIGHT_COST)


def _direct_cost(form: ConvolutionForm) -> float:
    pixels = math.prod(_typical_output(form))
    rows = pixels * (_RECTIFIED_COST if form.rectified and form.output_channels >= 4 * PANEL else 1)
    return _product_cost(rows, form.depth * form.output_channels) + _GATHER_COST * pixels * form.depth


def _winograd_cost(form: ConvolutionForm, down: Algorithm, across: Algorithm) -> float:
    # On average, half of the last tile along each axis is wasted.
    sides = zip(_typical_output(form), (down.outputs, across.outputs))
    tiles = math.prod((side + (outputs - 1) / 2) / outputs for side, outputs in sides)
    points = down.points * across.points
    transforms = _POINT_COST * tiles * points * (form.channels + form.output_channels)
    return _product_cost(tiles, points * form.channels * form.output_channels) + transforms
