"""Lets a trace go on past an op that has no lowering, so that one error can list them all."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map
from anyshape._compiler.ir.sizes import Size, evaluate

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


def dummy_result(ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Zeros of the shapes that PyTorch gives at one set of sizes, with a dim taken for an argument's if they agree."""
    trace, given = ops.trace, (tuple(args), dict(kwargs))
    tensors = [x for x in tree_leaves(given) if isinstance(x, Traced)]
    dims = [dim for x in tensors for dim in x.view_of.first.shape]
    numbers = [x.expr for x in tree_leaves(given) if isinstance(x, Number)]
    point = trace.sample(frozenset().union(*(expr.symbols for expr in [*dims, *numbers])))
    by_length: dict[int, Size] = {evaluate(dim, point): dim for dim in reversed(dims)}

    def on_meta(x: Any) -> Any:
        if isinstance(x, Traced):
            like = x.view_of.first
            return torch.empty([evaluate(dim, point) for dim in like.shape], dtype=like.dtype, device="meta")
        return evaluate(x.expr, point) if isinstance(x, Number) else x.to("meta") if torch.is_tensor(x) else x

    def traced(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        return fresh(trace, trace.cx.full([by_length.get(n, n) for n in x.shape], 0, x.dtype))

    try:
        meta_args, meta_kwargs = tree_map(on_meta, given)
        return tree_map(traced, func(*meta_args, **meta_kwargs))
    except Exception:
        return tensors[0]
