"""A program as an ONNX model."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from anyshape._compiler.export.formulas import FORMULAS
from anyshape._compiler.export.legalize import gather_on_one_axis, legalize, scan_by_doubling
from anyshape._compiler.export.onnx_fourier import as_dft
from anyshape._compiler.export.onnx_nodes import OPSET, REDUCTIONS, NodeWriter, element_type
from anyshape._compiler.export.onnx_patterns import merged, unsigned_weights, unwrapped
from anyshape._compiler.export.writer import Exported, constant, interface_names, ranges
from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    For,
    Graph,
    If,
    Node,
    Normalize,
    Op,
    Pool,
    Program,
    Rewriter,
    Softmax,
    TensorType,
    Value,
    While,
    as_shape,
    ops,
    rule,
)
from anyshape._compiler.ir.sizes import Symbol, size

LARGEST_PROTOBUF = 2**31 - 2**24
"""The bytes of weights that fit in one message, with room left for the graph."""

_IR_VERSION = 9
_MAGNIFYING = ("log", "log2", "log10", "sqrt", "pow")
_COUNT, _FLAG = TensorType(DType.i64, ()), TensorType(DType.bool, ())


def save_onnx(program: Program, path: Path) -> None:
    model = to_onnx(program)
    ir.save(model, path, external_data=f"{path.name}.data" if weight_bytes(model) > LARGEST_PROTOBUF else None)


def weight_bytes(model: ir.Model) -> int:
    return sum(x.const_value.nbytes for x in model.graph.initializers.values() if x.const_value is not None)


def to_onnx(program: Program) -> ir.Model:
    graph = legalize(program.graph, _has_op, [gather_on_one_axis, _scan_without_op, _precise_sigmoid, as_dft])
    input_names, result_names = interface_names(program)
    writer = _OnnxWriter(graph, [*input_names, *result_names])
    inputs = [writer.new_tensor(name, value.type) for name, value in zip(input_names, graph.parameters, strict=True)]
    outputs = writer.own_outputs(writer.write_program(program, graph, inputs))
    for value, name in zip(outputs, result_names, strict=True):
        value.name = name
    main = ir.Graph(
        [x.handle for x in inputs],
        outputs,
        nodes=writer.nodes,
        initializers=list(writer.initializers.values()),
        opset_imports={"": OPSET},
        name="main",
    )
    model = ir.Model(main, ir_version=_IR_VERSION, producer_name="anyshape")
    if program.sizes:
        model.metadata_props["anyshape.bounds"] = ranges(program)
    if "buckets" in program.notes:
        model.metadata_props["anyshape.buckets"] = json.dumps(program.notes["buckets"])
    return RemoveUnusedNodesPass()(model).model


def _has_op(op: Op, x: Value, *others: Value) -> bool:
    """ONNX Runtime's pools and instance norm fail if any dim but the batch is 0, so those cases are written out."""
    if isinstance(op, Softmax):
        return True
    if x.dtype != DType.f32:
        return isinstance(op, ops.Conv | ops.MatMul) and unsigned_weights(x, *others) is not None
    match op:
        case Normalize(axes, _, centered):
            is_trailing = centered and bool(axes) and axes == tuple(range(axes[0], x.rank))
            is_filled = all((dim > 0).proved for dim in x.shape[1:])
            return is_trailing and (_is_fixed(x, axes) or (axes[0] == 2 and _is_fixed(x, [1]) and is_filled))
        case Pool(_, window, strides, dilations, low, high):
            is_spatial = 3 <= x.rank <= 5 and window[:2] == strides[:2] == (1, 1)
            pads_fit = all(int(a) < n and int(b) < n for a, b, n in zip(low, high, window, strict=True))
            spans = zip(x.shape[1:], low[1:], high[1:], window[1:], strict=True)
            may_be_empty = any(not (dim > 0).proved and (n == 1 or int(a + b) >= n) for dim, a, b, n in spans)
            return is_spatial and pads_fit and not may_be_empty and set(dilations) == {1}
    return isinstance(op, ops.Conv)


def _is_fixed(x: Value, axes: Sequence[int]) -> bool:
    return all(x.shape[axis].constant for axis in axes)


@rule(ops.Scan)
def _scan_without_op(b: Rewriter, op: ops.Scan, x: Value) -> Any:
    return None if op.combiner == "add" else scan_by_doubling.apply(b, op, x)


@rule(ops.Map)
def _precise_sigmoid(b: Rewriter, op: ops.Map, *operands: Value) -> Value | None:
    """ONNX Runtime's Sigmoid is off by up to 6e-8 however small the result, which is 0 from -18 down."""
    if op.function != "sigmoid" or not _is_magnified(b.node.output, b.graph):
        return None
    return FORMULAS["sigmoid"](b.map, *operands)


def _is_magnified(value: Value, graph: Graph) -> bool:
    """Whether it reaches a logarithm, a root or a divisor, before any layer mixes it with other values."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        for node in filter(None, graph.users.get(value, ())):
            function = node.op.function if isinstance(node.op, ops.Map) else None
            if function in _MAGNIFYING or (function == "div" and node.inputs[1] is value):
                return True
            if not isinstance(node.op, ops.MatMul | ops.Conv | Normalize | Attention):
                pending += set(node.outputs) - seen
                seen.update(node.outputs)
    return False


class _OnnxWriter(NodeWriter):
    def __init__(self, graph: Graph, reserved: Sequence[str]) -> None:
        super().__init__(reserved)
        self._users = graph.users

    def own_outputs(self, tensors: Sequence[Exported]) -> list[ir.Value]:
        """A graph's outputs must be distinct, and made by its own nodes."""
        made = {value for node in self.nodes for value in node.outputs}
        outputs = []
        for x in tensors:
            outputs.append(x.handle if x.handle in made else self.place("Identity", [x.type], x)[0].handle)
            made.discard(x.handle)
        return outputs

    def write_node(self, node: Node) -> Exported | Sequence[Exported]:
        return merged(self, node, self._users) or super().write_node(node)

    def operation(self, node: Node) -> Exported | Sequence[Exported]:
        op = node.op
        if op.regions:
            return self._control(node)
        if isinstance(op, ops.MatMul):
            return self._matmul(node)
        if isinstance(op, ops.Conv):
            return self._convolution(op, node.output.type, *node.inputs)
        type, inputs = node.outputs[0].type, [self.full(value) for value in node.inputs]
        match op:
            case ops.Iota(length):
                return self.emit("Range", type, self.size(0), self.size(length), self.size(1))
            case ops.Random(dtype, shape):
                like = self.expand(constant(0, dtype), shape)
                return self.place("RandomUniformLike", [type], like, dtype=int(element_type(dtype)))[0]
            case ops.Reshape(shape):
                return self.reshape(inputs[0], shape)
            case ops.Slice(axis, start, length, step):
                bounds = as_shape([start, start + length * step, axis, *([step] if step != 1 else [])])
                return self.emit("Slice", type, inputs[0], *(self.vector([bound]) for bound in bounds))
            case ops.Concat(axis):
                return self.emit("Concat", type, *inputs, axis=axis)
            case ops.Pad(low, high):
                return self._pad(type, inputs[0], low + high, inputs[1])
            case ops.Gather(axis):
                index = unwrapped(node.inputs[1], inputs[0].shape[axis])
                return self.emit("Gather", type, inputs[0], self.full(index), axis=axis)
            case ops.Scatter():
                return self._scatter(op, *inputs)
            case ops.Reduce():
                return self._reduce(op, inputs[0])
            case ops.Scan(_, axis):
                wide = self.widened(inputs[0])
                return self.cast(self.emit("CumSum", wide.type, wide, self.size(axis)), type.dtype)
            case ops.ArgSort():
                return self._arg_sort(op, type, inputs[0])
            case ops.Fourier(axis, _, inverse, onesided):
                attributes = {"inverse": int(inverse), "onesided": int(onesided == "result")}
                return self.emit("DFT", type, inputs[0], self.size(op.length), self.size(axis), **attributes)
            case ops.Nonzero():
                found = self.emit("NonZero", TensorType(DType.i64, as_shape([1, *type.shape])), inputs[0])
                return self.emit("Squeeze", type, found, self.vector([0]))
            case Softmax(axis):
                return self.emit("Softmax", type, inputs[0], axis=axis)
            case Normalize():
                return self._normalize(op, inputs[0], _is_fixed(node.inputs[0], op.axes))
            case Pool():
                return self._pool(op, type, inputs[0])
        raise self.refuse(op.__class__.__name__)

    def _matmul(self, node: Node) -> Exported:
        if operands := self._quantized(*node.inputs):
            return self.emit("MatMulInteger", node.output.type, *operands)
        # ONNX broadcasts the batch dims by itself.
        a, b = (self.widened(self.full(value, [-2, -1])) for value in node.inputs)
        others = (b.shape if b.rank > 2 else a.shape)[:-2]
        batch = (1 if x == y == 1 else dim for x, y, dim in zip(a.shape, others, node.output.shape))
        shape = as_shape([*batch, *node.output.shape[-2:]])
        return self.cast(self.emit("MatMul", TensorType(a.dtype, shape), a, b), node.output.dtype)

    def _convolution(self, op: ops.Conv, type: TensorType, x: Value, weight: Value) -> Exported:
        attributes: dict[str, Any] = {"strides": list(op.strides), "dilations": list(op.dilations), "group": op.groups}
        attributes["pads"] = [int(amount) for amount in op.low + op.high]
        if not weight.type.symbols:
            attributes["kernel_shape"] = [int(dim) for dim in weight.shape[2:]]
        if operands := self._quantized(x, weight):
            return self.emit("ConvInteger", type, *operands, **attributes)
        return self.emit("Conv", type, self.full(x), self.full(weight), **attributes)

    def _quantized(self, x: Value, weight: Value) -> list[Exported]:
        """Both operands and then both zero points, or nothing."""
        if (arrays := unsigned_weights(x, weight)) is None:
            return []
        return [self.full(x), constant(arrays[0]), constant(0, DType.u8), constant(arrays[1])]

    def _pad(self, type: TensorType, x: Exported, amounts: Sequence[Any], fill: Exported) -> Exported:
        if x.dtype in (DType.i16, DType.u16):
            x, fill = self.widened(x), self.widened(fill)
        return self.cast(self.emit("Pad", TensorType(x.dtype, type.shape), x, self.vector(amounts), fill), type.dtype)

    def _scatter(self, op: ops.Scatter, x: Exported, updates: Exported, index: Exported) -> Exported:
        """Not ScatterND, whose repeated indices race with each other in ONNX Runtime."""
        column = ops.with_dim(as_shape([1] * x.rank), op.axis, index.shape[0])
        index = self.reshape(index, column) if x.rank > 1 else index
        index = index if index.shape == updates.shape else self.expand(index, updates.shape)
        wide, updates = (self.widened(part) if op.combiner else part for part in (x, updates))
        reduction = op.combiner or "none"
        result = self.emit("ScatterElements", wide.type, wide, index, updates, axis=op.axis, reduction=reduction)
        return self.cast(result, x.dtype)

    def _reduce(self, op: ops.Reduce, x: Exported) -> Exported:
        if x.dtype == DType.bool:  # counted, so that an empty axis gives the identity
            flags = x if op.combiner == "max" else self.map("not", x)
            count = self._reduce(dataclasses.replace(op, combiner="add"), self.widened(flags))
            return self.map("lt", 0, count) if op.combiner == "max" else self.map("eq", count, 0)
        wide = self.widened(x)
        return self.cast(self.emit(REDUCTIONS[op.combiner], op.infer(wide.type), wide, self.vector(op.axes)), x.dtype)

    def _arg_sort(self, op: ops.ArgSort, type: TensorType, x: Exported) -> Exported:
        """ONNX does not say where NaN sorts, so it becomes infinity."""
        x = self.map("where", self.map("eq", x, x), x, math.inf) if x.dtype.is_float else self.widened(x)
        if op.count == 1:
            return self.emit("ArgMax" if op.descending else "ArgMin", type, x, axis=op.axis)
        types = [TensorType(x.dtype, type.shape), type]
        return self.place("TopK", types, x, self.vector([op.count]), axis=op.axis, largest=int(op.descending))[1]

    def _normalize(self, op: Normalize, x: Exported, is_fixed: bool) -> Exported:
        epsilon = float(op.epsilon)
        if is_fixed:
            scale = constant(np.ones([int(x.shape[axis]) for axis in op.axes]), x.dtype)
            return self.emit("LayerNormalization", x.type, x, scale, axis=op.axes[0] - x.rank, epsilon=epsilon)
        scale, bias = (constant(np.full(int(x.shape[1]), fill), x.dtype) for fill in (1, 0))
        return self.emit("InstanceNormalization", x.type, x, scale, bias, epsilon=epsilon)

    def _pool(self, op: Pool, type: TensorType, x: Exported) -> Exported:
        pads = [int(amount) for amount in op.low[2:] + op.high[2:]]
        attributes = {"kernel_shape": list(op.window[2:]), "strides": list(op.strides[2:]), "pads": pads}
        if op.combiner == "max":
            return self.emit("MaxPool", type, x, **attributes)
        return self.map(
            "mul", self.emit("AveragePool", type, x, count_include_pad=1, **attributes), math.prod(op.window)
        )

    def _control(self, node: Node) -> Sequence[Exported]:
        types, inputs = [value.type for value in node.outputs], [self.full(value) for value in node.inputs]
        if not types:  # it held nothing but checks
            return ()
        match op := node.op:
            case If(cond, then, otherwise):
                first, second = (self._subgraph([], lambda _, x=x: self.write(x, ())) for x in (then, otherwise))  # type: ignore[misc]
                return self.place("If", types, self.size(cond), then_branch=first, else_branch=second)
            case For(count, index, body):

                def iteration(parameters: Sequence[Exported]) -> list[Exported]:
                    self.define(index, parameters[0])
                    return [parameters[1], *self.write(body, parameters[2:])]

                graph = self._subgraph([_COUNT, _FLAG, *(value.type for value in body.parameters)], iteration)
                if (count > 0).proved:
                    return self.place("Loop", types, self.size(count), constant(True), *inputs, body=graph)
                # After no iterations, an engine knows nothing of the dims of what would have been stacked.
                loose = [*types[: len(inputs)], *map(self._unnamed, types[len(inputs) :])]
                results = self.place("Loop", loose, self.size(count), constant(True), *inputs, body=graph)
                return results[: len(inputs)] + [
                    self.emit("Reshape", type, x, self.vector(type.shape), allowzero=1)
                    for x, type in zip(results[len(inputs) :], types[len(inputs) :], strict=True)
                ]
        assert isinstance(op, While)

        def step(parameters: Sequence[Exported]) -> list[Exported]:
            self.read_dims(op.varying, op.body.parameters, parameters[2:])
            return self.write(op.body, parameters[2:])

        graph = self._subgraph([_COUNT, _FLAG, *(value.type for value in op.body.parameters)], step)
        return self.place("Loop", types, None, *inputs, body=graph)

    def _unnamed(self, type: TensorType) -> TensorType:
        rest = (size(Symbol(self.fresh_name("dim"))) if dim.symbols else dim for dim in type.shape[1:])
        return TensorType(type.dtype, (type.shape[0], *rest))

    def _subgraph(self, types: Sequence[TensorType], build: Callable[[Sequence[Exported]], list[Exported]]) -> ir.Graph:
        outer, self.nodes = self.nodes, []
        with self.scope():
            parameters = [self.new_tensor(self.fresh_name("carried"), type) for type in types]
            outputs = self.own_outputs(build(parameters))
        graph = ir.Graph([x.handle for x in parameters], outputs, nodes=self.nodes, name=self.fresh_name("region"))
        self.nodes = outer
        return graph
