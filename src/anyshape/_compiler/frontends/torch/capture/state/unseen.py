"""Compares the model's Python objects before and after a call, to find changes that the trace has not accounted for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from anyshape._compiler.frontends.torch.capture.state.memory import Memory
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal


@contextmanager
def restoring(memory: Memory) -> Iterator[list[Location]]:
    """Afterwards the list has the locations that had changed, and that a trace reads. All is then as at first."""
    heap = memory.heap
    observed: list[Location] = []
    try:
        yield observed
    finally:
        changed = heap.differences()
        # Another thread may be at work on something that the model refers to, so what it has no part in is left alone.
        read = memory.reads.among(changed, before_set=False)
        heap.restore(x for x in changed if x in read or x in memory.changed or heap.is_within(x, torch.nn.Module))
        observed += memory.reads.among(changed, before_set=True)


def unaccounted(memory: Memory, location: Location, by: str) -> Refusal:
    return Refusal(
        f"{by} changes '{memory.heap.name(location)}', which the model reads, in a way that the trace cannot follow.\n"
        "To compile it, change it in the model's own Python code, whether or not it is being compiled."
    )
