"""Sequences whose length is known only at run time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.lists import item_at
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, Int, StandIn, specialized, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.splices import length_of_list, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import placeholder, resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES, Trace, describe
from anyshape._compiler.frontends.torch.lowering import as_cond, as_size
from anyshape._compiler.ir.graph import Source
from anyshape._compiler.ir.recipes import clamp_slice, wrap_position
from anyshape._compiler.ir.sizes import Size, ceil_div, eq, maximum

# How a loop is traced: as one region, as one region after that many peeled iterations, or unrolled.
ROLLED, PEELED, PEELED_TWICE, UNROLLED = range(4)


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
        first, count, step = positions(trace, key, self.length)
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


def positions(trace: Trace, key: slice, length: Size) -> tuple[Size, Size, int]:
    """The first position that a slice takes, how many it takes, and its step."""
    start, stop, step = (x.item() if isinstance(x, torch.Tensor) else x for x in (key.start, key.stop, key.step))
    if not all(x is None or isinstance(x, Int | Bool | int | np.integer) for x in (start, stop, step)):
        raise eager(TypeError("slice indices must be integers or None"))
    ends, step = (
        (None if x is None else as_size(unwrap(x)) for x in (start, stop)),
        1 if step is None else specialized(step),
    )
    return *clamp_slice(trace.b, length, *ends, step), step  # type: ignore[call-arg, arg-type]


def check_iterations(trace: Trace, count: Size, cause: Source | None = None) -> None:
    """Refuses a loop that is too long to unroll. `cause` is the line that keeps it from being compiled as one."""
    if trace.b.known(count < MOST_CASES) is not True and not 0 < len(trace.cases(count)) <= MOST_CASES:
        reason = "" if cause in (None, trace.b.source) else f", because of\n  {cause}\nThe loop is"
        raise trace.refuse(
            f"a Python loop runs over the {describe(count)}, and its iterations cannot be compiled as one{reason}",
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


def whole(value: Any) -> Any:
    """Views a list that holds a `Splice` as a `SymbolicSequence`. Any other value is returned unchanged."""
    if (splice := splice_in(value)) is None:
        return value
    trace, length = splice.trace, length_of_list(value)

    def item(index: Any) -> Any:
        if trace.b.known(eq(length_of_list(value), length)) is not True:  # a loop over it has changed its length
            raise splice.unroll()
        return item_at(trace, value, as_size(unwrap(index)))

    return SymbolicSequence(trace, length, item, splice.plain)
