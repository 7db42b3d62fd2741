"""Hands subgraphs to another engine, and leaves the rest to our own kernels."""

from anyshape._compiler.passes.delegation.partition import delegate

__all__ = ["delegate"]
