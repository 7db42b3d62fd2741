"""The record of the matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from anyshape._compiler.backend.indexing import Strided
from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.exact import spans_a_byte
from anyshape._compiler.backend.kernels.formats import Format
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.kernels.record import (
    Address,
    Field,
    LibraryKernel,
    RowWise,
    Scratch,
    has_a_unit_stride,
    has_dense_rows,
)
from anyshape._compiler.ir.graph import DType, Node, Op, Rewriter, TensorType, Value, as_shape, constant_of, ops
from anyshape._compiler.ir.graph.weights import weight_of
from anyshape._compiler.ir.sizes import Size, SizeLike, maximum, product, size

_C, _QUANTIZED_C = Definitions("matmul.c"), Definitions("quantized.h", "quantized.c")
_MANY_ROWS = 1 << 32  # more than any tile takes
_SCALED = Format.SCALED_4, Format.SCALED_8


@dataclass(frozen=True)
class PackedMatMul(Op):
    """`[m, k]` by packed bytes. From u8, the product is exact and in i32."""

    format: Format
    columns: int

    def infer(self, a: TensorType, data: TensorType) -> TensorType:  # type: ignore[override]
        return TensorType(DType.i32 if a.dtype == DType.u8 else a.dtype, as_shape([a.shape[0], self.columns]))


class MatMulKernel(LibraryKernel):
    name, takes, runs = "matmul", (ops.MatMul,), (ops.MatMul, PackedMatMul)

    def applies(self, op: Op, inputs: Sequence[Value]) -> bool:
        left, right = inputs
        if left.dtype != right.dtype:
            array = constant_of(right) if right.rank == 2 else None
            return array is not None and spans_a_byte(array)
        is_a_plain_loop = right.shape[-2] == 1 or (right.rank > 2 and right.shape[-1] == 1)
        return left.dtype == DType.f32 and not is_a_plain_loop

    def pack(self, b: Rewriter, packer: Packer, op: Op, inputs: Sequence[Value]) -> Value:
        """The kernel takes plain matrices, or matrices under exactly two batch axes."""
        left, right = inputs
        shape = ops.MatMul().infer(left.type, right.type).shape
        if right.rank > 2:
            left, right = (b.reshape(x, [product(x.shape[:-3]), *x.shape[-3:]]) for x in (left, right))
        else:
            left = b.reshape(left, [product(left.shape[:-1]), left.shape[-1]])
        weight = weight_of(right) if right.rank == 2 else None
        if weight is None:
            return b.emit(ops.Reshape(shape), b.emit(op, left, right))
        packed = packer.matrix(weight, right.type.quantization)
        result = b.emit(PackedMatMul(packed.format, weight.shape[1]), left, b.constant(packed.data))
        return b.emit(ops.Reshape(shape), result)

    def can_read(self, op: Op, place: int, at: Strided) -> bool:
        return has_dense_rows(at) if place == 0 else isinstance(op, PackedMatMul) or has_a_unit_stride(at)

    def batch_axes(self, node: Node) -> int:
        return node.output.rank - 2

    def row_wise(self, node: Node, operands: Sequence[Strided]) -> RowWise | None:
        if _format(node) in (Format.STRIDED, Format.CODED_BF16, *_SCALED):  # each band would pack or decode it anew
            return None
        return RowWise(node.output.shape[0], operands[0].strides[0])

    def scratch(self, node: Node) -> Scratch:
        *_, rows, columns = node.output.shape
        return matmul_scratch(rows, columns, node.inputs[0].shape[-1], _format(node))

    def stacked_scratch(self, node: Node) -> Scratch | None:
        if type(node.op) is not PackedMatMul:
            return None
        return matmul_scratch(_MANY_ROWS, node.op.columns, node.inputs[0].shape[-1], node.op.format)

    def arguments(self, node: Node, operands: Sequence[Strided]) -> dict[str, Field]:
        (a, b), (*batch, rows, columns) = operands, node.output.shape
        return {
            "a": Address(0),
            "a_stride": a.strides[-2],
            "b": matrix_field(1, b, _format(node)),
            "rows": rows,
            "columns": columns,
            "depth": a.shape[-1],
            "batch": tuple(batch) or (1, 1),
            "a_batch_stride": a.strides[:2] if batch else (0, 0),
            "b_batch_stride": b.strides[:2] if batch else (0, 0),
        }

    def flops(self, node: Node) -> Sequence[Size | int]:
        return 2, *node.inputs[0].shape, node.output.shape[-1]

    def describe(self, node: Node) -> str:
        if not isinstance(node.op, PackedMatMul):
            return "matmul"
        return f"matmul {node.inputs[0].shape[-1]} deep {node.op.format.name.lower()}"


def matrix_field(place: int, at: Strided, format: Format) -> Field:
    """An `ash_matrix`."""
    return Address(place), format.c_name, *(at.strides[-2:] if format is Format.STRIDED else (0, 0))


def matmul_scratch(
    rows: SizeLike, columns: SizeLike, depth: SizeLike, format: Format, *, gathers: bool = False
) -> Scratch:
    if format >= Format.EXACT:
        rows = _QUANTIZED_C("TASK_ROWS", size(rows) * (2 if format is Format.W4A16 else 1), depth)
        spare = _QUANTIZED_C("PARTS", rows) if format is Format.W14A14 else _QUANTIZED_C("WIDENED", depth)
        if format is Format.EXACT:
            spare += _QUANTIZED_C("LEVELS", rows, depth)
        kept = _QUANTIZED_C("KEPT", rows, columns, depth, 2 if format is Format.W14A14 else 1)
        return Scratch.of_floats(kept + (maximum(spare, _QUANTIZED_C("GATHERED", depth)) if gathers else spare))
    floats = _C("SUMS", rows, columns)
    if gathers:
        floats += _C("COPIED_ROWS", rows, depth)
    if format is Format.STRIDED:
        floats += _C("COPIED_PANELS", depth)
    if format in _SCALED:
        floats += _C("WIDENED_PANELS", depth)
    return Scratch.of_floats(floats)


def _format(node: Node) -> Format:
    return node.op.format if isinstance(node.op, PackedMatMul) else Format.STRIDED
