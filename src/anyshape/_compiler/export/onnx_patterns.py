"""Where one ONNX op does the work of several of ours. The nodes that it makes needless are removed afterwards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import onnx_ir as ir

from anyshape._compiler.export.onnx_nodes import REDUCTIONS, NodeWriter
from anyshape._compiler.export.writer import Exported, constant
from anyshape._compiler.ir.graph import Array, Node, Value, constant_of, ops
from anyshape._compiler.ir.sizes import Size, product, size


def merged(writer: NodeWriter, node: Node, users: Mapping[Value, Sized]) -> Exported | None:
    """Writes the node before this one again, with this one as an attribute or a further input of it."""
    for position, value in enumerate(node.inputs):
        x = writer.compact(value)
        before = x.handle and x.handle.producer()
        if not before or len(users[value]) != 1 or x.shape != value.shape:
            continue
        op_type, inputs, attributes = before.op_type, list(before.inputs), dict(before.attributes)
        if isinstance(node.op, ops.Reshape) and isinstance(value.op, ops.Reduce):
            dropped = tuple(dim for axis, dim in enumerate(value.shape) if axis not in value.op.axes)
            if op_type not in REDUCTIONS.values() or node.op.shape != dropped or attributes:
                continue
            attributes["keepdims"] = 0
        elif node.op == ops.Map("div") and op_type == "ReduceSum" and position == 0 and _is_mean(*node.inputs):
            op_type = "ReduceMean"
        elif isinstance(node.op, ops.Map) and node.op.function in ("add", "mul"):
            slot = _parameter_slot(before, node.op.function, x)
            if slot is None or (array := _along(writer.compact(node.inputs[1 - position]), x, slot[1])) is None:
                continue
            inputs[slot[0] :] = [writer.value(constant(array))]
        else:
            continue
        return writer.append(op_type, [node.output.type], inputs, attributes)[0]
    return None


def _is_mean(total: Value, divisor: Value) -> bool:
    """Not of what may be empty, where ONNX leaves the mean undefined."""
    total, divisor = _unstretched(total), _unstretched(divisor)
    if not isinstance(total.op, ops.Reduce) or not total.dtype.is_float:
        return False
    count = product(total.inputs[0].shape[axis] for axis in total.op.axes)
    return (count > 0).proved and _is_filled_with(
        divisor.inputs[0] if divisor.op == ops.Cast(total.dtype) else divisor, count
    )


def _parameter_slot(node: ir.Node, function: str, x: Exported) -> tuple[int, Sequence[int]] | None:
    """The unused input of `node` that would add to or scale its result `x`, and the axes that it runs along."""
    if node.op_type == "Conv" and function == "add" and len(node.inputs) == 2:
        return 2, [1]
    if node.op_type != "LayerNormalization" or len(node.inputs) != 2:
        return None
    axes = range(x.rank + node.attributes["axis"].as_int(), x.rank)
    scale = node.inputs[1] and node.inputs[1].const_value
    return (2, axes) if function == "add" else (1, axes) if scale and (scale.numpy() == 1).all() else None


def _along(other: Exported, x: Exported, axes: Sequence[int]) -> Array | None:
    """A constant's entries, if it varies along no other axis of `x`."""
    shape: list[Any] = [dim.constant if axis in axes else 1 for axis, dim in enumerate(x.shape)]
    if other.array is None or None in shape or any(n not in (1, m) for n, m in zip(other.array.shape, shape)):
        return None
    return np.broadcast_to(other.array, shape).reshape([shape[axis] for axis in axes])


def unwrapped(index: Value, length: Size) -> Value:
    """`i` for `where(i < 0, i + length, i)`, since ONNX counts negative indices from the end by itself."""
    if index.op != ops.Map("where"):
        return index
    test, wrapped, plain = index.inputs
    if test.op != ops.Map("lt") or wrapped.op != ops.Map("add") or not test.inputs[0] is wrapped.inputs[0] is plain:
        return index
    return plain if _is_filled_with(test.inputs[1], 0) and _is_filled_with(wrapped.inputs[1], length) else index


def _is_filled_with(value: Value, number: Size | int) -> bool:
    source = _unstretched(value)
    if source.constant is not None:
        return source.constant.size == 1 and size(number).constant == source.constant.item()
    return isinstance(source.op, ops.Scalar) and source.op.expr == number


def _unstretched(value: Value) -> Value:
    while isinstance(value.op, ops.Broadcast | ops.Reshape):
        (value,) = value.inputs
    return value


def unsigned_weights(x: Value, weight: Value) -> tuple[Array, Array] | None:
    """Levels and a zero point for MatMulInteger and ConvInteger. Both are u8: ONNX Runtime may saturate on u8 by i8."""
    array = constant_of(weight) if x.dtype != weight.dtype else None
    if array is None or int(array.max(initial=0)) - int(array.min(initial=0)) > 255:
        return None
    zero = -array.min(initial=0)
    return (array + zero).astype(np.uint8), np.array(zero, np.uint8)
