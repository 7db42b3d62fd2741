"""What operators do to a list of unknown length, which is a real list that holds a `Splice`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python.boundary import Boundary
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Irregular
from anyshape._compiler.frontends.torch.capture.symbolic.lists import cut, refill, replace_item
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Int, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, position, positions, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import stored_as_splice
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES
from anyshape._compiler.frontends.torch.lowering import as_size
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import maximum


class Lists(Boundary):
    def collect(self, sequence: SymbolicSequence) -> Any:
        """A list of the items, which holds a `Splice` if a loop could be compiled to make it."""
        made = self.journal.created([])

        def append(item: Any) -> bool:
            self.journal.touch(made)
            made.append(item)
            return True

        self.looper.over(("collect", self.trace.b.source), sequence.consume(), append)
        return made

    def made_of(self, elements: Sequence[Any], plain: type) -> Any:
        """A new list or tuple. One of unknown length is a list either way, and its splices say which it stands for."""
        if not any(isinstance(element, Splice) for element in elements):
            return tuple(elements) if plain is tuple else self.journal.created(list(elements))
        retyped = (replace(x, plain=plain) if isinstance(x, Splice) and x.plain is not plain else x for x in elements)
        return self.journal.created(list(retyped))

    def reordered(self, items: list[Any], order: Value) -> list[Any]:
        """The elements of a list of the items at some distinct positions."""
        splice = splice_in(items)
        assert splice is not None
        try:
            return [stored_as_splice(self.ops, items, splice.undo, order)]
        except Irregular:
            raise splice.unroll() from None

    def sliced(self, items: list[Any], key: slice, plain: type) -> Any:
        b, (first, count, step) = self.trace.b, positions(self.trace, key, length_of_list(items))
        if step != 1:
            return self.made_of(self.reordered(items, b.map("add", b.map("mul", b.iota(count), step), first)), plain)
        return self.made_of(cut(self.trace, cut(self.trace, items, first)[1], count)[0], plain)

    def change_items(self, items: Any, key: Any, *value: Any) -> None:
        """`items[key] = value`, or with no value `del items[key]`."""
        splice, length = splice_in(items), length_of_list(items)
        if splice is not None and splice.plain is tuple:
            raise eager(TypeError("'tuple' object does not support item assignment"))
        self.changing(items)
        if not isinstance(key, slice):
            replace_item(self.trace, items, as_size(unwrap(position(self.trace, key, length))), *value)
            return
        first, count, step = positions(self.trace, key, length)
        if splice is not None and (step != 1 or type(items) is not list):
            raise splice.unroll()
        before, rest = cut(self.trace, items, first)
        new = self.call(list, value, {})
        refill(self.trace, items, [*before, *new, *cut(self.trace, rest, count)[1]])

    def concatenated(self, left: Any, right: Any) -> Any:
        """`left + right`, where one is a list or a tuple of unknown length."""
        kinds = [plain_type(side) for side in (left, right)]
        if not any(all(issubclass(kind, plain) for kind in kinds) for plain in (list, tuple)):
            raise eager(TypeError(f"cannot concatenate a {kinds[1].__name__} to a {kinds[0].__name__}"))
        sides = (self.collect(side) if isinstance(side, SymbolicSequence) else side for side in (left, right))
        return self.made_of([x for side in sides for x in side], list if issubclass(kinds[0], list) else tuple)

    def repeated(self, items: Any, times: Any) -> Any:
        """`items * times`, where either is not known."""
        times = times.item() if isinstance(times, torch.Tensor) else times
        if not isinstance(times, Int):
            return self.made_of([*items] * times, plain_type(items))
        if type(items) is tuple and 0 < len(self.trace.cases(as_size(times.expr))) <= MOST_CASES:
            return items * times.specialize()  # a real tuple serves more uses than a run
        made, elements = self.journal.created([]), self.made_of(items, list)

        def extend(_: Any) -> bool:
            refill(self.trace, made, [*made, *elements])
            return True

        rounds = SymbolicSequence(self.trace, maximum(as_size(times.expr), 0), lambda index: index, range)
        self.looper.over(("repeat", self.trace.b.source), rounds, extend)
        return self.made_of(made, plain_type(items))


def plain_type(value: Any) -> type:
    """The type that a sequence has in eager."""
    stand_in = value if isinstance(value, SymbolicSequence) else splice_in(value) if type(value) is list else None
    return type(value) if stand_in is None else stand_in.plain


def is_open(*operands: Any) -> bool:
    """Whether any is a sequence of unknown length."""
    return any(isinstance(whole(operand), SymbolicSequence) for operand in operands)
