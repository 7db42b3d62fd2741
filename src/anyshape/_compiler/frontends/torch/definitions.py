"""What users say that their own ops compute."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._errors import CompileError

F = TypeVar("F", bound=Callable[..., Any])

_BUILT_IN = ("aten", "prims")
_definitions: dict[internals.OpOverload, Callable[..., Any]] = {}


def define_op(op: Any) -> Callable[[F], F]:
    """A decorator for a function that computes a custom op with torch's own ops, which is compiled in its place.

    `op` is one of `torch.ops`, or the result of `torch.library.custom_op`. Eager goes on running the real op.
    """
    if not (overloads := internals.overloads_of(op)):
        raise CompileError(
            f"define_op: got {op!r}; expected an op of torch.ops, or a function under torch.library.custom_op"
        )
    if overloads[0].namespace in _BUILT_IN:
        raise CompileError(f"define_op: {op} is PyTorch's own op, and not a custom one")

    def enter(function: F) -> F:
        _definitions.update(dict.fromkeys(overloads, function))
        return function

    return enter


def definition_of(target: Any) -> Callable[..., Any] | None:
    """For an op with several overloads, only if they all have the same."""
    found = {_definitions.get(overload) for overload in internals.overloads_of(target)} if _definitions else set()
    return found.pop() if len(found) == 1 else None


def decompositions() -> dict[Any, Callable[..., Any]]:
    return {op: partial(_decompose, op) for op in _definitions}


@contextmanager
def with_writes_defined(module: torch.fx.GraphModule) -> Iterator[None]:
    """For tracing a graph again. PyTorch wraps an op that writes to its arguments before it can be decomposed."""
    graphs = [x for x in module.modules() if isinstance(x, torch.fx.GraphModule)]
    targets = {node: node.target for x in graphs for node in x.graph.nodes if _is_defined_write(node.target)}

    def retarget(new: Callable[[Any], Any]) -> None:
        for node, op in targets.items():
            node.target = new(op)
        for graph in graphs if targets else ():
            graph.recompile()

    retarget(lambda op: lambda *args, **kwargs: _decompose(op, *args, **kwargs))
    try:
        yield
    finally:
        retarget(lambda op: op)


def _is_defined_write(target: Any) -> bool:
    return definition_of(target) is not None and any(map(internals.is_mutating, internals.overloads_of(target)))


def _decompose(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = internals.with_defaults(op, args, kwargs)
    return as_results_of(op, _definitions[internals.overloads_of(op)[0]](*args, **kwargs))


def as_results_of(op: Any, results: Any) -> Any:
    """The definition may give back an argument, or a view of one, where the op itself gives new memory."""
    if any(map(internals.returns_an_alias, internals.overloads_of(op))):
        return results
    return internals.tree_map_only(torch.Tensor, torch.clone, results)


def hint_for(target: Any) -> str:
    """For the refusal of an op that cannot be compiled."""
    is_custom = any(x.namespace not in _BUILT_IN for x in internals.overloads_of(target))
    return "; say what it computes with anyshape.define_op" if is_custom else ""
