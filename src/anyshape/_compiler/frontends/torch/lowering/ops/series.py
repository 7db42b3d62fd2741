"""What the special functions share: they are sums of series, computed in double precision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, flat, size_of
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.unary import floating
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, promoted
from anyshape._compiler.ir.sizes import Size, maximum


def in_doubles(names: str, formula: Callable[[TorchValue], TorchValue]) -> None:
    floating(names, lambda x: formula(x.to(torch.float64)).to(x.dtype))


def of_two_doubles(
    cx: Context, formula: Callable[[TorchValue, TorchValue], TorchValue], first: Number, second: Number
) -> TorchValue:
    """`formula` gets both at one shape."""
    x, y = promoted(cx.b, first, second, floating=True)
    wide = cx.b.broadcast_all(x.to(torch.float64).value, y.to(torch.float64).value)
    return formula(*map(cx.tensor, wide)).to(x.dtype)


def polynomial(x: TorchValue, coefficients: Sequence[float]) -> TorchValue:
    """The constant term comes first."""
    return reduce(
        lambda total, coefficient: total * x + coefficient, reversed(coefficients[:-1]), x.full(coefficients[-1])
    )


def most_of(counts: TorchValue) -> Size:
    """How many iterations serve every element, given how many each needs."""
    return maximum(size_of(flat(counts.to(torch.int64)).reduce("max", 0)), 0)
