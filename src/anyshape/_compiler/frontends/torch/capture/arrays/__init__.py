"""Numpy's functions, where an argument is known only at run time.

Numpy itself computes whatever is constant. Any other call is *translated*: written in torch ops, which the trace
follows as it does the model's own. A translation asks numpy for the type of its result, so promotion is that of the
installed numpy. `symbolic.arrays.Array` stands for the result.

Torch's own `torch._numpy` would not do: it needs each size as a plain int, and has promotion rules of its own.
"""

from anyshape._compiler.frontends.torch.capture.arrays import (
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    searching,
    shapes,
)
from anyshape._compiler.frontends.torch.capture.arrays.calls import NumpyCalls, is_numpy

__all__ = [
    "NumpyCalls",
    "creation",
    "elementwise",
    "indexing",
    "is_numpy",
    "products",
    "reductions",
    "searching",
    "shapes",
]
