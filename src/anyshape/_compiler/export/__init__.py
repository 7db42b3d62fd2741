"""Writes a program out as ONNX or StableHLO."""

from anyshape._compiler.export.files import export_program

__all__ = ["export_program"]
