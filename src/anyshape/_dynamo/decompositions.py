"""How AOTAutograd should spell ops, beyond taking apart those that have no lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch import fx, internals

aten = torch.ops.aten


def decompositions() -> dict[Any, Callable[..., Any]]:
    squeezes = dict.fromkeys([aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims], _squeeze)
    return {**fx.decompositions(), **squeezes, aten.native_dropout.default: _dropout}


def _squeeze(x: torch.Tensor, dims: int | Sequence[int] | None = None) -> torch.Tensor:
    """Dynamo guards on which dims are 1, and a view says what it found."""
    chosen = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {dim % max(x.dim(), 1) for dim in chosen}
    return x.view(
        [dim for axis, dim in enumerate(x.shape) if not (axis in axes and internals.guard_or_false(dim == 1))]
    )


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask depends on sizes alone, so PyTorch can draw it ahead without cutting the native code in two."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = internals.elementwise_order(x)  # eager's order of draws
    mask = aten.bernoulli.p(torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device), 1 - p)
    mask = mask.permute([order.index(axis) for axis in range(x.dim())])
    return x * mask * (0.0 if p == 1 else 1 / (1 - p)), mask
