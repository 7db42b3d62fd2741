"""Intrinsics for the iterators that draw from a sequence of unknown length. Most take all their items at once."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import reduced, taken
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import method, replaces
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.lowering import as_cond
from anyshape._compiler.ir.sizes import ceil_div, maximum

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


def _is_open(py: Interpreter, *iterables: Any) -> bool:
    sequences = (py.iterable(x) if isinstance(x, torch.Tensor) else whole(x) for x in iterables)
    return any(isinstance(sequence, SymbolicSequence) for sequence in sequences)


def _iterator(py: Interpreter, items: list[Any], kind: type) -> Any:
    if not isinstance(sequence := whole(items), SymbolicSequence):
        return py.journal.created(iter(items))
    return SymbolicSequence(py.trace, sequence.length, sequence.item, kind)


@replaces(map)
def _map(py: Interpreter, function: Any, mapped: Any, *iterables: Any, **options: Any) -> Any:
    if options:
        py.directly(map, id, (), **options)  # `strict` is from Python 3.14
    rows: Iterable[Any] = py.call(zip, iterables, options)
    if isinstance(rows, SymbolicSequence):
        return SymbolicSequence(
            py.trace, rows.consume().length, lambda index: py.call(mapped, rows.item(index), {}), map
        )
    return py.journal.created(map(lambda row: py.call(mapped, row, {}), py.iterate(rows)))  # noqa: C417


@replaces(filter)
def _filter(py: Interpreter, function: Any, test: Any, items: Any) -> Any:
    """It stays lazy, since the test may look at what the model does with the items."""
    if not _is_open(py, items):
        return DECLINED
    site: Any = filter, py.trace.b.source

    def passes(item: Any) -> Any:
        return py.truth(item if test is None else py.call(test, (item,), {}))

    def search(body: Callable[[Any], Any]) -> Any:
        return py.for_each(site, items, lambda item: not passes(item) or body(item))

    def as_list() -> list[Any]:
        made: list[Any] = py.journal.created([])
        search(lambda item: py.call(made.append, (item,), {}) is None)
        return made

    found = Comprehension(py.trace, (item for item in py.iterate(items) if passes(item)), as_list, search)
    found.plain = filter
    return py.journal.created(found)


@replaces(itertools.chain)
def _chain(py: Interpreter, function: Any, *iterables: Any) -> Any:
    is_finite = all(hasattr(type(x), "__len__") for x in iterables)
    return _chained(py, itertools.chain, iterables) if is_finite and _is_open(py, *iterables) else DECLINED


@method("from_iterable")
def _chained(py: Interpreter, owner: Any, iterables: Any) -> Any:
    if owner is not itertools.chain:
        return DECLINED
    iterables = taken(py, iterables) if isinstance(iterables, Comprehension) else iterables
    if not _is_open(
        py, iterables, *(iterables if type(iterables) in (list, tuple) and not splice_in(iterables) else ())
    ):
        return py.native(itertools.chain.from_iterable, (iterables,), {})
    made = py.journal.created([])
    site: Any = owner, py.trace.b.source
    py.for_each(site, iterables, lambda items: py.call(made.extend, (items,), {}) is None)
    return _iterator(py, made, owner)


@replaces(itertools.accumulate)
def _accumulate(py: Interpreter, function: Any, items: Any, func: Any = None, *, initial: Any = None) -> Any:
    items = taken(py, items) if isinstance(items, Comprehension) else items
    if not _is_open(py, items):
        return py.native(function, (items, func), {"initial": initial})
    items = py.concatenated([] if initial is None else [initial], py.call(list, (items,), {}))
    totals = py.item(items, slice(1))

    def step(total: Any, item: Any) -> Any:
        total = py.binary(ast.Add(), total, item) if func is None else py.call(func, (total, item), {})
        py.call(totals.append, (total,), {})
        return total

    def run() -> None:
        if whole(items):
            reduced(py, function, py.item(items, slice(1, None)), py.item(items, 0), step)

    py.joiner.join(function, run)
    return _iterator(py, totals, function)


@replaces(itertools.pairwise)
def _pairwise(py: Interpreter, function: Any, items: Any) -> Any:
    if not _is_open(py, items):
        return DECLINED
    rows = whole(items if type(items) is list else py.call(list, (items,), {}))
    if not isinstance(rows, SymbolicSequence):
        return py.native(function, (rows,), {})
    count = maximum(rows.length - 1, 0)
    return SymbolicSequence(py.trace, count, lambda index: (rows.item(index), rows.item(index + 1)), function)


if sys.version_info >= (3, 12):

    @replaces(itertools.batched)
    def _batched(py: Interpreter, function: Any, iterable: Any, n: Any, **options: Any) -> Any:
        if type(n) is not int or not _is_open(py, iterable):
            return DECLINED
        py.directly(function, (), n, **options)  # which checks the arguments
        items = py.call(list, (iterable,), {})
        if not isinstance(rows := whole(items), SymbolicSequence):
            return py.native(function, (items, n), options)

        def batch(index: Any) -> Any:
            if options.get("strict"):
                is_whole = (index + 1) * n <= wrap(py.trace, rows.length)
                py.trace.check(as_cond(unwrap(is_whole)), ValueError, "batched(): incomplete batch")
            return py.call(tuple, (py.item(items, slice(index * n, (index + 1) * n)),), {})

        return SymbolicSequence(py.trace, ceil_div(rows.length, n), batch, function)


@replaces(math.prod)
def _product(py: Interpreter, function: Any, items: Any, *, start: Any = 1) -> Any:
    if not _is_open(py, items := taken(py, items)):
        return py.native(function, (items,), {"start": start})
    return reduced(py, function, items, start, functools.partial(py.binary, ast.Mult()))


@replaces(functools.reduce)
def _reduce(py: Interpreter, function: Any, step: Any, items: Any, *first: Any, **options: Any) -> Any:
    if options:
        py.directly(function, step, (), *first, **options)  # `initial` is a keyword from Python 3.14
        first = (options["initial"],)

    def traced(a: Any, b: Any) -> Any:
        return py.call(step, (a, b), {})

    items = taken(py, items) if isinstance(items, Comprehension) else items
    if not _is_open(py, items):
        return py.native(function, (traced, items, *first), {})
    items = py.call(list, (items,), {})
    if first:
        return reduced(py, function, items, first[0], traced)
    if not whole(items):
        raise eager(TypeError("reduce() of empty iterable with no initial value"))
    return reduced(py, function, py.item(items, slice(1, None)), py.item(items, 0), traced)
