"""Compiles the iterations of a Python loop as one region.

One iteration is traced, and whatever it changed becomes a loop-carried value. That is repeated to a fixpoint, where an
iteration changes nothing else. An iteration that cannot be expressed so raises `give_up`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.appending import (
    Irregular,
    Stacker,
    common_type,
    item_leaves,
    item_type_of,
    tensors_in,
)
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Mark
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Poison, Variables
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, Contents, contents, is_same_item
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Int, is_number, type_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import Splice, freeze
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Cell, Storage, Traced, carried, joined
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Either, form_of, leaves_of, mapped, value_of
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_cond, as_size
from anyshape._compiler.ir.graph import DType, Value, ops
from anyshape._compiler.ir.sizes import TRUE, Cond, Size, eq, size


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


@dataclass
class _Appended(Stacker):
    container: list[Any]


class RolledLoop:
    """Builds a `For` if the count is known, no shape changes and lists grow by one item each time. Else a `While`."""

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
        self._appended: dict[int, _Appended] = {}
        # Whether it runs `count` times, and adds one item to each list each time.
        self._is_steady = count is not None and self._b.known(going | eq(count, 0)) is True
        self._is_counted = self._is_steady and (site, Splice) not in ops.trace.lessons
        self._origins: list[Traced] = []
        self._repeats = False
        self._older_symbols = len(self._b.made)

    def compile(self) -> None:
        trace, key = self._trace, ("loop", self._site)
        # A replay needs to know again what the loop changes, but has its nodes already.
        with self._b.region() if trace.is_next(key) else nullcontext():
            while True:
                try:
                    built = self._build()
                    break
                except _Again:
                    pass
                except Irregular:
                    raise trace.send(self._give_up) from None
        results = iter(trace.once(key, lambda: built))
        self._install(results, lambda value, *firsts: joined(trace, value, [*firsts, *self._origins], self._give_up))
        for appended in self._appended.values() if self._is_steady and not self._is_counted else ():
            splice = appended.container[-1]
            splice.assume(splice.count == wrap(trace, self._count))

    def _build(self) -> list[Value]:
        """The last carried values, and then the tensors of each list."""
        b, count = self._b, self._count
        for entry in self._carried.values():
            if isinstance(entry.first, Storage):
                entry.first = entry.first.read()
        with self._trace.unlogged():
            first = [value_of(self._ops, leaf) for entry in self._live() for leaf in leaves_of(entry.first)]
        if self._is_counted and count is not None:
            return list(b.for_loop(count, first, lambda index, now: self._trace_iteration(index, now)[1]))

        def body(now: Sequence[Value]) -> list[Value]:
            symbol = b.fresh(limit=None if count is None else count - 1)
            index = size(b.place(ops.Item(symbol), now[0]).op.binds[0])
            going, after = self._trace_iteration(index, now[1:])
            going &= TRUE if count is None else index + 1 < count
            return [b.scalar(going, DType.bool), b.scalar(index + 1, DType.i64), *after]

        first += [value for entry in self._appended.values() for value in entry.empty()]
        return list(b.while_loop(b.scalar(self._going, DType.bool), [b.constant(0, DType.i64), *first], body))[1:]

    def _live(self) -> list[_Carried]:
        return [entry for entry in self._carried.values() if not entry.scratch]

    def _install(self, values: Iterator[Value], make: Callable[..., Traced]) -> dict[int, list[Value]]:
        """Puts the values in the places that the loop changes, and gives back those of each list."""
        trace = self._trace

        def leaf(first: Any) -> Any:
            value = next(values)
            if is_number(first):
                return wrap(trace, self._b.item(value), type_of(first))
            if isinstance(first, TorchValue):
                return first.like(value)
            return make(TorchValue(self._b, value, self._ops.lift(first).view_of.first.dtype), self._ops.lift(first))

        for entry in self._carried.values():
            held = Poison(self._give_up) if entry.scratch else mapped(entry.first, leaf)
            held = trace.journal.created(held) if type(held) is list else held
            trace.journal.replace(entry.container, contents(entry.container) | {entry.key: held})
        lists = {key: list(islice(values, x.width)) for key, x in self._appended.items()}
        for key, appended in self._appended.items():
            trace.journal.touch(appended.container)
            splice = appended.splice(self._site, lists[key], make) if lists[key] else Splice(trace, self._site)
            for stack in splice.stacks:
                stack.view_of.storage.repeats = self._repeats
            appended.container.append(splice)
        return lists

    def _trace_iteration(self, index: Size, now: Sequence[Value]) -> tuple[Cond, list[Value]]:
        """Whether the loop goes on, and the next carried values followed by those of the lists."""
        trace, journal, start = self._trace, self._trace.journal, self._trace.position()
        with trace.unlogged():
            lists = self._install(iter(now), lambda value, *firsts: carried(trace, value, firsts, self._give_up))
            mark = journal.mark()
            outer, trace.loop, trace.loop_start = (trace.loop, trace.loop_start), self._site, mark.time
            try:
                going = as_cond(unwrap(self._iteration(wrap(trace, index))))
            finally:
                trace.loop, trace.loop_start = outer
            self._settle(mark)
            earlier, changes = journal.earlier(mark), journal.changes(mark)
            changes.pop(id(trace.maybe_shared), None)
            if not journal.can_undo(mark) or any(journal.created_at(x) > start.mark.time for x, _ in changes.values()):
                raise Irregular
            learned = [self._learn(container, earlier[key][1], held) for key, (container, held) in changes.items()]
            tails = {
                key: x.container[len(earlier[key][1]) :] if key in earlier else [] for key, x in self._appended.items()
            }
            is_regular = all(len(tail) == 1 and not isinstance(tail[0], Splice) for tail in tails.values())
            self._is_steady &= is_regular and going.proved
            is_regular = self._is_steady and not any(x.ragged for x in self._appended.values())
            is_settled = not any(learned) and (is_regular or not self._is_counted)
            after = self._next_values(changes, lists, tails) if is_settled else []
            self._repeats = self._may_repeat([item for tail in tails.values() for item in tail], mark.time)
        trace.go_back(start, trace.log)
        dims = (pair for old, new in zip(now, after) for pair in zip(old.shape, new.shape))
        if self._is_counted and not (is_regular and all(self._b.known(eq(*pair)) for pair in dims)):
            self._is_counted = is_settled = False
        if not is_settled:
            raise _Again
        return going, after

    def _settle(self, mark: Mark) -> None:
        """Rids variables of the choices that a later check has decided, so that the loop need not carry them."""

        def settled(value: Any) -> Any:
            if type(value) is Either and not value.is_number:
                known = self._b.known(as_cond(unwrap(value.flag)))
                return value if known is None else settled(value.then if known else value.otherwise)
            is_int = type(value) is Int and type_of(value) is int
            constant = self._b.facts.simplify(as_size(value.expr)).constant if is_int else None
            return value if constant is None else constant

        for container, held in self._trace.journal.changes(mark).values():
            if isinstance(container, Variables):
                self._trace.journal.replace(container, {name: settled(value) for name, value in held.items()})

    def _may_repeat(self, items: list[Any], since: int) -> bool:
        """Whether the items of an iteration may share memory with each other, or with those of another iteration."""
        own = [self._ops.lift(x).view_of.storage for item in items for x in tensors_in(item)]
        storages = [other for storage in own for other in (storage, *storage.sources)]
        return len(set(storages)) < len(storages) or any(
            self._trace.journal.created_at(x.cell) <= since for x in storages
        )

    def _learn(self, container: Any, before: Contents, after: Contents) -> bool:
        """Records what an iteration did to one container. Returns whether that changes what the loop must carry."""
        changed = [key for key in before | after if not is_same_item(before.get(key, ABSENT), after.get(key, ABSENT))]
        if not changed:  # only the order of the keys differs
            raise Irregular
        if type(container) is list and len(after) != len(before):
            if changed[0] != len(before):
                raise Irregular
            items, inner = container[len(before) :], set(self._b.made[self._older_symbols :])
            item_type = common_type([item_type_of(self._ops, item, inner) for item in items])
            freeze(self._trace, tuple(items), lambda: self._trace.send(self._give_up))
            known = self._appended.get(id(container))
            self._appended[id(container)] = _Appended(self._ops, item_type, container)
            return known is None or known.item_type != item_type
        return any([self._learn_entry(container, key, before.get(key, ABSENT), after) for key in changed])  # noqa: C419

    def _learn_entry(self, container: Any, key: Any, before: Any, after: Contents) -> bool:
        known = self._carried.get((id(container), key))
        if isinstance(container, Cell) and key == "value" and before is None:
            before = container["owner"]  # a real tensor's, to be read where the loop begins
        entry = self._carried[id(container), key] = known or _Carried(container, key, before)
        form = form_of(self._ops, after.get(key, ABSENT))
        if isinstance(form, Either) and is_number(entry.first) and (first := _widened(entry.first, form)):
            entry.first, known = first, None
        is_cell = isinstance(container, Cell)
        fits = key == "value" if is_cell else form is not None and form == form_of(self._ops, entry.first)
        if not fits and not isinstance(container, Variables):
            raise Irregular
        is_news = known is None or not (fits or entry.scratch)
        entry.scratch |= not fits
        return is_news

    def _next_values(
        self, changes: dict[int, Any], lists: dict[int, list[Value]], tails: dict[int, Any]
    ) -> list[Value]:
        live = self._live()
        leaves = leaves_of([contents(entry.container)[entry.key] for entry in live])
        kept = [*leaves, *(x for tail in tails.values() for item in tail for x in tensors_in(item))]
        self._origins = [self._ops.lift(x) for x in kept if isinstance(x, torch.Tensor)]
        # A tensor that is kept while its memory is written to would have to change with it.
        for tensor in [*self._origins, *map(self._ops.lift, tensors_in([entry.first for entry in live]))]:
            storage = tensor.view_of.storage
            if any(id(other.cell) in changes for other in (storage, *storage.sources)):
                raise Irregular
        if self._is_counted:
            return [value_of(self._ops, leaf) for leaf in [*leaves, *item_leaves(list(tails.values()))]]
        grown = (entry.extended(lists[key], tails[key]) for key, entry in self._appended.items())
        return [*(value_of(self._ops, leaf) for leaf in leaves), *(value for held in grown for value in held)]


def _widened(number: Any, form: Either) -> Either | None:
    """A number as the start of a variable that has either of two types."""
    one, other = form.then.plain, form.otherwise.plain
    if type_of(number) is one:
        return Either(True, number, other())
    return Either(False, one(), number) if type_of(number) is other else None
