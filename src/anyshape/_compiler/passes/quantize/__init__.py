"""Decides which layers are computed in integers."""

from anyshape._compiler.passes.quantize.layers import has_integer_products
from anyshape._compiler.passes.quantize.weights import quantize_weights

__all__ = ["has_integer_products", "quantize_weights"]
