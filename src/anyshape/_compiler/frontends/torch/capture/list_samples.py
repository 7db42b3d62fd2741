"""Lists of other lengths than the example's, with items of other sizes, for the check against eager."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point
from anyshape._compiler.frontends.torch.capture.templates import Column, Nest, Repeat, Template, nodes
from anyshape._compiler.ir.sizes import Size, Symbol, evaluate
from anyshape._format.lists import cut

Like: TypeAlias = Callable[[torch.Tensor, Sequence[int]], torch.Tensor]
"""Gives values like those of a tensor, in another shape."""
Picks: TypeAlias = list[tuple[tuple[int, ...], int]]
"""For each item, its position in each list around it, and which of the example's items it is made from."""


def totals_of(arguments: Arguments) -> dict[Symbol, Size]:
    """The sizes that add something up over a list's items, each with an estimate. A sample cannot choose them."""
    slots, found = {slot.name: slot for slot in arguments.slots}, {}
    for repeat in _outermost(arguments.template):
        (count,), example = slots[repeat.count].dims, slots[repeat.count].example
        inner = (x.count if isinstance(x, Repeat) else getattr(x, "elements", "") for x in nodes(repeat.item))
        for total in (slots[name].dims[0].symbol for name in inner if name):
            if total is not None and total != count.symbol:
                found[total] = count * -(-int(arguments.sizes[total]) // example)
    return found


def totals_in(arguments: Arguments, leaves: Sequence[Any]) -> dict[Symbol, int]:
    """The values that those sizes have in one call."""
    totals, pairs = totals_of(arguments), zip(arguments.slots, leaves, strict=True)
    counted = ((slot.dims[0].symbol, leaf) for slot, leaf in pairs if slot.is_packing and slot.dims)
    return {x: leaf if isinstance(leaf, int) else len(leaf) for x, leaf in counted if x is not None and x in totals}


def _outermost(template: Template) -> list[Repeat]:
    if isinstance(template, Nest):
        return [repeat for item in template.items for repeat in _outermost(item)]
    return [template] if isinstance(template, Repeat) else []


class ListSampler:
    """Makes the tensors that pack each list. From `draw` 2 on, the items' own dims differ from the example's."""

    def __init__(self, arguments: Arguments, point: Point, draw: int, like: Like) -> None:
        self._slots = {slot.name: slot for slot in arguments.slots}
        self._examples = {slot.name: slot.example for slot in arguments.slots}
        self._point, self._draw, self._like = point, draw, like
        self.leaves: dict[str, Any] = {}
        for repeat in _outermost(arguments.template):
            count = evaluate(self._slots[repeat.count].dims[0], point)
            self.leaves |= {repeat.lengths: torch.tensor(count), repeat.count: count}
            self._fill(repeat.item, [((at,), at % self._examples[repeat.count]) for at in range(count)])

    def _varied(self, extent: int, *key: Any) -> int:
        """Extents that are equal in an item of the example stay equal, as those of boxes and labels must."""
        if self._draw < 2:
            return extent
        return random.Random(repr((self._draw, extent, key))).randint((extent + 1) // 2, extent + extent // 4 + 2)

    def _fill(self, template: Template, picks: Picks) -> None:
        if isinstance(template, Nest):
            for item in template.items:
                self._fill(item, picks)
        elif isinstance(template, Repeat):
            self._fill_list(template, picks)
        elif isinstance(template, Column):
            self.leaves |= self._column(template, picks)

    def _fill_list(self, repeat: Repeat, picks: Picks) -> None:
        every = range(self._examples[repeat.count])
        lists = cut(every, self._examples[repeat.lengths].tolist())
        lengths = [self._varied(len(lists[pick]), position, 0) for position, pick in picks]
        self.leaves |= {repeat.lengths: torch.tensor(lengths, dtype=torch.int64), repeat.count: sum(lengths)}
        inner: Picks = []
        for (position, pick), length in zip(picks, lengths, strict=True):
            sources = lists[pick] or every
            inner += [((*position, at), sources[at % len(sources)]) for at in range(length)]
        self._fill(repeat.item, inner)

    def _column(self, column: Column, picks: Picks) -> Mapping[str, torch.Tensor]:
        examples, first = column.items(self._examples), self._slots[column.first]
        shared = [evaluate(dim, self._point) for dim in first.dims[1:]]
        items = []
        for position, pick in picks:
            shape, own = list(shared), [examples[pick].shape[axis] for axis in column.axes]
            for place, (axis, extent) in enumerate(zip(column.axes, own, strict=True)):
                shape[axis] = self._varied(extent, position, own[:place].count(extent))  # a square need not stay one
            items.append(self._like(examples[pick], shape))
        return column.packed(items, self._like(first.example, [0, *shared]))
