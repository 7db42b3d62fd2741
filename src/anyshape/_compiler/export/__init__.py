"""Writes a program out as ONNX or StableHLO."""

from anyshape._compiler.export.files import export_program
from anyshape._compiler.export.running import open_exported

__all__ = ["export_program", "open_exported"]
