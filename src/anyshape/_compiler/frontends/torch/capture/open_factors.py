"""What PyTorch leaves open in the factors of a matrix, settled in eager's results as compiled code settles it."""

from __future__ import annotations

import math
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.ops.spectra import sign_weights

SENSITIVE = frozenset(["svd", "linalg_svd", "linalg_eigh", "qr", "linalg_qr", "geqrf"])
"""Where values coincide or columns depend on each other, rounding alone picks the vectors that these give."""


def settle(name: str, result: Any, kwargs: Any) -> str | None:
    """Changes the result of one call in place, and then says what was open."""
    if name not in _SETTLERS:
        return None
    parts = [part.detach() for part in result]
    if any(part.is_complex() for part in parts):
        return None
    settler, note = _SETTLERS[name]
    settled = [part.clone() for part in parts]
    settler(*settled, **({"upper": kwargs["upper"]} if "upper" in kwargs else {}))
    if all(map(torch.equal, parts, settled)):
        return None
    for part, new in zip(result, settled, strict=True):
        part.data.copy_(new)
    return note


def _signs(columns: torch.Tensor) -> torch.Tensor:
    weights = sign_weights(torch.arange(columns.shape[-2])).double()
    return torch.where(weights @ columns.double() < 0, -1, 1).unsqueeze(-2)


def _singular_vectors(u: torch.Tensor, values: torch.Tensor, v: torch.Tensor) -> None:
    count = values.shape[-1]
    signs = _signs(v[..., :count])
    for columns in (u, v):
        columns[..., :count] *= signs
        if columns.shape[-1] > count and (not count or columns.any()):  # `compute_uv=False` gives zeros
            columns[..., count:] = torch.linalg.qr(columns[..., :count], "complete").Q[..., count:]


def _failed_solution(solution: torch.Tensor, info: torch.Tensor) -> None:
    failed = (info != 0).view(*info.shape, *[1] * min(solution.ndim - info.ndim, 2))
    solution.masked_fill_(failed, math.nan)


def _failed_factor(factor: torch.Tensor, info: torch.Tensor, upper: bool = False) -> None:
    failed = (info[..., None] != 0) & (torch.arange(factor.shape[-1]) + 1 >= info[..., None])
    factor.masked_fill_(failed.unsqueeze(-1 if upper else -2), 0)


_SIGNS = "singular vectors and eigenvectors may have other signs than eager's, which PyTorch leaves open"
_FAILURE = "a matrix cannot be factorised, and PyTorch leaves the result for it open"
_SETTLERS: dict[str, tuple[Any, str]] = {
    "svd": (_singular_vectors, _SIGNS),
    "linalg_svd": (lambda u, values, vh: _singular_vectors(u, values, vh.mT), _SIGNS),
    "linalg_eigh": (lambda values, vectors: vectors.mul_(_signs(vectors)), _SIGNS),
    "linalg_inv_ex": (_failed_solution, _FAILURE),
    "linalg_solve_ex": (_failed_solution, _FAILURE),
    "linalg_cholesky_ex": (_failed_factor, _FAILURE),
}
