"""What the compiler knows of the shapes in an ONNX model, by the model's own names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyshape._compiler.frontends.onnx import ModelSource, Shapes, import_onnx
from anyshape._compiler.ir.graph import TensorType
from anyshape._compiler.passes.simplify import simplify


def recover_shapes(
    source: ModelSource, shapes: Shapes = None, bounds: Mapping[str, Any] | None = None
) -> dict[str, TensorType]:
    """The type of every named tensor of the main graph."""
    program = simplify(import_onnx(source, shapes, bounds, every_tensor=True))
    return {name: value.type for name, value in zip(program.result_names, program.results, strict=True)}
