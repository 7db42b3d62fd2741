"""Draws the items of an iterable."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python.keys import (
    keys_or_items,
)
from anyshape._compiler.frontends.torch.capture.python.special_methods import SpecialMethods
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    StandIn,
)
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice
from anyshape._compiler.frontends.torch.capture.symbolic.text import (
    has_placeholder,
    resolve,
)
from anyshape._compiler.ir.sizes import eq


class Counter(StandIn):
    """As `itertools.count`, but a loop over it can be compiled."""

    plain = itertools.count

    def __init__(self, start: int, step: int) -> None:
        self.rest = range(start, 1 << 60, step)

    def __iter__(self) -> Counter:
        return self

    def __next__(self) -> int:
        self.rest, first = self.rest[1:], self.rest.start
        return first


class Iterating(SpecialMethods):
    def iterable(self, value: Any) -> Any:
        """`value` as a `SymbolicSequence` if its length is not known."""
        self.reads.survey(value)
        if isinstance(value, torch.Tensor):
            if not value.ndim:
                raise eager(TypeError("iteration over a 0-d tensor"))
            return torch.Tensor.unbind(value, 0)
        if (entries := keys_or_items(self.trace, value)) is not None:
            return entries
        return resolve(self.trace, value) if has_placeholder(value) else whole(value)

    def iterate(self, value: Any) -> Iterator[Any]:
        iterator = self.by_method("__iter__", iter, self.iterable(value))
        while True:
            if iterator is value:
                self.journal.note_consumed(iterator)
            if (item := self.advance(iterator, iterator)) is iterator:
                return
            if isinstance(item, Splice):  # a native iterator has gone into a list of unknown length
                raise item.unroll()
            yield item

    def unpack(self, value: Any, count: int) -> list[Any]:
        value = self.iterable(value)
        if isinstance(value, SymbolicSequence):
            length = value.consume().length
            self.trace.check(eq(length, count), ValueError, f"expected {count} values to unpack, got ", length)
            return list(map(value.item, range(count)))
        items = list(self.iterate(value))
        if len(items) != count:
            raise eager(ValueError(f"expected {count} values to unpack, got {len(items)}"))
        return items
