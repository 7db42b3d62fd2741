"""Sequences whose length is known only at run time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, Int, StandIn, specialized, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.text import placeholder, resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES, Retrace, Trace, describe
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Either, Kind, mapped, with_dicts
from anyshape._compiler.frontends.torch.lowering import as_cond, as_size
from anyshape._compiler.ir.recipes import clamp_slice, wrap_position
from anyshape._compiler.ir.sizes import Size, ceil_div, maximum

# How a loop is traced: as one region, as one region after a peeled first iteration, or unrolled.
ROLLED, PEELED, UNROLLED = range(3)

Axes: TypeAlias = tuple[int | None, ...]
"""For each leaf of a list's items, the axis along which they differ in length, if they do."""


class SymbolicSequence(StandIn):
    """A range, or the pieces of a tensor. `item` takes an index in range, and `plain` is the type in eager."""

    def __init__(self, trace: Trace, length: Size, item: Callable[[Any], Any], plain: type = tuple) -> None:
        self.trace, self.length, self.item, self.plain = trace, length, item, plain
        self.is_used_up = False
        trace.journal.created(self)

    def specialize(self) -> Any:
        """The plain sequence, on a path of its own for each length."""
        if self.plain is range:
            start, step = specialized(self.start), specialized(self.step)
            return range(start, start + len(self) * step, step)
        return self.plain(self) if self.plain in (list, tuple) else iter(self)

    def consume(self) -> SymbolicSequence:
        """To be called by whatever iterates over it. One that stands for an iterator, such as a `zip`, serves once."""
        if hasattr(self.plain, "__next__"):
            if self.is_used_up:
                raise self.trace.refuse("an iterator of unknown length is used twice", "make a list of it first")
            self.trace.journal.touch(self)
            self.is_used_up = True
        return self

    def __getattr__(self, name: str) -> Any:
        if self.plain is range and name in ("start", "step"):
            return self.item(0) if name == "start" else self.item(1) - self.item(0)
        if name in ("index", "count") and hasattr(self.plain, name):
            return getattr(self.specialize(), name)
        raise self.missing(name)

    def __repr__(self) -> str:
        return placeholder(
            self.trace, lambda: repr(self.specialize()), (f"a {self.plain.__name__} of ", self.length, " items")
        )

    def __len__(self) -> int:
        return self.trace.specialize(self.length, "is the length of a sequence that Python needs whole")

    def __bool__(self) -> bool:
        return hasattr(self.plain, "__next__") or self.trace.decide(self.length > 0)

    def __iter__(self) -> Iterator[Any]:
        trace, index = self.trace, 0
        check_iterations(trace, self.consume().length)
        while trace.decide(self.length > index):
            yield self.item(index)
            index += 1

    def __reversed__(self) -> SymbolicSequence:
        return self[::-1]

    def __getitem__(self, key: Any) -> Any:
        trace = self.trace
        if not isinstance(key, slice):
            return self.item(position(trace, key, self.length))
        step = 1 if key.step is None else specialized(key.step)
        first, count = clamp_slice(trace.b, self.length, unwrap(key.start), unwrap(key.stop), step)
        return sequence_of(trace, count, lambda index: self.item(wrap(trace, first) + index * step), self.plain)

    def __contains__(self, value: Any) -> bool:
        return any(resolve(self.trace, item) == value for item in self)

    def __add__(self, other: Any) -> Any:
        return self.specialize() + other

    def __radd__(self, other: Any) -> Any:
        return other + self.specialize()

    def __eq__(self, other: object) -> Any:
        return self.specialize() == other

    def __hash__(self) -> int:
        return hash(self.specialize())


def position(trace: Trace, index: Any, length: Size) -> Any:
    """An index that may count from the end, as one that does not."""
    index = index.item() if isinstance(index, torch.Tensor) else index
    if not isinstance(index, Int | Bool | int | np.integer):
        raise eager(TypeError("the index of a sequence must be an integer or a slice"))
    place = as_size(unwrap(index))
    message = ("index ", place, " is out of range for a sequence of length ", length)
    trace.check((place < length) & (place >= -length), IndexError, *message)
    return wrap(trace, wrap_position(trace.b, place, length))


def check_iterations(trace: Trace, count: Size) -> None:
    """Refuses a loop that is too long to unroll."""
    if trace.b.known(count < MOST_CASES) is not True and not 0 < len(trace.cases(count)) <= MOST_CASES:
        raise trace.refuse(
            f"a Python loop runs over the {describe(count)}, and its iterations cannot be compiled as one",
            f"give bounds that allow at most {MOST_CASES - 1} iterations, or write the loop with tensor ops or "
            "torch.while_loop",
        )


def sequence_of(trace: Trace, length: Size, item: Callable[[Any], Any], plain: type = tuple) -> Any:
    if length.constant is None:
        return SymbolicSequence(trace, length, item, plain)
    items = (list if plain is list else tuple)(map(item, range(length.constant)))
    return trace.journal.created(iter(items)) if hasattr(plain, "__next__") else items


def span(trace: Trace, *args: Any) -> Any:
    """As `range`."""
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    start, stop, step = (wrap(trace, as_size(unwrap(x))) for x in (start, stop, step))
    distance = as_size(unwrap(stop)) - as_size(unwrap(start))
    trace.check(as_cond(unwrap(step)), ValueError, "range() arg 3 must not be zero")
    sign = 1 if step > 0 else -1
    count = trace.b.facts.simplify(maximum(ceil_div(distance * sign, as_size(unwrap(step)) * sign), 0))
    return sequence_of(trace, count, lambda index: start + index * step, range)


@dataclass(eq=False)
class Splice:
    """One element of a real list that stands for `count` items, which a compiled loop or earlier calls have appended.

    After `for row in x: rows.append(row * 2)`, `rows` is `[Splice]`. The items all have one `form`, and `stacks` has a
    tensor for each leaf of that. A leaf's values lie along a new first axis, or are concatenated along its entry in
    `axes`. The lengths of those are the columns of one more tensor. Inside a `For` there are no stacks yet. Code that
    needs the real items raises `unroll()`, which has the loop traced again, unrolled.
    """

    trace: Trace
    loop: Hashable
    form: Any = None
    count: Any = None
    stacks: tuple[Any, ...] = ()
    axes: Axes = ()
    plain: type = list  # a tuple of unknown length is kept as a list too

    def __post_init__(self) -> None:
        self.trace.has_splices = True

    def unroll(self) -> BaseException:
        return self.trace.send(Retrace({self.loop if self.stacks else (self.loop, Splice): UNROLLED}))

    def assume(self, fact: Any) -> None:
        """Something true of its length that the stacks' shapes do not show. A check hands it on to the graph."""
        self.trace.b.restrict(as_cond(unwrap(fact)), "a list is not as long as it was traced to be")

    def stacked(self) -> Any:
        if not isinstance(self.form, Kind) or self.axes != (None,):
            raise self.unroll()
        return self.stacks[0]

    def part(self, start: Any, count: Any) -> Splice:
        """The caller has made sure that it has those items."""
        if not self.stacks:
            raise self.unroll()
        stacks = [self._run_of(place, start, count) for place in range(len(self.stacks))]
        return self.trace.journal.created(replace(self, count=count, stacks=tuple(stacks)))

    def without_first(self, count: Any) -> Splice:
        if not self.stacks:
            raise self.unroll()
        return self.part(count, self.count - count)

    def _run_of(self, place: int, start: Any, count: Any) -> Any:
        """What the stack at `place` holds of some consecutive items."""
        if (axis := (*self.axes, None)[place]) is None:
            return self.stacks[place].narrow(0, start, count)
        lengths = self.stacks[-1][:, sum(earlier is not None for earlier in self.axes[:place])]
        first, length = lengths[:start].sum().item(), lengths.narrow(0, start, count).sum().item()
        return self.stacks[place].narrow(axis, first, length)

    def as_sequence(self) -> SymbolicSequence:
        def item(index: Any) -> Any:
            places = enumerate(self.axes)
            rows = (self.stacks[place][index] if x is None else self._run_of(place, index, 1) for place, x in places)
            found = with_dicts(mapped(self.form, lambda kind: leaf(kind, next(rows))))
            freeze(self.trace, found, self.unroll)
            return (found.then if found.flag else found.otherwise) if isinstance(found, Either) else found

        def leaf(kind: Kind, row: Any) -> Any:
            return wrap(self.trace, unwrap(row.item()), kind.plain) if kind.rank is None else row

        if not self.stacks:
            raise self.unroll()
        return SymbolicSequence(self.trace, as_size(unwrap(self.count)), item, self.plain)


@dataclass(eq=False)
class ConditionalItem(Splice):
    """An `item` that an iteration of a compiled loop has appended only if `flag` holds."""

    flag: Any = None
    item: Any = None

    def unroll(self) -> BaseException:
        return self.trace.send(Retrace({self.loop: UNROLLED}))


def freeze(trace: Trace, item: Any, signal: Callable[[], BaseException]) -> None:
    """For an item that stacks hold a copy of. Changing a list or a dict in it then raises `signal()`."""
    if isinstance(item, ConditionalItem):
        freeze(trace, item.item, signal)
    elif isinstance(item, tuple) or type(item) in (list, dict):
        if not isinstance(item, tuple):
            trace.journal.freeze(item, signal)
        for inner in item.values() if type(item) is dict else item:
            freeze(trace, inner, signal)


def with_item(items: list[Any], index: int, value: Any) -> list[Any]:
    """A list that holds a `Splice`, after `items[index] = value`."""
    sequence = whole(items)
    position(sequence.trace, index, sequence.length)
    # Counting from the end that `index` counts from, the plain items on the way need no branch.
    left = index if index >= 0 else -index - 1
    for place in range(len(items)) if index >= 0 else reversed(range(len(items))):
        item = items[place]
        count = item.count if isinstance(item, Splice) else 1
        if left < count:
            break
        left -= count
    if not isinstance(item, Splice):
        return [*items[:place], value, *items[place + 1 :]]
    at = left if index >= 0 else count - 1 - left
    runs = (0, at), (at + 1, count - at - 1)
    before, after = ([] if type(length) is int and not length else [item.part(start, length)] for start, length in runs)
    return [*items[:place], *before, value, *after, *items[place + 1 :]]


def splice_in(value: Any) -> Splice | None:
    return next((item for item in value if isinstance(item, Splice)), None) if type(value) in (list, deque) else None


def whole(value: Any) -> Any:
    """Views a list that holds a `Splice` as a `SymbolicSequence`. Any other value is returned unchanged."""
    if (splice := splice_in(value)) is None:
        return value
    if len(value) == 1:
        return splice.as_sequence()
    parts = [item.as_sequence() if isinstance(item, Splice) else [item] for item in value]
    lengths: list[Any] = [
        wrap(splice.trace, part.length) if isinstance(part, SymbolicSequence) else 1 for part in parts
    ]

    def item(index: Any) -> Any:
        for part, length in zip(parts[:-1], lengths):
            if index < length:
                return part[index]
            index -= length
        return parts[-1][index]

    return SymbolicSequence(splice.trace, as_size(unwrap(sum(lengths))), item, splice.plain)
