"""Derives fast convolution algorithms from their interpolation points, and transforms filters for them."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from anyshape._compiler.backend.kernels.formats import PANEL
from anyshape._compiler.backend.kernels.packing import pack_float32_matrix

MOST_POINTS = 12

# An output is computed directly if the rest of its tile would magnify its rounding error more than this.
_MOST_ERROR_GROWTH = 256
_LEAST_GAIN = 2.0**-30

# By the number of finite points: those that are used with both signs, beside 0 if the number is odd. They are short
# binary fractions, which keep the run-time transforms exact, near the values that minimise `error_growth`.
_POINTS = {
    2: (1,),
    3: (1,),
    4: (5 / 8, 3 / 2),
    5: (11 / 16, 23 / 16),
    6: (5 / 16, 7 / 8, 13 / 8),
    7: (17 / 32, 1, 15 / 8),
    8: (1 / 4, 11 / 16, 9 / 8, 17 / 8),
    9: (7 / 16, 13 / 16, 5 / 4, 9 / 4),
}

# The structures of transforms.h.
_MOST_PHASES, _MOST_PAIRS, _MOST_OUTPUTS = 3, 4, 8
_PHASE = np.dtype(
    [
        ("points_and_taps", "<i4", 2),
        ("all_pairs", "<f4", _MOST_PAIRS),
        ("other_pairs", "<f4", (_MOST_PAIRS, _MOST_PAIRS)),
        ("powers", "<f4", (_MOST_OUTPUTS, _MOST_PAIRS)),
    ]
)
_AXIS = np.dtype([("sizes", "<i4", 5), ("phases", _PHASE, _MOST_PHASES)])

Matrix = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Algorithm:
    """Along one axis, a tile's outputs are `output @ ((filter @ taps) * (input @ pixels))`."""

    input: Matrix
    filter: Matrix
    output: Matrix
    stride: int = 1

    @property
    def points(self) -> int:
        return len(self.input)

    @property
    def outputs(self) -> int:
        return len(self.output)

    @property
    def error_growth(self) -> float:
        """The rounding error of the worst output over that of a direct sum, for random data."""
        variances = (self.input**2).sum(1) * (self.filter**2).sum(1)
        return math.sqrt((self.output**2 @ variances).max() / self.filter.shape[1])


@functools.cache
def algorithms(taps: int, stride: int) -> list[Algorithm]:
    """Those that the kernel can run, by rising tile size."""
    if min(taps, stride) > _MOST_PHASES:
        return []
    if taps <= stride:
        return [_interleave(1, taps, stride)]
    longest_phase = -(-taps // stride)
    return [
        _interleave(outputs, taps, stride)
        for outputs in range(2, _MOST_OUTPUTS + 1)
        if outputs + longest_phase - 2 in _POINTS and stride * (outputs - 1) + taps <= MOST_POINTS
    ]


def transform_filter(weight: NDArray[np.float32], down: Algorithm, across: Algorithm) -> NDArray[np.uint8]:
    """Packs `weight[group, column, channel, y, x]` as the filter_header of winograd.c describes."""
    header = _describe(down) + _describe(across) + np.float32(_least_share(down, across)).tobytes()
    pieces = [np.frombuffer(header + bytes(-len(header) % 64), np.uint8)]
    both_axes = np.kron(down.filter, across.filter)
    for group in weight:
        for panel in (group[start : start + PANEL] for start in range(0, len(group), PANEL)):
            taps = panel.transpose(2, 3, 1, 0).reshape(both_axes.shape[1], -1)
            pieces.append(pack_float32_matrix((both_axes @ taps).astype(np.float32).reshape(-1, len(panel))).data)
        pieces.append(pack_float32_matrix(group.transpose(2, 3, 1, 0).reshape(-1, len(group))).data)
        pieces.append(np.pad(_gains(group), (0, -group.shape[1] % PANEL)).view(np.uint8))
    return np.concatenate(pieces)


def _least_share(down: Algorithm, across: Algorithm) -> float:
    """The share of a tile's energy below which a window's output would be off by more than `_MOST_ERROR_GROWTH`."""
    even_share = math.prod(axis.filter.shape[1] / axis.input.shape[1] for axis in (down, across))
    return even_share * (down.error_growth * across.error_growth / _MOST_ERROR_GROWTH) ** 2


def _gains(weight: NDArray[np.float32]) -> NDArray[np.float32]:
    """The largest weight of each input channel. A floor keeps in sight the huge values of a channel that has none."""
    largest: NDArray[np.float32] = np.abs(weight).max((0, 2, 3))
    return np.maximum(largest, np.float32(_LEAST_GAIN))


def _interleave(outputs: int, taps: int, stride: int) -> Algorithm:
    """A strided convolution is the sum of one unstrided convolution for each phase of the input."""
    phases = [_toom_cook(outputs, len(range(phase, taps, stride))) for phase in range(min(stride, taps))]

    def spread(matrix: Matrix, phase: int, length: int) -> Matrix:
        wide = np.zeros((len(matrix), length))
        wide[:, phase::stride] = matrix
        return wide

    return Algorithm(
        np.vstack([spread(part.input, phase, stride * (outputs - 1) + taps) for phase, part in enumerate(phases)]),
        np.vstack([spread(part.filter, phase, taps) for phase, part in enumerate(phases)]),
        np.hstack([part.output for part in phases]),
        stride,
    )


def _toom_cook(outputs: int, taps: int) -> Algorithm:
    """The transpose of multiplying two polynomials by evaluation and interpolation, with a point at infinity."""
    if taps == 1:
        return Algorithm(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    count = outputs + taps - 2
    points = np.array([0.0] * (count % 2) + [sign * size for size in _POINTS[count] for sign in (1, -1)])

    def evaluate(terms: int) -> Matrix:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, index) for index in range(count)]
    numerators = [np.append(polynomial.polyfromroots(roots), 0) for roots in others]
    denominators = np.array([*(np.prod(point - roots) for point, roots in zip(points, others)), 1])
    interpolate = np.vstack([*numerators, polynomial.polyfromroots(points)])
    return Algorithm(interpolate, evaluate(taps) / denominators[:, None], evaluate(outputs).T)


def _describe(algorithm: Algorithm) -> bytes:
    taps, stride, outputs = algorithm.filter.shape[1], algorithm.stride, algorithm.outputs
    axis = np.zeros((), _AXIS)
    axis["sizes"] = algorithm.points, algorithm.input.shape[1], outputs, stride, min(stride, taps)
    for index, phase in enumerate(axis["phases"][: min(stride, taps)]):
        phase_taps = len(range(index, taps, stride))
        phase["points_and_taps"] = outputs + phase_taps - 1, phase_taps
        if phase_taps == 1:
            continue
        pairs = np.array(_POINTS[outputs + phase_taps - 2], np.float64)
        count = len(pairs)
        phase["all_pairs"][:count] = polynomial.polyfromroots(pairs**2)[:-1]
        for pair in range(count):
            phase["other_pairs"][pair, : count - 1] = polynomial.polyfromroots(np.delete(pairs, pair) ** 2)[:-1]
        phase["powers"][:, :count] = np.vander(pairs, _MOST_OUTPUTS, increasing=True).T
    return axis.tobytes()
