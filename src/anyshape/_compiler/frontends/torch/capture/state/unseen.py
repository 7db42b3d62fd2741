"""Compares the model's Python objects before and after a call, to find changes that the trace has not accounted for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.state.analysis import StateAnalysis
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_atom
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal


@contextmanager
def restoring(analysis: StateAnalysis, observed: list[Location]) -> Iterator[None]:
    """Restores the model's objects on exit. The changed locations that some trace reads are appended to `observed`."""
    heap = analysis.heap
    tensors = (item for item in heap if type(item) in (torch.Tensor, torch.nn.Parameter) and item.is_leaf)
    gradients = [(tensor, tensor.requires_grad, tensor.grad) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, requires_grad, grad in gradients:
            if tensor.requires_grad != requires_grad or tensor.grad is not grad:
                tensor.requires_grad, tensor.grad = requires_grad, grad
        analysis.scripts.restore()
        changed = heap.differences()
        # Another thread may be at work on something that the model refers to, so what it has no part in is left alone.
        read = analysis.reads.among(changed, before_set=False)
        heap.restore(x for x in changed if x in read or x in analysis.changed or heap.is_within(x, torch.nn.Module))
        observed += read


def are_alike(a: Any, b: Any) -> bool:
    """Whether two contents of a location hold the same tensors and plain values."""
    if type(a) is not type(b):
        return False
    if isinstance(a, torch.Tensor):
        return a.shape == b.shape and bool(a.isclose(b, 0, 0, equal_nan=True).all())
    if isinstance(a, tuple | list | dict):
        parts = [list(x.values() if isinstance(x, dict) else x) for x in (a, b)]
        return len(a) == len(b) and all(map(are_alike, *parts))
    return not is_atom(a) or repr(a) == repr(b)


def unaccounted(analysis: StateAnalysis, location: Location, by: str) -> Refusal:
    name = analysis.heap.name(location)
    return Refusal(
        f"{by} changes '{name}', which the model reads, in a way that the trace cannot follow.\n"
        "To compile it, change it in the model's own Python code, and whether or not torch.compiler.is_compiling()."
    )
