"""Intrinsics for sequences, iterators and dicts."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sized
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.composed.dispatch import Composed
from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import (
    METHODS,
    Intrinsic,
    as_number,
    replaces,
)
from anyshape._compiler.frontends.torch.capture.python.iterating import Counter
from anyshape._compiler.frontends.torch.capture.python.keys import has_sizes, is_keyed_by_sizes, is_symbolic, unwrapped
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Float,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED, length_of
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import (
    SymbolicSequence,
    sequence_of,
    span,
    splice_in,
    whole,
)
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder, resolve
from anyshape._compiler.ir.sizes import eq, minimum, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@replaces(len)
def _len(py: Interpreter, function: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return length_of(py.ops, function, value)
    if isinstance(value, SymbolicSet):
        return value.count
    if isinstance(value, Composed):
        return value.__len__()
    if isinstance(value := whole(value), SymbolicSequence):
        if not hasattr(value.plain, "__len__"):
            raise eager(TypeError(f"object of type {value.plain.__name__!r} has no len()"))
        return wrap(py.trace, value.length)
    py.reads.survey(value)
    return py.by_method("__len__", len, resolve(py.trace, value) if has_placeholder(value) else value)


@replaces(range)
def _range(py: Interpreter, function: Any, *args: Any) -> Any:
    numbers = tuple(map(as_number, args))
    if any(isinstance(number, Float) for number in numbers):
        raise eager(TypeError("'float' object cannot be interpreted as an integer"))
    return span(py.trace, *numbers) if has_sizes(numbers) else py.directly(range, *numbers)


@replaces(itertools.count)
def _count(py: Interpreter, function: Any, start: Any = 0, step: Any = 1) -> Any:
    return (
        py.journal.created(Counter(start, step)) if type(start) is int and type(step) is int and step > 0 else DECLINED
    )


def taken(py: Interpreter, items: Any) -> Any:
    """An iterable as a sequence or a `SymbolicSequence`, where it is a generator expression or a tensor."""
    if isinstance(items, Comprehension):
        py.journal.note_consumed(items)
        items = items.as_list()
    return py.iterable(items)


def reduced(py: Interpreter, site: Any, items: Any, first: Any, step: Callable[[Any, Any], Any]) -> Any:
    held = py.journal.created(Variables(total=first))

    def body(item: Any) -> bool:
        total = step(held.read(py.trace, "total"), item)
        py.journal.touch(held)
        held["total"] = total
        return True

    py.for_each((site, py.trace.b.source), items, body)  # type: ignore[arg-type]
    return held.read(py.trace, "total")


@replaces(any, all)
def _any(py: Interpreter, function: Any, items: Any) -> Any:
    if isinstance(items, torch.Tensor) and items.ndim == 1:
        return getattr(as_tensor(items).bool(), function.__name__)().item()
    items, stops_on = py.iterable(items), function is any
    held = py.journal.created(Variables(total=not stops_on))

    def goes_on(item: Any) -> Any:
        flag = py.truth(item)
        py.journal.touch(held)
        held["total"] = flag
        return py.negated(flag) if stops_on else flag

    if isinstance(items, Comprehension):
        py.journal.note_consumed(items)
        if items.search(goes_on):
            return held.read(py.trace, "total")
    if isinstance(items, SymbolicSequence | list | tuple):  # the items exist already, so reading them all is harmless
        combine = operator.or_ if stops_on else operator.and_

        def step(total: Any, item: Any) -> Any:
            return total if total is stops_on else combine(total, py.truth(item))

        return reduced(py, function, items, not stops_on, step)
    return function(py.truth(item) for item in py.iterate(items))


@replaces(list, tuple)
def _sequence(py: Interpreter, function: Any, items: Any = ()) -> Any:
    if isinstance(items, Comprehension):
        py.journal.note_consumed(items)
        items = items.as_list()
    if not splice_in(items):
        if not isinstance(items := py.iterable(items), SymbolicSequence):
            return py.journal.created(function(py.iterate(items)))
        items = py.collect(items)
    return py.made_of(items, function)


@replaces(reversed)
def _reversed(py: Interpreter, function: Any, items: Any) -> Any:
    sequence = whole(items)
    if has_placeholder(sequence) or is_keyed_by_sizes(py.trace, sequence):
        return py.native(reversed, [py.iterable(sequence)], {})
    if isinstance(sequence, SymbolicSequence):
        return SymbolicSequence(
            py.trace,
            sequence.length,
            lambda index: sequence.item(wrap(py.trace, sequence.length) - 1 - index),
            reversed,
        )
    return sequence[::-1] if isinstance(sequence, range) else DECLINED


@replaces(enumerate)
def _enumerate(py: Interpreter, function: Any, iterable: Any, start: Any = 0) -> Any:
    if not isinstance(items := py.iterable(iterable), SymbolicSequence):
        return py.native(enumerate, (items, start), {})
    return SymbolicSequence(
        py.trace, items.consume().length, lambda index: (start + index, items.item(index)), enumerate
    )


@replaces(zip)
def _zip(py: Interpreter, function: Any, *iterables: Any, strict: bool = False) -> Any:
    parts = list(map(py.iterable, iterables))
    if any(isinstance(part, SymbolicSequence) for part in parts):
        parts = [taken(py, part) if isinstance(part, Comprehension) else part for part in parts]
    if not any(isinstance(part, SymbolicSequence) for part in parts) or not all(
        isinstance(x, SymbolicSequence | Sized) for x in parts
    ):
        return py.native(zip, parts, {"strict": strict})
    parts = [x if isinstance(x, SymbolicSequence | list | tuple | range) else list(py.iterate(x)) for x in parts]
    lengths = [part.consume().length if isinstance(part, SymbolicSequence) else size(len(part)) for part in parts]
    for length in lengths[1:] if strict else ():
        py.trace.check(eq(length, lengths[0]), ValueError, "zip() arguments differ in length")
    return sequence_of(py.trace, minimum(*lengths), lambda index: tuple(py.item(part, index) for part in parts), zip)


def by_key(name: str) -> Intrinsic:
    def intrinsic(py: Interpreter, table: Any, *args: Any) -> Any:
        if not isinstance(table, dict) or not args or not (is_symbolic(args[0]) or is_keyed_by_sizes(py.trace, table)):
            return DECLINED
        if py.contains(table, args[0]):
            found = py.item(table, args[0])
            if name == "pop":
                py.delete_item(table, args[0])
            return found
        if name == "pop" and len(args) == 1:
            raise eager(KeyError(args[0]))
        default = args[1] if len(args) > 1 else None
        if name == "setdefault":
            py.set_item(table, args[0], default)
        return default

    return intrinsic


def as_a_whole(read: Callable[[Any], Any]) -> Intrinsic:
    def intrinsic(py: Interpreter, table: Any, *args: Any) -> Any:
        return py.journal.created(read(table)) if is_keyed_by_sizes(py.trace, table) else DECLINED

    return intrinsic


METHODS |= {name: by_key(name) for name in ("get", "setdefault")}
METHODS["keys"] = as_a_whole(lambda table: list(map(unwrapped, table)))
METHODS["items"] = as_a_whole(lambda table: [(unwrapped(key), value) for key, value in table.items()])
METHODS["values"] = as_a_whole(lambda table: list(table.values()))
