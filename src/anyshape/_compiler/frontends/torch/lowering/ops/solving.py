"""Inverses, determinants and linear systems, by elimination in a loop. This suits small matrices, and many of them."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape._compiler.frontends.torch.lowering.arguments import flat, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.creation import eye
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.ops.unary import sign
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, spell
from anyshape._compiler.ir.sizes import Size, all_of, eq


def _order(cx: Context, matrix: TorchValue) -> Size:
    if matrix.rank < 2 or not matrix.dtype.is_floating_point:
        reject(cx, f"expected square matrices of floats, got {matrix}")
    cx.b.require(eq(*matrix.shape[-2:]), "expected square matrices, got ", *spell(matrix.shape))
    return matrix.shape[-2]


def _require_everywhere(cx: Context, holds: TorchValue, message: str) -> None:
    cx.b.require(as_cond(number(flat(holds).reduce("min", 0))), message)


def _eliminate(cx: Context, system: TorchValue) -> tuple[TorchValue, TorchValue]:
    """Gauss-Jordan with partial pivoting. Gives the reduced rows, and on axis 0 the factors of the determinant."""
    row = cx.iota(system.shape[-2], 0, 2)

    def clear_column(k: Size, carried: Sequence[Value]) -> list[Value]:
        rows = system.like(carried[0])
        sizes = (row >= k).choose(abs(rows.slice(-1, k, 1)), -1)
        best = cx.tensor(recipes.arg_extreme(cx.b, sizes.value, -2, largest=True))
        chosen = rows.gather_along(-2, best.broadcast([*best.shape[:-1], rows.shape[-1]]))
        rows, pivot = row.eq(best).choose(rows.slice(-2, k, 1), rows), chosen.slice(-1, k, 1)
        unit = chosen / pivot.eq(0).choose(1, pivot)
        reduced = row.eq(k).choose(unit, rows - rows.slice(-1, k, 1) * unit)
        return [reduced.value, best.eq(k).choose(pivot, -pivot).squeeze(-2, -1).value]

    reduced, factors = cx.b.for_loop(system.shape[-2], [system.value], clear_column)
    return system.like(reduced), system.like(factors)


def _solve(cx: Context, matrix: TorchValue, right: TorchValue, left: bool = True) -> TorchValue:
    if not left:
        return _solve(cx, matrix.swap_axes(), right.swap_axes()).swap_axes()
    order, batch = _order(cx, matrix), cx.b.broadcast_shape(matrix.shape[:-2], right.shape[:-2])
    reduced, factors = _eliminate(cx, cat(cx, [x.broadcast(batch + x.shape[-2:]) for x in (matrix, right)], -1))
    _require_everywhere(cx, factors.ne(0), "the matrix is singular")
    return reduced.slice(-1, order, right.shape[-1])


@lowers("linalg_solve")
def solve(cx: Context, A: TorchValue, B: TorchValue, *, left: bool = True) -> TorchValue:
    if B.rank == 1 or (B.rank == A.rank - 1 and cx.decide(all_of(map(eq, B.shape, A.shape)))):
        return _solve(cx, A, B.unsqueeze(-1), left).squeeze(-1)
    return _solve(cx, A, B, left)


@lowers("inverse linalg_inv")
def inverse(cx: Context, input: TorchValue) -> TorchValue:
    return _solve(cx, input, eye(cx, _order(cx, input), dtype=input.dtype))


@lowers("det linalg_det")
def determinant(cx: Context, input: TorchValue) -> TorchValue:
    _order(cx, input)
    return _eliminate(cx, input)[1].reduce("mul", 0)


@lowers("slogdet linalg_slogdet")
def signed_log_determinant(cx: Context, input: TorchValue) -> tuple[TorchValue, TorchValue]:
    _order(cx, input)
    factors = _eliminate(cx, input)[1]
    return sign(factors).reduce("mul", 0), abs(factors).log().sum(0)


@lowers("logdet")
def log_determinant(cx: Context, input: TorchValue) -> TorchValue:
    signs, magnitude = signed_log_determinant(cx, input)
    return magnitude + signs.log()


@lowers("linalg_solve_triangular")
def solve_triangular(
    cx: Context, input: TorchValue, B: TorchValue, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> TorchValue:
    if not left:
        return solve_triangular(
            cx, input.swap_axes(), B.swap_axes(), upper=not upper, unitriangular=unitriangular
        ).swap_axes()
    order = _order(cx, input)
    cx.b.require(eq(B.shape[-2], order), "cannot solve ", *spell(input.shape), " for ", *spell(B.shape))
    row, start = cx.iota(order, 0, 2), B.broadcast(cx.b.broadcast_shape(input.shape[:-2], B.shape[:-2]) + B.shape[-2:])

    def substitute(iteration: Size, carried: Sequence[Value]) -> list[Value]:
        k, rest = order - 1 - iteration if upper else iteration, B.like(carried[0])
        column = input.slice(-1, k, 1)
        found = rest.slice(-2, k, 1) if unitriangular else rest.slice(-2, k, 1) / column.slice(-2, k, 1)
        return [row.eq(k).choose(found, (row < k if upper else row > k).choose(rest - column * found, rest)).value]

    return B.like(cx.b.for_loop(order, [start.value], substitute)[0])


@lowers("cholesky linalg_cholesky")
def cholesky(cx: Context, input: TorchValue, upper: bool = False) -> TorchValue:
    row = cx.iota(_order(cx, input), 0, 2)

    def peel(k: Size, carried: Sequence[Value]) -> list[Value]:
        rest = input.like(carried[0])
        pivot = rest.slice(-1, k, 1).slice(-2, k, 1)
        column = (row >= k).choose(rest.slice(-1, k, 1) / pivot.sqrt(), 0)
        return [(rest - column * column.swap_axes()).value, column.squeeze(-1).value, pivot.value]

    _, columns, pivots = map(
        input.like, cx.b.for_loop(row.shape[0], [(input.swap_axes() if upper else input).value], peel)
    )
    _require_everywhere(cx, pivots > 0, "the matrix is not positive definite")
    return columns.move_axis(0, -2 if upper else -1)


@lowers("cholesky_solve")
def cholesky_solve(cx: Context, input: TorchValue, input2: TorchValue, upper: bool = False) -> TorchValue:
    lower = input2.swap_axes() if upper else input2
    return solve_triangular(cx, lower.swap_axes(), solve_triangular(cx, lower, input, upper=False), upper=True)


@lowers("cholesky_inverse")
def cholesky_inverse(cx: Context, input: TorchValue, upper: bool = False) -> TorchValue:
    return cholesky_solve(cx, eye(cx, _order(cx, input), dtype=input.dtype), input, upper)


@lowers("matrix_power linalg_matrix_power")
def matrix_power(cx: Context, input: TorchValue, n: int) -> TorchValue:
    if n <= 0:
        identity = eye(cx, input.shape[-1], dtype=input.dtype).broadcast(input.shape)
        return matrix_power(cx, inverse(cx, input), -n) if n else identity
    if n == 1:
        return input
    even = matrix_power(cx, input @ input, n // 2)
    return even @ input if n % 2 else even
