"""Rewrites that make a program cheaper, or show a later stage what it is. docs/passes.md lists them."""

from anyshape._compiler.passes.simplify.passes import simplify
from anyshape._compiler.passes.simplify.projections import merge_projections
from anyshape._compiler.passes.simplify.repeated_rows import factor_repeated_rows

__all__ = ["factor_repeated_rows", "merge_projections", "simplify"]
