"""Intrinsics for a list or a deque of unknown length that is filled at its end and emptied from its front."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import by_key
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import method
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import apply
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import Splice, SymbolicSequence, splice_in, whole

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


@method("append")
def _append(py: Interpreter, owner: Any, *args: Any) -> Any:
    """A deque that is full drops its first item."""
    if type(owner) is not deque or (splice := splice_in(owner)) is None or owner.maxlen is None:
        return DECLINED
    first, *others = owner
    if first is not splice or splice_in(others) or len(others) + 2 > owner.maxlen:
        raise splice.unroll()
    excess = apply(py.trace, "max", splice.count + len(others) + 1 - owner.maxlen, 0)
    _refill(py, owner, [splice.without_first(excess), *others, *args])
    return None


@method("extend")
def _extend(py: Interpreter, owner: Any, *args: Any) -> Any:
    if type(owner) is not list or len(args) != 1:
        return DECLINED
    items = py.iterable(args[0]) if isinstance(args[0], torch.Tensor | SymbolicSequence) else args[0]
    items = py.collect(items) if isinstance(items, SymbolicSequence) else items
    if not isinstance(items, list | tuple) or not (splice_in(owner) or splice_in(items)):
        return DECLINED
    _refill(py, owner, [*owner, *(py.call(list, (items,), {}) if splice_in(items) else items)])
    return None


@method("pop")
def _pop(py: Interpreter, owner: Any, *args: Any) -> Any:
    is_first = type(owner) is list and len(args) == 1 and type(args[0]) is int and args[0] == 0
    return _pop_first(py, owner) if is_first else by_key("pop")(py, owner, *args)


@method("popleft")
def _pop_first(py: Interpreter, owner: Any) -> Any:
    if splice_in(owner) is None:
        return DECLINED
    item, items = whole(owner)[0], list(owner)
    while isinstance(items[0], Splice) and items[0].count == 0:
        del items[0]
    _refill(py, owner, [items[0].without_first(1), *items[1:]] if isinstance(items[0], Splice) else items[1:])
    return item


@method("clear")
def _clear(py: Interpreter, owner: Any) -> Any:
    return _refill(py, owner, []) if splice_in(owner) else DECLINED


def _refill(py: Interpreter, owner: Any, items: list[Any]) -> None:
    py.changing(owner)
    owner.clear()
    owner.extend(items)
