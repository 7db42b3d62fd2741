"""Hands subgraphs to another engine, and leaves the rest to our own kernels."""

from anyshape._compiler.delegation.partition import delegate

__all__ = ["delegate"]
