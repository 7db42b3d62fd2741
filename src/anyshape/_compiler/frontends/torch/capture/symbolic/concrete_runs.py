"""Finds out what a call raises in eager, by making it on plain values at sizes that reach the present path."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.errors import is_judged, judge
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.solver import Point, Search, related
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import with_each_part
from anyshape._compiler.frontends.torch.lowering.tensor import as_torch
from anyshape._compiler.ir.graph import constant_of
from anyshape._compiler.ir.sizes import TRUE, Cond, Symbol, evaluate

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

_MOST_ELEMENTS = 1 << 22
_MOST_POINTS = 512
_DEEPEST = 4


class _NoPlainValue(Exception):
    pass


def failing_as_in_eager(call: Callable[..., Any]) -> Callable[..., Any]:
    """For the method that traces an op. Whatever goes wrong in it is judged by what torch does with the same call."""

    @functools.wraps(call)
    def traced(ops: Operators, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            with ops.trace.failing_as(functools.partial(eager_errors, ops, func, args, kwargs)):
                return call(ops, func, args, kwargs)
        except Exception as error:
            if not is_judged(error):
                judge(error, is_eager=is_confirmed(error, ops, func, args, kwargs))
            raise

    return traced


def is_confirmed(
    error: BaseException, ops: Operators, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> bool:
    """Whether the call fails in the same way on plain values."""
    return set(map(type, eager_errors(ops, function, args, kwargs))) == {type(error)}


def eager_errors(
    ops: Operators, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], where: Cond = TRUE
) -> list[Exception]:
    """What the call raises at samples where a condition holds. Empty unless it fails at every one."""
    given = (tuple(args), dict(kwargs))
    visible = frozenset(symbol for item in stand_ins_in(given) for symbol in _symbols(item))
    symbols = visible | where.symbols
    search = Search([where, *related(ops.trace.b.facts.conds, symbols)], symbols)
    errors = []
    for point in _spread(search):
        # A check that is not about the arguments' sizes is about their contents, such as the largest index.
        contents = [point[symbol] for symbol in sorted(where.symbols - visible, key=lambda symbol: symbol.order)]
        tried = (_attempt(ops, function, given, point, fill) for fill in [*contents, *_usual_culprits(contents)])
        try:
            error = next((error for error in tried if error is not None), None)
        except _NoPlainValue:
            continue
        if error is None:
            return []
        errors.append(error)
    return errors


def _spread(search: Search) -> list[Point]:
    """The first few points, which are the smallest, and some from further on."""
    indices = range(0, search.count, 1 + search.count // _MOST_POINTS)
    points = list({tuple(point.values()): point for point in map(search.point, indices)}.values())
    return points[:4] + points[4 :: 1 + len(points) // 3]


def stand_ins_in(tree: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(tree, Number | Traced | SymbolicSequence | Splice):
        yield tree
    elif depth < _DEEPEST and isinstance(tree, tuple | list | dict | slice):
        items = (tree.start, tree.stop, tree.step) if isinstance(tree, slice) else tree
        for item in dict.values(items) if isinstance(items, dict) else items:
            yield from stand_ins_in(item, depth + 1)


def _usual_culprits(contents: Sequence[float]) -> Sequence[float | None]:
    return (0, -1, math.nan) if contents else (None,)


def _symbols(item: Any) -> frozenset[Symbol]:
    if isinstance(item, Traced):
        return item.view_of.first.value.type.symbols
    if isinstance(item, Splice):
        return _symbols(item.count) if isinstance(item.count, Number) else frozenset()
    return (item.length if isinstance(item, SymbolicSequence) else item.expr).symbols


def _attempt(ops: Operators, function: Any, given: Any, point: Point, fill: float | None) -> Exception | None:
    with internals.DisableTorchFunction():
        args, kwargs = _plain(ops, given, point, fill)
        try:
            function(*args, **kwargs)
        except Exception as error:
            return error.with_traceback(None)
    return None


def _plain(ops: Operators, tree: Any, point: Point, fill: float | None) -> Any:
    """A copy without stand-ins, which the call may write to."""
    plain = functools.partial(_plain, ops, point=point, fill=fill)
    if isinstance(tree, Number):
        return tree.like(evaluate(tree.expr, point))
    if isinstance(tree, torch.Tensor):
        return _tensor(tree, point, fill) if isinstance(tree, Traced) else tree.detach().clone()
    if isinstance(sequence := whole(tree), SymbolicSequence):
        if evaluate(sequence.length, point) or sequence.plain not in (list, tuple):
            raise _NoPlainValue
        return sequence.plain()
    if not any(True for _ in stand_ins_in(tree)) and type(tree) not in (list, tuple, dict):
        return tree
    return with_each_part(tree, plain)


def _tensor(tensor: Traced, point: Point, fill: float | None) -> torch.Tensor:
    """Without a `fill`, the entries are ones that any op takes: floats are 1, and indices are 0."""
    view, dtype = tensor.view_of, tensor.view_of.first.dtype
    if view.storage.cell["value"] is view.then and (known := constant_of(view.first.value)) is not None:
        return as_torch(known, dtype)
    shape = [evaluate(dim, point) for dim in view.first.shape]
    if math.prod(shape) > _MOST_ELEMENTS:
        raise _NoPlainValue
    if fill is None or (math.isnan(fill) and not dtype.is_floating_point):
        fill = dtype.is_floating_point
    if view.strides is None or not all(stride.symbols <= point.keys() for stride in view.strides):
        return torch.tensor(fill).to(dtype).expand(shape).clone()
    strides = [evaluate(stride, point) for stride in view.strides]
    extent = 1 + sum(max(dim - 1, 0) * stride for dim, stride in zip(shape, strides, strict=True))
    if extent > _MOST_ELEMENTS:
        raise _NoPlainValue
    return torch.tensor(fill).to(dtype).repeat(extent).as_strided(shape, strides)
