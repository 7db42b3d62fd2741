"""The part of the ONNX writer that places nodes, and that writes element-wise functions and shapes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from anyshape._compiler.export.writer import Exported, Writer, constant, unit_axes
from anyshape._compiler.ir.graph import DType, Shape, TensorType, as_shape, ops
from anyshape._compiler.ir.sizes import Size

OPSET = 20
REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "min": "ReduceMin", "max": "ReduceMax"}
_LONGEST_DIM_NAME = 60
_SAME_NAME = "exp log sqrt erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid floor ceil round"
# On doubles, ONNX Runtime lacks these or computes them coarsely.
_SINGLES_ONLY = "erf gelu gelu_tanh sigmoid tan asin acos atan sinh cosh asinh acosh atanh"
_OP_TYPES = {
    **{name: name.capitalize() for name in [*_SAME_NAME.split(), "neg", "abs", "add", "sub", "mul", "div", "pow"]},
    "min": "Min",
    "max": "Max",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "where": "Where",
    **{name: f"Bitwise{name.capitalize()}" for name in ("and", "or", "xor", "not")},
}
_HALVES = {"round_f16": ir.DataType.FLOAT16, "round_bf16": ir.DataType.BFLOAT16}
_ON_BOOLS = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not", "min": "And", "max": "Or", "eq": "Equal"}
# Few engines compute on narrow types, though all can move and cast them.
_WIDER = {**dict.fromkeys([DType.bool, DType.i8, DType.i16, DType.u8, DType.u16], DType.i32), DType.u32: DType.i64}


def element_type(dtype: DType) -> ir.DataType:
    return ir.DataType.from_numpy(dtype.numpy)


class NodeWriter(Writer):
    format = "ONNX"
    functions = frozenset([*_OP_TYPES, *_HALVES, "rem", "gelu", "gelu_tanh", "shl", "shr"])
    functions_on_doubles = functions.difference(_SINGLES_ONLY.split())

    def __init__(self, reserved: Sequence[str]) -> None:
        super().__init__()
        self.nodes: list[ir.Node] = []
        self.initializers: dict[ops.Constant, ir.Value] = {}
        self._reserved = frozenset(reserved)
        self._counter = itertools.count()
        self._dim_names: dict[Size, str] = {}
        self._vectors: dict[Exported, Exported] = {}

    def fresh_name(self, stem: str) -> str:
        return next(name for n in self._counter if (name := f"{stem}_{n}") not in self._reserved)

    def new_tensor(self, name: str, type: TensorType) -> Exported:
        dims = [self._dim_name(dim) if dim.constant is None else max(dim.constant, 0) for dim in type.shape]
        return Exported(type, ir.Value(name=name, type=ir.TensorType(element_type(type.dtype)), shape=ir.Shape(dims)))

    def _dim_name(self, dim: Size) -> str:
        """Engines take dims of one name to be equal, so different formulas never share one."""
        if dim not in self._dim_names:
            name = str(dim)
            usable = len(name) <= _LONGEST_DIM_NAME and name not in self._dim_names.values()
            self._dim_names[dim] = name if usable else self.fresh_name("dim")
        return self._dim_names[dim]

    def value(self, x: Exported) -> ir.Value:
        if x.array is None:
            return x.handle
        key = ops.Constant(x.array)
        if key not in self.initializers:
            value = self.initializers[key] = self.new_tensor(self.fresh_name("constant"), x.type).handle
            value.const_value = ir.Tensor(x.array, name=value.name)
        return self.initializers[key]

    def place(
        self, op_type: str, types: Sequence[TensorType], *inputs: Exported | None, **attributes: Any
    ) -> list[Exported]:
        return self.append(op_type, types, [None if x is None else self.value(x) for x in inputs], attributes)

    def append(
        self, op_type: str, types: Sequence[TensorType], inputs: Sequence[ir.Value | None], attributes: dict[str, Any]
    ) -> list[Exported]:
        outputs = [self.new_tensor(self.fresh_name(op_type.lower()), type) for type in types]
        node = ir.node(op_type, inputs, attributes, outputs=[x.handle for x in outputs], name=self.fresh_name(op_type))
        self.nodes.append(node)
        return outputs

    def emit(self, op_type: str, type: TensorType, *inputs: Exported, **attributes: Any) -> Exported:
        """Shares a node that already does this."""
        key = (op_type, type, *map(self.value, inputs), repr(attributes))
        return self.once(key, lambda: self.place(op_type, [type], *inputs, **attributes)[0])

    def widened(self, x: Exported) -> Exported:
        return self.cast(x, _WIDER.get(x.dtype, x.dtype))

    def primitive(self, function: str, type: TensorType, *operands: Exported) -> Exported:
        dtype = operands[-1].dtype
        if dtype == DType.bool and function in _ON_BOOLS:
            return self.emit(_ON_BOOLS[function], type, *operands)
        if function in ("shl", "shr"):
            return self._shift(function, type, *operands)
        if function in _HALVES:
            return self._through_half(operands[0], _HALVES[function])
        if dtype in _WIDER:
            head = operands[: function == "where"]
            return self.cast(self.map(function, *head, *map(self.widened, operands[len(head) :])), type.dtype)
        if function in ("gelu", "gelu_tanh"):
            return self.emit("Gelu", type, *operands, approximate="none" if function == "gelu" else "tanh")
        if function == "rem" and dtype.is_integer:  # ONNX Runtime's Mod truncates through doubles
            return self.map("sub", operands[0], self.map("mul", self.primitive("div", type, *operands), operands[1]))
        if function == "rem":
            return self.emit("Mod", type, *operands, fmod=1)
        if function == "max" and dtype == DType.f32:
            for x, other in (operands, operands[::-1]):
                if other.array is not None and x.shape == type.shape and not other.array.any():
                    return self.emit("Relu", type, x)
        if any(x.array is None and x.rank == len(type.shape) for x in operands):
            operands = tuple(map(_without_leading_ones, operands))
        return self.emit(_OP_TYPES[function], type, *operands)

    def _through_half(self, x: Exported, half: ir.DataType) -> Exported:
        single = self.cast(x, DType.f32)
        narrow = self.emit("Cast", single.type, single, to=int(half))
        narrow.handle.dtype = half
        return self.convert(narrow, x.dtype)

    def _shift(self, function: str, type: TensorType, x: Exported, count: Exported) -> Exported:
        """BitShift takes only unsigned integers, and counts below their width."""
        wide, count = self.cast(x, DType.i64), self.cast(count, DType.i64)
        sign = constant(0, DType.i64)
        if function == "shr" and x.dtype != DType.u64:
            sign = self.map("neg", self.cast(self.map("lt", wide, 0), DType.i64))
        operands = [self.cast(part, DType.u64) for part in (self.map("xor", wide, sign), self.map("and", count, 63))]
        direction = "LEFT" if function == "shl" else "RIGHT"
        shifted = self.emit("BitShift", TensorType(DType.u64, type.shape), *operands, direction=direction)
        in_range = self.map("eq", self.map("and", count, 63), count)
        return self.cast(self.map("xor", self.map("where", in_range, self.cast(shifted, DType.i64), 0), sign), x.dtype)

    def convert(self, x: Exported, dtype: DType, bitwise: bool = False) -> Exported:
        if bitwise and x.dtype.is_float != dtype.is_float:
            raise self.refuse(f"reading the bits of {x.dtype} as {dtype}")
        return self.emit("Cast", TensorType(dtype, x.shape), x, to=int(element_type(dtype)))

    def expand(self, x: Exported, shape: Shape) -> Exported:
        changed = [1 if dim == wanted else wanted for dim, wanted in zip(x.shape, shape)] if x.rank else shape
        return self.emit("Expand", TensorType(x.dtype, shape), x, self.vector(changed))

    def transpose(self, x: Exported, order: Sequence[int]) -> Exported:
        return self.emit("Transpose", ops.Transpose(tuple(order)).infer(x.type), x, perm=list(order))

    def dim(self, x: Exported, axis: int) -> Exported:
        vector = self.emit("Shape", _vector_type(1), x, start=axis, end=axis + 1)
        scalar = self.emit("Squeeze", TensorType(DType.i64, ()), vector)
        self._vectors[scalar] = vector
        return scalar

    def vector(self, sizes: Sequence[Size | int]) -> Exported:
        """Sizes as a 1-d tensor."""
        parts = []
        for is_fixed, run in itertools.groupby(as_shape(sizes), lambda dim: dim.constant is not None):
            if is_fixed:
                parts.append(constant([int(dim) for dim in run], DType.i64))
                continue
            for scalar in map(self.size, run):
                known = self._vectors.get(scalar)
                parts.append(known or self.emit("Unsqueeze", _vector_type(1), scalar, self.vector([0])))
        if len(parts) > 1:
            return self.emit("Concat", _vector_type(len(sizes)), *parts, axis=0)
        return parts[0] if parts else constant(np.zeros(0, np.int64))

    def reshape(self, x: Exported, shape: Shape) -> Exported:
        """Computes no shape at run time where ONNX's 0 and -1, or a list of axes, say enough."""
        type = TensorType(x.dtype, shape)
        if any(dim.symbols for dim in shape):
            if (axes := unit_axes(shape, x.shape)) is not None:
                return self.emit("Unsqueeze", type, x, self.vector(axes)) if axes else x
            if (axes := unit_axes(x.shape, shape)) is not None:
                return self.emit("Squeeze", type, x, self.vector(axes))
        coded = [0 if dim.symbols and x.shape[n : n + 1] == (dim,) else dim.constant for n, dim in enumerate(shape)]
        others_are_positive = all((dim > 0).proved for dim, code in zip(shape, coded) if code is not None)
        if 0 not in shape and (None not in coded or (coded.count(None) == 1 and others_are_positive)):
            return self.emit("Reshape", type, x, self.vector([-1 if code is None else code for code in coded]))
        return self.emit("Reshape", type, x, self.vector(shape), allowzero=1)


def _vector_type(length: int) -> TensorType:
    return TensorType(DType.i64, as_shape([length]))


def _without_leading_ones(x: Exported) -> Exported:
    """A bias of shape `[n]`, not `[1, 1, n]`, is what engines' fusions look for."""
    if x.array is None:
        return x
    return constant(x.array.reshape(tuple(itertools.dropwhile(lambda n: n == 1, x.array.shape))))
