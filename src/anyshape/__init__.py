"""Compile a PyTorch or ONNX model once, and run it at every shape from one file."""

from typing import TYPE_CHECKING

from anyshape._errors import ArtifactError, CompileError, Error, InputError
from anyshape._runtime.model import Model, load

if TYPE_CHECKING:
    from anyshape._accelerating import accelerate
    from anyshape._compiler.api import compile, export
    from anyshape._compiler.frontends.torch.definitions import define_op
    from anyshape._opening import pipeline
    from anyshape._pipelines.pipeline import Pipeline

__all__ = [
    "ArtifactError",
    "CompileError",
    "Error",
    "InputError",
    "Model",
    "Pipeline",
    "accelerate",
    "compile",
    "define_op",
    "export",
    "load",
    "pipeline",
]


def __getattr__(name: str) -> object:
    """Imports the compiler on first use, so that a process which only runs models never does."""
    if name in ("compile", "export"):
        from anyshape._compiler import api

        return getattr(api, name)
    if name in ("pipeline", "Pipeline"):
        from anyshape import _opening

        return getattr(_opening, name)
    if name == "define_op":
        from anyshape._compiler.frontends.torch import definitions

        return definitions.define_op
    if name == "accelerate":
        from anyshape import _accelerating

        return _accelerating.accelerate
    raise AttributeError(f"module 'anyshape' has no attribute '{name}'")
