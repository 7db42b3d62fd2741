"""`torch.linalg.lstsq`. Each of LAPACK's drivers decides a matrix's rank in its own way, and is followed in that."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, flat, number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.ops.factorizations import (
    Pair,
    Reflections,
    main_diagonal,
    pivoted_reflections,
    reflections_of,
    require_everywhere,
    sides,
    upper_triangle,
)
from anyshape._compiler.frontends.torch.lowering.ops.rearranging import constant_pad
from anyshape._compiler.frontends.torch.lowering.ops.solving import (
    is_vectors,
    solve_triangular,
    unpermuted,
    with_one_batch,
)
from anyshape._compiler.frontends.torch.lowering.ops.spectra import significant, svd_with_columns
from anyshape._compiler.frontends.torch.lowering.ops.unary import is_nan
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size, maximum

# A column depends on those before it if only this share of it is left. The result of gels is then all rounding error.
_DEPENDENT = 1e-15


@lowers("linalg_lstsq")
def least_squares(
    cx: Context, input: TorchValue, b: TorchValue, rcond: Number | None = None, *, driver: str | None = None
) -> tuple[TorchValue, ...]:
    driver, (height, width), dtype = (driver or "gelsy").lower(), sides(cx, input), input.dtype
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        reject(cx, f"lstsq has no driver '{driver}'")
    of_vectors = is_vectors(cx, input, b)
    matrix, right = (x.to(torch.float64) for x in with_one_batch(cx, input, b.unsqueeze(-1) if of_vectors else b))
    epsilon = torch.finfo(dtype).eps
    cutoff = as_tensor(cx.b, maximum(height, width) if rcond is None else rcond, torch.float64)
    cutoff = cutoff * epsilon if rcond is None else cutoff
    residuals = values = cx.full([0], 0, dtype)
    if driver in ("gelsd", "gelss"):
        u, values, v = svd_with_columns(cx, matrix)
        is_unset = cutoff < 0 if driver == "gelss" else (cutoff <= 0) | (cutoff >= 1)
        kept = significant(cx, matrix, values, None, is_unset.choose(epsilon / 2, cutoff))
        solution = (v * kept.choose(1 / values, 0).unsqueeze(-2)) @ (u.swap_axes() @ right)
    else:
        solution, kept = _by_reflections(cx, matrix, right, cutoff if driver == "gelsy" else None)
    rank = kept.to(torch.int64).sum(-1)
    if driver == "gels":  # It surely fails where too few rows or columns are not 0, unless none is.
        is_set = matrix.ne(0)
        lines = [is_set.reduce("max", axis).to(torch.int64).sum(-1) for axis in (-2, -1)]
        require_everywhere(
            cx,
            rank.eq(0) | (lines[0].clamp(high=lines[1]) >= kept.shape[-1]),
            "lstsq: the matrix does not have full rank",
        )
    has_residuals = driver != "gelsy" and cx.decide(height > width)
    if has_residuals and (driver == "gels" or cx.decide(as_cond(number(flat(kept).reduce("min", 0))))):
        residuals = rank.unsqueeze(-1).eq(0).choose(0, (matrix @ solution - right).square().sum(-2))
    solution = solution.squeeze(-1) if of_vectors else solution
    return solution.to(dtype), residuals.to(dtype), cx.full([0], 0) if driver == "gels" else rank, values.to(dtype)


def _by_reflections(cx: Context, matrix: TorchValue, right: TorchValue, cutoff: TorchValue | None) -> Pair:
    """The shortest solution of `R x = Q' b` over those rows of a pivoted QR that are kept, and which those are."""
    require_everywhere(cx, ~is_nan(matrix), "lstsq: the matrix holds NaN")
    first, sources = pivoted_reflections(cx, matrix)
    count, width = first.factors.shape[-1], matrix.shape[-1]
    r = upper_triangle(cx, first.packed.slice(-2, 0, count))
    if cutoff is None:
        kept = (abs(main_diagonal(cx, r)) > abs(r.slice(-1, 0, count)).sum(-2) * _DEPENDENT).scan("min", -1)
    else:
        kept = _well_conditioned(cx, r, cutoff)
    second = Reflections(*reflections_of(cx, kept.unsqueeze(-1).choose(r, 0).swap_axes()))
    lower = kept.unsqueeze(-1).choose(second.packed.slice(-2, 0, count).swap_axes(), 1)
    y = solve_triangular(cx, lower, first.times(cx, right, transposed=True).slice(-2, 0, count), upper=False)
    x = second.times(cx, constant_pad(cx, kept.unsqueeze(-1).choose(y, 0), [0, 0, 0, width - count]))
    return unpermuted(cx, x, sources.swap_axes()), kept


def _well_conditioned(cx: Context, r: TorchValue, cutoff: TorchValue) -> TorchValue:
    """For each leading block of a triangle, whether it and all before it have a condition of at most `1 / cutoff`.

    This is Bischof's incremental estimate. It keeps a unit vector `x` for each end of the spectrum, and the length of
    `x' R`. A new column turns `x` towards the new axis by the angle that makes that length least, or greatest.
    """
    *batch, count, _ = r.shape
    place = cx.iota(count)

    def add_column(k: Size, carried: Sequence[Value]) -> list[Value]:
        (least, low), (most, high) = (map(r.like, carried[start : start + 2]) for start in (0, 2))
        column = r.pick(-1, k)
        corner = column.slice(-1, k, 1)

        def extended(length: TorchValue, x: TorchValue, *, largest: bool) -> Pair:
            along = (x * column).sum(-1, keep=True)
            angle = r.apply("atan2", 2 * along * corner, length.square() + along.square() - corner.square()) / 2
            cos, sin = angle.map("cos"), angle.map("sin")
            greatest = r.apply("hypot", cos * length, cos * along + sin * corner)
            if largest:
                return greatest, place.eq(k).choose(sin, cos * x)
            return abs(length * corner) / greatest, place.eq(k).choose(cos, -sin * x)

        first = abs(corner), place.eq(0).to(r.dtype)
        ends = (*extended(least, low, largest=False), *extended(most, high, largest=True))
        news = [r.apply("where", k >= 1, new, start) for new, start in zip(ends, first * 2, strict=True)]
        fits = (news[2] > 0) & (news[2] * cutoff <= news[0])
        return [*(x.value for x in news), fits.squeeze(-1).value]

    start = [cx.full([*batch, length], 0, r.dtype).value for length in (1, count)] * 2
    return cx.tensor(cx.b.for_loop(count, start, add_column)[-1]).scan("min", 0).move_axis(0, -1)
