"""Runs an exported ONNX file, for the check against eager."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from anyshape._compiler.export.writer import interface_names
from anyshape._compiler.ir.graph import Program
from anyshape._errors import InputError
from anyshape._format.structure import Leaf, Parameter
from anyshape._runtime.results import assembler


class ExportedModel:
    """Acts as a compiled model without state. It takes the flat inputs by name, as `parameters` says."""

    def __init__(self, program: Program, session: Any) -> None:
        self._session, self._assemble = session, assembler(program.variants[0])
        names, _ = interface_names(program)
        self.parameters = tuple(Parameter(name, Leaf(index)) for index, name in enumerate(names))

    def session(self) -> ExportedModel:
        return self

    def reset(self) -> None:
        pass

    def __call__(self, /, **inputs: Any) -> Any:
        try:
            results = self._session.run(None, {name: np.asarray(x) for name, x in inputs.items()})
        except Exception as error:  # its errors have no common base
            raise InputError(f"ONNX Runtime says: {error}") from error
        return self._assemble(results)


def open_exported(program: Program, path: Path) -> ExportedModel | None:
    """None unless the file is ONNX, and ONNX Runtime is installed and has a kernel for each op and type in it."""
    if path.suffix != ".onnx":
        return None
    try:
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
    except ImportError:
        return None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The file is on trial, and not what one engine rewrites it to.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ExportedModel(program, onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]))
    except NoKernel:
        return None
