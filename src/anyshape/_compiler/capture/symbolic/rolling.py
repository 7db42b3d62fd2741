"""Compiles the turns of a Python loop as one region.

A turn is traced, and whatever it changed is carried round the loop from then on. That is repeated until a turn changes
nothing else. A turn that cannot be expressed so raises `give_up`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from anyshape._compiler.capture.symbolic.journal import contents
from anyshape._compiler.capture.symbolic.merging import ABSENT, NUMBER_TYPES, Lost, Variables, rebuilt
from anyshape._compiler.capture.symbolic.numbers import is_number, kind_of, unwrap, wrap
from anyshape._compiler.capture.symbolic.operators import Operators
from anyshape._compiler.capture.symbolic.sequences import Run, Splice
from anyshape._compiler.capture.symbolic.tensors import Cell, Traced, fresh, joined
from anyshape._compiler.capture.symbolic.trace import Retrace
from anyshape._compiler.graph import DType, TensorType, Value, ops
from anyshape._compiler.lowering import Tensor, as_cond
from anyshape._compiler.sizes import TRUE, Cond, Size, eq, size


class _Again(Exception):
    pass


@dataclass
class _Carried:
    """An entry of a container, and what it holds before the loop. A `scratch` one is set by a turn before any use."""

    container: Any
    key: Any
    first: Any
    scratch: bool = False


@dataclass
class _Appended:
    """A list that each turn adds one item to. `items` describes its leaves, each with the axis that varies, if any."""

    container: list[Any]
    like: Any
    items: list[tuple[TensorType, int | None]]


class RolledLoop:
    def __init__(
        self,
        ops: Operators,
        site: Hashable,
        give_up: Retrace,
        count: Size | None,
        going: Cond,
        turn: Callable[..., Any],
    ) -> None:
        self._ops, self._trace, self._b = ops, ops.trace, ops.trace.b
        self._site, self._give_up, self._count, self._going, self._turn = site, give_up, count, going, turn
        self._carried: dict[tuple[int, Any], _Carried] = {}
        self._appended: dict[int, _Appended] = {}
        self._is_counted = count is not None and self._b.known(going | eq(count, 0)) is True
        self._origins: list[Traced] = []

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
        turns, *results = trace.once(key, lambda: built)
        values = iter(results)
        self._install(values, lambda value, first: joined(trace, value, [first, *self._origins], self._give_up))
        count = self._count if self._is_counted and self._count is not None else self._counter(turns, None)
        for entry in self._appended.values():
            trace.journal.touch(entry.container)
            entry.container.append(self._splice(entry, [next(values) for _ in entry.items], count))

    def _build(self) -> list[Any]:
        b = self._b
        with self._trace.aside():
            first = [self._value(leaf) for entry in self._live() for leaf in _leaves(entry.first)]
        if self._is_counted and self._count is not None:
            return [None, *b.for_loop(self._count, first, lambda index, now: self._trace_turn(index, now)[1])]
        grown = [
            b.full((0, *type.shape) if axis is None else ops.with_dim(type.shape, axis, size(0)), 0, type.dtype)
            for entry in self._appended.values()
            for type, axis in entry.items
        ]

        def body(now: Sequence[Value]) -> list[Value]:
            index = self._counter(now[0], self._count)
            going, after = self._trace_turn(index, now[1 : 1 + len(first)])
            axes = [axis for entry in self._appended.values() for _, axis in entry.items]
            for place, axis in enumerate(axes, len(first)):
                item = b.unsqueeze(after[place], 0) if axis is None else after[place]
                after[place] = b.concat([now[1 + place], item], axis or 0)
            going &= TRUE if self._count is None else index + 1 < self._count
            return [b.scalar(going, DType.bool), b.scalar(index + 1, DType.i64), *after]

        return list(b.while_loop(b.scalar(self._going, DType.bool), [b.constant(0, DType.i64), *first, *grown], body))

    def _counter(self, value: Value, count: Size | None) -> Size:
        symbol = self._b.fresh(limit=None if count is None else count - 1)
        return size(self._b.place(ops.Item(symbol), value).op.binds[0])

    def _live(self) -> list[_Carried]:
        return [entry for entry in self._carried.values() if not entry.scratch]

    def _install(self, values: Iterator[Value], make: Callable[[Tensor, Traced], Traced]) -> None:
        """Puts the values in the places that the loop changes."""

        def leaf(first: Any) -> Any:
            value = next(values)
            if is_number(first):
                return wrap(self._trace, self._b.item(value))
            if isinstance(first, Tensor):
                return first.like(value)
            return make(Tensor(self._b, value, self._ops.lift(first).view_of.first.dtype), self._ops.lift(first))

        for entry in self._carried.values():
            held = Lost(self._give_up) if entry.scratch else self._mapped(entry.first, leaf)
            self._trace.journal.replace(entry.container, contents(entry.container) | {entry.key: held})

    def _mapped(self, tree: Any, function: Callable[[Any], Any]) -> Any:
        if type(tree) is list:
            return self._trace.journal.born([self._mapped(item, function) for item in tree])
        if isinstance(tree, tuple):
            return rebuilt(tree, [self._mapped(item, function) for item in tree])
        return function(tree) if _is_leaf(tree) else tree

    def _trace_turn(self, index: Size, now: Sequence[Value]) -> tuple[Cond, list[Value]]:
        """Whether the loop goes on, and the next carried values followed by the appended ones."""
        trace, start = self._trace, self._trace.position()
        entering: list[Traced] = []

        def enter(value: Tensor, first: Traced) -> Traced:
            entering.append(fresh(trace, value))
            return entering[-1]

        with trace.aside():
            self._install(iter(now), enter)
            for entry in self._appended.values():
                trace.journal.touch(entry.container)
                entry.container.append(Splice(trace, self._site))
            mark = trace.journal.mark()
            going = as_cond(unwrap(self._turn(wrap(trace, index))))
            earlier, changes = trace.journal.earlier(mark), trace.journal.changes(mark)
            changes.pop(id(trace.maybe_shared), None)
            if not trace.journal.can_undo(mark) or any(
                trace.journal.birth(c) > start.mark.time for c, _ in changes.values()
            ):
                raise trace.send(self._give_up)
            learned = [
                self._learn(container, earlier[key][1], held, index) for key, (container, held) in changes.items()
            ]
            after = [] if any(learned) else self._next_values(changes)
        trace.go_back(start, trace.log)
        varies = any(self._b.known(eq(x, y)) is not True for a, b in zip(now, after) for x, y in zip(a.shape, b.shape))
        is_ragged = any(axis is not None for entry in self._appended.values() for _, axis in entry.items)
        if self._is_counted and (varies or is_ragged or not going.proved):
            self._is_counted = False
            raise _Again
        if any(learned):
            for entry in self._carried.values():
                if isinstance(entry.container, Cell):
                    entry.first = entry.container["owner"].read()
            raise _Again
        return going, after

    def _learn(self, container: Any, before: dict[Any, Any], after: dict[Any, Any], index: Size) -> bool:
        """Notes what a turn did to one container. True if that is news."""
        changed = [key for key in before | after if before.get(key, ABSENT) is not after.get(key, ABSENT)]
        if type(container) is list and len(after) != len(before):
            if changed != [len(before)] or self._form(after[len(before)]) is None:
                raise self._trace.send(self._give_up)
            return self._learn_appended(container, after[len(before)], index)
        news = False
        for key in changed:
            known = self._carried.get((id(container), key))
            entry = known or _Carried(container, key, before.get(key, ABSENT))
            form = self._form(after.get(key, ABSENT))
            fits = (
                key == "value" if isinstance(container, Cell) else form is not None and form == self._form(entry.first)
            )
            if not fits and not isinstance(container, Variables):
                raise self._trace.send(self._give_up)
            news |= known is None or not (fits or entry.scratch)
            entry.scratch |= not fits
            self._carried[id(container), key] = entry
        return news

    def _learn_appended(self, container: list[Any], item: Any, index: Size) -> bool:
        inner = self._b.finish([]).bound_symbols | index.symbols
        inner = inner.union(*(value.type.symbols for value in self._b.finish([]).parameters)) - self._outer_symbols()
        items: list[tuple[TensorType, int | None]] = []
        for value in map(self._value, _leaves(item)):
            varying = [axis for axis, dim in enumerate(value.shape) if dim.symbols & inner]
            if len(varying) > isinstance(item, torch.Tensor):
                raise self._trace.send(self._give_up)
            shape = tuple(size(0) if axis in varying else dim for axis, dim in enumerate(value.shape))
            items.append((TensorType(value.dtype, shape), varying[0] if varying else None))
        known = self._appended.get(id(container))
        self._appended[id(container)] = _Appended(container, item, items)
        return known is None or known.items != items

    def _outer_symbols(self) -> frozenset[Any]:
        with self._trace.aside():
            leaves = [
                leaf for entry in self._live() for leaf in _leaves(entry.first) if isinstance(leaf, Traced | Tensor)
            ]
        return frozenset().union(
            *((x.view_of.first if isinstance(x, Traced) else x).value.type.symbols for x in leaves)
        )

    def _next_values(self, changes: dict[int, Any]) -> list[Value]:
        held = [contents(entry.container)[entry.key] for entry in self._live()]
        if any(id(entry.container) not in changes for entry in self._appended.values()) or any(
            self._form(now) != self._form(entry.first)
            for now, entry in zip(held, self._live())
            if type(now) is not Tensor
        ):
            raise self._trace.send(self._give_up)
        leaves = _leaves([*held, *(entry.container[-1] for entry in self._appended.values())])
        firsts = _leaves([entry.first for entry in self._live()])
        self._origins = [self._ops.lift(x) for x in leaves if isinstance(x, torch.Tensor)]
        # A tensor that is kept while its memory is written to would have to change with it.
        for tensor in (self._ops.lift(x) for x in [*leaves, *firsts] if isinstance(x, torch.Tensor)):
            storage = tensor.view_of.storage
            if any(id(other.cell) in changes for other in (storage, *storage.sources)):
                raise self._trace.send(self._give_up)
        return list(map(self._value, leaves))

    def _form(self, tree: Any) -> Any:
        """What must stay the same from turn to turn, or None if `tree` cannot be carried."""
        if isinstance(tree, tuple) or type(tree) is list:
            forms = list(map(self._form, tree))
            return None if None in forms else (type(tree), *forms)
        if isinstance(tree, torch.Tensor):
            like = self._ops.lift(tree).view_of.first
            return like.dtype, like.rank
        return kind_of(tree) if is_number(tree) else (tree,) if tree is None or isinstance(tree, str) else None

    def _value(self, leaf: Any) -> Value:
        if is_number(leaf):
            return self._b.scalar(unwrap(leaf), NUMBER_TYPES[kind_of(leaf)])
        return (leaf if isinstance(leaf, Tensor) else self._ops.read(leaf)).value

    def _splice(self, entry: _Appended, values: list[Value], count: Size) -> Splice:
        trace, b, leaves = self._trace, self._b, _leaves(entry.like)
        dtypes = [None if is_number(leaf) else self._ops.lift(leaf).view_of.first.dtype for leaf in leaves]
        is_ragged = any(axis is not None for _, axis in entry.items)
        values = values if is_ragged else [b.emit(ops.Reshape((count, *x.shape[1:])), x) for x in values]
        stacks = [joined(trace, Tensor(b, x, dtype), self._origins, self._give_up) for x, dtype in zip(values, dtypes)]

        def item(index: Any) -> Any:
            if is_ragged:
                raise splice.unroll()
            place = itertools.count()
            return self._mapped(entry.like, lambda leaf: _row(stacks[next(place)], index, leaf))

        splice = Splice(trace, self._site, Run(trace, count, item, list))
        if isinstance(entry.like, torch.Tensor):
            axis = entry.items[0][1]
            splice.stacked, splice.joined = (stacks[0], None) if axis is None else (None, (axis, stacks[0]))
        return splice


def _row(stack: Traced, index: Any, like: Any) -> Any:
    return stack[index].item() if is_number(like) else stack[index]


def _is_leaf(item: Any) -> bool:
    return isinstance(item, torch.Tensor | Tensor) or is_number(item)


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple) or type(tree) is list:
        return [leaf for item in tree for leaf in _leaves(item)]
    return [tree] if _is_leaf(tree) else []
