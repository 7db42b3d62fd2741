"""Intrinsics for iterators over a sequence of unknown length that are advanced bit by bit: `iter` and `groupby`."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import taken
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.plain_forms import runs_of_equal_keys
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import StandIn, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import (
    SymbolicSequence,
    check_iterations,
    whole,
)
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder
from anyshape._compiler.frontends.torch.lowering import as_size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

_GROUP = type(next(itertools.groupby([0]))[1])


class Cursor(StandIn):
    """What `iter` gives. Its position is a number like any other, so branches merge it and loops carry it."""

    plain = type(iter(()))

    def __init__(self, items: SymbolicSequence) -> None:
        self.trace, self.items, self.position = items.trace, items.consume(), 0
        self.trace.journal.created(self)

    @property
    def has_more(self) -> Any:
        return self.position < wrap(self.trace, self.items.length)

    def take(self) -> Any:
        item = self.items.item(self.position)
        self.trace.journal.touch(self)
        self.position += 1
        return item

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        """For native code, which may go on to the end."""
        check_iterations(self.trace, self.items.length)
        if not self.has_more:
            raise eager(StopIteration())
        return self.take()


@replaces(iter)
def _iter(py: Interpreter, function: Any, *args: Any) -> Any:
    if len(args) != 1:
        return DECLINED
    if has_placeholder(args[0]):
        return py.native(iter, [py.iterable(args[0])], {})
    items = py.iterable(args[0]) if isinstance(args[0], torch.Tensor) else whole(args[0])
    return Cursor(items) if isinstance(items, SymbolicSequence) else DECLINED


@replaces(next)
def _next(py: Interpreter, function: Any, *args: Any) -> Any:
    if not 1 <= len(args) <= 2 or not isinstance(cursor := args[0], Cursor):
        return DECLINED
    if py.truth(cursor.has_more):
        return cursor.take()
    if len(args) == 1:
        raise eager(StopIteration())
    return args[1]


@replaces(itertools.groupby)
def _groupby(py: Interpreter, function: Any, iterable: Any, key: Any = None) -> Any:
    if not isinstance(iterable, torch.Tensor) and not isinstance(whole(iterable), SymbolicSequence):
        return DECLINED
    items = py.call(list, (taken(py, iterable),), {})
    runs = whole(py.call(runs_of_equal_keys, (items, key), {}))
    if not isinstance(runs, SymbolicSequence):
        return py.native(function, (items, key), {})
    latest: list[SymbolicSequence] = []

    def group(index: Any) -> tuple[Any, SymbolicSequence]:
        shared, start, count = runs.item(index)

        def member(place: Any) -> Any:
            if latest[0] is not members:  # Python would have emptied it
                raise py.trace.refuse("a group is read after groupby has gone past it", "make a list of it at once")
            return py.item(items, start + place)

        members = SymbolicSequence(py.trace, as_size(unwrap(count)), member, _GROUP)
        latest[:] = [members]
        return shared, members

    return SymbolicSequence(py.trace, runs.length, group, function)
