"""Compiles the iterations of a Python loop as one region.

One iteration is traced, and whatever it changed becomes a loop-carried value. That is repeated to a fixpoint, where an
iteration changes nothing else. An iteration that cannot be expressed so raises `give_up`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity, Iteration, freeze, relatives
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Irregular
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Mark
from anyshape._compiler.frontends.torch.capture.symbolic.loop_lists import LoopLists, Restart
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Poison, Variables
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, Contents, contents, is_same_item
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Int, is_number, type_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Cell, Storage, Traced, carried, joined
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import (
    Either,
    Kind,
    form_of,
    leaves_of,
    lists_in,
    mapped,
    scalar_type,
    value_of,
)
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond, as_size
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.sizes import TRUE, Cond, Size, eq, size

_MOST_TRACES = 32


class _Again(Exception):
    pass


@dataclass
class _Carried:
    """A loop-carried entry of a container, and its value before the loop.

    One whose type changes is `scratch`: it is not carried, and reading it before it is set gives up the loop.
    """

    container: Any
    key: Any
    first: Any
    scratch: bool = False
    copies: frozenset[Storage] = frozenset()  # the identities of the lists in it that a carried list has as items too


class RolledLoop:
    """Builds a `For` if the count is known, no shape changes and lists only grow, evenly. Else a `While`."""

    def __init__(
        self,
        ops: Operators,
        site: Hashable,
        give_up: Retrace,
        count: Size | None,
        going: Cond,
        iteration: Callable[..., Any],
    ) -> None:
        self._ops, self._trace, self._b = ops, ops.trace, ops.trace.b
        self._site, self._give_up, self._count, self._going, self._iteration = site, give_up, count, going, iteration
        self._carried: dict[tuple[int, Any], _Carried] = {}
        self._stale: dict[int, tuple[Cell, BaseException]] = {}  # what its writes make stale
        self._began, older = ops.trace.journal.mark().time, len(self._b.made)
        self._inner = lambda: set(self._b.made[older:])
        self._lists = LoopLists(ops, Retrace({site: UNROLLED}), self._inner, count)
        # Whether it runs `count` times.
        self._is_steady = self._is_counted = count is not None and self._b.known(going | eq(count, 0)) is True
        self._origins: list[Traced] = []
        self._variable_origins: list[list[Traced]] = []  # for each carried tensor, those whose memory it may end as

    def compile(self) -> None:
        trace, key = self._trace, ("loop", self._site)
        try:
            # A replay needs to know again what the loop changes, but has its nodes already.
            with self._b.region() if trace.is_next(key) else nullcontext():
                built = self._settled()
            results = iter(trace.once(key, lambda: built))
            self._lists.before_leaving()
            origins = iter(self._variable_origins)
            self._install(results, lambda x, *firsts: joined(trace, x, [*firsts, *next(origins)], self._give_up))
            self._lists.leave(results, self._all_origins(), is_steady=self._is_steady, is_changed=bool(self._stale))
        except Irregular:
            raise trace.send(self._give_up) from None

    def _settled(self) -> list[Value]:
        trace = self._trace
        for _ in range(_MOST_TRACES):
            start, log = trace.position(), trace.log
            try:
                return self._build()
            except _Again:
                pass
            except Restart as restart:
                if restart.lists is not self._lists:
                    raise
                if not trace.journal.can_undo(start.mark):
                    raise Irregular from None
                self._lists.restart(restart)
            trace.go_back(start, log)
        raise Irregular

    def _build(self) -> list[Value]:
        """The last carried values, and then the tensors of each list."""
        b, count = self._b, self._count
        for entry in self._carried.values():
            if isinstance(entry.first, Storage):
                entry.first = entry.first.read()
        with self._trace.unlogged():
            first = [value_of(self._ops, leaf) for entry in self._live() for leaf in leaves_of(entry.first)]
            lists, growing = self._lists.prepare()
        self._is_counted &= self._lists.can_be_stacked
        if self._is_counted and count is not None:
            results = b.for_loop(count, first, lambda index, now: self._trace_iteration(index, now)[1])
            stacks = (b.reshape(x, [x.shape[0] * x.shape[1], *x.shape[2:]]) for x in results[len(first) :])
            return [*results[: len(first)], *stacks]

        def body(now: Sequence[Value]) -> list[Value]:
            symbol = b.fresh(limit=None if count is None else count - 1)
            index = size(b.place(ops.Item(symbol), now[0]).op.binds[0])
            going, after = self._trace_iteration(index, now[1:])
            going &= TRUE if count is None else index + 1 < count
            return [b.scalar(going, DType.bool), b.scalar(index + 1, DType.i64), *after]

        values = [b.constant(0, DType.i64), *first, *lists]
        varying = [(1 + len(first) + place, axis) for place, axis in growing]
        return list(b.while_loop(b.scalar(self._going, DType.bool), values, body, varying))[1:]

    def _tensors(self, leaves: list[Any]) -> list[Traced]:
        return [self._ops.lift(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def _all_origins(self) -> list[Traced]:
        return [*self._origins, *self._tensors(leaves_of([entry.first for entry in self._live()]))]

    def _live(self) -> list[_Carried]:
        return [entry for entry in self._carried.values() if not entry.scratch]

    def _install(self, values: Iterator[Value], make: Callable[..., Traced]) -> None:
        """Puts the values in the places that the loop changes."""
        trace = self._trace

        def leaf(first: Any) -> Any:
            value = next(values)
            if is_number(first):
                return wrap(trace, self._b.item(value), type_of(first))
            if isinstance(first, TorchValue):
                return first.like(value)
            if isinstance(first, Kind):
                return make(TorchValue(self._b, value, first.dtype))
            return make(TorchValue(self._b, value, self._ops.lift(first).view_of.first.dtype), self._ops.lift(first))

        for entry in self._carried.values():
            held = Poison(self._give_up) if entry.scratch else mapped(entry.first, leaf)
            for made in lists_in(held):
                trace.journal.created(made)
                if entry.copies:
                    trace.copies[id(made)] = made, Identity(trace, self._give_up, entry.copies).listed()
                    freeze(trace, made, self._give_up)
            trace.journal.replace(entry.container, contents(entry.container) | {entry.key: held})
        for cell, signal in self._stale.values():
            trace.journal.replace(cell, cell | {"stale": signal})

    def _trace_iteration(self, index: Size, now: Sequence[Value]) -> tuple[Cond, list[Value]]:
        """Whether the loop goes on, and the next carried values followed by those of the lists."""
        trace, journal, start = self._trace, self._trace.journal, self._trace.position()
        values, variables = iter(now), []
        made_here: dict[int, Storage] = {}  # by their places, the variables that were no tensors before the loop

        def make(value: TorchValue, *firsts: Traced) -> Traced:
            variables.append(carried(trace, value, firsts, self._give_up))
            if not firsts:
                made_here[len(variables) - 1] = variables[-1].view_of.storage
            return variables[-1]

        with trace.unlogged():
            self._install(values, make)
            mark = journal.mark()
            iteration = Iteration(self._site, index, mark.time, self._inner, self._lists.sweeper(index, mark.time))
            with trace.iterating(iteration):
                self._lists.enter(None if self._is_counted else values, iteration)
                going = as_cond(unwrap(self._iteration(wrap(trace, index))))
            self._settle(mark)
            earlier, changes = journal.earlier(mark), journal.changes(mark)
            changes.pop(id(trace.maybe_shared), None)
            written = {place: x for place, x in made_here.items() if changes.pop(id(x.cell), None)}
            if not journal.can_undo(mark) or any(journal.created_at(x) > start.mark.time for x, _ in changes.values()):
                raise Irregular
            in_order = sorted(changes.items(), key=lambda change: type(change[1][0]) is list)  # see `LoopLists.learn`
            learned = [self._learn(container, earlier[key][1], held, mark) for key, (container, held) in in_order]
            learned.append(self._lists.end_iteration(iteration))
            self._is_steady &= going.proved
            is_settled = not any(learned) and (not self._is_counted or (going.proved and self._lists.can_be_stacked))
            after = self._next_values(iteration, variables) if is_settled else []
            if is_settled and not all(self._is_unshared(place, x, mark) for place, x in written.items()):
                raise Irregular
        trace.go_back(start, trace.log)
        dims = (pair for old, new in zip(now, after) for pair in zip(old.shape, new.shape))
        if self._is_counted and not (self._is_steady and all(self._b.known(eq(*pair)) for pair in dims)):
            self._is_counted = is_settled = False
        if not is_settled:
            raise _Again
        return going, after

    def _is_unshared(self, place: int, own: Storage, mark: Mark) -> bool:
        """Whether nothing else holds a variable's next tensor, so that the next iteration may write to it."""
        storages = [x.view_of.storage for x in self._origins]
        memory = relatives([storages.pop(place)])
        is_new = all(x is own or self._trace.journal.created_at(x.cell) > mark.time for x in memory)
        return is_new and memory.isdisjoint(relatives(storages))

    def _settle(self, mark: Mark) -> None:
        """Rids variables of the choices that a later check has decided, so that the loop need not carry them."""

        def settled(value: Any) -> Any:
            if type(value) is Either and not value.can_be_carried:
                known = self._b.known(as_cond(unwrap(value.flag)))
                return value if known is None else settled(value.then if known else value.otherwise)
            is_int = type(value) is Int and type_of(value) is int
            constant = self._b.facts.simplify(as_size(value.expr)).constant if is_int else None
            return value if constant is None else constant

        for container, held in self._trace.journal.changes(mark).values():
            if isinstance(container, Variables):
                self._trace.journal.replace(container, {name: settled(value) for name, value in held.items()})

    def _learn(self, container: Any, before: Contents, after: Contents, mark: Mark) -> bool:
        """Records what an iteration did to one container. Returns whether that changes what the loop must carry."""
        if type(container) in (list, deque):
            by_item = {key: x.first for (owner, key), x in self._carried.items() if owner == id(container)}
            if self._lists.learn(container, list((before | by_item).values())):
                for key in by_item:
                    del self._carried[id(container), key]
                return False
        changed = [key for key in before | after if not is_same_item(before.get(key, ABSENT), after.get(key, ABSENT))]
        if not changed:  # only the order of the keys differs
            raise Irregular
        learned = [self._learn_entry(container, key, before.get(key, ABSENT), after, mark) for key in changed]
        return any(learned)

    def _learn_entry(self, container: Any, key: Any, before: Any, after: Contents, mark: Mark) -> bool:
        if isinstance(container, Cell) and key == "stale":
            if self._trace.journal.created_at(container) > self._began:  # each trace of the loop makes it anew
                return False
            is_news = id(container) not in self._stale
            self._stale.setdefault(id(container), (container, after[key]))
            return is_news
        if self._lists.is_rebound(container, key):
            return False
        known = self._carried.get((id(container), key))
        if isinstance(container, Cell) and key == "value" and before is None:
            before = container["owner"]  # a real tensor's, to be read where the loop begins
        entry = self._carried[id(container), key] = known or _Carried(container, key, before)
        form = form_of(self._ops, after.get(key, ABSENT))
        if isinstance(form, Either) and scalar_type(entry.first) and (first := _widened(entry.first, form)):
            entry.first, known = first, None
        is_cell = isinstance(container, Cell)
        fits = key == "value" if is_cell else form is not None and form == form_of(self._ops, entry.first)
        if type(entry.first) is list and self._trace.journal.is_changed_since(entry.first, mark):
            fits = False  # it is no longer as the loop found it
        if not (fits or is_cell or entry.scratch) and self._lists.rebind(container, key, entry.first, mark.time):
            del self._carried[id(container), key]
            return True
        if not fits and not isinstance(container, Variables):
            raise Irregular
        is_news = known is None or not (fits or entry.scratch)
        entry.scratch |= not fits
        return is_news

    def _next_values(self, iteration: Iteration, variables: list[Traced]) -> list[Value]:
        live = self._live()
        leaves = leaves_of([contents(entry.container)[entry.key] for entry in live])
        values = [value_of(self._ops, leaf) for leaf in leaves]
        memory = {tensor.view_of.storage for tensor in (*variables, *self._lists.held)}
        values += self._lists.next_values(iteration, memory, is_counted=self._is_counted, is_changed=bool(self._stale))
        for entry in live:
            copies = (self._trace.copies.get(id(x)) for x in lists_in(contents(entry.container)[entry.key]))
            entry.copies = frozenset(copy[1] for copy in copies if copy)
        tensors = self._tensors(leaves)
        self._origins = [*tensors, *self._lists.origins]
        # One that takes over another's memory, as in `a, b = b, a`, may end with that of any.
        self._variable_origins = [
            self._all_origins() if relatives([new.view_of.storage]) & (memory - {old.view_of.storage}) else [new]
            for old, new in zip(variables, tensors, strict=True)
        ]
        # A tensor that is kept while its memory is written to would have to change with it.
        written = {entry.container["owner"] for entry in live if isinstance(entry.container, Cell)}
        if relatives(x.view_of.storage for x in self._all_origins()) & (written - set(iteration.visited_once())):
            raise Irregular
        return values


def _widened(number: Any, form: Either) -> Either | None:
    """A number as the start of a variable that has either of two types."""
    one, other = form.then.plain, form.otherwise.plain
    if scalar_type(number) is one:
        return Either(True, number, form.otherwise if other is torch.Tensor else other())
    return Either(False, one(), number) if scalar_type(number) is other else None
