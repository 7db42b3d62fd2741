"""Reads and changes a real list that may hold a `Splice`. Positions count items, and are in range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.identities import Identity
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import is_mutable
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace, Trace
from anyshape._compiler.ir.sizes import Size, size


def _locate(trace: Trace, items: Sequence[Any], position: Size) -> tuple[int, Size]:
    """The element of the list that has this item, and the item's position in it."""
    for place, element in enumerate(list(items)[:-1]):
        length = length_of_list([element])
        if trace.decide(position < length):
            return place, position
        position -= length
    return len(items) - 1, position


def _parts(splice: Splice, *runs: tuple[Size, Size]) -> list[list[Splice]]:
    """An empty part is left out, unless it has to mark the list as a tuple."""
    parts = (splice if run == (size(0), splice.length) else splice.part(*run) for run in runs)
    return [[] if part.length == 0 and part.plain is list else [part] for part in parts]


def cut(trace: Trace, items: Sequence[Any], position: Size) -> tuple[list[Any], list[Any]]:
    """The items before a position, which may be the end, and the others."""
    elements = list(items)
    if position == length_of_list(elements):
        return elements, []
    for place, element in enumerate(elements):
        length, is_last = length_of_list([element]), place == len(elements) - 1
        if not isinstance(element, Splice):
            if trace.decide(position <= 0):
                return elements[:place], elements[place:]
        elif is_last or trace.decide(position <= length):
            before, after = _parts(element, (size(0), position), (position, length - position))
            return elements[:place] + before, after + elements[place + 1 :]
        position -= length
    return elements, []


def refill(trace: Trace, items: Any, elements: Sequence[Any]) -> None:
    trace.journal.replace(items, dict(enumerate(elements)))


def _offer(trace: Trace, items: list[Any], position: Size) -> None:
    for iteration in reversed(trace.iterations):
        iteration.sweep(items, position)


def replace_item(trace: Trace, items: Any, position: Size, *new: Any) -> None:
    """Sets an item, or with nothing `new` deletes it."""
    if new:
        _offer(trace, items, position)
    (place, index), elements = _locate(trace, items, position), list(items)
    before, after = _around(elements[place], index) if isinstance(elements[place], Splice) else ([], [])
    refill(trace, items, [*elements[:place], *before, *new, *after, *elements[place + 1 :]])


def _around(splice: Splice, index: Size) -> list[list[Splice]]:
    return _parts(splice, (size(0), index), (index + 1, splice.length - index - 1))


def item_at(trace: Trace, items: Any, position: Size) -> Any:
    """An item of a `Splice` is a copy. If the model changes that, it is traced again with the item in the list."""
    place, index = _locate(trace, items, position)
    if not isinstance(splice := items[place], Splice):
        return splice
    lesson = ("changed item", trace.b.source, *splice.undo.lessons)
    if lesson in trace.lessons and is_mutable(splice.form):
        _offer(trace, items, position)
        return _opened(trace, items, place, index)

    def before_change() -> None:
        _offer(trace, items, position)
        raise trace.send(Retrace({lesson: True}))

    return splice.item(index, before_change)


def _opened(trace: Trace, items: Any, place: int, index: Size) -> Any:
    """Makes an item an element of its own. From then on, this list alone has the objects of its splice."""
    elements, splice = list(items), items[place]
    if splice.is_nested:
        raise splice.unroll()
    splice.identity.outdate()
    before, after = ([replace(x, identity=Identity(trace, x.undo)) for x in side] for side in _around(splice, index))
    item = replace(splice, identity=Identity(trace, splice.undo)).item(index)
    refill(trace, items, [*elements[:place], *before, item, *after, *elements[place + 1 :]])
    return item
