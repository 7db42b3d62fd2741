"""The ONNX front end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anyshape._compiler.frontends.onnx.files import ModelFile, ModelSource
from anyshape._compiler.frontends.onnx.functions import Functions
from anyshape._compiler.frontends.onnx.nodes import Item
from anyshape._compiler.frontends.onnx.signature import Shapes, input_types
from anyshape._compiler.frontends.onnx.walk import Importer
from anyshape._compiler.ir.graph import Input, Program, TensorType, Value, prune
from anyshape._compiler.ir.sizes import Size
from anyshape._errors import CompileError
from anyshape._format.structure import Group, Leaf, Parameter

__all__ = ["ModelSource", "Shapes", "import_onnx"]


def import_onnx(
    source: ModelSource, shapes: Shapes = None, bounds: Mapping[str, Any] | None = None, *, every_tensor: bool = False
) -> Program:
    """With `every_tensor`, the results are all the named tensors of the main graph instead of its outputs."""
    file = ModelFile(source)
    Functions(file.model).refuse_unsupported()
    inputs = input_types(file.model.graph, shapes, bounds)
    b, values = _translate(file, inputs)
    tensors = {name: value for name, value in values.items() if isinstance(value, Value)}
    names = list(tensors) if every_tensor else [output.name for output in file.model.graph.output]
    for name in names:
        if name not in tensors:
            raise CompileError(f"output {name!r}: only tensors are supported as outputs, not sequences or optionals")
    leaves = tuple(map(Leaf, range(len(names))))
    return Program(
        prune(b.finish([tensors[name] for name in names])),
        tuple(map(Input, inputs)),
        tuple(Parameter(name, Leaf(index)) for index, name in enumerate(inputs)),
        (leaves[0] if len(leaves) == 1 else Group("tuple", leaves),),
        result_names=tuple(map(str, names)),
    )


def _translate(file: ModelFile, inputs: Mapping[str, TensorType]) -> tuple[Importer, Mapping[str, Item]]:
    """Starts again whenever the end of the model has decided a broadcast nearer its start."""
    symbols = {symbol for type in inputs.values() for symbol in type.symbols}
    winners: dict[tuple[Size, Size], Size] = {}
    while True:
        b = Importer(file, winners)
        values = b.run_main({name: b.parameter(type) for name, type in inputs.items()})
        if not (learnt := b.new_winners(symbols)):
            return b, values
        winners = winners | learnt
