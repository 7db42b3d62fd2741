"""The stand-in for any number of items in a real list."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack, entry
from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Choice,
    Fixed,
    Form,
    NumberForm,
    Record,
    Sublist,
    TensorForm,
    is_mutable,
)
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of, refill
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import wrap
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import TorchValue
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, size


@dataclass(eq=False)
class Splice:
    """One element of a real list that stands for `length` items: those of `held` from `start` on.

    After `for row in x: rows.append(row * 2)`, `rows` is `[Splice]`. Each stack of tensors in `held` has one origin,
    which is its memory: an item's tensors are views of that. Inside a `For`, nothing is held yet. Code that needs the
    real items raises `undo`, which has the loop that made them traced again, unrolled.
    """

    trace: Trace
    undo: Retrace
    held: Columns | None
    identity: Identity
    start: Size
    length: Size
    plain: type = list  # a tuple of unknown length is kept as a list too
    is_nested: bool = False  # whether `identity` is that of an item of another list, which holds this one
    untried_axes: tuple[int | None, ...] = ()  # of a list in the state: those along which `undo` may get it held

    def __post_init__(self) -> None:
        self.trace.has_splices = True
        self.trace.journal.created(self)

    @classmethod
    def of(
        cls,
        columns: Columns,
        undo: Retrace,
        make: Callable[[TorchValue, Stack], Traced],
        identity: Identity | None = None,
    ) -> Splice:
        """All the items. `make` gives the memory for a stack."""
        trace = columns.trace

        def held(stack: Stack) -> Stack:
            assert isinstance(stack.leaf, TensorForm)
            return replace(stack, origins=(make(TorchValue(trace.b, stack.value, stack.leaf.dtype), stack),))

        columns.prepare()
        return cls(trace, undo, columns.map_tensors(held), identity or Identity(trace, undo), size(0), columns.count)

    @property
    def count(self) -> Any:
        return wrap(self.trace, self.length)

    @property
    def form(self) -> Form:
        return self.stored().form

    def unroll(self) -> BaseException:
        return self.trace.send(self.undo)

    def stored(self) -> Columns:
        if self.held is None:
            raise self.unroll()
        if is_mutable(self.held.form):
            self.identity.check()
        return self.held

    def columns(self) -> Columns:
        """Its own items, with what has been written to their tensors."""
        for iteration in self.trace.iterations:
            for stack in self.stored().stacks():
                for memory in stack.origins:
                    iteration.visit(memory.view_of.storage, size(0))
        now = self.stored().map_tensors(lambda stack: replace(stack, value=stack.origins[0].view_of.read().value))
        return now.sliced(self.start, self.length)

    def part(self, start: Size, length: Size) -> Splice:
        """The caller has made sure that it has those items."""
        return replace(self, start=self.start + start, length=self.trace.b.facts.simplify(length))

    def item(self, index: Size, before_change: Callable[[], None] | None = None) -> Any:
        """A copy of the item. By default, a change to it makes all other copies outdated, this list's among them."""
        held, index = self.stored(), self.start + index
        identity = self.identity
        if is_mutable(held.form):
            identity = Identity(self.trace, self.undo, [identity], repeats=identity.repeats).listed()
            for iteration in self.trace.iterations:
                iteration.visit(self.identity, index)
        item = _Reader(self, identity, before_change or identity.outdate_others, index).item(held, index)
        if id(item) in self.trace.copies and not self.is_nested:
            self.trace.places[id(item)] = item, self.identity, index
        return item


@dataclass
class _Reader:
    """Makes the item at `position` of a splice."""

    splice: Splice
    identity: Identity
    before_change: Callable[[], None]
    position: Size

    def item(self, columns: Columns, index: Size) -> Any:
        trace = self.splice.trace
        match form := columns.form:
            case Fixed():
                return form.value
            case NumberForm():
                return wrap(trace, self._number(columns, form, index), form.plain)
            case TensorForm():
                return self._tensor(columns, form, index)
            case Record():
                return self._record(form, [self.item(field, index) for field in columns.fields()])
            case Sublist():
                return self._sublist(columns, form, index)
            case Choice():
                *others, last = zip(form.fields, columns.parts, strict=True)
                option, items = next((x for x in others if trace.decide(columns.dim(x[0].length, index) > 0)), last)
                return self.item(items, columns.offset(option, index))

    def _number(self, columns: Columns, form: NumberForm, index: Size) -> Any:
        b, column = self.splice.trace.b, columns.parts[0].value
        if form.known is not None:
            return form.known
        return (
            entry(b, column, index, form.low)
            if form.stored == DType.i64
            else b.item(columns.reader(form, index)(column))
        )

    def _tensor(self, columns: Columns, form: TensorForm, index: Size) -> Any:
        (memory,), read = columns.parts[0].origins, columns.reader(form, index)
        for iteration in self.splice.trace.iterations:
            iteration.visit(memory.view_of.storage, self.position)

        def take(stack: TorchValue) -> TorchValue:
            return stack.like(read(stack.value))

        whole = memory.view_of
        view = whole.derived(take(whole.read()), take, None)
        tensor = form.kind(
            replace(view, narrowings=whole.narrowings, requires_grad=whole.requires_grad, is_leaf=whole.is_leaf)
        )
        self.splice.trace.places[id(tensor)] = tensor, whole.storage, index
        return tensor

    def _record(self, form: Record, fields: list[Any]) -> Any:
        made = made_of(form, fields)
        return made if isinstance(made, tuple) else self._adopted(made)

    def _sublist(self, columns: Columns, form: Sublist, index: Size) -> Any:
        (items,) = columns.parts
        is_all = columns.count == 1 and not isinstance(form.length, Size)
        start, length = (
            (size(0), items.count) if is_all else (columns.offset(form, index), columns.dim(form.length, index))
        )
        inner = Splice(self.splice.trace, self.splice.undo, items, self.identity, start, length, form.kind, True)
        return self._adopted([inner]) if form.kind is list else self.splice.trace.journal.created([inner])

    def _adopted(self, made: Any) -> Any:
        self.identity.adopt(self.splice.trace.journal.created(made), self.before_change)
        return made


def made_of(form: Record, fields: list[Any]) -> Any:
    kind: Any = form.kind
    if issubclass(kind, tuple):
        return kind(*fields) if hasattr(kind, "_fields") else kind(fields)
    made, values = kind.__new__(kind), iter(fields)
    for container, keys in zip(containers_of(made), form.keys, strict=True):
        refill(container, dict(zip(keys, values)))
    return made


def splice_in(value: Any) -> Splice | None:
    return next((item for item in value if isinstance(item, Splice)), None) if type(value) in (list, deque) else None


def length_of_list(items: Any) -> Size:
    return sum((item.length if isinstance(item, Splice) else size(1) for item in items), size(0))
