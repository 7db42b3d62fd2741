"""The ONNX front end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._compiler.graph import Input, Program, TensorType, Value, prune
from anyshape._compiler.onnx_import.files import ModelFile, ModelSource
from anyshape._compiler.onnx_import.signature import Shapes, input_types
from anyshape._compiler.onnx_import.walk import Importer
from anyshape._errors import CompileError
from anyshape._format.structure import Group, Leaf, Parameter

__all__ = ["import_onnx", "recover_shapes"]


def import_onnx(source: ModelSource, shapes: Shapes = None, bounds: Mapping[str, Any] | None = None) -> Program:
    translated = _Translated(source, shapes, bounds)
    for name in translated.outputs:
        if name not in translated.tensors:
            raise CompileError(f"output {name!r}: only tensors are supported as outputs, not sequences or optionals")
    return translated.program(translated.outputs)


def recover_shapes(
    source: ModelSource, shapes: Shapes = None, bounds: Mapping[str, Any] | None = None
) -> dict[str, TensorType]:
    """The type of every named tensor of the main graph."""
    translated = _Translated(source, shapes, bounds)
    return {name: value.type for name, value in translated.tensors.items()}


class _Translated:
    def __init__(self, source: ModelSource, shapes: Shapes, bounds: Mapping[str, Any] | None) -> None:
        file = ModelFile(source)
        self._b = Importer(file)
        self._inputs = input_types(file.model.graph, shapes, bounds)
        values = self._b.run_main({name: self._b.parameter(type) for name, type in self._inputs.items()})
        self.tensors = {name: value for name, value in values.items() if isinstance(value, Value)}
        self.outputs = [output.name for output in file.model.graph.output]

    def program(self, results: Sequence[str]) -> Program:
        leaves = tuple(map(Leaf, range(len(results))))
        return Program(
            prune(self._b.finish([self.tensors[name] for name in results])),
            tuple(map(Input, self._inputs)),
            tuple(Parameter(name, Leaf(index)) for index, name in enumerate(self._inputs)),
            (leaves[0] if len(leaves) == 1 else Group("tuple", leaves),),
            result_names=tuple(results),
        )
