"""Calls whose point lies outside the model's results, and which a compiled model would not make as eager does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import COLLECTIONS, containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_model_function, reachable
from anyshape._compiler.frontends.torch.capture.symbolic.reads import Reads
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Cell, Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._compiler.ir.graph import Source, ops


class Callbacks:
    """A callback is something that the model was given, and hands its data to for no result, such as a streamer.

    `changed` has the line of each, and the locations that it changes. One that writes to a tensor or a module from
    before it was called is rather a part of the model, and its id is in `helpers`.
    """

    def __init__(self, operators: Operators) -> None:
        self._trace, self._journal = operators.trace, operators.trace.journal
        self.changed: dict[int, tuple[Source | None, set[Location]]] = {}
        self.helpers: set[int] = set()
        self.prints = 0

    def may_be(self, function: Any, args: Sequence[Any]) -> bool:
        if type(function) in (MethodType, BuiltinFunctionType):
            owner = function.__self__
            is_given = is_model_function(getattr(function, "__func__", None)) or isinstance(owner, COLLECTIONS)
        else:
            owner = function
            is_given = is_model_function(function if type(function) is FunctionType else type(function).__call__)
        if not is_given or isinstance(owner, torch.nn.Module) or owner not in self._journal.heap:
            return False
        data = reachable(args, lambda item: isinstance(item, tuple | list | dict))
        return any(isinstance(x, Number) for x in args) or any(
            isinstance(x.item, Traced | SymbolicSequence | Splice) for x in data
        )

    def watch(self, function: Any, call: Callable[[], Any]) -> Any:
        journal, source = self._journal, self._trace.b.source
        mark, prints = journal.mark(), self.prints
        if (result := call()) is None:
            if self.prints > prints and type(function) is MethodType:
                raise self._trace.send(never_called(source))
            owner, changes = id(getattr(function, "__self__", function)), journal.lasting_changes(mark)
            is_writing = any(isinstance(container, Cell) for container, _ in journal.changes(mark).values())
            if is_writing or any(isinstance(journal.heap.owner(x), torch.nn.Module) for x in changes):
                self.helpers.add(owner)
            elif changes:
                self.changed.setdefault(owner, (source, set()))[1].update(changes)
        return result


def never_called(source: Source | None) -> Refusal:
    return Refusal(
        f"the model hands its data to a callback, such as a streamer, which a compiled model would never call:"
        f"\n  {source}\nTo compile it, leave the callback out, and return the data instead."
    )


class CachedFunctions:
    """A function under `lru_cache` is traced afresh in each call, which is right only while it changes nothing,
    and reads nothing that changes.
    """

    def __init__(self, operators: Operators) -> None:
        self._trace, self._journal = operators.trace, operators.trace.journal
        self._results: list[tuple[Any, Any, Source | None]] = []
        self.changed: dict[Location, Source | None] = {}
        self._reads: dict[Source | None, Reads] = {}

    def watch(self, call: Callable[[], Any]) -> Any:
        journal, b = self._journal, self._trace.b
        mark, source, first = journal.mark(), b.source, len(b.finish([]).nodes)
        with journal.reads.recording(self._reads.setdefault(source, Reads(journal.heap))):
            result = call()
        if any(isinstance(node.op, ops.Random) for node in b.finish([]).nodes[first:]):
            raise self._trace.send(kept_by_cache("draws random numbers", source))
        self.changed |= dict.fromkeys(journal.lasting_changes(mark), source)
        for found in reachable([result], lambda item: item not in journal.heap):
            if isinstance(item := found.item, Traced):
                self._results.append((item.view_of.storage.cell, journal.mark(), source))
            elif item not in journal.heap and not isinstance(item, type):
                self._results += ((container, journal.mark(), source) for container in containers_of(item))
        return result

    def check_unchanged(self) -> None:
        for container, mark, source in self._results:
            if self._journal.is_changed_since(container, mark):
                raise self._trace.send(kept_by_cache("gives a result that the model then changes", source))

    def check_reads(self, changed: Collection[Location], written: Container[int]) -> None:
        """For all that calls may change: locations, and real tensors by id."""
        for source, reads in self._reads.items():
            others = reads.among((x for x in changed if x not in self.changed), before_set=False)
            for item in (*others, *(item for item in reads.objects() if id(item) in written)):
                raise kept_by_cache(f"reads '{self._journal.heap.name(item)}', which the model changes", source)


def kept_by_cache(fault: str, source: Source | None) -> Refusal:
    return Refusal(
        f"a function under lru_cache {fault}, so its first call differs from later ones:\n  {source}\n"
        "To compile it, keep the value in an attribute instead."
    )
