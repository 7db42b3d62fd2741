"""Linear systems, inverses, determinants, and powers and exponentials of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import axis_of, flat, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.creation import eye
from anyshape._compiler.frontends.torch.lowering.ops.factorizations import (
    Pair,
    eliminate,
    order_of,
    require_everywhere,
    row_order,
)
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.ops.series import most_of
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite, sign
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir.graph import Value, spell
from anyshape._compiler.ir.sizes import Size, all_of, eq, product

# Taylor's series of this degree gives the exponential in double precision, for a matrix of at most this norm.
_TAYLOR_DEGREE, _TAYLOR_NORM = 12, 0.25


def with_one_batch(cx: Context, matrix: TorchValue, right: TorchValue) -> Pair:
    """The two sides of a system, broadcast together."""
    if right.rank < 2 or right.dtype != matrix.dtype:
        reject(cx, f"cannot solve {matrix} for {right}")
    cx.b.require(
        eq(right.shape[-2], matrix.shape[-2]), "cannot solve ", *spell(matrix.shape), " for ", *spell(right.shape)
    )
    batch = cx.b.broadcast_shape(matrix.shape[:-2], right.shape[:-2])
    return matrix.broadcast(batch + matrix.shape[-2:]), right.broadcast(batch + right.shape[-2:])


def is_vectors(cx: Context, matrix: TorchValue, right: TorchValue) -> bool:
    """Whether PyTorch takes the right side of a system for vectors."""
    return right.rank == 1 or (right.rank == matrix.rank - 1 and cx.decide(all_of(map(eq, right.shape, matrix.shape))))


def _solve(cx: Context, matrix: TorchValue, right: TorchValue, check_errors: bool) -> Pair:
    """The solution, which is NaN for a singular matrix, and the `info`."""
    order = order_of(cx, matrix)
    found = eliminate(cx, cat(cx, with_one_batch(cx, matrix, right), -1), above=True)
    solution, info = found.rows.slice(-1, order, right.shape[-1]) / found.pivots.unsqueeze(-1), found.reported(cx)[1]
    if check_errors:
        require_everywhere(cx, found.pivots.ne(0), "the matrix is singular")
        return solution, info
    return info.reshape(*info.shape, 1, 1).eq(0).choose(solution, math.nan), info


@lowers("linalg_solve_ex")
def solve_ex(cx: Context, A: TorchValue, B: TorchValue, *, left: bool = True, check_errors: bool = False) -> Pair:
    if is_vectors(cx, A, B):
        if not left:
            reject(cx, "solve takes no vectors with left=False")
        solution, info = _solve(cx, A, B.unsqueeze(-1), check_errors)
        return solution.squeeze(-1), info
    matrix, right = (A, B) if left else (A.swap_axes(), B.swap_axes())
    solution, info = _solve(cx, matrix, right, check_errors)
    if not left or info.shape != A.shape[:-2]:  # it tells of `A` as that is given
        info = eliminate(cx, A).reported(cx)[1]
    return solution if left else solution.swap_axes(), info


lowers("linalg_solve")(lambda cx, A, B, *, left=True: solve_ex(cx, A, B, left=left, check_errors=True)[0])


@lowers("_linalg_solve_ex")
def solve_with_factors(
    cx: Context, A: TorchValue, B: TorchValue, *, left: bool = True, check_errors: bool = False
) -> tuple[TorchValue, ...]:
    found = eliminate(cx, A)
    return solve_ex(cx, A, B, left=left, check_errors=check_errors)[0], found.rows, *found.reported(cx)


@lowers("_linalg_check_errors")
def check_info(cx: Context, info: TorchValue, api_name: str, *, is_matrix: bool) -> None:
    require_everywhere(cx, info.eq(0), f"{api_name}: the matrix cannot be factorised")


@lowers("linalg_inv_ex")
def inverse_ex(cx: Context, A: TorchValue, *, check_errors: bool = False) -> Pair:
    return _solve(cx, A, eye(cx, order_of(cx, A), dtype=A.dtype), check_errors)


@lowers("inverse linalg_inv")
def inverse(cx: Context, input: TorchValue) -> TorchValue:
    return inverse_ex(cx, input, check_errors=True)[0]


@lowers("linalg_tensorinv")
def tensor_inverse(cx: Context, input: TorchValue, ind: int = 2) -> TorchValue:
    if ind <= 0:
        reject(cx, "tensorinv needs a positive ind")
    first, second = input.shape[:ind], input.shape[ind:]
    return inverse(cx, input.reshape(product(first), product(second))).reshape(*second, *first)


@lowers("linalg_tensorsolve")
def tensor_solve(cx: Context, input: TorchValue, other: TorchValue, dims: Sequence[int] | None = None) -> TorchValue:
    moved = [axis_of(input, dim) for dim in dims or ()]
    x = input.permute(*(axis for axis in range(input.rank) if axis not in moved), *moved)
    first, second = x.shape[: other.rank], x.shape[other.rank :]
    matrix = x.reshape(product(first), product(second))
    return _solve(cx, matrix, flat(other).unsqueeze(-1), check_errors=True)[0].reshape(*second)


@lowers("_linalg_det")
def determinant_with_factors(cx: Context, A: TorchValue) -> tuple[TorchValue, ...]:
    signed, *factors = _determinant_factors(cx, A)
    return signed.reduce("mul", -1), *factors


@lowers("_linalg_slogdet")
def log_determinant_with_factors(cx: Context, A: TorchValue) -> tuple[TorchValue, ...]:
    signed, *factors = _determinant_factors(cx, A)
    return sign(signed).reduce("mul", -1), abs(signed).log().sum(-1), *factors


def _determinant_factors(cx: Context, matrix: TorchValue) -> tuple[TorchValue, ...]:
    """Numbers whose product is the determinant, then the LU and its pivots."""
    place, found = cx.iota(order_of(cx, matrix)), eliminate(cx, matrix)
    return found.exchanges.eq(place).choose(found.pivots, -found.pivots), found.rows, found.reported(cx)[0]


lowers("det linalg_det")(lambda cx, input: determinant_with_factors(cx, input)[0])
lowers("slogdet linalg_slogdet")(lambda cx, input: log_determinant_with_factors(cx, input)[:2])


@lowers("logdet")
def log_determinant(cx: Context, input: TorchValue) -> TorchValue:
    signs, magnitude, *_ = log_determinant_with_factors(cx, input)
    return magnitude + signs.log()


@lowers("linalg_solve_triangular")
def solve_triangular(
    cx: Context, input: TorchValue, B: TorchValue, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> TorchValue:
    if not left:
        return solve_triangular(
            cx, input.swap_axes(), B.swap_axes(), upper=not upper, unitriangular=unitriangular
        ).swap_axes()
    order = order_of(cx, input)
    row, start = cx.iota(order, 0, 2), with_one_batch(cx, input, B)[1]

    def substitute(iteration: Size, carried: Sequence[Value]) -> list[Value]:
        k, rest = order - 1 - iteration if upper else iteration, B.like(carried[0])
        column = input.slice(-1, k, 1)
        found = rest.slice(-2, k, 1) if unitriangular else rest.slice(-2, k, 1) / column.slice(-2, k, 1)
        return [row.eq(k).choose(found, (row < k if upper else row > k).choose(rest - column * found, rest)).value]

    return B.like(cx.b.for_loop(order, [start.value], substitute)[0])


@lowers("triangular_solve")
def triangular_solve(
    cx: Context,
    input: TorchValue,
    A: TorchValue,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Pair:
    matrix = A.swap_axes() if transpose else A
    solution = solve_triangular(cx, matrix, input, upper=upper != transpose, unitriangular=unitriangular)
    return solution, with_one_batch(cx, A, input)[0]


@lowers("linalg_lu_solve")
def lu_solve(
    cx: Context, LU: TorchValue, pivots: TorchValue, B: TorchValue, *, left: bool = True, adjoint: bool = False
) -> TorchValue:
    if not left:
        return lu_solve(cx, LU, pivots, B.swap_axes(), adjoint=not adjoint).swap_axes()
    order, x = order_of(cx, LU), with_one_batch(cx, LU, B)[1]
    sources = row_order(cx, pivots.like(cx.b.conform(pivots.value, LU.shape[:-1], "the pivots")), order)
    if not adjoint:
        x = solve_triangular(cx, LU, x.gather_along(-2, sources.broadcast(x.shape)), upper=False, unitriangular=True)
        return solve_triangular(cx, LU, x, upper=True)
    x = solve_triangular(cx, LU.swap_axes(), x, upper=False)
    return unpermuted(cx, solve_triangular(cx, LU.swap_axes(), x, upper=True, unitriangular=True), sources)


def unpermuted(cx: Context, x: TorchValue, sources: TorchValue) -> TorchValue:
    """Puts row `i` back at `sources[..., i, 0]`."""
    return x.like(cx.b.scatter(x.value, 0, cx.b.along_axis(sources.broadcast(x.shape).value, -2), x.value))


lowers("lu_solve")(lambda cx, input, LU_data, LU_pivots: lu_solve(cx, LU_data, LU_pivots, input))


@lowers("cholesky_solve")
def cholesky_solve(cx: Context, input: TorchValue, input2: TorchValue, upper: bool = False) -> TorchValue:
    lower = input2.swap_axes() if upper else input2
    return solve_triangular(cx, lower.swap_axes(), solve_triangular(cx, lower, input, upper=False), upper=True)


@lowers("cholesky_inverse")
def cholesky_inverse(cx: Context, input: TorchValue, upper: bool = False) -> TorchValue:
    return cholesky_solve(cx, eye(cx, order_of(cx, input), dtype=input.dtype), input, upper)


@lowers("matrix_power linalg_matrix_power")
def matrix_power(cx: Context, input: TorchValue, n: int) -> TorchValue:
    if n <= 0:
        identity = eye(cx, input.shape[-1], dtype=input.dtype).broadcast(input.shape)
        return matrix_power(cx, inverse(cx, input), -n) if n else identity
    if n == 1:
        return input
    even = matrix_power(cx, input @ input, n // 2)
    return even @ input if n % 2 else even


@lowers("matrix_exp linalg_matrix_exp")
def matrix_exp(cx: Context, input: TorchValue) -> TorchValue:
    """Scaling and squaring: `exp(A)` is `exp(A / 2^s)`, squared `s` times."""
    order = order_of(cx, input)
    x = input.like(cx.b.conform(input.value, [*input.shape[:-1], order], "matrix_exp")).to(torch.float64)
    norm = abs(x).sum(-2, keep=True).reduce("max", -1, keep=True).clamp(_TAYLOR_NORM)
    squarings = is_finite(norm).choose(norm.map("log2") - math.log2(_TAYLOR_NORM), 0).map("ceil")
    small, identity = x * x.apply("pow", 0.5, squarings), eye(cx, order, dtype=x.dtype).broadcast(x.shape)

    def add_term(step: Size, carried: Sequence[Value]) -> list[Value]:
        return [(identity + small @ x.like(carried[0]) / (_TAYLOR_DEGREE - step)).value]

    def square(step: Size, carried: Sequence[Value]) -> list[Value]:
        power = x.like(carried[0])
        return [(squarings > step).choose(power @ power, power).value]

    (result,) = cx.b.for_loop(most_of(squarings), cx.b.for_loop(_TAYLOR_DEGREE, [identity.value], add_term), square)
    if_single = x.exp()  # which has a value for infinities too
    return x.apply("where", eq(order, 1), if_single, is_finite(norm).choose(x.like(result), math.nan)).to(input.dtype)
