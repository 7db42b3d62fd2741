"""Lowering one call, by its entry if it has one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import Lowered, lookup


def lower(cx: Context, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    if (lowering := lookup(target)) is not None:
        return lowering(cx, args, kwargs)
    # Imported late, because it loads sympy and most of torch's own compiler, and few models need it.
    from anyshape._compiler.frontends.torch.lowering.fallback import lower_by_decomposition

    return lower_by_decomposition(cx, target, args, kwargs)
