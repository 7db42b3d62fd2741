"""Intrinsics for the methods of a list or a deque of unknown length."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import as_a_whole, by_key, reduced
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import Intrinsic, method, replaces
from anyshape._compiler.frontends.torch.capture.symbolic.lists import cut, refill
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, positions, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list, splice_in
from anyshape._compiler.frontends.torch.lowering import as_cond
from anyshape._compiler.ir.sizes import maximum

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


def _of_unknown_length(*names: str) -> Callable[[Intrinsic], Intrinsic]:
    def enter(intrinsic: Intrinsic) -> Intrinsic:
        method(*names)(lambda py, owner, *args: intrinsic(py, owner, *args) if splice_in(owner) else DECLINED)
        return intrinsic

    return enter


def _refill(py: Interpreter, owner: Any, elements: list[Any]) -> None:
    py.changing(owner)
    refill(py.trace, owner, elements)


@_of_unknown_length("append")
def _append(py: Interpreter, owner: Any, *args: Any) -> Any:
    """A deque that is full drops its first item."""
    if type(owner) is not deque or owner.maxlen is None:
        return DECLINED
    first, *others = owner
    if not isinstance(first, Splice) or splice_in(others) or len(others) + 2 > owner.maxlen:
        raise splice_in(owner).unroll()  # type: ignore[union-attr]
    excess = maximum(length_of_list(owner) + 1 - owner.maxlen, 0)
    return _refill(py, owner, [first.part(excess, first.length - excess), *others, *args])


@method("extend")
def _extend(py: Interpreter, owner: Any, *args: Any) -> Any:
    if not (type(owner) is list or (type(owner) is deque and owner.maxlen is None)) or len(args) != 1:
        return DECLINED
    (items,) = args
    if not (splice_in(owner) or splice_in(items) or isinstance(items, torch.Tensor | SymbolicSequence | Comprehension)):
        return DECLINED

    def append(item: Any) -> bool:
        py.call(owner.append, (item,), {})
        return True

    if isinstance(items, Comprehension):  # which may look at the list as it grows
        py.journal.note_consumed(items)
        if items.search(append):
            return None
    py.reads.store(owner, added := py.call(list, (items,), {}))
    return _refill(py, owner, [*owner, *added])


@_of_unknown_length("insert")
def _insert(py: Interpreter, owner: Any, index: Any, item: Any) -> Any:
    if type(owner) is not list:
        return DECLINED
    before = py.sliced(owner, slice(index), list)
    return _refill(py, owner, [*before, item, *cut(py.trace, owner, length_of_list(before))[1]])


@_of_unknown_length("appendleft")
def _append_left(py: Interpreter, owner: Any, item: Any) -> Any:
    return _refill(py, owner, [item, *owner]) if owner.maxlen is None else DECLINED


@method("pop")
def _pop(py: Interpreter, owner: Any, *args: Any) -> Any:
    if splice_in(owner) is None:
        return by_key("pop")(py, owner, *args)
    py.trace.check(length_of_list(owner) > 0, IndexError, f"pop from an empty {type(owner).__name__}")
    item = py.item(owner, index := args[0] if args else -1)
    py.change_items(owner, index)
    return item


@_of_unknown_length("popleft")
def _pop_first(py: Interpreter, owner: Any) -> Any:
    return _pop(py, owner, 0)


@_of_unknown_length("clear")
def _clear(py: Interpreter, owner: Any) -> Any:
    return _refill(py, owner, [])


@_of_unknown_length("reverse")
def _reverse(py: Interpreter, owner: Any) -> Any:
    return _refill(py, owner, py.sliced(owner, slice(None, None, -1), list))


@method("copy")
def _copy(py: Interpreter, owner: Any, *args: Any) -> Any:
    return (
        py.made_of(owner, list)
        if type(owner) is list and splice_in(owner)
        else as_a_whole(lambda table: table.copy())(py, owner, *args)
    )


@replaces(copy.copy)
def _copied(py: Interpreter, function: Any, items: Any) -> Any:
    if type(items) is not list or (splice := splice_in(items)) is None:
        return DECLINED
    return py.made_of(items, splice.plain)


@replaces(deque)
def _deque(py: Interpreter, function: Any, items: Any = (), *limit: Any, **named: Any) -> Any:
    if limit or named or not isinstance(py.iterable(items), SymbolicSequence):
        return DECLINED
    return py.journal.created(deque(py.call(list, (items,), {})))


@_of_unknown_length("count")
def _count(py: Interpreter, owner: Any, value: Any) -> Any:
    return reduced(py, "count", whole(owner), 0, lambda total, item: total + py.is_item(item, value))


@_of_unknown_length("index")
def _index(py: Interpreter, owner: Any, value: Any, *ends: Any) -> Any:
    if len(ends) > 2 or any(end is None for end in ends):
        return DECLINED
    items = whole(owner)
    first, count, _ = positions(py.trace, slice(*(*ends, None, None)[:2]), items.length)
    start = wrap(py.trace, first)
    found = py.find(SymbolicSequence(py.trace, count, lambda index: items.item(start + index)), value)
    py.trace.check(as_cond(unwrap(found >= 0)), ValueError, "the value is not in the list")
    return start + found


@_of_unknown_length("remove")
def _remove(py: Interpreter, owner: Any, value: Any) -> Any:
    return py.change_items(owner, _index(py, owner, value))
