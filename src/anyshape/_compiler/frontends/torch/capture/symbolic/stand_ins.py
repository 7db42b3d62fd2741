"""An op that could not be lowered. PyTorch tells what it gives, so that a trace can go on and list every such op."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._compiler.frontends.torch.lowering import LoweringBug, Tensor, graph_dtype
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, evaluate
from anyshape._errors import CompileError

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


def stand_in(ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Zeros of the shapes that PyTorch gives at one set of sizes, with a dim taken for an argument's if they agree."""
    trace, given = ops.trace, (tuple(args), dict(kwargs))
    tensors = [x for x in tree_leaves(given) if isinstance(x, Traced)]
    dims, point = [dim for x in tensors for dim in x.view_of.first.shape], _sample(ops, given)
    by_length: dict[int, Size] = {evaluate(dim, point): dim for dim in reversed(dims)}

    def traced(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        dtype = DType.f32 if x.dtype.is_complex else graph_dtype(x.dtype)
        zeros = trace.b.full([by_length.get(n, n) for n in x.shape], 0, dtype)
        return fresh(trace, Tensor(trace.b, zeros, x.dtype))

    try:
        return tree_map(traced, _on_zeros(func, given, point, "meta"))
    except Exception:
        return tensors[0]


def blame_for(
    crash: LoweringBug, ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> CompileError:
    """The fault is ours, unless PyTorch itself rejects the arguments whatever the tensors hold."""
    given, failures = (tuple(args), dict(kwargs)), []
    point = _sample(ops, given)
    for device in ("meta", "cpu"):
        try:
            _on_zeros(func, given, point, device)
        except Exception as error:
            failures.append(error)
        else:
            break
    if len(failures) == 2:
        problem = f"PyTorch does not accept these arguments: {type(failures[1]).__name__}: {failures[1]}"
    else:
        problem = f"internal error in {crash}. The model is not at fault; please report this"
    refusal = Refusal(problem + (f"\n  {ops.trace.b.source}" if ops.trace.b.source else ""))
    refusal.__cause__ = crash.__cause__
    return ops.trace.send(refusal)


def _sample(ops: Operators, given: Any) -> Point:
    dims = [dim for x in tree_leaves(given) if isinstance(x, Traced) for dim in x.view_of.first.shape]
    numbers = [x.expr for x in tree_leaves(given) if isinstance(x, Number)]
    return ops.trace.sample(frozenset().union(*(expr.symbols for expr in [*dims, *numbers])))


def _on_zeros(func: Any, given: Any, point: Point, device: str) -> Any:
    def real(x: Any) -> Any:
        if isinstance(x, Traced):
            like = x.view_of.first
            return torch.zeros([evaluate(dim, point) for dim in like.shape], dtype=like.dtype, device=device)
        if isinstance(x, torch.Tensor):
            return torch.zeros_like(x, device=device)
        return evaluate(x.expr, point) if isinstance(x, Number) else x

    args, kwargs = tree_map(real, given)
    return func(*args, **kwargs)
