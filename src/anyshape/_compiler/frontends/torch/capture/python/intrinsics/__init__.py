"""Functions that would specialize a size or tell a stand-in from the real thing, in forms that do not."""

from anyshape._compiler.frontends.torch.capture.python.intrinsics import (
    arithmetic,
    autograd,
    containers,
    cursors,
    flex_attention,
    formatting,
    iterators,
    list_methods,
    mappings,
    objects,
    ordering,
    pytorch,
    questions,
    sets,
    sums,
    symbols,
)
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import INTRINSICS, METHODS

__all__ = [
    "INTRINSICS",
    "METHODS",
    "arithmetic",
    "autograd",
    "containers",
    "cursors",
    "flex_attention",
    "formatting",
    "iterators",
    "list_methods",
    "mappings",
    "objects",
    "ordering",
    "pytorch",
    "questions",
    "sets",
    "sums",
    "symbols",
]
