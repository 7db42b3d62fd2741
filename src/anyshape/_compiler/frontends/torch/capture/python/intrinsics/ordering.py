"""Intrinsics that order items by keys that are known only at run time: `sorted`, `list.sort`, `min` and `max`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import reduced, taken
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import method, replaces
from anyshape._compiler.frontends.torch.capture.python.keys import has_sizes
from anyshape._compiler.frontends.torch.capture.python.plain_forms import distinct
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, entry
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import Irregular, NumberForm, Record, TensorForm
from anyshape._compiler.frontends.torch.capture.symbolic.list_queries import as_array
from anyshape._compiler.frontends.torch.capture.symbolic.lists import refill
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import apply, is_number, type_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import store, stored_as_splice
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.ir.graph import Builder, DType, Value, ops
from anyshape._compiler.ir.sizes import eq, maximum, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

_FEW = 3  # items, for which a branch for each order is no burden


def _key_columns(keys: Columns) -> tuple[list[Value], bool]:
    """The numbers by which the keys compare, most significant first, and whether the keys hold nothing else."""
    form = keys.form
    if isinstance(form, Record) and issubclass(form.kind, tuple | list):
        found: list[Value] = []
        for field in keys.fields():
            more, is_all = _key_columns(field)
            found += more
            if not is_all:
                return found, False
        return found, True
    is_integer = isinstance(form, NumberForm | TensorForm) and not form.stored.is_float
    try:
        column = as_array(keys, torch.int64 if is_integer else torch.float64)
    except Irregular:
        return [], False
    return ([column], True) if column.rank == 1 else ([], False)


def _require_none(b: Builder, flags: Value, problem: str) -> None:
    total = b.reduce("add", b.cast(flags, DType.i64), [0], keep=True)
    b.restrict(eq(entry(b, total, size(0), 0), 0), problem)  # type: ignore[attr-defined]


def _order(py: Interpreter, keys: list[Any], *, descending: bool) -> Value:
    """The positions of the keys once they are sorted, as stably as Python does it."""
    b, held = py.trace.b, store(py.ops, keys).columns()
    (columns, is_all), count = _key_columns(held.with_count(held.count)), held.count
    if not columns:
        raise Irregular
    order = b.iota(count)
    for column in reversed(columns):
        if column.dtype.is_float:  # where Python puts a NaN depends on which comparisons it happens to make
            _require_none(b, b.map("ne", column, column), "the keys by which a list is ordered include NaN")
        order = b.gather(order, 0, b.emit(ops.ArgSort(0, descending, count), b.gather(column, 0, order)))
    if not is_all:
        pairs = maximum(count - 1, 0)
        ties = b.full([pairs], True, DType.bool)
        for column in columns:
            ordered = b.gather(column, 0, order)
            ties = b.map(
                "and", ties, b.map("eq", b.slice(ordered, 0, 0, pairs), b.slice(ordered, 0, count - pairs, pairs))
            )
        _require_none(b, ties, "two items of a list are equal in the numbers by which it is ordered")
    return order


def _keys(py: Interpreter, items: list[Any], key: Any) -> list[Any]:
    if key is None:
        return items
    if not isinstance(rows := whole(items), SymbolicSequence):
        return [py.call(key, (item,), {}) for item in items]
    return py.collect(SymbolicSequence(py.trace, rows.length, lambda index: py.call(key, (rows.item(index),), {})))


def _sorted_elements(py: Interpreter, items: list[Any], key: Any, reverse: Any) -> list[Any]:
    keys, lesson = _keys(py, items, key), ("sorted", py.trace.b.source)
    splice = splice_in(items)
    leading = [key[:1] if isinstance(key, tuple | list) else key for key in keys]
    is_worth_it = len(items) > _FEW and lesson not in py.trace.lessons and any(True for _ in stand_ins_in(leading))
    if splice or is_worth_it:
        undo = Retrace({lesson: True}) if splice is None else splice.undo
        try:
            return [stored_as_splice(py.ops, items, undo, _order(py, keys, descending=bool(reverse)))]
        except Irregular:
            if splice:
                raise splice.unroll() from None
    order = py.native(sorted, (range(len(items)),), {"key": py.resolved(keys).__getitem__, "reverse": reverse})
    return [items[place] for place in order]


def _is_for_tracing(py: Interpreter, items: Any, key: Any) -> bool:
    if isinstance(items, torch.Tensor) or isinstance(whole(items), SymbolicSequence):
        return True
    is_long = type(items) in (list, tuple, range) and len(items) > _FEW
    return is_long and (key is not None or any(True for _ in stand_ins_in(items)))


@replaces(sorted)
def _sorted(py: Interpreter, function: Any, items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = taken(
        py, py.call(distinct, (items.items,), {}) if isinstance(items, SymbolicSet) and key is None else items
    )
    if not _is_for_tracing(py, items, key):
        return py.native(sorted, (items,), {"key": key, "reverse": reverse})
    return py.made_of(_sorted_elements(py, py.call(list, (items,), {}), key, reverse), list)


@method("sort")
def _sort(py: Interpreter, owner: Any, *args: Any, **options: Any) -> Any:
    key = options.get("key")
    if type(owner) is not list or args or options.keys() - {"key", "reverse"} or not _is_for_tracing(py, owner, key):
        return DECLINED
    elements = _sorted_elements(py, owner, key, options.get("reverse", False))
    py.changing(owner)
    return refill(py.trace, owner, py.made_of(elements, list))


@replaces(min, max)
def _extreme(py: Interpreter, function: Any, *args: Any, **options: Any) -> Any:
    if not args or options.keys() - {"key", "default"} or (len(args) > 1 and "default" in options):
        return DECLINED
    if len(args) == 1 and isinstance(args[0], SymbolicSet) and options.get("key") is None:
        args = (args[0].items,)
    items, key = taken(py, args[0]) if len(args) == 1 else args, options.get("key")
    is_open = isinstance(items, SymbolicSequence)
    items = py.call(list, (items,), {}) if is_open else list(py.iterate(items))

    def beats(a: Any, b: Any) -> Any:
        return py.truth(py.compare(ast.Gt() if function is max else ast.Lt(), b, a))

    def pick(a: Any, b: Any) -> Any:
        """The result is one of the two, with the type that it had: `max(1, 0.5)` is an int."""
        if is_number(a) and type_of(a) is type_of(b) and has_sizes((a, b)):
            return wrap(py.trace, unwrap(apply(py.trace, function.__name__, a, b)), type_of(a))
        flag = beats(a, b)
        return py.joiner.join(function, lambda: b if flag else a)

    def best() -> Any:
        if not whole(items):
            return options["default"] if "default" in options else py.directly(function, ())
        if key is None and not (is_open and isinstance(py.item(items, 0), tuple | list)):
            return reduced(py, function, py.item(items, slice(1, None)), py.item(items, 0), pick)
        keys = _keys(py, items, key)

        def better(place: Any, other: Any) -> Any:
            flag = beats(py.item(keys, place), py.item(keys, other))
            return py.joiner.join(function, lambda: other if flag else place)

        if not splice_in(items):
            return items[py.native(function, (range(len(items)),), {"key": py.resolved(keys).__getitem__})]
        places = py.call(range, (1, py.call(len, (items,), {})), {})
        return py.item(items, reduced(py, function, places, 0, better))

    return py.joiner.join((function, "any"), best) if is_open else best()
