"""The standard `onnx.backend` interface. The module itself serves wherever a backend is expected.

outputs = anyshape.onnx_backend.prepare(model).run(inputs)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import anyshape
from anyshape._compiler.frontends.onnx import import_onnx

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


class BackendRep(base.BackendRep):
    """A compiled model, which runs at every size that the ONNX model allows."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model = anyshape.compile(model, **options)
        self._types = [output.type.tensor_type.elem_type for output in model.graph.output]
        self._outputs = base.namedtupledict("Outputs", [output.name for output in model.graph.output])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence of them, or a mapping by name. The result is indexed by position or by name."""
        if isinstance(inputs, Mapping):
            results = self._model(**inputs)
        else:
            results = self._model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._outputs(*map(_as_declared, results if isinstance(results, tuple) else [results], self._types))


def _as_declared(result: Any, element_type: int) -> Any:
    """Half-precision tensors are computed in float32."""
    with np.errstate(over="ignore"):
        return result.astype(helper.tensor_dtype_to_np_dtype(element_type)) if element_type in _HALVES else result


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            import_onnx(model, kwargs.get("shapes"), kwargs.get("bounds"))
        except anyshape.CompileError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keyword arguments go to `anyshape.compile`, apart from the tolerances that onnx's test runner passes."""
        if not cls.supports_device(device):
            raise anyshape.CompileError(f"the device {device!r} is not supported: only 'CPU' is")
        return BackendRep(model, **{name: value for name, value in kwargs.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. `opset_version` defaults to the newest."""
        given = inputs.items() if isinstance(inputs, Mapping) else zip(filter(None, node.input), inputs, strict=True)
        arrays = {name: np.asarray(array) for name, array in given}
        names = list(filter(None, node.output))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_described(name, array.dtype, array.shape) for name, array in arrays.items()],
            [_described(name, *info) for name, info in zip(names, outputs_info, strict=True)]
            if outputs_info
            else [helper.make_empty_tensor_value_info(name) for name in names],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)


def _described(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
