"""Evaluates expressions."""

from __future__ import annotations

import ast
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import partial
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.python.foreign import BLIND_WRITES
from anyshape._compiler.frontends.torch.capture.python.frames import Frame
from anyshape._compiler.frontends.torch.capture.python.iterating import Counter
from anyshape._compiler.frontends.torch.capture.python.keys import comparable
from anyshape._compiler.frontends.torch.capture.python.namespaces import LOOK_AT_THEIR_CALLER, seen_from
from anyshape._compiler.frontends.torch.capture.python.operations import Operations
from anyshape._compiler.frontends.torch.capture.python.source import FunctionNode, source_at
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import StandIn, type_of
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import MOST_CASES, Refusal, Trace

if sys.version_info >= (3, 14):
    from string import templatelib

_CONVERSIONS: dict[int, Callable[[Any], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Comprehension(StandIn):
    """A generator expression. Taken whole, it is traced as a list comprehension is.

    `search` gives each item to a `Looper`'s body, until that ends the loop.
    """

    plain: type = GeneratorType

    def __init__(
        self, trace: Trace, lazily: Iterator[Any], whole: Callable[[], list[Any]], search: Callable[..., Any]
    ) -> None:
        self._trace, self._lazily, self._whole, self._search, self._is_started = trace, lazily, whole, search, False

    def search(self, body: Callable[[Any], Any]) -> bool:
        """False if the items must be drawn one by one instead."""
        if self._is_started:
            return False
        self._lazily, self._is_started = iter(self._lost, None), True
        self._search(body)
        return True

    def _lost(self) -> None:
        raise self._trace.refuse("a generator is used again after `any` or `all`", "make a list of it first")

    def __iter__(self) -> Comprehension:
        return self

    def __next__(self) -> Any:
        self._is_started = True
        try:
            return next(self._lazily)
        except StopIteration as end:
            raise eager(end) from None

    def as_list(self) -> list[Any]:
        if self._is_started:
            return list(self)
        self._lazily, self._is_started = iter(()), True
        return self._whole()


class Expressions(Operations):
    """A method `_Name` evaluates an `ast.Name`, and so on."""

    def define(self, node: FunctionNode, frame: Frame) -> FunctionType:
        raise NotImplementedError

    def visit(self, node: ast.AST, frame: Frame) -> Any:
        if (method := getattr(self, f"_{type(node).__name__}", None)) is None:
            raise self.unknown_syntax(node)
        return method(node, frame)

    def unknown_syntax(self, node: ast.AST) -> Refusal:
        return self.trace.refuse(
            f"the model uses Python syntax that cannot be traced (ast.{type(node).__name__})", "write it in another way"
        )

    def evaluate(self, node: ast.expr | None, frame: Frame) -> Any:
        value = None if node is None else self.visit(node, frame)
        self.reads.use(value)
        self.trace.check_current(value)
        if isinstance(value, np.ndarray):
            self.arrays.before_read(value)
        return value

    def holder(self, node: ast.expr, frame: Frame) -> Any:
        """As `evaluate`, for a container that is about to be written to. It does not count as read."""
        if isinstance(node, ast.Subscript):
            return self.held_item(self.holder(node.value, frame), self.evaluate(node.slice, frame))
        return self.visit(node, frame)

    def held_item(self, owner: Any, key: Any) -> Any:
        """As `item`, for one that is about to be written to. That is a read only if the model could see it fail."""
        has_plain_default = type(owner) is defaultdict and owner.default_factory in (int, float, list, dict, set)
        is_number = type(owner) is np.ndarray and owner.ndim == 1 and type(key) is int and not owner.dtype.hasobject
        if (has_plain_default or type(owner) is dict or is_number) and not self.trace.catches(BaseException):
            self.reads.pass_through(owner)
        else:
            self.reads.use(owner)
        if isinstance(owner, np.ndarray):
            self.arrays.before_read(owner)
        return self.item(owner, key)

    def call_at(self, site: ast.Call, frame: Frame, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def locate(self, node: ast.stmt | ast.expr, frame: Frame) -> None:
        """Torch's own lines count only where the model has none, as in a bare `nn.Sequential`."""
        source = self.trace.b.source
        if not frame.definition.is_torch or source is None or not is_model_code(source.file):
            self.trace.b.source = source_at(frame.definition.file, node.lineno)

    def condition(self, node: ast.expr, frame: Frame) -> Any:
        """The truth of an expression, as a bool or a symbolic one."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, node.values, frame, self.condition)
        return self.truth(self.evaluate(node, frame))

    def _short_circuit(
        self, node: ast.BoolOp, parts: Sequence[ast.expr], frame: Frame, evaluate: Callable[[ast.expr, Frame], Any]
    ) -> Any:
        first, stops_on = evaluate(parts[0], frame), isinstance(node.op, ast.Or)
        if len(parts) == 1:
            return first
        flag = self.truth(first)

        def rest() -> Any:
            if bool(flag) == stops_on:
                return stops_on if type_of(first) is bool else first
            return self._short_circuit(node, parts[1:], frame, evaluate)

        return rest() if isinstance(flag, bool) else self.joiner.join(parts[0], rest)

    def assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                frame.store(name, value)
            case ast.Attribute(owner, name):
                self.set_attribute(self.evaluate(owner, frame), name, value)
            case ast.Subscript(owner, key):
                self.reads.store(container := self.holder(owner, frame), [value])
                if not isinstance(container, dict) and self.trace.catches(IndexError):
                    self.reads.use(container)
                self.set_item(container, self._subscript_of(container, key, frame), value)
            case ast.Starred(inner):
                self.assign(inner, value, frame)
            case ast.Tuple(parts) | ast.List(parts):
                star = next((n for n, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
                if star is not None and isinstance(sequence := self.iterable(value), SymbolicSequence):
                    items, after = self.call(list, (value,), {}), len(parts) - star - 1
                    self.trace.check(sequence.length >= len(parts) - 1, ValueError, "not enough values to unpack")
                    value = [self.item(items, place) for place in (*range(star), *range(-after, 0))]
                    value.insert(star, self.item(items, slice(star, -after or None)))
                elif star is not None:
                    value = list(self.iterate(value))
                    end = len(value) - (len(parts) - star - 1)
                    if end >= star:
                        value[star:end] = [self.journal.created(value[star:end])]
                for part, item in zip(parts, self.unpack(value, len(parts)), strict=True):
                    self.assign(part, item, frame)
            case _:
                raise self.unknown_syntax(target)

    def for_each(self, site: ast.AST, iterable: Any, body: Callable[[Any], Any]) -> Any:
        """`body` and the result are as for a `Looper`."""
        items = self.iterable(iterable)
        if isinstance(items, Counter) and isinstance(getattr(site, "iter", None), ast.Call):
            items = items.rest
        if isinstance(items, SymbolicSequence | range):
            return self.looper.over(site, items.consume() if isinstance(items, SymbolicSequence) else items, body)
        # Items may be drawn past a `break` only where nothing else can tell.
        is_private = isinstance(items, Sized) or (
            type(items) in (enumerate, zip, reversed) and isinstance(getattr(site, "iter", None), ast.Call)
        )
        return self.looper.through(site, self.iterate(items), body, may_run_ahead=is_private)

    def _spread(self, nodes: Sequence[ast.expr], frame: Frame) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.iterate(self.evaluate(node.value, frame))
            else:
                items.append(self.evaluate(node, frame))
        return items

    def _display(self, nodes: Sequence[ast.expr], frame: Frame, plain: type) -> Any:
        elements: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                elements += self.call(list, (self.evaluate(node.value, frame),), {})
            else:
                elements.append(self.evaluate(node, frame))
        return self.made_of(elements, plain)

    def _Constant(self, node: ast.Constant, frame: Frame) -> Any:
        return node.value

    def _Name(self, node: ast.Name, frame: Frame) -> Any:
        return frame.load(node.id)

    def _NamedExpr(self, node: ast.NamedExpr, frame: Frame) -> Any:
        value = self.evaluate(node.value, frame)
        frame.function().store(node.target.id, value)
        return value

    def _Attribute(self, node: ast.Attribute, frame: Frame) -> Any:
        evaluate = self.holder if node.attr in BLIND_WRITES else self.evaluate
        return self.attribute(evaluate(node.value, frame), node.attr)

    def _Subscript(self, node: ast.Subscript, frame: Frame) -> Any:
        owner = self.evaluate(node.value, frame)
        return self.item(owner, self._subscript_of(owner, node.slice, frame))

    def _subscript_of(self, owner: Any, node: ast.expr, frame: Frame) -> Any:
        """A tensor takes only a number from each bound of a slice, so a bound's branches can join at once.

        In `x[max(i, 0) : min(j, n)]`, each bound is an int on one path and a tensor on the other, if `i` and `j` are
        tensors. The statement would otherwise be traced for each combination.
        """

        def bound(part: ast.expr) -> Any:
            value = self.evaluate(part, frame)
            is_index = isinstance(value, Traced) and value.view_of.first.dtype == torch.int64 and not value.ndim
            return value.item() if is_index else value

        match node if isinstance(owner, torch.Tensor) else None:
            case ast.Slice(lower, upper, step):
                return slice(*[part and self.joiner.join(part, partial(bound, part)) for part in (lower, upper, step)])
            case ast.Tuple(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                return tuple([self._subscript_of(owner, part, frame) for part in parts])
        return self.evaluate(node, frame)

    def _Slice(self, node: ast.Slice, frame: Frame) -> slice:
        return slice(*(self.evaluate(part, frame) for part in (node.lower, node.upper, node.step)))

    def _Tuple(self, node: ast.Tuple, frame: Frame) -> Any:
        return self._display(node.elts, frame, tuple)

    def _List(self, node: ast.List, frame: Frame) -> Any:
        return self._display(node.elts, frame, list)

    def _Set(self, node: ast.Set, frame: Frame) -> Any:
        return self.call(set, (self._spread(node.elts, frame),), {})

    def _Dict(self, node: ast.Dict, frame: Frame) -> Any:
        made = self.journal.created({})
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                made.update(self.call(dict, (self.evaluate(value, frame),), {}))
            else:
                self._enter(made, self.evaluate(key, frame), self.evaluate(value, frame))
        return made

    def _enter(self, made: dict[Any, Any], key: Any, value: Any) -> None:
        self.directly(made.__setitem__, self.stored_key(made, comparable(self.trace, key)), value)

    def _BinOp(self, node: ast.BinOp, frame: Frame) -> Any:
        return self.binary(node.op, self.evaluate(node.left, frame), self.evaluate(node.right, frame))

    def _UnaryOp(self, node: ast.UnaryOp, frame: Frame) -> Any:
        if isinstance(node.op, ast.Not):
            return self.negated(self.condition(node.operand, frame))
        return self.unary(node.op, self.evaluate(node.operand, frame))

    def _BoolOp(self, node: ast.BoolOp, frame: Frame) -> Any:
        return self._short_circuit(node, node.values, frame, self.evaluate)

    def _IfExp(self, node: ast.IfExp, frame: Frame) -> Any:
        flag = self.condition(node.test, frame)
        return self.joiner.join(node, lambda: self.evaluate(node.body if flag else node.orelse, frame))

    def _Compare(self, node: ast.Compare, frame: Frame) -> Any:
        def chain(left: Any, place: int) -> Any:
            right = self.evaluate(node.comparators[place], frame)
            result = self.compare(node.ops[place], left, right)
            if place + 1 == len(node.ops):
                return result
            flag = self.truth(result)
            return self.joiner.join((node, place), lambda: chain(right, place + 1) if flag else False)

        return chain(self.evaluate(node.left, frame), 0)

    def _JoinedStr(self, node: ast.JoinedStr, frame: Frame) -> str:
        return "".join([self.evaluate(part, frame) for part in node.values])

    def _FormattedValue(self, node: ast.FormattedValue, frame: Frame) -> str:
        value = self.evaluate(node.value, frame)
        if node.conversion in _CONVERSIONS:
            value = self.call(_CONVERSIONS[node.conversion], (value,), {})
        return self.formatted(value, self.evaluate(node.format_spec, frame) or "")

    if sys.version_info >= (3, 14):

        def _TemplateStr(self, node: ast.TemplateStr, frame: Frame) -> templatelib.Template:
            return templatelib.Template(*[self.evaluate(part, frame) for part in node.values])

        def _Interpolation(self, node: ast.Interpolation, frame: Frame) -> templatelib.Interpolation:
            """Text is resolved now, since a template cannot be changed later, when native code is to read it."""
            value = self.resolved(self.specialized_members(self.evaluate(node.value, frame)))
            spec = self.resolved(self.evaluate(node.format_spec, frame) or "")
            conversion = chr(node.conversion) if node.conversion in _CONVERSIONS else None
            return templatelib.Interpolation(value, node.str, conversion, spec)

    def _Lambda(self, node: ast.Lambda, frame: Frame) -> Any:
        return self.define(node, frame)

    def _Call(self, node: ast.Call, frame: Frame) -> Any:
        function = self.evaluate(node.func, frame)
        if function is zip or function is itertools.chain:  # these take any number of arguments
            args = self._display(node.args, frame, list)
            if splice_in(args) and not node.keywords:
                flattened = itertools.chain.from_iterable
                return self.transposed(args) if function is zip else self.call(flattened, (args,), {})
            args = list(self.iterate(args))
        else:
            args = self._spread(node.args, frame)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            more = self.directly(dict, value) if keyword.arg is None else {keyword.arg: value}
            if repeated := more.keys() & kwargs.keys():
                raise eager(TypeError(f"got multiple values for keyword argument {repeated.pop()!r}"))
            kwargs |= more
        self.locate(node, frame)
        if (
            id(function) in LOOK_AT_THEIR_CALLER
            and (seen := seen_from(self, node, frame, function, args, kwargs)) is not DECLINED
        ):
            return seen
        return self.call_at(node, frame, function, args, kwargs)

    def transposed(self, rows: list[Any]) -> Any:
        """`zip(*rows)`, for any number of rows."""
        sequence = self.iterable(rows)
        if not sequence:
            return self.journal.created(iter(()))

        def row_at(index: Any) -> Any:
            return self.iterable(row) if isinstance(row := sequence.item(index), torch.Tensor) else row

        if splice_in(first := row_at(0)) or not isinstance(first, tuple | list):
            raise splice_in(rows).unroll()  # type: ignore[union-attr]

        def column(place: int) -> Any:
            def item(index: Any) -> Any:
                if splice_in(row := row_at(index)) or len(row) != len(first):
                    raise splice_in(rows).unroll()  # type: ignore[union-attr]
                return row[place]

            return self.call(tuple, (SymbolicSequence(self.trace, sequence.length, item),), {})

        return self.journal.created(iter(list(map(column, range(len(first))))))

    def _collected(self, node: Any, first: Any, frame: Frame, element: Callable[[Frame], Any]) -> list[Any]:
        inner, made = frame.inner(node), self.journal.created([])

        def level(depth: int) -> bool:
            if depth == len(node.generators):
                item = element(inner)
                self.journal.touch(made)
                made.append(item)
                return True
            clause = node.generators[depth]

            def body(item: Any) -> bool:
                self.assign(clause.target, item, inner)
                return not all(self.condition(test, inner) for test in clause.ifs) or level(depth + 1)

            self.for_each(clause, self.evaluate(clause.iter, inner) if depth else first, body)
            return True

        level(0)
        return made

    def _ListComp(self, node: ast.ListComp | ast.SetComp, frame: Frame) -> Any:
        first = self.evaluate(node.generators[0].iter, frame)
        return self._collected(node, first, frame, lambda inner: self.evaluate(node.elt, inner))

    def _SetComp(self, node: ast.SetComp, frame: Frame) -> Any:
        return self.call(set, (self._ListComp(node, frame),), {})

    def _DictComp(self, node: ast.DictComp, frame: Frame) -> Any:
        def pair(inner: Frame) -> tuple[Any, Any]:
            return self.evaluate(node.key, inner), self.evaluate(node.value, inner)

        pairs = self._collected(node, self.evaluate(node.generators[0].iter, frame), frame, pair)
        made = self.journal.created({})
        for key, value in self.iterate(pairs):
            self._enter(made, key, value)
        return made

    def _GeneratorExp(self, node: ast.GeneratorExp, frame: Frame) -> Any:
        first, inner = self.evaluate(node.generators[0].iter, frame), frame.inner(node)

        def level(depth: int) -> Iterator[Any]:
            if depth == len(node.generators):
                yield self.evaluate(node.elt, inner)
                return
            clause = node.generators[depth]
            for item in self.iterate(self.evaluate(clause.iter, inner) if depth else first):
                self.assign(clause.target, item, inner)
                if all(self.condition(test, inner) for test in clause.ifs):
                    yield from level(depth + 1)

        def whole() -> list[Any]:
            return self._collected(node, first, frame, lambda inner: self.evaluate(node.elt, inner))

        def search(body: Callable[[Any], Any], depth: int = 0) -> Any:
            """Whether the search goes on."""
            if depth == len(node.generators):
                return body(self.evaluate(node.elt, inner))
            clause, goes_on = node.generators[depth], f"search {depth}"

            def iteration(item: Any) -> Any:
                self.assign(clause.target, item, inner)
                flag = not all(self.condition(test, inner) for test in clause.ifs) or search(body, depth + 1)
                inner.store(goes_on, flag)
                return flag

            inner.store(goes_on, True)
            items = self.evaluate(clause.iter, inner) if depth else first
            self.for_each(
                clause, list(items) if type(items) is range and len(items) <= MOST_CASES else items, iteration
            )
            return inner.load(goes_on)

        return self.journal.created(Comprehension(self.trace, level(0), whole, search))
