"""Decides which layers are computed in integers."""

from anyshape._compiler.passes.quantize.weights import quantize_weights

__all__ = ["quantize_weights"]
