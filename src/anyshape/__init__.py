"""Compile a PyTorch or ONNX model once, and run it at every shape from one file."""

from anyshape._errors import ArtifactError, CompileError, Error, InputError

__all__ = ["ArtifactError", "CompileError", "Error", "InputError"]
