"""Singular values and symmetric eigenvalues, and the ranks, pseudo-inverses and norms that stand on them.

PyTorch leaves the signs of the vectors open. Here each eigenvector and right singular vector has a positive product
with `sign_weights`. Those follow no pattern, so a vector with one, such as (1, -1), is not left to rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Dims, Number, OptionalDType, axes_of, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.factorizations import (
    Pair,
    Reflections,
    order_of,
    reflections_of,
    require_everywhere,
    sides,
)
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import cat
from anyshape._compiler.frontends.torch.lowering.ops.reductions import extreme, vector_norm
from anyshape._compiler.frontends.torch.lowering.ops.solving import inverse_ex
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_finite, is_nan
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.sizes import eq, maximum

T = TypeVar("T", TorchValue, torch.Tensor)
Triple = tuple[TorchValue, TorchValue, TorchValue]


def sign_weights(places: T) -> T:
    """For the int64 `places` 0, 1, ...: integers from 2^15 to 3 * 2^15, by a quadratic hash."""
    start = (places & 0xFFFF) + 1
    return ((start * start * 40503 + start * 9973) & 0xFFFF) + 0x8000


def _signs(cx: Context, rows: TorchValue) -> TorchValue:
    products = (rows * sign_weights(cx.iota(rows.shape[-1])).to(rows.dtype)).sum(-1, keep=True)
    return (products < 0).choose(products.full(-1), 1)


def _spectrum(cx: Context, matrix: TorchValue, *, symmetric: bool, vectors: bool) -> TorchValue:
    return cx.tensor(cx.b.emit(ops.Spectrum(symmetric, vectors), matrix.to(torch.float64).value))


def _singular_rows(cx: Context, matrix: TorchValue, *, vectors: bool) -> TorchValue:
    sides(cx, matrix)
    require_everywhere(cx, ~is_nan(matrix), "svd: the matrix holds NaN")
    return _spectrum(cx, matrix, symmetric=False, vectors=vectors)


def _completed(cx: Context, columns: TorchValue) -> TorchValue:
    """Orthonormal columns, followed by those that their complete QR adds."""
    height, count = columns.shape[-2:]
    if cx.b.facts.prove(eq(height, count)):
        return columns
    added = Reflections(*reflections_of(cx, columns)).columns(cx, count, height - count)
    return cat(cx, [columns, added], -1)


@lowers("linalg_svd")
def svd(cx: Context, A: TorchValue, full_matrices: bool = True, *, driver: str | None = None) -> Triple:
    if driver is not None:
        reject(cx, "svd takes a driver only on a GPU")
    (height, width), rows = sides(cx, A), _singular_rows(cx, A, vectors=True)
    signs = _signs(cx, rows.slice(-1, 1 + height, width))
    u, v = ((rows.slice(-1, *span) * signs).swap_axes() for span in ((1, height), (1 + height, width)))
    if full_matrices:
        u, v = _completed(cx, u), _completed(cx, v)
    return u.to(A.dtype), rows.pick(-1, 0).to(A.dtype), v.swap_axes().to(A.dtype)


@lowers("linalg_svdvals")
def singular_values(cx: Context, A: TorchValue, *, driver: str | None = None) -> TorchValue:
    if driver is not None:
        reject(cx, "svd takes a driver only on a GPU")
    return _singular_rows(cx, A, vectors=False).squeeze(-1).to(A.dtype)


@lowers("_linalg_svd")
def svd_if_asked(
    cx: Context, A: TorchValue, full_matrices: bool = False, compute_uv: bool = True, *, driver: str | None = None
) -> Triple:
    if compute_uv:
        return svd(cx, A, full_matrices, driver=driver)
    nothing = cx.full([0], 0, A.dtype)
    return nothing, singular_values(cx, A, driver=driver), nothing


@lowers("svd")
def svd_with_columns(cx: Context, input: TorchValue, some: bool = True, compute_uv: bool = True) -> Triple:
    if compute_uv:
        u, values, vh = svd(cx, input, full_matrices=not some)
        return u, values, vh.swap_axes()
    u, v = (cx.full([*input.shape[:-2], side, side], 0, input.dtype) for side in sides(cx, input))
    return u, singular_values(cx, input), v


@lowers("_linalg_eigh")
def eigh(cx: Context, A: TorchValue, UPLO: str = "L", compute_v: bool = True) -> Pair:
    if UPLO.upper() not in ("L", "U"):
        reject(cx, f"UPLO must be 'L' or 'U', not '{UPLO}'")
    order = order_of(cx, A)
    square = A.like(cx.b.conform(A.value, [*A.shape[:-1], order], "eigh"))
    row, column = cx.iota(order, 0, 2), cx.iota(order)
    matrix = (row >= column if UPLO.upper() == "L" else row <= column).choose(square, square.swap_axes())
    # LAPACK iterates from order 3 on, and that is what fails.
    require_everywhere(cx, is_finite(matrix) | (order <= 2), "eigh: the matrix is not finite")
    rows = _spectrum(cx, matrix, symmetric=True, vectors=compute_v)
    values = rows.pick(-1, 0).to(A.dtype)
    if not compute_v:
        return values, cx.full([0], 0, A.dtype)
    vectors = rows.slice(-1, 1, order)
    return values, (vectors * _signs(cx, vectors)).swap_axes().to(A.dtype)


lowers("linalg_eigh")(lambda cx, input, UPLO="L": eigh(cx, input, UPLO))
lowers("linalg_eigvalsh")(lambda cx, input, UPLO="L": eigh(cx, input, UPLO, compute_v=False)[0])


def significant(
    cx: Context, matrix: TorchValue, values: TorchValue, atol: Number | None, rtol: Number | None
) -> TorchValue:
    """Which of the matrix's singular values or eigenvalues count towards its rank."""
    absolute = as_tensor(cx.b, 0 if atol is None else atol, torch.float64).unsqueeze(-1)
    if rtol is None:
        rounding = as_tensor(cx.b, maximum(*matrix.shape[-2:]), torch.float64) * torch.finfo(matrix.dtype).eps
        relative = (absolute > 0).choose(0, rounding)
    else:
        relative = as_tensor(cx.b, rtol, torch.float64).unsqueeze(-1)
    sizes = abs(values).to(torch.float64)
    return sizes > absolute.clamp(relative * sizes.reduce("max", -1, keep=True))


@lowers("linalg_matrix_rank")
def matrix_rank(
    cx: Context,
    input: TorchValue,
    tol: Number | None = None,
    hermitian: bool = False,
    *,
    atol: Number | None = None,
    rtol: Number | None = None,
) -> TorchValue:
    values = eigh(cx, input, compute_v=False)[0] if hermitian else singular_values(cx, input)
    kept = significant(cx, input, values, atol, rtol) if tol is None else significant(cx, input, values, tol, 0)
    return kept.to(torch.int64).sum(-1)


@lowers("linalg_pinv")
def pseudo_inverse(
    cx: Context,
    input: TorchValue,
    rcond: Number | None = None,
    hermitian: bool = False,
    *,
    atol: Number | None = None,
    rtol: Number | None = None,
) -> TorchValue:
    if hermitian:
        values, u = eigh(cx, input)
        v = u
    else:
        u, values, v = svd_with_columns(cx, input)
    kept = significant(cx, input, values, atol, rtol if rcond is None else rcond)
    return (v * kept.choose(1 / values, 0).unsqueeze(-2)) @ u.swap_axes()


lowers("pinverse")(lambda cx, input, rcond=1e-15: pseudo_inverse(cx, input, rcond))


@lowers("linalg_matrix_norm")
def matrix_norm(
    cx: Context,
    input: TorchValue,
    ord: Any = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: OptionalDType = None,
) -> TorchValue:
    x, axes = input.to(dtype), axes_of(input, dim)
    if len(set(axes)) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        reject(cx, f"there is no matrix norm of order {ord} over dims {list(dim)}")
    if ord == "fro":
        return vector_norm(cx, x, 2, axes, keepdim)
    if ord in ("nuc", 2, -2):
        parts = singular_values(cx, x.permute(*(axis for axis in range(x.rank) if axis not in axes), *axes))
    else:
        summed, compared = axes if abs(ord) == 1 else reversed(axes)
        parts = abs(x).sum(summed).move_axis(compared - (compared > summed), -1)
    if ord == "nuc":
        result = parts.sum(-1)
    else:
        result = parts.reduce("max", -1).clamp(0) if ord > 0 else extreme(cx, "min", parts, -1, False)
    return result.reshape(*(1 if axis in axes else n for axis, n in enumerate(x.shape))) if keepdim else result


@lowers("linalg_norm")
def any_norm(
    cx: Context,
    input: TorchValue,
    ord: Any = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: OptionalDType = None,
) -> TorchValue:
    axes = axes_of(input, dim)
    if ord is not None and len(axes) == 2:
        return matrix_norm(cx, input, ord, axes, keepdim, dtype=dtype)
    return vector_norm(cx, input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@lowers("norm torch.norm Tensor.norm")
def norm(
    cx: Context, input: TorchValue, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: OptionalDType = None
) -> TorchValue:
    if p == "nuc":
        return matrix_norm(cx, input, p, axes_of(input, dim), keepdim, dtype=dtype)
    return vector_norm(cx, input, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@lowers("linalg_cond")
def condition_number(cx: Context, input: TorchValue, p: Any = None) -> TorchValue:
    if p in (None, 2, -2):
        values = singular_values(cx, input)
        least, most = values.reduce("min", -1), values.reduce("max", -1)
        result = least / most if p == -2 else most / least
    elif p == "nuc":
        order_of(cx, input)
        values = singular_values(cx, input)
        result = values.sum(-1) * (1 / values).sum(-1)
    else:
        result = matrix_norm(cx, input, p) * matrix_norm(cx, inverse_ex(cx, input)[0], p)
        result = is_nan(result).choose(math.inf, result)
    return result.apply("where", eq(input.elements, 0), 0, result)
