"""Operations that every front end needs, built from the graph's primitives. Nothing here knows torch or ONNX."""

from anyshape._compiler.recipes.formula import Formula, positions

__all__ = ["Formula", "positions"]
