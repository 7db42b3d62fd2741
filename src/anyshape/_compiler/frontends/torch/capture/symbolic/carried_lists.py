"""The ways in which a compiled loop carries a list, each as the `Columns` of one `Splice`.

    Appended    rows.append(y)          [*first, carried, y]
    Swept       rows[i] = y             [*first[:i0], carried, y, first[i + 1 :]]
    Rewritten   rows.insert(0, y)       [y, carried]
    Rebound     rows = rows[1:] + [y]   a variable, whose value is the one item of what is carried

The first two only grow, so an iteration costs no more than its own items. The others are copied in each iteration.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack
from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity, Iteration, relatives
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Form, Irregular, has_choice
from anyshape._compiler.frontends.torch.capture.symbolic.lists import cut, refill
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import contents
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list
from anyshape._compiler.frontends.torch.capture.symbolic.storing import (
    joining,
    memories,
    stack_repeats,
    stored_as_splice,
)
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced, carried
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.ir.sizes import Size, minimum, size


@dataclass(eq=False)
class CarriedList:
    """`first` is what the list holds before the loop. The other fields are learned by tracing an iteration."""

    ops: Operators
    container: Any
    first: list[Any]
    form: Form | None = field(default=None, init=False)
    steps: set[Size | None] = field(default_factory=set, init=False)

    only_grows = False

    @property
    def step(self) -> Size | None:
        """How much longer each iteration makes it, if they all agree."""
        return next(iter(self.steps)) if len(self.steps) == 1 else None

    def prepare(self, undo: Retrace) -> list[Any]:
        """To be called outside the loop. Gives the items that it carries into the first iteration."""
        return self.first

    def enter(self, splice: Splice, iteration: Iteration) -> None:
        """Puts what is carried in its place as an iteration begins."""
        self.leave(splice, is_changed=False)

    def left(self) -> list[Any] | None:
        """As an iteration ends: what it has added, or else all the items. None if it cannot be carried in this way."""
        return list(self.container)

    def leave(self, splice: Splice, *, is_changed: bool) -> None:
        """Puts the loop's result in its place. `is_changed` says whether items may have been changed in place."""
        refill(self.ops.trace, self.container, [splice])


class Rewritten(CarriedList):
    pass


@dataclass(eq=False)
class Rebound(CarriedList):
    key: Any

    def left(self) -> list[Any]:
        return [contents(self.container).get(self.key)]

    def leave(self, splice: Splice, *, is_changed: bool) -> None:
        if has_choice(splice.form):
            raise Irregular
        self.ops.trace.journal.replace(self.container, contents(self.container) | {self.key: splice.item(size(0))})


@dataclass(eq=False)
class Appended(CarriedList):
    only_grows = True

    def __post_init__(self) -> None:
        self._head = self.first

    def prepare(self, undo: Retrace) -> list[Any]:
        return []

    def left(self) -> list[Any] | None:
        return self.container[len(self._head) :] if _are_same(self.container[: len(self._head)], self._head) else None

    def leave(self, splice: Splice, *, is_changed: bool) -> None:
        self._head = [*self.first, splice]
        refill(self.ops.trace, self.container, self._head)


@dataclass(eq=False)
class Swept(CarriedList):
    """Iteration `i` sets or changes item `offset + i`, which is a plain element meanwhile and may take another form."""

    offset: Size

    only_grows = True

    def prepare(self, undo: Retrace) -> list[Any]:
        trace = self.ops.trace
        start = trace.b.facts.simplify(minimum(self.offset, length_of_list(self.first)))
        self._before, rest = cut(trace, self.first, start)
        if not rest:
            raise Irregular
        self._rest = (
            rest[0] if len(rest) == 1 and isinstance(rest[0], Splice) else stored_as_splice(self.ops, rest, undo)
        )
        self._read = {x: x.columns() for x in (*self._before, self._rest) if isinstance(x, Splice)}
        self._read[self._rest].prepare()
        self.snapshots: list[Storage] = []
        return []

    def unvisited(self) -> Columns:
        return self._read[self._rest]

    def enter(self, splice: Splice, iteration: Iteration) -> None:
        trace, rest, index = self.ops.trace, self._rest, iteration.index
        message = (
            "index ",
            self.offset + index,
            " is out of range for a sequence of length ",
            length_of_list(self.first),
        )
        trace.b.restrict(index < rest.length, *message)
        for storage in (rest.identity, *(x for stack in self.unvisited().stacks() for x in memories(stack))):
            iteration.visit(storage, rest.start + index)
        current = self._copy(rest, self.unvisited().sliced(index, size(1)))
        self._head = [*(self._snapshot(x) if isinstance(x, Splice) else x for x in self._before), splice]
        self._tail = [self._snapshot(rest).part(index + 1, rest.length - index - 1)]
        refill(
            trace,
            self.container,
            [*self._head, current if has_choice(current.form) else current.item(size(0)), *self._tail],
        )

    def _copy(self, splice: Splice, columns: Columns) -> Splice:
        """Unlike a part of the splice, it is not outdated when the splice is."""
        trace, repeats = splice.trace, splice.identity.repeats or splice.is_nested
        identity = Identity(trace, splice.undo, [splice.identity], repeats=repeats).listed()
        marked = columns.map_tensors(lambda stack: replace(stack, repeats=stack_repeats(stack)))
        return Splice.of(marked, splice.undo, joining(trace, splice.undo), identity)

    def _snapshot(self, splice: Splice) -> Splice:
        made = read_only(
            self._read[splice], splice.undo, Identity(splice.trace, splice.undo, [splice.identity], repeats=True)
        )
        self.snapshots += [made.identity, *(x for stack in made.stored().stacks() for x in memories(stack))]
        return made

    def left(self) -> list[Any] | None:
        head, middle, tail = (
            self.container[: len(self._head)],
            self.container[len(self._head) : -1],
            self.container[-1:],
        )
        return middle if _are_same(head + tail, self._head + self._tail) and length_of_list(middle) == 1 else None

    def leave(self, splice: Splice, *, is_changed: bool) -> None:
        def kept(item: Any) -> Any:
            return self._copy(item, self._read[item]) if is_changed and isinstance(item, Splice) else item

        trace, rest = self.ops.trace, self._rest
        is_done = trace.b.known(splice.length >= rest.length) is True
        tail = [] if is_done else [kept(rest).part(splice.length, rest.length - splice.length)]
        refill(trace, self.container, [*map(kept, self._before), splice, *tail])


def read_only(columns: Columns, undo: Retrace, identity: Identity) -> Splice:
    """Inside a loop. A write to an item would not reach the tensor that it was made from."""

    def make(value: TorchValue, stack: Stack) -> Traced:
        tensor = carried(columns.trace, value, stack.origins, undo)
        storage = tensor.view_of.storage
        storage.sources, storage.repeats, storage.fork = relatives(memories(stack)), True, undo
        return tensor

    return Splice.of(columns, undo, make, identity)


def _are_same(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
