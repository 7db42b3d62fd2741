"""A real array and a tensor over one memory. The trace holds them apart, so a write to one makes the other stale.

An array that the call itself has made need not be real. Where that matters, the trace starts over with the lesson that
its line is to give an `Array`. So `a = np.zeros(3)` is left to numpy, unless something like `a[0] = len(x)` follows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.heap import WHOLE, Location
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, memory_of
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal, Retrace
from anyshape._compiler.ir.graph import Source

# The functions whose result shares the memory of their first argument.
SHARING = frozenset(["from_numpy", "as_tensor", "asarray", "numpy", "__array__"])


class SharedArrays:
    def __init__(self, ops: Operators) -> None:
        self._ops, self._trace = ops, ops.trace
        self._links: dict[int, list[tuple[Any, torch.Tensor, Any]]] = {}  # each with the tensor's value at the time
        self._written: dict[int, tuple[np.ndarray, Source | None]] = {}  # by id
        self._origins: dict[int, tuple[np.ndarray, Source | None]] = {}  # by id, the line that made an array's memory

    def note_made(self, array: np.ndarray) -> bool:
        """For an array in new memory. Returns whether it is to be an `Array`."""
        source = self._trace.b.source
        for memory in containers_of(array):
            if memory not in self._trace.journal.heap and id(memory) not in self._origins:
                self._origins[id(memory)] = memory, source
                return ("array", source) in self._trace.lessons
        return False

    def as_traced(self, array: np.ndarray) -> Retrace | None:
        """The signal that makes it an `Array`, if the call has made it."""
        made = (self._origins[id(memory)] for memory in containers_of(array) if id(memory) in self._origins)
        return next((Retrace({("array", source): True}) for _, source in made), None)

    def note_copied(self, array: Traced) -> None:
        """Native code has got a copy in place of it, and may hold on to that."""
        storage = array.view_of.storage
        storage.repeats, storage.fork = (
            True,
            self._trace.refusal("the model writes to an array that code outside the trace has seen", "copy it first"),
        )

    def link(self, given: Any, result: Any) -> Any:
        """Gives the result, or a copy of it that a later change to the array leaves alone."""
        array, tensor = (given, result) if isinstance(given, np.ndarray) else (result, given)
        if not isinstance(array, np.ndarray) or not isinstance(tensor, torch.Tensor):
            return result
        if str(tensor.dtype) != f"torch.{array.dtype.name}":
            return result
        if tensor is result and not isinstance(tensor, Traced):
            with self._ops.suspended():
                tensor = result = self._trace.journal.created(tensor.clone())
        elif array is result and not isinstance(tensor, Traced):
            array = result = array.copy()
        for memory in containers_of(array):
            value = self._ops.lift(tensor).view_of.storage.cell["value"]
            self._links.setdefault(id(memory), []).append((memory, tensor, value))
        return result

    def before_write(self, changed: Any) -> None:
        if isinstance(changed, np.ndarray) and not self._trace.journal.created_at(changed):
            self._written.setdefault(id(changed), (changed, self._trace.b.source))
        for _, tensor, _ in self._linked(changed):
            storage = self._ops.lift(tensor).view_of.storage
            refusal = self.as_traced(changed) or self._refusal()
            if storage.real is not None and not self._trace.journal.created_at(storage.real):
                raise self._trace.send(refusal)
            self._trace.journal.touch(storage.cell)
            storage.cell["stale"] = refusal

    def before_read(self, array: Any) -> None:
        if any(self._is_written(tensor, value) for _, tensor, value in self._linked(array)):
            raise self._trace.send(self.as_traced(array) or self._refusal())

    def check_lasting(self) -> None:
        """A write to one would change the other for later calls."""
        for source in self._writes_to_old_pairs():
            self._trace.b.source = source
            raise self._trace.send(self._refusal())
        for links in self._links.values():
            for memory, tensor, value in links:
                if memory in self._trace.journal.heap and self._is_written(tensor, value):
                    self._trace.b.source = self._ops.written.get(id(tensor), (None, None))[1]
                    raise self._trace.send(self._refusal())

    def _writes_to_old_pairs(self) -> Iterator[Source | None]:
        """The lines that write to one of two that shared memory before the first call, where the other is read."""
        ops, heap = self._ops, self._trace.journal.heap
        written = [pair for pair in ops.written.values() if pair[0] in heap]
        for array in (item for item in heap if isinstance(item, np.ndarray)) if written else ():
            yield from (source for tensor, source in written if _overlap(array, tensor) and self._is_read(array))
        for array, source in self._written.values():
            if any(tensor in heap and _overlap(array, tensor) for tensor, _ in ops.lifted.values()):
                yield source

    def _is_read(self, array: np.ndarray) -> bool:
        """Reads of an array that cannot be written to are not followed."""
        locations = [Location(memory, WHOLE) for memory in containers_of(array)]
        return not locations or bool(self._trace.journal.reads.among(locations, before_set=False))

    def _linked(self, array: Any) -> list[tuple[Any, torch.Tensor, Any]]:
        memories = containers_of(array) if isinstance(array, np.ndarray) else []
        return [link for memory in memories for link in self._links.get(id(memory), [])]

    def _is_written(self, tensor: torch.Tensor, value: Any) -> bool:
        return self._ops.lift(tensor).view_of.storage.cell["value"] is not value

    def _refusal(self) -> Refusal:
        return self._trace.refusal(
            "the model writes to memory that a numpy array and a tensor share, and uses both", "copy one of them first"
        )


def _overlap(array: np.ndarray, tensor: torch.Tensor) -> bool:
    with internals.DisableTorchFunction():
        return tensor.layout == torch.strided and bool(np.shares_memory(array, memory_of(tensor)))
