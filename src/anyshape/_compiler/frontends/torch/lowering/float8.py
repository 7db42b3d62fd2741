"""Rounding through PyTorch's 8-bit floats. Such a tensor holds a float32 value, and can only be moved or cast back."""

from __future__ import annotations

import math

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported

# The bits of each one's fraction.
FLOAT8 = {torch.float8_e4m3fn: 3, torch.float8_e4m3fnuz: 3, torch.float8_e5m2: 2, torch.float8_e5m2fnuz: 2}


def as_float8(input: TorchValue, dtype: torch.dtype) -> TorchValue:
    """Every step but the `round` is exact, since it scales by a power of two."""
    if input.b.tracks_gradients:  # eager rounds those too
        raise Unsupported(f"tensors of type {dtype} in a model that takes gradients")
    x, limits, per_binade = input.to(torch.float32), torch.finfo(dtype), 2.0 ** FLOAT8[dtype]
    spacing = x.full(limits.smallest_normal / per_binade)
    for binades in (16, 8, 4, 2, 1):  # a binary search for the exponent
        wider = spacing * 2.0**binades
        spacing = (abs(x) >= wider * per_binade).choose(wider, spacing)
    rounded = (x / spacing).map("round") * spacing
    with internals.DisableTorchFunction():  # whether it saturates depends on the type, and on PyTorch's version
        edges = torch.tensor([2 * limits.max, math.inf, -0.0], dtype=torch.float32)
        large, infinite, zero = edges.to(dtype).float().tolist()
    beyond = abs(x).eq(math.inf).choose(x.full(infinite), large)
    rounded = (abs(rounded) > limits.max).choose((x < 0).choose(-beyond, beyond), rounded)
    if math.copysign(1, zero) > 0:
        rounded = rounded.eq(0).choose(0.0, rounded)
    return TorchValue(input.b, rounded.value, dtype)
