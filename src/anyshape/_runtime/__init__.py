"""Loads `.ash` files and calls them. Needs numpy alone."""

from anyshape._runtime.model import Model, load

__all__ = ["Model", "load"]
