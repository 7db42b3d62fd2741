"""Whether tensors in kept locations share memory, and how they lie in it.

Slots hold values, so that matters once one is written in place, or its strides decide something.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from anyshape._compiler.frontends.torch.capture.state.trees import Leaf, Rows, Table, leaves, parts
from anyshape._compiler.frontends.torch.capture.symbolic.aliasing import Assumption
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, enforce


class Sharing:
    """Leaves are identified by name. Forms ignore aliasing until it matters, which sets `tell_tensors_apart`."""

    def __init__(self) -> None:
        self.tell_tensors_apart = False
        self.forget()

    def forget(self) -> None:
        self._shared: set[str] = set()
        self._written: set[str] = set()
        self._strided: set[str] = set()
        self._taken_as_dense: set[str] = set()
        self._reals: dict[int, set[str]] = {}  # the leaves that may be each real tensor's memory
        self._flows: set[tuple[str, str]] = set()  # the second may be what the first was in the call before

    def assumption(self, name: str) -> Assumption:
        """A leaf is loaded dense. This notes if the trace comes to rely on that."""
        return Assumption(violation=partial(self._taken_as_dense.add, name))

    def note(self, ops: Operators, tree: Table, loaded: Mapping[Storage, str]) -> None:
        """For the end of a call, which began with the `loaded` leaves."""
        self._written |= {name for storage, name in loaded.items() if storage.is_written}
        held = [(leaf, _storages(ops, leaf)) for leaf in leaves(tree)]
        users: dict[Storage, list[str]] = {}
        for leaf, storages in held:
            for storage in storages:
                users.setdefault(storage, []).append(leaf.name)
        in_rows = {leaf.name for part in parts(tree) if isinstance(part, Rows) for leaf in part.stacks}
        for view in (ops.lift(tensor).view_of for leaf, _ in held for tensor in leaf.origins):
            ops.trace.observed.widening.require_mild(view.narrowings, view.first.dtype)
        for leaf, storages in held:
            reals = [x.real for x in storages if x.real is not None and not ops.trace.journal.created_at(x.real)]
            is_shared = bool(reals) or any(len(users[storage]) > 1 for storage in storages)
            if is_shared and self.tell_tensors_apart and leaf.name not in in_rows:
                _undo_join(ops, leaf)
            if is_shared or leaf.name in in_rows:
                self._shared.add(leaf.name)
            for view in (ops.lift(tensor).view_of for tensor in leaf.origins):
                if view.is_strided:
                    self._strided.add(leaf.name)
                if leaf.name in self._taken_as_dense:
                    enforce(ops.trace, view.assumption)
            for real in reals:
                self._reals.setdefault(id(real), set()).add(leaf.name)
            self._flows |= {(loaded[storage], leaf.name) for storage in storages if storage in loaded}

    def conflicts(self, written_reals: Sequence[int]) -> list[str]:
        """The leaves that may share memory with something that is written in place."""
        shared = set(self._shared)
        while more := {to for source, to in self._flows if source in shared} - shared:
            shared |= more
        return sorted((shared & self._written).union(*(self._reals.get(key, ()) for key in written_reals)))

    def misjudged_layouts(self) -> list[str]:
        return sorted(self._strided & self._taken_as_dense)


def _storages(ops: Operators, leaf: Leaf) -> set[Storage]:
    own = [ops.lift(tensor).view_of.storage for tensor in leaf.origins]
    return {other for storage in own for other in (storage, *storage.sources)}


def _undo_join(ops: Operators, leaf: Leaf) -> None:
    """Each arm of the branch knows which tensor it was."""
    if (fork := ops.lift(leaf.origins[0]).view_of.storage.fork) is not None:
        raise ops.trace.send(fork)
