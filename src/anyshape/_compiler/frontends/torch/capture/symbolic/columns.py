"""The items of a list as tensors of the graph, laid out as Apache Arrow lays out a table.

There is a part for each leaf of the items' form, and a column of lengths for each own dim:

    items     [(f32[2, 4], 7), (f32[5, 4], 9)]
    form      (f32[own, 4], int)
    parts     f32[7, 4], i64[2]
    lengths   [2, 5]

A number, or a tensor with no own dim, is stacked along a new first axis. Other tensors lie end to end in a *pool*. The
part of a `Sublist` is the `Columns` of all its items, end to end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Choice,
    Dim,
    Form,
    Irregular,
    Leaf,
    NumberForm,
    Own,
    Record,
    Sublist,
    TensorForm,
    are_alike,
    dims_of,
    leaves,
    own_dims,
)
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.ir.graph import Builder, DType, Value, ops
from anyshape._compiler.ir.sizes import Size, eq, product, size

_COUNTS = NumberForm(int, DType.i64)


@dataclass(frozen=True, eq=False)
class Stack:
    """One tensor of a list. `origins` are the model's tensors whose memory its items are in eager."""

    leaf: TensorForm | NumberForm
    value: Value
    origins: tuple[Traced, ...] = ()
    repeats: bool = False  # whether one origin may be several items

    @property
    def axis(self) -> int:
        """The one along which the items follow each other."""
        return self.leaf.axis if isinstance(self.leaf, TensorForm) and self.leaf.ragged else 0


@dataclass(frozen=True, eq=False)
class Columns:
    trace: Trace
    form: Form
    count: Size
    parts: tuple[Any, ...]  # a `Stack`, or the `Columns` of a `Sublist`
    lengths: tuple[Value, ...]

    @classmethod
    def of(cls, trace: Trace, form: Form, count: Size, parts: Sequence[Any], lengths: Sequence[Value] = ()) -> Columns:
        """Adds a column of zeros if no other tensor would tell how many items there are."""
        needs_one = not lengths and not any(map(_is_stacked, leaves(form)))
        return cls(
            trace, form, count, tuple(parts), (trace.b.full([count], 0, DType.i64),) if needs_one else (*lengths,)
        )

    @classmethod
    def empty(cls, trace: Trace, form: Form) -> Columns:
        def part(leaf: Any) -> Any:
            if isinstance(leaf, Sublist):
                return cls.empty(trace, leaf.item)
            shape: Any = (0, *dims_of(leaf)) if _is_stacked(leaf) else leaf.pool_shape(size(0))
            return Stack(leaf, trace.b.full(shape, 0, leaf.stored))

        lengths = [trace.b.full([0], 0, DType.i64) for _ in own_dims(form)]
        return cls.of(trace, form, size(0), list(map(part, leaves(form))), lengths)

    def stacks(self) -> list[Stack]:
        """All its tensors."""
        held = (x for part in self.parts for x in (part.stacks() if isinstance(part, Columns) else [part]))
        return [*held, *(Stack(_COUNTS, column) for column in self.lengths)]

    def with_stacks(self, stacks: Iterator[Stack]) -> Columns:
        """Any number of items of the same form, given as by `stacks`."""
        parts = [part.with_stacks(stacks) if isinstance(part, Columns) else next(stacks) for part in self.parts]
        lengths = tuple(stack.value for stack in islice(stacks, len(self.lengths)))
        rows = [part.value for part in parts if isinstance(part, Stack) and _is_stacked(part.leaf)]
        return Columns(self.trace, self.form, (*rows, *lengths)[-1].shape[0], tuple(parts), lengths)

    def map_tensors(self, function: Callable[[Stack], Stack]) -> Columns:
        """For the stacks of the model's tensors, which keep their shapes."""

        def mapped(part: Any) -> Any:
            if isinstance(part, Columns):
                return part.map_tensors(function)
            return function(part) if isinstance(part.leaf, TensorForm) else part

        return replace(self, parts=tuple(map(mapped, self.parts)))

    def with_count(self, count: Size) -> Columns:
        """The same, where its number of items is known to be `count`."""

        def rows(value: Value) -> Value:
            return retyped(self.trace.b, value, (count, *value.shape[1:]))

        parts = (replace(x, value=rows(x.value)) if _is_stacked(leaf) else x for leaf, x in self._pairs())
        return replace(self, count=count, parts=tuple(parts), lengths=tuple(map(rows, self.lengths)))

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        return zip(leaves(self.form), self.parts, strict=True)

    def fields(self) -> list[Columns]:
        """Those of a `Record` or a `Choice`. They keep all the lengths, and so are only to be read or converted."""
        assert isinstance(self.form, Record | Choice)
        parts = iter(self.parts)
        return [replace(self, form=form, parts=tuple(islice(parts, len(leaves(form))))) for form in self.form.fields]

    def column(self, dim: Dim) -> Value:
        """A dim of each item."""
        b = self.trace.b
        if isinstance(dim, Own):
            return retyped(b, self.lengths[dim.column], (self.count,))
        return b.full([self.count], dim, DType.i64)

    def dim(self, dim: Dim, index: Size) -> Size:
        return entry(self.trace.b, self.lengths[dim.column], index, dim.low) if isinstance(dim, Own) else dim

    def offsets(self, leaf: Leaf) -> Value:
        """Where each item starts in a part that is not stacked, and where the last one ends."""
        b, (first, *others) = self.trace.b, _run_dims(leaf)
        extents = self.column(first)
        for dim in others:
            extents = b.map("mul", extents, self.column(dim))
        return b.concat([b.full([1], 0, DType.i64), b.emit(ops.Scan("add", 0), extents)], 0)

    def prepare(self) -> None:
        """Computes the offsets here, so that a loop that reads the items finds them and need not."""
        for leaf, part in self._pairs():
            if any(isinstance(dim, Own) for dim in dims_of(leaf)):
                self.offsets(leaf)
            if isinstance(part, Columns):
                part.prepare()

    def offset(self, leaf: Leaf, index: Size) -> Size:
        if isinstance(leaf, Sublist) and isinstance(leaf.length, Size):
            return index * leaf.length
        return index if index == 0 else entry(self.trace.b, self.offsets(leaf), index, 0)

    def reader(self, leaf: TensorForm | NumberForm, index: Size) -> Callable[[Value], Value]:
        """What takes one item out of the leaf's stack."""
        b, shape = self.trace.b, tuple(self.dim(dim, index) for dim in dims_of(leaf))
        if isinstance(leaf, NumberForm) or not leaf.ragged:
            return lambda stack: retyped(b, b.slice(stack, 0, index, 1), shape)
        start, length = self.offset(leaf, index), product(shape[leaf.span])
        return lambda pool: retyped(b, b.slice(pool, leaf.axis, start, length), shape)

    def sliced(self, start: Size, count: Size) -> Columns:
        """Consecutive items, which are in range."""
        b = self.trace.b
        if start == 0 and count == self.count:
            return self

        def cut(leaf: Any, part: Any) -> Any:
            if _is_stacked(leaf):
                return replace(part, value=b.slice(part.value, 0, start, count))
            first = self.offset(leaf, start)
            if isinstance(leaf, Sublist) and isinstance(leaf.length, Size):
                return part.sliced(first, count * leaf.length)
            ends = (b.slice(self.offsets(leaf), 0, at, 1) for at in (start + count, start))
            length = entry(b, b.map("sub", *ends), size(0), 0)
            if isinstance(leaf, Sublist):
                return part.sliced(first, length)
            return replace(part, value=b.slice(part.value, leaf.axis, first, length))

        lengths = tuple(b.slice(column, 0, start, count) for column in self.lengths)
        return Columns(self.trace, self.form, count, tuple(cut(*pair) for pair in self._pairs()), lengths)

    def taken(self, order: Value) -> Columns:
        """The items at these positions, which are in range."""
        b = self.trace.b

        def take(leaf: Any, part: Any) -> Any:
            if _is_stacked(leaf):
                return replace(part, value=b.gather(part.value, 0, order))
            if isinstance(leaf, TensorForm):
                return replace(part, value=self._pooled(leaf, part.value, leaf, order))
            if isinstance(leaf.length, Size):
                firsts = b.unsqueeze(b.map("mul", order, leaf.length), 1)
                positions = b.map("add", firsts, b.iota(leaf.length))
                return part.taken(retyped(b, positions, (positions.type.elements,)))
            run: Any = TensorForm(Traced, None, DType.i64, (leaf.length,))  # type: ignore[arg-type]
            return part.taken(self._pooled(run, b.iota(part.count), run, order))

        lengths = tuple(b.gather(column, 0, order) for column in self.lengths)
        return Columns(self.trace, self.form, order.shape[0], tuple(take(*pair) for pair in self._pairs()), lengths)

    def _pooled(self, leaf: TensorForm, pool: Value, wanted: TensorForm, order: Value) -> Value:
        """A pool laid out as `wanted`, of the items at the positions in `order`. A loop copies them one by one."""
        b, (count,) = self.trace.b, order.shape

        def body(now: Sequence[Value]) -> list[Value]:
            step = size(b.place(ops.Item(b.fresh(limit=count - 1)), now[0]).op.binds[0])
            item = self.reader(leaf, entry(b, order, step, 0))(pool)
            run = retyped(b, item, wanted.pool_shape(product(item.shape[wanted.span])))
            grown = b.concat([now[1], run], wanted.axis)
            return [b.scalar(step + 1 < count, DType.bool), b.scalar(step + 1, DType.i64), grown]

        def loop() -> Value:
            first = [b.constant(0, DType.i64), b.full(wanted.pool_shape(size(0)), 0, leaf.stored)]
            return b.while_loop(b.scalar(count > 0, DType.bool), first, body, [(1, wanted.axis)])[1]

        self.offsets(leaf)
        return self.trace.once(("pool", pool, leaf, wanted, order, self.lengths), loop)

    def extended(self, others: Sequence[Columns]) -> Columns:
        """With the items of others of the same form after its own."""
        b, stacks = self.trace.b, []
        for first, *rest in zip(self.stacks(), *(other.stacks() for other in others), strict=True):
            value = b.concat([stack.value for stack in (first, *rest)], first.axis)
            stacks.append(Stack(first.leaf, value, tuple(x for stack in (first, *rest) for x in stack.origins)))
        return replace(self.with_stacks(iter(stacks)), count=sum((other.count for other in others), self.count))

    def converted(self, form: Form) -> Columns:
        """The same items in another form. Where that has one size for what may differ, a check makes sure of it."""
        return self if form == self.form else self._as(form)

    def _as(self, form: Form) -> Columns:
        lengths: dict[int, Value] = {}
        parts = self._parts_as(form, lengths)
        return Columns.of(self.trace, form, self.count, parts, [lengths[column] for column in sorted(lengths)])

    def _parts_as(self, form: Form, lengths: dict[int, Value]) -> list[Any]:
        """Adds the columns of the form's own dims to `lengths`."""
        own = self.form
        if isinstance(form, Choice):
            return [self._option(option, lengths) for option in form.fields]
        if not are_alike(own, form):
            raise Irregular
        if isinstance(form, Record):
            if not isinstance(own, Record) or len(own.fields) != len(form.fields):
                raise Irregular
            return [x for field, to in zip(self.fields(), form.fields) for x in field._parts_as(to, lengths)]
        if isinstance(form, Sublist):
            self._match(own.length if isinstance(own, Sublist) else size(len(self.fields())), form.length, lengths)
            return [self.parts[0].converted(form.item) if isinstance(own, Sublist) else self._interleaved(form.item)]
        if isinstance(form, TensorForm) and isinstance(own, TensorForm):
            for dim, wanted in zip(own.shape, form.shape, strict=True):
                self._match(dim, wanted, lengths)
            return [Stack(form, self._relaid(own, form), self.parts[0].origins)]
        return [replace(self.parts[0], leaf=form)] if isinstance(form, NumberForm) else []

    def _match(self, dim: Dim, wanted: Dim, lengths: dict[int, Value]) -> None:
        b = self.trace.b
        if isinstance(wanted, Own):
            lengths.setdefault(wanted.column, self.column(dim))
        elif isinstance(dim, Own):
            is_other = b.cast(b.map("ne", self.column(dim), wanted), DType.i64)
            b.require(eq(entry(b, b.reduce("add", is_other, [0], keep=True), size(0), 0), 0), *_unequal(wanted))
        else:
            b.require(eq(dim, wanted), *_unequal(wanted))

    def _option(self, option: Sublist, lengths: dict[int, Value]) -> Columns:
        if isinstance(self.form, Choice):
            runs = [(own.length, part) for own, part in zip(self.form.fields, self.parts, strict=True)]
        else:
            runs = [(size(1), self)]
        absent = size(0), Columns.empty(self.trace, option.item)
        length, items = next((run for run in runs if are_alike(run[1].form, option.item)), absent)
        self._match(length, option.length, lengths)
        return items._as(option.item)

    def _interleaved(self, form: Form) -> Columns:
        """The fields of the first item, then those of the second, and so on."""
        b, fields = self.trace.b, [field._as(form) for field in self.fields()]
        if not fields:
            return Columns.empty(self.trace, form)
        joined = fields[0].extended(fields[1:])
        if 1 in (self.count, len(fields)):
            return joined
        grid = retyped(b, b.iota(joined.count), (size(len(fields)), self.count))
        return joined.taken(retyped(b, b.transpose(grid, [1, 0]), (joined.count,)))

    def _relaid(self, own: TensorForm, form: TensorForm) -> Value:
        b, value, count = self.trace.b, self.parts[0].value, self.count
        shape: Any = tuple(a if isinstance(b, Own) else b for a, b in zip(own.shape, form.shape))
        if not own.ragged:
            if not form.ragged:
                return value if shape == own.shape else retyped(b, value, (count, *shape))
            moved = b.move_axis(retyped(b, value, (count, *shape)), 0, form.axis)
            return retyped(b, moved, form.pool_shape(count * product(shape[form.span])))
        if not form.ragged:
            return b.move_axis(retyped(b, value, (*shape[: own.axis], count, *shape[own.axis :])), own.axis, 0)
        if own.axis != form.axis:
            return self._pooled(own, value, form, b.iota(count))
        if form.span.stop >= own.span.stop:
            length = value.shape[own.axis] * product(shape[own.span.stop : form.span.stop])
        elif (kept := replace(form, shape=shape)).ragged:
            length = self.offset(kept, count) * product(shape[kept.span.stop : form.span.stop])
        else:
            length = count * product(shape[form.span])
        return retyped(b, value, form.pool_shape(length))


def retyped(b: Builder, value: Value, shape: Sequence[Any]) -> Value:
    """A reshape that is known to fit, though the sizes do not show it."""
    return value if value.shape == tuple(shape) else b.emit(ops.Reshape(tuple(shape)), value)


def entry(b: Builder, column: Value, index: Size, low: int | None) -> Size:
    """One int of a column, which is known to be at least `low`."""
    return size(b.place(ops.Item(b.fresh(low)), retyped(b, b.slice(column, 0, index, 1), ())).op.binds[0])


def _is_stacked(leaf: Leaf) -> bool:
    return isinstance(leaf, NumberForm) or (isinstance(leaf, TensorForm) and not leaf.ragged)


def _run_dims(leaf: Any) -> tuple[Dim, ...]:
    """Those whose product is an item's extent in a part that is not stacked."""
    return (leaf.length,) if isinstance(leaf, Sublist) else leaf.shape[leaf.span]


def _unequal(wanted: Size) -> ops.Message:
    return "the items of a list must be equal in a dim, but not all are of size ", wanted
