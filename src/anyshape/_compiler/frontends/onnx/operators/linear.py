"""Matrix products."""

from __future__ import annotations

from anyshape._compiler.frontends.onnx.nodes import NodeBuilder, operator
from anyshape._compiler.frontends.onnx.operators.levels import typed_weights
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.recipes import Formula, positions
from anyshape._compiler.ir.recipes.levels import dequantized_product
from anyshape._compiler.ir.sizes import Size, eq


@operator("MatMul")
def matmul(b: NodeBuilder, x: Value, y: Value) -> Value:
    return dequantized_product(b, x, y) or b.matmul(x, typed_weights(b, y))


@operator("Gemm")
def gemm(
    b: NodeBuilder,
    x: Value,
    y: Value,
    addend: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    def scaled(term: Value, factor: float) -> Value:
        if factor == 1:
            return term
        return b.cast(b.map("mul", term if term.dtype.is_float else b.cast(term, DType.f64), factor), term.dtype)

    result = scaled(matmul(b, swapped(b, x, transA), swapped(b, y, transB)), alpha)
    if addend is None or beta == 0:
        return result
    return b.map("add", result, b.broadcast(scaled(addend, beta), result.shape))


def swapped(b: NodeBuilder, x: Value, wanted: int) -> Value:
    return b.move_axis(x, -1, -2) if wanted and x.rank > 1 else x


@operator("Einsum")
def einsum(b: NodeBuilder, *operands: Value, equation: str) -> Value:
    return recipes.einsum(b, equation, operands)


@operator("Det")
def determinant(b: NodeBuilder, x: Value) -> Value:
    """By Gaussian elimination. Rows stay in place: each pivot's row is cleared, and its rank gives the sign."""
    *batch, order, columns = x.shape
    b.require(eq(order, columns), "Det needs square matrices, not ", order, " by ", columns)
    row = positions(b, order, x.rank - 2, x.rank)

    def eliminate(column: Size, carried: list[Value]) -> list[Value]:
        matrix, free, result = (Formula(b, value) for value in carried)
        entries = matrix.slice(-1, column, 1)
        size_if_free = free.choose(abs(entries), -1).value
        chosen = Formula(b, recipes.arg_extreme(b, size_if_free, x.rank - 2, largest=True))
        is_pivot = row.eq(chosen)
        pivot = is_pivot.choose(entries, 0).sum(-2, keep=True)
        pivot_row = is_pivot.choose(matrix, 0).sum(-2, keep=True)
        passed = (free & (row < chosen)).cast(DType.i64).sum(-2, keep=True)
        matrix = matrix - pivot.eq(0).choose(0, entries / pivot) * pivot_row
        return [matrix.value, (free & ~is_pivot).value, ((passed & 1).eq(0).choose(pivot, -pivot) * result).value]

    start = [b.cast(x, DType.f64), b.full([*batch, order, 1], True, DType.bool), b.full([*batch, 1, 1], 1, DType.f64)]
    return b.cast(b.reshape(b.for_loop(order, start, eliminate)[2], batch), x.dtype)  # type: ignore[arg-type]
