"""The intrinsic that makes a `SymbolicSet`."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.keys import has_sizes, plain_key
from anyshape._compiler.frontends.torch.capture.python.plain_forms import distinct
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Fixed, NumberForm, Record
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import type_of
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

_SOURCES: tuple[type, ...] = (list, tuple, torch.Size, map, type({}.values()), Comprehension, SymbolicSequence)


@replaces(set)
def _set(py: Interpreter, function: Any, *args: Any) -> Any:
    lesson = "set", py.trace.b.source
    if len(args) != 1 or type(args[0]) not in _SOURCES:
        return DECLINED
    items = py.call(list, args, {})
    if not (splice_in(items) or has_sizes(tuple(items))):
        return py.native(set, (items,), {})
    if lesson in py.trace.lessons or set(map(_kind, items)) not in ({int}, {tuple}):
        if splice := splice_in(items):
            raise splice.unroll()
        return py.native(set, ([plain_key(py.trace, item) for item in items],), {})
    if splice_in(items) or len(items) > MOST_CASES:
        return SymbolicSet(py, items, py.call(len, (py.call(distinct, (items,), {}),), {}), lesson)
    is_new = (
        functools.reduce(operator.and_, (py.negated(py.equal(earlier, item)) for earlier in items[:place]), True)
        for place, item in enumerate(items)
    )
    return SymbolicSet(py, items, sum(is_new), lesson)


def _kind(item: Any) -> type | None:
    """`int` for an int, and `tuple` for a tuple of them. Those can be sorted, and have no NaN."""
    match item:
        case Splice():
            return _kind(item.form)
        case Fixed():
            return _kind(item.value)
        case NumberForm():
            return int if item.plain is int else None
        case Record():
            return tuple if item.kind in (tuple, torch.Size) and set(map(_kind, item.fields)) <= {int} else None
    if type(item) in (tuple, torch.Size):
        return tuple if set(map(_kind, item)) <= {int} else None
    return int if type_of(item) is int else None
