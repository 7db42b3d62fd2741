"""Finds out, over several traces, which locations and tensors are the model's state."""

from __future__ import annotations

from collections.abc import Iterable
from types import CellType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter
from anyshape._compiler.frontends.torch.capture.python.outside import kept_by_cache
from anyshape._compiler.frontends.torch.capture.script.modules import Scripts
from anyshape._compiler.frontends.torch.capture.state.forms import Form, Forms
from anyshape._compiler.frontends.torch.capture.state.lists import Lists
from anyshape._compiler.frontends.torch.capture.state.sharing import Sharing
from anyshape._compiler.frontends.torch.capture.state.trees import Opaque, Reader, Table, parts
from anyshape._compiler.frontends.torch.capture.symbolic.heap import WHOLE, Heap, Location
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import COLLECTIONS, GENERATORS
from anyshape._compiler.frontends.torch.capture.symbolic.reads import Reads
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import memory_of
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Lessons, Refusal, Retrace
from anyshape._compiler.ir.graph import Source

MOST_FORMS = 34
_PLAIN = ("builtins", "collections", "numpy")  # the tracer has containers of its own
_DESCRIBED = {"SymbolicKey": "dict keyed by sizes", "Traced": "tensor's attribute"}


class _SetAside(Retrace):
    """The next trace differs by what `StateAnalysis.set_aside` has gained, so it needs no lesson."""


class StateAnalysis:
    """What the traces so far have shown.

    `tensors` has the real tensors that are written in place, by id. `changed` has each location that a call may change,
    with its line, and `kept` those of them that are state. `set_aside` has those that cannot be state, each with the
    refusal to raise unless it proves to be a cache.
    """

    def __init__(self, model: Any) -> None:
        self.heap = Heap(model)
        self.reads, self.scripts = Reads(self.heap), Scripts(self.heap)
        self.tensors: dict[int, torch.Tensor] = {}
        self.changed: dict[Location, Source | None] = {}
        self.callbacks: dict[int, tuple[Source | None, set[Location]]] = {}
        self.helpers: set[int] = set()
        self.kept: list[Location] = []
        self.set_aside: dict[Location, Refusal] = {}
        self.lists, self.sharing = Lists(), Sharing()
        self._forms: Forms | None = None
        self._styles: dict[str, Any] = {}
        self._traced: list[Form] = []

    def undecided(self) -> list[Location]:
        """The locations that one call may write and the next read, and that have not been made state."""
        return [x for x in self.reads.among(self.changed, before_set=True) if x not in self.kept]

    def _set_beside(self, locations: list[Location]) -> list[Location]:
        """The others that the same lines fill in place of None, and that the model reads.

        After `if self.a is None or self.b is None: self.a, self.b = ...`, only a later call reads `b` first.
        To find that out would start the search for forms again.
        """
        lines = {self.changed[location] for location in locations} - {None}
        read = (x for x in self.reads.among(self.changed, before_set=False) if x not in (*locations, *self.kept))
        return [x for x in read if self.changed[x] in lines and x.key is not WHOLE and self.heap.first(x) is None]

    def suspect(self, untracked: Iterable[Any]) -> None:
        """Watches changed containers of unknown age.

        Native code has most likely made them in the call. If one does outlast it, the check against eager sees it
        change.
        """
        for container in untracked:
            if isinstance(container, (*COLLECTIONS, CellType, np.ndarray)) and type(container).__module__ in _PLAIN:
                self.heap.watch(container)
                self.reads.expose(container)

    def keep(self, locations: list[Location]) -> None:
        for location in locations:
            if isinstance(location.container, (np.ndarray, *GENERATORS)):
                raise self.refusal(
                    self.heap.name(location), f"it is a {type(location.container).__name__}", "keep it in a tensor"
                )
        self.kept, self._forms = [*self.kept, *locations], None

    def keep_undecided(self) -> None:
        undecided = self.undecided()
        self.keep([*undecided, *self._set_beside(undecided)])

    def plan(self, py: Interpreter) -> tuple[Form, list[Form]]:
        """The first form, and those to trace now: one that is new, or all of them once none is."""
        if (styles := self.lists.styles(py.trace.lessons)) != self._styles or self._forms is None:
            tree = Reader(py.ops, tell_tensors_apart=self.sharing.tell_tensors_apart).locations(self.kept)
            self._forms, self._styles = Forms(Form.of(py.ops, tree)), styles
            self.sharing.forget()
            self.sharing.note(py.ops, tree, {})
        self._traced = [self._forms.next_pending()] if self._forms.pending else self._forms.all()
        return self._forms.first, self._traced

    def trace_again(self) -> None:
        """Puts the form of an abandoned trace back on the work list."""
        if self._forms is not None and len(self._traced) == 1:
            self._forms.pending.append(self._traced[0].tree)

    @property
    def has_all_forms(self) -> bool:
        """Whether the next trace is the one of several forms together."""
        return self._forms is not None and len(self._forms) > 1 and not self._forms.pending

    @property
    def is_tracing_later_call(self) -> bool:
        return self._forms is not None and len(self._traced) == 1 and self._traced[0].tree != self._forms.first.tree

    def add(self, py: Interpreter, tree: Table) -> None:
        """Notes what a call has left in the kept locations."""
        assert self._forms is not None
        for location, item in zip(self.kept, tree.items, strict=True):
            for part in parts(item):
                if isinstance(part, Opaque):
                    what = _DESCRIBED.get(kind := type(part.value).__name__, kind)
                    refusal = self.refusal(part.name, f"a {what} cannot be state", "keep tensors and numbers")
                    self.set_aside[location] = refusal
                    self.kept, self._forms = [other for other in self.kept if other != location], None
                    raise py.trace.send(_SetAside())
        self._forms.add(Form.of(py.ops, tree))
        if len(self._forms) > MOST_FORMS:
            differing = (x for x, a, b in zip(self.kept, tree.items, self._traced[-1].tree.items) if a != b)
            raise py.trace.send(
                self.refusal(
                    self.heap.name(next(differing, self.kept[0])),
                    f"it takes more than {MOST_FORMS} forms",
                    "keep it in a tensor, or in a list of tensors that is only appended to",
                )
            )

    def learn(self, py: Interpreter) -> bool:
        """Merges in what a finished trace has found. Returns whether another trace is needed."""
        self.helpers |= py.callbacks.helpers
        for owner, (source, changed) in py.callbacks.changed.items():
            self.callbacks.setdefault(owner, (source, set()))[1].update(changed)
        written = {
            key: x for key, x in py.ops.written.items() if key not in self.tensors and not py.journal.created_at(x[0])
        }
        for key, (tensor, source) in written.items():
            _check_alone(py, tensor, source)
            self.tensors[key] = tensor
        for location in py.cached.changed.keys() & set(self.kept):
            raise kept_by_cache(f"changes '{self.heap.name(location)}'", py.cached.changed[location])
        if (self.kept or self.set_aside) and (more := [x for x in self.undecided() if x not in self.set_aside]):
            self.keep(more)
        elif self.kept and written:
            self._forms = None
        elif conflicts := self.sharing.conflicts(list(self.tensors)):
            if self.sharing.tell_tensors_apart:
                problem = "it may share its memory with a tensor that the model writes to"
                raise self.refusal(conflicts[0], problem, "store a clone")
            self.sharing.tell_tensors_apart, self._forms = True, None
        elif strided := self.sharing.misjudged_layouts():
            raise self.refusal(strided[0], "it matters whether that is contiguous", "store it contiguous")
        is_settled = self._forms is not None and not self._forms.pending and self._traced == self._forms.all()
        return bool(written) or not is_settled or self._has_new_styles(py.trace.lessons)

    def _has_new_styles(self, lessons: Lessons) -> bool:
        return self.lists.styles(lessons) != self._styles

    def refusal(self, name: str, problem: str, remedy: str) -> Refusal:
        lines = ((self.heap.name(location), line) for location, line in self.changed.items())
        source = next((line for start, line in sorted(lines, key=lambda x: -len(x[0])) if name.startswith(start)), None)
        place = f"\n  {source}" if source else ""
        return Refusal(
            f"the model keeps '{name}' from one call to the next, and {problem}:{place}\n"
            f"To compile it, {remedy}, or pass it in and return it."
        )


def _check_alone(py: Interpreter, tensor: torch.Tensor, source: Source | None) -> None:
    for other, _ in py.ops.lifted.values():
        same_block = other is not tensor and other.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
        if same_block and np.shares_memory(memory_of(tensor), memory_of(other)):
            raise Refusal(
                f"the model writes to a tensor that shares its memory with another of its tensors:\n  {source}\n"
                "To compile it, keep one of them, and take the other from it as a view in each call."
            )
