"""The forms in which a kernel takes the right-hand side of a product (native/ash_formats.h)."""

import enum
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PANEL = 16
"""The columns that lie together."""


class Format(enum.IntEnum):
    """How the right-hand side of a product is stored. The values are those of ash_formats.h."""

    STRIDED = 0
    WINOGRAD = 1
    F32 = 2
    NONFINITE_F32 = 3
    BF16 = 4
    F16 = 5
    CODED_BF16 = 6
    SCALED_4 = 7
    SCALED_8 = 8
    EXACT = 9
    W14A14 = 10
    W16A16 = 11
    W12A16 = 12
    W8A16 = 13
    W7A8 = 14
    W4A8 = 15
    W4A8_FINE = 16
    W4A16 = 17

    @property
    def is_quantized(self) -> bool:
        return self > Format.EXACT

    @property
    def c_name(self) -> str:
        return f"ASH_{self.name}"


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    data: NDArray[np.uint8]
    format: Format
    error: float | None = None
    """The norm of what quantisation changed, over the norm of the matrix. None if nothing was rounded."""
