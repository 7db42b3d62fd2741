"""Asking an engine whether it takes a program, and having it compile one."""

from __future__ import annotations

import json
from collections.abc import Iterator

import onnx_ir as ir

from anyshape._compiler.export.onnx_model import LARGEST_PROTOBUF, to_onnx, weight_bytes
from anyshape._compiler.export.writer import CannotExport
from anyshape._compiler.ir.graph import Program, ops
from anyshape._errors import CompileError
from anyshape.delegate import Delegate, OnnxRuntime, Operation, Tensor


class Declined(Exception):
    """The message says why the engine does not take something."""


def offer(engine: Delegate, program: Program) -> ir.Model:
    """The program as the engine would get it, or `Declined`."""
    try:
        model = to_onnx(program)
    except CannotExport as error:
        raise Declined(error.reason) from None
    for operation in _operations(model):
        if engine.ops is not None and operation.op_type not in engine.ops:
            raise Declined(f"{engine.name} does not take {operation.op_type}")
        for tensor in (*operation.inputs, *operation.outputs):
            if engine.dtypes is not None and tensor and not tensor.is_constant and tensor.dtype not in engine.dtypes:
                raise Declined(f"{engine.name} does not take {tensor.dtype}")
        if (reason := engine.refusal(operation)) is not None:
            raise Declined(reason)
    return model


def host_call(engine: Delegate, program: Program) -> ops.HostCall:
    model = offer(engine, program)
    if weight_bytes(model) > LARGEST_PROTOBUF:
        raise CompileError(f"delegate: a subgraph has {weight_bytes(model):,} bytes of weights, and the limit is 2 GB")
    payload = engine.compile(ir.to_proto(model).SerializeToString())
    if not isinstance(payload, bytes):
        raise CompileError(f"delegate: {engine.name}'s compile() must give bytes; got {type(payload).__name__}")
    results = tuple(value.type for value in program.graph.outputs)
    if isinstance(engine, OnnxRuntime) and type(engine).load is OnnxRuntime.load:
        config = json.dumps({"provider": engine.provider, "options": engine.options})
        return ops.HostCall("onnxruntime", config, payload, results)
    return ops.HostCall(
        "registered", json.dumps({"name": engine.name, "requirement": engine.requirement}), payload, results
    )


def _operations(model: ir.Model) -> Iterator[Operation]:
    for node in model.graph.all_nodes():
        attributes = {name: x.value for name, x in node.attributes.items() if x.type != ir.AttributeType.GRAPH}
        inputs = tuple(None if value is None else _describe(value) for value in node.inputs)
        yield Operation(node.op_type, inputs, tuple(map(_describe, node.outputs)), attributes)


def _describe(value: ir.Value) -> Tensor:
    assert value.dtype is not None and value.shape is not None
    shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in value.shape)
    return Tensor(value.dtype.numpy().name, shape, value.const_value is not None)
