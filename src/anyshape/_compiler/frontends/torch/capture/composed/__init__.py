"""Sparse and quantised tensors. The graph has neither, so each is a Python object that holds plain tensors."""

from anyshape._compiler.frontends.torch.capture.composed import quantized, quantized_layers, sparse
from anyshape._compiler.frontends.torch.capture.composed.dispatch import Composer

__all__ = ["Composer", "quantized", "quantized_layers", "sparse"]
