"""LU, Cholesky and QR, as loops with one step for each column. Signs, pivots and packed forms are LAPACK's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import flat, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.creation import eye
from anyshape._compiler.frontends.torch.lowering.ops.views import diagonal
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value, spell
from anyshape._compiler.ir.sizes import Size, eq, minimum

Pair = tuple[TorchValue, TorchValue]


def sides(cx: Context, matrix: TorchValue) -> tuple[Size, Size]:
    if matrix.rank < 2 or not matrix.dtype.is_floating_point:
        reject(cx, f"expected matrices of floats, got {matrix}")
    return matrix.shape[-2], matrix.shape[-1]


def order_of(cx: Context, matrix: TorchValue) -> Size:
    cx.b.require(eq(*sides(cx, matrix)), "expected square matrices, got ", *spell(matrix.shape))
    return matrix.shape[-2]


def require_everywhere(cx: Context, holds: TorchValue, message: str) -> None:
    cx.b.require(as_cond(number(flat(holds).reduce("min", 0))), message, raises=torch.linalg.LinAlgError)


def main_diagonal(cx: Context, matrix: TorchValue) -> TorchValue:
    return diagonal(cx, matrix, 0, -2, -1)


def upper_triangle(cx: Context, matrix: TorchValue) -> TorchValue:
    return matrix.like(recipes.triangle(cx.b, matrix.value, 0, upper=True))


def first_failure(cx: Context, failed: TorchValue) -> TorchValue:
    """LAPACK's `info`: the first place along the last axis that has failed, counted from 1, or 0."""
    first = failed.choose(cx.iota(failed.shape[-1]) + 1, torch.iinfo(torch.int64).max).reduce("min", -1)
    return (first <= failed.shape[-1]).choose(first, 0).to(torch.int32)


def _by_columns(
    cx: Context, name: Hashable, start: list[Value], step: Callable[[Size, Sequence[Value]], list[Value]]
) -> tuple[Value, ...]:
    """A loop over the diagonal of the first of `start`. The model may catch a failure that its results show."""
    return cx.once((name, start[0]), lambda: cx.b.for_loop(minimum(*start[0].shape[-2:]), start, step))


def _swapped(cx: Context, x: TorchValue, axis: int, k: Size, other: TorchValue) -> Pair:
    """`x` with its rows or columns `k` and `other` exchanged, and the one that is then at `k`."""
    place, old = cx.iota(x.shape[axis], axis, x.rank), x.slice(axis, k, 1)
    new = x.gather_along(axis, other.broadcast(old.shape))
    return place.eq(k).choose(new, place.eq(other).choose(old, x)), new


# LU.


class Elimination(NamedTuple):
    """At step `k`, row `k` was exchanged with `exchanges[..., k]`, and then had `pivots[..., k]` on the diagonal."""

    rows: TorchValue
    pivots: TorchValue
    exchanges: TorchValue

    def reported(self, cx: Context) -> Pair:
        """The exchanges and the `info`, as LAPACK gives them."""
        return (self.exchanges + 1).to(torch.int32), first_failure(cx, self.pivots.eq(0))


def eliminate(cx: Context, matrix: TorchValue, *, above: bool = False) -> Elimination:
    """Gaussian elimination with partial pivoting, or Gauss-Jordan's if `above`. Multipliers take the zeros' places."""
    height, width = sides(cx, matrix)
    row, column = cx.iota(height, 0, 2), cx.iota(width)

    def clear_column(k: Size, carried: Sequence[Value]) -> list[Value]:
        before = matrix.like(carried[0])
        sizes = (row >= k).choose(abs(before.slice(-1, k, 1)), -1)
        best = cx.tensor(recipes.arg_extreme(cx.b, sizes.value, -2, largest=True))
        rows, chosen = _swapped(cx, before, -2, k, best)
        pivot = chosen.slice(-1, k, 1)
        multipliers = _swapped(cx, before.slice(-1, k, 1), -2, k, best)[0] / pivot.eq(0).choose(1, pivot)
        reduced = column.eq(k).choose(multipliers, rows - multipliers * chosen)
        changes = (row.ne(k) if above else row > k) & (column >= k)
        return [changes.choose(reduced, rows).value, pivot.squeeze(-2, -1).value, best.squeeze(-2, -1).value]

    rows, pivots, exchanges = map(matrix.like, _by_columns(cx, ("lu", above), [matrix.value], clear_column))
    return Elimination(rows, pivots.move_axis(0, -1), exchanges.move_axis(0, -1))


@lowers("linalg_lu_factor_ex")
def lu_factor_ex(cx: Context, A: TorchValue, pivot: bool = True, check_errors: bool = False) -> tuple[TorchValue, ...]:
    if not pivot:
        reject(cx, "LU without pivoting is not implemented on the CPU")
    found = eliminate(cx, A)
    if check_errors:
        require_everywhere(cx, found.pivots.ne(0), "the matrix is singular")
    return found.rows, *found.reported(cx)


lowers("linalg_lu_factor")(lambda cx, A, *, pivot=True: lu_factor_ex(cx, A, pivot, check_errors=True)[:2])
lowers("_lu_with_info")(lambda cx, input, pivot=True, check_errors=True: lu_factor_ex(cx, input, pivot, check_errors))


def row_order(cx: Context, pivots: TorchValue, height: Size) -> TorchValue:
    """The row of the matrix that each row of its LU came from, as a column."""
    exchanges = cx.tensor(cx.b.checked_index((pivots - 1).value, height, wrap=False, what="pivot"))
    cx.b.require(pivots.shape[-1] <= height, "there are more pivots than rows")

    def exchange(k: Size, carried: Sequence[Value]) -> list[Value]:
        return [_swapped(cx, cx.tensor(carried[0]), -1, k, exchanges.slice(-1, k, 1))[0].value]

    start = cx.iota(height).broadcast([*pivots.shape[:-1], height])
    return cx.tensor(cx.b.for_loop(pivots.shape[-1], [start.value], exchange)[0]).unsqueeze(-1)


@lowers("lu_unpack")
def lu_unpack(
    cx: Context, LU_data: TorchValue, LU_pivots: TorchValue, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[TorchValue, ...]:
    height, width = sides(cx, LU_data)
    count, row = minimum(height, width), cx.iota(height, 0, 2)
    permutation = lower = upper = cx.full([0], 0, LU_data.dtype)
    if unpack_pivots:
        pivots = LU_pivots.like(cx.b.conform(LU_pivots.value, [*LU_data.shape[:-2], count], "the pivots"))
        permutation = row.eq(row_order(cx, pivots, height).swap_axes()).to(LU_data.dtype)
    if unpack_data:
        lower = (row > cx.iota(count)).choose(LU_data.slice(-1, 0, count), eye(cx, height, count, dtype=LU_data.dtype))
        upper = upper_triangle(cx, LU_data.slice(-2, 0, count))
    return permutation, lower, upper


@lowers("linalg_lu")
def lu(cx: Context, A: TorchValue, *, pivot: bool = True) -> tuple[TorchValue, ...]:
    packed, pivots, _ = lu_factor_ex(cx, A, pivot)
    return lu_unpack(cx, packed, pivots)


# Cholesky.


@lowers("linalg_cholesky_ex")
def cholesky_ex(cx: Context, input: TorchValue, upper: bool = False, check_errors: bool = False) -> Pair:
    """From the first pivot that is not positive on, a factor's columns are 0."""
    row = cx.iota(order_of(cx, input), 0, 2)

    def peel(k: Size, carried: Sequence[Value]) -> list[Value]:
        rest = input.like(carried[0])
        pivot = rest.slice(-1, k, 1).slice(-2, k, 1)
        column = (row >= k).choose(rest.slice(-1, k, 1) / pivot.sqrt(), 0)
        return [(rest - column * column.swap_axes()).value, column.squeeze(-1).value, pivot.squeeze(-2, -1).value]

    start = input.swap_axes() if upper else input
    columns, pivots = (input.like(x).move_axis(0, -1) for x in _by_columns(cx, "cholesky", [start.value], peel)[1:])
    info = first_failure(cx, ~(pivots > 0))
    if check_errors:
        require_everywhere(cx, pivots > 0, "the matrix is not positive definite")
    else:
        failure = info.reshape(*info.shape, 1, 1)
        columns = (failure.eq(0) | (row.swap_axes() + 1 < failure)).choose(columns, 0)
    return columns.swap_axes() if upper else columns, info


lowers("cholesky linalg_cholesky")(lambda cx, input, upper=False: cholesky_ex(cx, input, upper, check_errors=True)[0])


# QR.


class Reflections(NamedTuple):
    """Q is the product of `I - factors[..., k] * v v'`. Each `v` is a column of `packed` under a 1 on the diagonal."""

    packed: TorchValue
    factors: TorchValue

    def times(self, cx: Context, x: TorchValue, *, transposed: bool = False) -> TorchValue:
        height, count = self.packed.shape[-2], self.factors.shape[-1]
        row = cx.iota(height, 0, 2)

        def reflect(step: Size, carried: Sequence[Value]) -> list[Value]:
            k, y = step if transposed else count - 1 - step, x.like(carried[0])
            v = (row > k).choose(self.packed.slice(-1, k, 1), row.eq(k).to(x.dtype))
            return [_reflected(y, v, self.factors.slice(-1, k, 1).unsqueeze(-1)).value]

        start = x.broadcast([*self.packed.shape[:-2], height, x.shape[-1]])
        return x.like(cx.b.for_loop(count, [start.value], reflect)[0])

    def columns(self, cx: Context, start: Size | int, count: Size) -> TorchValue:
        """Of Q."""
        units = cx.iota(self.packed.shape[-2], 0, 2).eq(cx.iota(count) + start)
        return self.times(cx, units.to(self.packed.dtype))


def _reflected(x: TorchValue, v: TorchValue, factor: TorchValue) -> TorchValue:
    return x - v * (factor * (v * x).sum(-2, keep=True))


def _reflect_column(cx: Context, matrix: TorchValue, k: Size) -> Pair:
    """One step of Householder's QR, and its factor."""
    row, column = cx.iota(matrix.shape[-2], 0, 2), cx.iota(matrix.shape[-1])
    x = (row >= k).choose(matrix.slice(-1, k, 1), 0)
    scale = (
        abs(x).reduce("max", -2, keep=True).clamp(torch.finfo(torch.float32).tiny if x.dtype.itemsize < 8 else 1e-307)
    )
    head, tail = x.slice(-2, k, 1) / scale, (row > k).choose(x, 0)
    is_clear = abs(tail).sum(-2, keep=True).eq(0)
    length = (x / scale).square().sum(-2, keep=True).sqrt()
    new_head = is_clear.choose(head, (1 / head < 0).choose(length, -length))  # -0 counts as negative
    factor = is_clear.choose(0, 1 - head / new_head)
    v = row.eq(k).choose(1, is_clear.choose(0, tail / scale / (head - new_head)))
    stepped = column.eq(k).choose(row.eq(k).choose(new_head * scale, v), _reflected(matrix, v, factor))
    return ((row >= k) & (column >= k)).choose(stepped, matrix), factor.squeeze(-2, -1)


@lowers("geqrf")
def reflections_of(cx: Context, input: TorchValue) -> Pair:
    sides(cx, input)

    def step(k: Size, carried: Sequence[Value]) -> list[Value]:
        return [x.value for x in _reflect_column(cx, input.like(carried[0]), k)]

    packed, factors = map(input.like, _by_columns(cx, "qr", [input.value], step))
    return packed, factors.move_axis(0, -1)


def pivoted_reflections(cx: Context, matrix: TorchValue) -> tuple[Reflections, TorchValue]:
    """Each step takes the longest column that is left. Also gives the column that each came from, as a row."""
    height, width = sides(cx, matrix)
    row, column = cx.iota(height, 0, 2), cx.iota(width)

    def step(k: Size, carried: Sequence[Value]) -> list[Value]:
        rest, order = map(matrix.like, carried)
        lengths = (column >= k).choose((row >= k).choose(rest, 0).square().sum(-2, keep=True), -1)
        best = cx.tensor(recipes.arg_extreme(cx.b, lengths.value, -1, largest=True))
        stepped, factor = _reflect_column(cx, _swapped(cx, rest, -1, k, best)[0], k)
        return [stepped.value, _swapped(cx, order, -1, k, best)[0].value, factor.value]

    start = [matrix.value, column.broadcast([*matrix.shape[:-2], 1, width]).value]
    packed, order, factors = map(matrix.like, _by_columns(cx, "pivoted qr", start, step))
    return Reflections(packed, factors.move_axis(0, -1)), order


@lowers("linalg_qr")
def qr(cx: Context, A: TorchValue, mode: str = "reduced") -> Pair:
    if mode not in ("reduced", "complete", "r"):
        reject(cx, f"qr has no mode '{mode}'")
    found = Reflections(*reflections_of(cx, A))
    count = A.shape[-2] if mode == "complete" else found.factors.shape[-1]
    q = cx.full([0], 0, A.dtype) if mode == "r" else found.columns(cx, 0, count)
    return q, upper_triangle(cx, found.packed.slice(-2, 0, count))


lowers("qr")(lambda cx, input, some=True: qr(cx, input, "reduced" if some else "complete"))


def _given_reflections(cx: Context, packed: TorchValue, factors: TorchValue) -> Reflections:
    count = factors.shape[-1]
    cx.b.require(count <= minimum(*sides(cx, packed)), count, " reflections do not fit ", *spell(packed.shape))
    return Reflections(packed, factors.like(cx.b.conform(factors.value, [*packed.shape[:-2], count], "tau")))


@lowers("linalg_householder_product orgqr")
def householder_product(cx: Context, input: TorchValue, tau: Any = None, *, input2: Any = None) -> TorchValue:
    height, width = sides(cx, input)
    cx.b.require(height >= width, "expected no more columns than rows, got ", *spell(input.shape))
    return _given_reflections(cx, input, input2 if tau is None else tau).columns(cx, 0, width)


@lowers("ormqr")
def multiply_by_reflections(
    cx: Context, input: TorchValue, input2: TorchValue, input3: TorchValue, left: bool = True, transpose: bool = False
) -> TorchValue:
    if not left:
        return multiply_by_reflections(cx, input, input2, input3.swap_axes(), True, not transpose).swap_axes()
    other = input3.like(
        cx.b.conform(input3.value, [*input.shape[:-1], input3.shape[-1]], "the matrix that Q multiplies")
    )
    return _given_reflections(cx, input, input2).times(cx, other, transposed=transpose)
