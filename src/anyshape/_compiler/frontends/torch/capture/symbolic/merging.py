"""Makes one Python state out of the two that the arms of a fork leave behind.

Numbers become selections, and tensors become results of one `If`. A merge may prove impossible halfway, so it has two
phases: the first pairs the values up and returns thunks, and the second calls those.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from typing import Any, TypeAlias

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack
from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity, freeze, identity_of
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Irregular, common_form
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    ABSENT,
    Contents,
    containers_of,
    contents,
    is_all_in_sight,
    is_same_item,
    refill,
    traits,
)
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Number,
    is_number,
    kind_of,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import Stored, joining, stack_repeats, store
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Cell, Storage, Traced, can_join, joined
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Position, Retrace, Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES, Either, Kind, rebuilt, scalar_type
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_size, scalar_function
from anyshape._compiler.ir.graph import DType, Graph, Value, ops
from anyshape._compiler.ir.sizes import Symbol, lower_bound, size

Thunk: TypeAlias = Callable[[], Any]
_DEEPEST, _MOST_CLASHES, _MOST_LENGTHS = 12, 4, 48


class Variables(dict[str, Any]):
    """A function's variables. Unlike other containers, they may hold an `Either` or a `Poison`."""

    def read(self, trace: Trace, name: str) -> Any:
        value = self[name]
        while type(value) is Either:
            value = value.then if value.flag else value.otherwise
        if type(value) is Poison:
            raise trace.send(value.signal)
        if value is ABSENT:
            raise UnboundLocalError(f"the name {name!r} has no value here")
        return value


@dataclass
class Poison:
    """A variable that could not be brought out of its region. Reading it raises `signal`, which undoes the region."""

    signal: BaseException


class Unmergeable(Exception):
    pass


@dataclass
class Arm:
    scope: Any
    result: Any
    changes: dict[int, tuple[Any, Contents]]

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(symbol for node in self.scope.nodes for symbol in node.op.binds)


class Merger:
    def __init__(self, operators: Operators, start: Position, fork: Fork, arms: Sequence[Arm]) -> None:
        self._operators, self._trace = operators, operators.trace
        self._start, self._fork, self._arms = start, fork, arms
        self._local = arms[0].symbols | arms[1].symbols
        self._slots: list[tuple[Any, Any]] = []
        self._filled: list[Any] = []
        self._plans: dict[tuple[int, int], Thunk] = {}
        self._partners: dict[int, int] = {}
        self._kept: list[Any] = []  # so that no id is used twice
        self._copied: list[tuple[Any, BaseException]] = []  # the objects that may no longer change

    def merge(self, key: Hashable) -> Any:
        """Leaves the merged state in place, and gives the merged result."""
        trace, arms = self._trace, self._arms
        trace.before_merge(self._start, self._fork, arms)
        result = self._pair(arms[0].result, arms[1].result)
        updates = []
        for which, (container, _) in (arms[0].changes | arms[1].changes).items():
            if container is not trace.maybe_shared:
                a, b = (arm.changes[which][1] if which in arm.changes else contents(container) for arm in arms)
                try:
                    updates.append((container, self._items(container, a, b, partial(self._contents, container, a, b))))
                except Unmergeable:
                    self._note_clash(container)
                    raise
        graphs = [self._finish(side) for side in (0, 1)]
        self._filled = trace.once(key, lambda: self._place(*graphs))
        for container, plan in updates:
            trace.journal.replace(container, plan())
        merged = result()
        for item, undo in self._copied:
            freeze(trace, item, undo)
        return merged

    def _note_clash(self, container: Any) -> None:
        """Counts failures to merge a lasting object, and after a few moves the fork out to the whole call.

        Such an object seldom merges further out, and each attempt traces more code twice.
        """
        trace = self._trace
        if container in trace.journal.heap and trace.call_began < self._start.mark.time:
            trace.clashes[key := (id(container), self._fork.source)] += 1
            if trace.clashes[key] > _MOST_CLASHES:
                raise trace.send(replace(self._fork, before=trace.call_began))

    def _contents(self, container: Any, a: Contents, b: Contents, depth: int = 0) -> Thunk:
        if isinstance(container, Cell):
            return self._cell(a, b)
        if isinstance(container, Variables):
            plans = {name: self._variable(a.get(name, ABSENT), b.get(name, ABSENT)) for name in a | b}
        elif a is ABSENT or b is ABSENT:
            pairs = {key: (x, b) for key, x in a.items()} if b is ABSENT else {key: (a, x) for key, x in b.items()}
            plans = {key: self._pair(x, y, depth) for key, (x, y) in pairs.items()}
        elif list(a) == list(b):
            plans = {key: self._pair(a[key], b[key], depth) for key in a}
        else:
            raise Unmergeable
        return lambda: {key: plan() for key, plan in plans.items()}

    def _items(self, container: Any, a: Contents, b: Contents, one_by_one: Callable[[], Thunk]) -> Thunk:
        is_list = type(container) is list or (type(container) is deque and container.maxlen is None)
        if not is_list or a is ABSENT or b is ABSENT:
            return one_by_one()
        if (
            plan := self._first_of(one_by_one, lambda: self._spliced(container, *map(list, (a.values(), b.values()))))
        ) is None:
            raise Unmergeable
        return plan

    def _spliced(self, container: list[Any], a: list[Any], b: list[Any]) -> Thunk:
        """What two lists have in common at either end, and one `Splice` for the rest of each."""
        trace, lesson = self._trace, (Splice, self._fork.source)
        splices, loop = [splice_in(a), splice_in(b)], trace.iterations[-1] if trace.iterations else None
        plain, *others = {list if splice is None else splice.plain for splice in splices}
        if others or trace.lessons.get(lesson) == UNROLLED:
            raise Unmergeable
        if loop is not None and trace.journal.created_at(container) < loop.since:
            undo = Retrace({loop.site: UNROLLED})
        elif any(splices) or lesson in trace.lessons:
            undo = Retrace({lesson: UNROLLED})
        else:
            # A list of known length can do more. But a branch that is met again and again would multiply the paths.
            trace.clashes[lesson] += len(a) != len(b) and container not in trace.journal.heap
            if trace.clashes[lesson] > _MOST_LENGTHS:
                raise trace.send(Retrace({lesson: True}))
            raise Unmergeable
        head = len(list(takewhile(bool, map(is_same_item, a, b))))
        tail = len(list(takewhile(bool, map(is_same_item, a[head:][::-1], b[head:][::-1]))))
        run = self._run([side[head : len(side) - tail] for side in (a, b)], plain, undo)
        return lambda: dict(enumerate([*a[:head], run(), *a[len(a) - tail :]]))

    def _run(self, sides: list[list[Any]], plain: type, undo: Retrace) -> Thunk:
        """One `Splice` for the items that either arm has."""
        trace, stored, forms, columns = self._trace, [], [], []
        try:
            for side, items in enumerate(sides):
                with self._as_it_ended(side):
                    stored.append(store(self._operators, items))
                    forms += stored[-1].forms(self._local)
            form, has_some = common_form(forms), True
            for side, found in enumerate(stored):
                with self._as_it_ended(side):
                    some = found if found.blocks else Stored([Columns.empty(trace, form)])
                    columns.append(some.columns(form).with_count(some.count))
                    has_some &= trace.b.known(some.count > 0) is True
        except Irregular:
            raise Unmergeable from None
        pairs = list(zip(*(side.stacks() for side in columns), strict=True))
        slots = [self._slot(*(TorchValue(trace.b, stack.value) for stack in pair)) for pair in pairs]

        def fill() -> Splice:
            stacks = (
                Stack(
                    a.leaf,
                    slot().value,
                    tuple(dict.fromkeys(a.origins + b.origins)),
                    stack_repeats(a) or stack_repeats(b),
                )
                for (a, b), slot in zip(pairs, slots, strict=True)
            )
            origins = {x for side in stored for group in side.identities(trace, undo) for x in group}
            identity = Identity(trace, undo, origins, repeats=any(side.repeats(trace, undo) for side in stored))
            splice = Splice.of(columns[0].with_stacks(stacks), undo, joining(trace, undo), identity.listed())
            splice.plain = plain
            if has_some:  # which the shapes do not show. A check hands it on to the graph
                trace.b.restrict(splice.length > 0, "a list is not as long as it was traced to be")
            self._copied += ((item, undo) for side in stored for item in side.objects)
            return splice

        return fill

    def _splices(self, a: Any, b: Any, present: list[Splice]) -> Thunk:
        lesson, first, last = (Splice, self._fork.source), present[0], present[-1]
        is_alike = first.undo.lessons == last.undo.lessons
        if first.plain is not last.plain or (not is_alike and self._trace.lessons.get(lesson) == UNROLLED):
            raise Unmergeable
        undo = first.undo if is_alike else Retrace({lesson: UNROLLED})
        return self._run([[] if x is ABSENT else [x] for x in (a, b)], first.plain, undo)

    def _either_number(self, a: Any, b: Any) -> Thunk:
        if (sides := _by_type(a, b)) is None:
            raise Unmergeable
        fields = [self._pair(x, y) for x, y in zip(*sides, strict=True)]
        return lambda: Either(*(field() for field in fields))

    def _cell(self, a: Contents, b: Contents) -> Thunk:
        stale = [side["stale"] for side in (a, b) if side["stale"] is not None]
        if any(isinstance(signal, Exception) for signal in stale):
            raise Unmergeable
        blamed = min([*stale, self._fork], key=lambda fork: fork.before) if stale else None
        if a["value"] is b["value"]:
            return lambda: a | {"stale": blamed}
        value = self._slot(a["owner"], b["owner"])
        return lambda: a | {"stale": blamed, "value": value()}

    def _variable(self, a: Any, b: Any) -> Thunk:
        def either() -> Thunk:
            if number := self._first_of(lambda: self._either_number(a, b)):
                return number
            then, otherwise = self._pair(a, ABSENT), self._pair(ABSENT, b)
            return lambda: Either(wrap(self._trace, self._fork.cond), then(), otherwise())

        # A choice between weights is put off until it is used, so that each is still a constant there.
        is_weight = any(isinstance(x, torch.Tensor) and not isinstance(x, Traced) for x in (a, b))
        apart = a is not b and (a is ABSENT or b is ABSENT or (is_weight and type(a) is type(b)))
        return self._first_of(*([] if apart else [lambda: self._pair(a, b)]), either) or (lambda: Poison(self._fork))

    def _first_of(self, *plans: Callable[[], Thunk]) -> Thunk | None:
        for plan in plans:
            saved = len(self._slots), dict(self._plans), dict(self._partners)
            try:
                return plan()
            except Unmergeable:
                del self._slots[saved[0] :]
                self._plans, self._partners = saved[1:]
        return None

    def _pair(self, a: Any, b: Any, depth: int = 0) -> Thunk:
        """One side may be `ABSENT`: the other is then only brought out of its arm."""
        if is_same_item(a, b):
            return lambda: a
        if (id(a), id(b)) not in self._plans:
            self._kept += [a, b]
            self._plans[id(a), id(b)] = cache(self._plan(a, b, depth + 1))
        return self._plans[id(a), id(b)]

    def _plan(self, a: Any, b: Any, depth: int) -> Thunk:
        present = [x for x in (a, b) if x is not ABSENT]
        first, alone = present[0], len(present) == 1
        if all(map(is_number, present)):
            return self._numbers(a, b, present)
        if all(isinstance(x, torch.Tensor) for x in present):
            return (lambda: first) if alone and self._is_old(first) else self._tensors(a, b)
        if depth > _DEEPEST or isinstance(first, Poison) or type(first) is not type(present[-1]):
            raise Unmergeable
        if isinstance(first, Splice):
            return (lambda: first) if alone and self._is_old(first) else self._splices(a, b, present)
        if isinstance(first, tuple | slice):
            parts = [x if x is ABSENT or isinstance(x, tuple) else (x.start, x.stop, x.step) for x in (a, b)]
            left, right = (x if x is ABSENT else dict(enumerate(x)) for x in parts)
            items = self._contents(None, left, right, depth)
            build = (lambda xs: slice(*xs)) if isinstance(first, slice) else (lambda xs: rebuilt(first, xs))
            return lambda: build(list(items().values()))
        if isinstance(first, str | bytes | range | Kind | torch.dtype | torch.device) and (alone or a == b):
            return lambda: first
        if not isinstance(first, Either) and any(map(self._is_old, present)):
            if alone:
                return lambda: first
            raise Unmergeable
        return self._objects(a, b, present, depth)

    def _is_old(self, item: Any) -> bool:
        return self._trace.journal.created_at(item) < self._start.mark.time

    def _objects(self, a: Any, b: Any, present: list[Any], depth: int) -> Thunk:
        """Objects that the arms made: the first takes the merged contents."""
        first = present[0]
        if callable(first) or not (containers := containers_of(first)):
            raise Unmergeable
        if len(present) == 2 and (traits(a) != traits(b) or not is_all_in_sight(type(first))):
            raise Unmergeable
        if isinstance(first, Either):  # an old one may be in use elsewhere
            left, right = (x if x is ABSENT else vars(x) for x in (a, b))
            fields = self._contents(None, left, right, depth - 1)
            return lambda: Either(**fields())
        for one, other in ((a, b), (b, a)):
            if one is not ABSENT and self._partners.setdefault(id(one), id(other)) != id(other):
                raise Unmergeable
        sides = [[ABSENT] * len(containers) if x is ABSENT else list(map(contents, containers_of(x))) for x in (a, b)]
        plans = [
            self._items(first, x, y, partial(self._contents, None, x, y, depth)) for x, y in zip(*sides, strict=True)
        ]

        def fill() -> Any:
            for container, plan in zip(containers, plans, strict=True):
                refill(container, plan())
            if len(present) == 2 and any(id(x) in self._trace.copies for x in present):
                origins = [identity_of(self._trace, x, self._fork) for x in present]
                self._trace.copies[id(first)] = first, Identity(self._trace, self._fork, origins).listed()
                self._copied.append((first, self._fork))
            return first

        return fill

    def _numbers(self, a: Any, b: Any, present: list[Any]) -> Thunk:
        trace, cond, kind = self._trace, self._fork.cond, kind_of(present[0])
        if (plain := type_of(present[0])) is not type_of(present[-1]):
            raise Unmergeable
        if any(isinstance(x, Number) and x.expr.symbols & self._local for x in present):
            read = self._slot(a, b)
            return lambda: wrap(trace, read(), plain)
        x, y = unwrap(present[0]), unwrap(present[-1])
        if type(x) is type(y) and (x is y or repr(x) == repr(y) if type(x) is float else x == y):
            return lambda: present[0]
        if kind is int:
            return lambda: wrap(trace, trace.b.either(cond, as_size(x), as_size(y)), plain)
        return lambda: wrap(trace, scalar_function(trace.b, "ite", cond, x, y), plain)

    def _tensors(self, a: Any, b: Any) -> Thunk:
        sides = [x if x is ABSENT else self._operators.lift(x) for x in (a, b)]
        present = [x for x in sides if x is not ABSENT]
        if not can_join(self._trace, self._fork, present):
            raise Unmergeable
        for arm, side in zip(self._arms, sides, strict=True):
            cell = None if side is ABSENT else side.view_of.storage.cell
            if cell is not None and arm.changes.get(id(cell), (cell, cell))[1]["stale"] is not None:
                raise Unmergeable
        value = self._slot(*sides)
        return lambda: joined(self._trace, value(), present, self._fork)

    def _slot(self, a: Any, b: Any) -> Thunk:
        index = len(self._slots)
        self._slots.append((a, b))
        return lambda: self._filled[index]

    def _finish(self, side: int) -> list[Any]:
        """What each slot holds in one arm."""
        with self._as_it_ended(side):
            return [self._read(slot[side]) for slot in self._slots]

    @contextmanager
    def _as_it_ended(self, side: int) -> Iterator[None]:
        trace, arm = self._trace, self._arms[side]
        here = trace.position()
        for container, held in arm.changes.values():
            trace.journal.replace(container, held)
        try:
            with trace.unlogged(), trace.b.inside(arm.scope):
                yield
        finally:
            trace.go_back(here, trace.log)

    def _read(self, item: Any) -> Any:
        if is_number(item):
            return TorchValue(self._trace.b, self._trace.b.scalar(unwrap(item), NUMBER_TYPES[kind_of(item)]))
        if item is ABSENT or isinstance(item, TorchValue):
            return item
        return item.held() if isinstance(item, Storage) else item.view_of.read()

    def _place(self, firsts: list[Any], seconds: list[Any]) -> list[Any]:
        b, arms = self._trace.b, self._arms
        inner = {value for arm in arms for node in arm.scope.nodes for value in node.outputs}
        keys = [tuple(None if x is ABSENT else x.value for x in pair) for pair in zip(firsts, seconds, strict=True)]
        results: dict[Any, Any] = {}
        for key in keys:
            values = set(key) - {None}
            if len(values) == 1 and not values & inner:
                (results[key],) = values
        wanted = [key for key in dict.fromkeys(keys) if key not in results]
        if wanted or any(node.op.has_effect for arm in arms for node in arm.scope.nodes):
            shapes = [self._shared_dims(*key) for key in wanted]
            graphs = [self._graph(side, wanted, shapes) for side in (0, 1)]
            results |= zip(wanted, b.place_if(self._fork.cond, *graphs), strict=True)
        filled = []
        for slot, key, first, second in zip(self._slots, keys, firsts, seconds, strict=True):
            numbers = [x for x in slot if is_number(x)]
            like = second if first is ABSENT else first
            filled.append(self._item(results[key], numbers) if numbers else like.like(results[key]))
        return filled

    def _shared_dims(self, a: Value | None, b: Value | None) -> dict[int, Any]:
        """By axis, one formula for both arms' dims where there is one."""
        if a is None or b is None:
            return {}
        return {
            axis: self._trace.b.either(self._fork.cond, x, y)
            for axis, (x, y) in enumerate(zip(a.shape, b.shape, strict=True))
            if not (x.symbols | y.symbols) & self._local
        }

    def _graph(self, side: int, wanted: list[tuple[Any, ...]], shapes: list[dict[int, Any]]) -> Graph:
        b, outputs = self._trace.b, []
        with b.inside(self._arms[side].scope):
            for key, dims in zip(wanted, shapes, strict=True):
                value, other = key[side], key[1 - side]
                if value is None:
                    value = b.full([0] * other.rank, 0, other.dtype)
                elif (shape := tuple(dims.get(n, dim) for n, dim in enumerate(value.shape))) != value.shape:
                    plain = tuple(old if _selects(new, self._fork) else new for old, new in zip(value.shape, shape))
                    value = value if plain == value.shape else b.emit(ops.Reshape(plain), value)
                outputs.append(value)
            return b.finish(outputs)

    def _item(self, value: Value, numbers: list[Any]) -> Any:
        b = self._trace.b
        if value.dtype != DType.i64 or any(lower_bound(as_size(unwrap(x))) < 0 for x in numbers):
            return b.item(value)
        return size(b.place(ops.Item(b.fresh(0)), value).op.binds[0])


def _by_type(a: Any, b: Any) -> list[tuple[Any, Any, Any]] | None:
    """Scalars of two types, each as the fields of an `Either` with the types in one order. Merging then nests none."""
    numbers = [x for side in (a, b) for x in ((side.then, side.otherwise) if type(side) is Either else (side,))]
    types = sorted(set(map(scalar_type, numbers)), key=lambda kind: (kind is torch.Tensor, repr(kind)))
    if None in types or len(types) != 2:
        return None
    if any(type(x) is Either and (scalar_type(x.then), scalar_type(x.otherwise)) != tuple(types) for x in (a, b)):
        return None

    def fields(side: Any) -> tuple[Any, Any, Any]:
        if type(side) is Either:
            return side.flag, side.then, side.otherwise
        return (True, side, ABSENT) if scalar_type(side) is types[0] else (False, ABSENT, side)

    return [fields(a), fields(b)]


def _selects(dim: Any, fork: Fork) -> bool:
    """Whether this is the selection that the `If` makes of the two dims anyway."""
    atom = dim.factor
    return getattr(atom, "op", None) == "select" and atom.args[0] in (fork.cond, ~fork.cond)
