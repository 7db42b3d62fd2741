"""Finds how one compiled loop must carry each list that it changes, and turns those into its values and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.carried_lists import (
    Appended,
    CarriedList,
    Rebound,
    Rewritten,
    Swept,
    read_only,
)
from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack
from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity, Iteration, may_repeat, relatives
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Irregular,
    common_form,
    has_choice,
    is_uniform,
)
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import contents
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import Stored, joining, memories, stack_repeats, store
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Either
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Size, Symbol, size


@dataclass(eq=False)
class Restart(Retrace):
    """Has one loop traced again, with what its `lists` have just learned."""

    lists: LoopLists | None = None
    is_read: bool = False


@dataclass
class _Flow:
    """One list on its way through one trace of the loop."""

    first: Stored
    initial: Columns | None = None
    now: Columns | None = None
    splice: Splice | None = None
    left: Stored = field(default_factory=lambda: Stored([]))
    after: list[Stack] = field(default_factory=list)
    mixed: set[int] = field(default_factory=set)  # the places of the stacks that may have any memory that is carried
    identities: set[Storage] = field(default_factory=set)
    repeats: bool = False


class LoopLists:
    """`inner` gives the symbols that are bound in the loop. `undo` has the loop unrolled."""

    def __init__(self, ops: Operators, undo: Retrace, inner: Callable[[], set[Symbol]], count: Size | None) -> None:
        self._ops, self._trace, self._undo, self._inner, self._count = ops, ops.trace, undo, inner, count
        self._lists: dict[Any, CarriedList] = {}
        self._flows: dict[CarriedList, _Flow] = {}
        self._mark = self._trace.journal.mark()  # where the present iteration began
        self._is_read = False  # whether an iteration reads what earlier ones have added
        self._are_aliased = False  # whether a mutable object may be in two places of what is carried

    @property
    def can_be_stacked(self) -> bool:
        """Whether a `For` can make them."""
        return not self._is_read and all(
            x.only_grows and (x.form is None or (is_uniform(x.form) and x.step is not None))
            for x in self._lists.values()
        )

    @property
    def origins(self) -> list[Traced]:
        """The tensors that are in the lists."""
        unvisited = [stack for entry in self._flows if isinstance(entry, Swept) for stack in entry.unvisited().stacks()]
        stacks = [*unvisited, *(stack for flow in self._flows.values() for stack in flow.after)]
        return [tensor for stack in stacks for tensor in stack.origins]

    @property
    def held(self) -> list[Traced]:
        """The tensors that are in the lists as an iteration begins."""
        held = (x.splice.held for x in self._flows.values() if x.splice and x.splice.held)
        return [tensor for columns in held for stack in columns.stacks() for tensor in stack.origins]

    def prepare(self) -> tuple[list[Value], list[tuple[int, int]]]:
        """Before the loop: their first values, and the place and axis of each dim of those that will vary."""
        values: list[Value] = []
        self._flows, varying = {}, []
        for entry in self._lists.values():
            flow = self._flows[entry] = _Flow(store(self._ops, entry.prepare(self._undo)))
            flow.first.freeze(self._trace, self._undo)
            if isinstance(entry, Swept) and entry.form is None and self._is_read:
                entry.form = entry.unvisited().form
            if forms := [*([entry.form] if entry.form else []), *flow.first.forms()]:
                entry.form = common_form(forms)
                empty = Stored([Columns.empty(self._trace, entry.form)])
                flow.initial = (flow.first if flow.first.blocks else empty).columns(entry.form)
                for stack in flow.initial.stacks():
                    if entry.step != 0 or stack.value.shape[0] != flow.initial.count:
                        varying.append((len(values), stack.axis))
                    values.append(stack.value)
        return values, varying

    def sweeper(self, index: Size, since: int) -> Callable[[list[Any], Size], None]:
        """To be called as an iteration begins. See `Iteration.sweep`."""
        b, scope = self._trace.b, self._trace.b.scope

        def sweep(items: list[Any], position: Size) -> None:
            offset, is_new = position - index, self._trace.journal.created_at(items) > since
            if is_new or id(items) in self._lists or type(items) is not list or offset.symbols & self._inner():
                return
            if self._trace.journal.is_changed_since(items, self._mark):
                return
            with b.inside(scope):  # every iteration must have such an item, and not just those on this path
                if b.known((offset >= 0) & (position < length_of_list(items))) is not True:
                    return
            self._lists[id(items)] = Swept(self._ops, items, list(items), offset)
            raise self._trace.send(Restart(lists=self))

        self._mark = self._trace.journal.mark()
        return sweep

    def enter(self, values: Iterator[Value] | None, iteration: Iteration) -> None:
        """`values` is None in a `For`, which cannot read what it has stacked."""
        for entry, flow in self._flows.items():
            origins = set().union(*flow.first.identities(self._trace, self._undo))
            identity = Identity(self._trace, self._undo, origins, repeats=self._are_aliased).listed()
            length = self._length(entry, iteration.index)
            if values is None or flow.initial is None:
                assert length is not None
                flow.splice = Splice(self._trace, Restart(lists=self, is_read=True), None, identity, size(0), length)
            else:
                flow.now = flow.initial.with_stacks(replace(x, value=next(values)) for x in flow.initial.stacks())
                flow.splice = read_only(flow.now, self._undo, identity)
                flow.splice.length = flow.now.count if length is None else length
            flow.splice.plain = _plain(entry)
            entry.enter(flow.splice, iteration)

    def _length(self, entry: CarriedList, iterations: Size) -> Size | None:
        step = size(1) if isinstance(entry, Swept) else entry.step
        return None if step is None else self._flows[entry].first.count + iterations * step

    def restart(self, signal: Restart) -> None:
        if signal.is_read and self._is_read:
            raise Irregular
        self._is_read |= signal.is_read

    def learn(self, items: Any, before: list[Any]) -> bool:
        """For a list or deque that an iteration has changed. False if it keeps its length, and is carried by item.

        A list that a variable is rebound from needs no carrying: from the next trace on, a copy is changed instead.
        """
        rebound = (entry.first[0] for entry in self._lists.values() if isinstance(entry, Rebound))
        if id(items) in self._lists or any(first is items for first in rebound):
            return True
        if len(items) == len(before) and not splice_in(items) and not splice_in(before):
            return False
        self._lists[id(items)] = (Appended if type(items) is list else Rewritten)(self._ops, items, before)
        return True

    def is_rebound(self, container: Any, key: Any) -> bool:
        return (id(container), key) in self._lists

    def rebind(self, container: Any, key: Any, first: Any, since: int) -> bool:
        """Whether a variable that an iteration has given a new list, tuple or dict can be carried."""
        after = contents(container).get(key)

        def is_new(value: Any) -> bool:
            if type(value) is Either:
                return is_new(value.then) and is_new(value.otherwise)
            return isinstance(value, tuple) or value is first or self._trace.journal.created_at(value) > since

        if not isinstance(first, list | tuple | dict) or not is_new(after):
            return False
        try:
            with self._trace.b.region():
                if has_choice(common_form(block.form for block in store(self._ops, [first, after]).blocks)):
                    return False
        except Irregular:
            return False
        self._lists[id(container), key] = Rebound(self._ops, container, [first], key)
        return True

    def end_iteration(self, iteration: Iteration) -> bool:
        """Looks at what an iteration has left. Returns whether that changes what the loop must carry."""
        is_news = False
        for key, entry in self._lists.items():
            if (items := entry.left()) is None:
                self._lists[key] = Rewritten(self._ops, entry.container, entry.first)
                self._lists[key].form, is_news = entry.form, True
                continue
            is_news |= entry not in self._flows
            flow = self._flows.setdefault(entry, _Flow(Stored([])))
            flow.left = store(self._ops, items)
            before = size(0) if entry.only_grows else flow.splice.length if flow.splice else length_of_list(entry.first)
            step = self._trace.b.facts.simplify(flow.left.count - before)
            is_even = not step.symbols & self._inner() and (self._count is not None or step == 0)
            known = entry.form, entry.step
            entry.steps.add(step if is_even else None)
            if forms := [*([entry.form] if entry.form else []), *flow.left.forms(self._inner())]:
                entry.form = common_form(forms)
            is_news |= known != (entry.form, entry.step)
            if flow.splice is not None:
                self._note_objects(entry, flow, iteration)
        changeable = [flow for entry, flow in self._flows.items() if not entry.only_grows]
        if changeable and not self._are_aliased:
            firsts = [x for flow in self._flows.values() for x in flow.first.identities(self._trace, self._undo)]
            lefts = [flow.identities for flow in self._flows.values()]
            self._are_aliased = any(flow.repeats for flow in changeable) or may_repeat(firsts) or may_repeat(lefts)
            is_news |= self._are_aliased
        return is_news

    def _note_objects(self, entry: CarriedList, flow: _Flow, iteration: Iteration) -> None:
        trace, undo = self._trace, self._undo
        flow.identities = set().union(*flow.left.identities(trace, undo))
        own = relatives([flow.splice.identity]) if flow.splice and not entry.only_grows else frozenset()
        found = relatives(flow.identities) - own
        recurs = iteration.may_recur(found) or (flow.splice is not None and flow.splice.identity in found)
        flow.repeats = recurs or flow.left.repeats(trace, undo) or flow.first.repeats(trace, undo)

    def next_values(
        self, iteration: Iteration, carried: set[Storage], *, is_counted: bool, is_changed: bool
    ) -> list[Value]:
        """`carried` is the memory of all that the loop carries, as the iteration found it."""
        snapshots = {x for entry in self._flows if isinstance(entry, Swept) for x in entry.snapshots}
        values = []
        for entry, flow in self._flows.items():
            if entry.form is None or flow.initial is None:
                raise Irregular
            flow.left.freeze(self._trace, self._undo)
            left = flow.left.columns(entry.form) if flow.left.blocks else Columns.empty(self._trace, entry.form)
            kept = relatives([*flow.identities, *(x for stack in left.stacks() for x in memories(stack))])
            if is_changed and kept & snapshots:  # an item that is kept before its own iteration changes it
                raise Irregular
            self._note_memory(entry, flow, left, iteration, carried)
            if entry.only_grows and not is_counted:
                assert flow.now is not None
                left = flow.now.extended([left])
            elif entry.step is not None and (is_counted or entry.step == 0):
                left = left.with_count(entry.step if is_counted else flow.initial.count)
            values += [stack.value for stack in left.stacks()]
        return values

    @staticmethod
    def _note_memory(
        entry: CarriedList, flow: _Flow, left: Columns, iteration: Iteration, carried: set[Storage]
    ) -> None:
        assert flow.initial is not None
        flow.after = []
        for place, (stack, first) in enumerate(zip(left.stacks(), flow.initial.stacks(), strict=True)):
            repeats = not entry.only_grows or stack_repeats(stack) or iteration.may_recur(memories(stack))
            flow.after.append(replace(stack, origins=stack.origins + first.origins, repeats=repeats))
            if relatives(memories(stack)) & carried:
                flow.mixed.add(place)

    def before_leaving(self) -> None:
        """Reads what the loop leaves of a swept list, before its writes have made that stale."""
        for entry in self._lists.values():
            if isinstance(entry, Swept):
                entry.prepare(self._undo)

    def leave(self, values: Iterator[Value], origins: list[Traced], *, is_steady: bool, is_changed: bool) -> None:
        """`origins` are all the tensors that the loop has carried."""
        for entry, flow in self._flows.items():
            assert flow.initial is not None
            stacks = [
                replace(stack, value=next(values), origins=tuple(origins) if place in flow.mixed else stack.origins)
                for place, stack in enumerate(flow.after)
            ]
            columns = flow.initial.with_stacks(iter(stacks))
            iterations = size(0) if entry.step == 0 else self._count if is_steady else None
            if iterations is not None and (length := self._length(entry, iterations)) is not None:
                columns = columns.with_count(length)
            firsts = set().union(*flow.first.identities(self._trace, self._undo))
            repeats = flow.repeats or (self._are_aliased and not entry.only_grows)
            identity = Identity(self._trace, self._undo, flow.identities | firsts, repeats=repeats).listed()
            splice = Splice.of(columns, self._undo, joining(self._trace, self._undo), identity)
            splice.plain = _plain(entry)
            entry.leave(splice, is_changed=is_changed)


def _plain(entry: CarriedList) -> type:
    splice = None if isinstance(entry, Rebound) else splice_in(entry.first)
    return list if splice is None else splice.plain
