"""Ops without an entry: PyTorch decomposes them, on tensors with symbolic sizes, into ops that have one.

A decomposition is first recorded for all positive sizes at once. Where it asks about a size, or assumes something of
one that may not hold, the front end decides that, and it is recorded again for the narrower case. So `x * y` on shapes
`[n, 4]` and `[m, 4]` has the cases `n == m`, `n == 1` and `m == 1`, and on `[n, m]` twice it has one.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import sympy
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.internals import tree_flatten, tree_leaves, tree_map, tree_unflatten
from anyshape._compiler.frontends.torch.lowering.arguments import Dims, as_list
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.from_sympy import as_sympy, from_sympy
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond, as_size
from anyshape._compiler.frontends.torch.lowering.table import Lowered, Lowering, lookup, name_of, op_name
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported
from anyshape._compiler.ir.graph import Rejected
from anyshape._compiler.ir.sizes import Cond, Real, Size

# Of all the decompositions in one trace, beyond the first case of each. One takes about a tenth of a second.
_MOST_CASES = 48
_FAILURES = (RuntimeError, TypeError, ValueError, LookupError, AssertionError, Unsupported)


class _TooManyCases(Exception):
    pass


@dataclass(frozen=True)
class _Case:
    """For each of a call's sizes, the least that it can be, and whether that is its value. `answers` are in sympy."""

    least: tuple[int, ...]
    is_fixed: tuple[bool, ...]
    answers: tuple[Any, ...] = ()


def lower_by_decomposition(cx: Context, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    try:
        return Lowered(_Call(cx, target, args, kwargs).lower())
    except _TooManyCases:
        remedy = "Give equal dims one name, and fix the others or give them a lower bound of 2"
        raise Unsupported(f"{name_of(target)}, for sizes that vary in so many ways. {remedy}") from None
    except _FAILURES as error:
        raise Unsupported(name_of(target)) from error


class _Call:
    def __init__(self, cx: Context, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        leaves, self.structure = tree_flatten((tuple(args), dict(kwargs)))
        self.cx, self.target, self.leaves = cx, target, [_plain(cx, leaf) for leaf in leaves]
        sizes = (x for leaf in self.leaves for x in (leaf.shape if isinstance(leaf, TorchValue) else [leaf]))
        self.sizes = list(dict.fromkeys(x for x in sizes if isinstance(x, Size) and x.constant is None))
        key = target, repr(self.structure), *map(_signature, self.leaves)
        self._recordings = cx.decompositions.setdefault(key, {})

    def lower(self) -> Any:
        cx = self.cx
        is_fixed = tuple(not cx.decide(length >= 1) for length in self.sizes)
        least = (cx.count(x) if fixed else 1 + cx.b.facts.prove(x >= 2) for x, fixed in zip(self.sizes, is_fixed))
        case = _Case(tuple(least), is_fixed)
        while (narrower := self._narrowed(case, recording := self._recording(case))) is not None:
            if narrower == case:
                raise Unsupported("a decomposition that cannot use the answer to its question")
            case = narrower
        if recording.is_refused:
            raise Rejected((f"{name_of(self.target)} does not take these shapes",), cx.b.source)
        return _Replay(self, recording).run()

    def _recording(self, case: _Case) -> _Recording:
        if case not in self._recordings:
            if self._recordings and sum(len(x) - 1 for x in self.cx.decompositions.values() if x) >= _MOST_CASES:
                raise _TooManyCases
            self._recordings[case] = copy_context().run(_Recording, self, case)  # torch sets context variables
        return self._recordings[case]

    def _narrowed(self, case: _Case, recording: _Recording) -> _Case | None:
        """None if the recording holds here."""
        symbols = recording.symbols
        for cond in recording.assumptions:
            if not self._holds(cond, symbols):
                # Broadcasting assumes that two dims are equal, unless it knows one to be 1.
                apart = self._with_ones_apart(case, [symbols[symbol] for symbol in cond.free_symbols])
                return apart if apart != case else _answered(case, sympy.Not(cond))
        if (question := recording.question) is None:
            apart = self._with_ones_apart(case, self.sizes) if recording.is_refused else case
            return None if apart == case else apart
        if isinstance(question, sympy.Expr):
            return _answered(case, sympy.Eq(question, self.cx.count(as_size(from_sympy(self.cx.b, question, symbols)))))
        return _answered(case, question if self._holds(question, symbols) else sympy.Not(question))

    def _holds(self, cond: Any, symbols: Mapping[Any, Size]) -> bool:
        return self.cx.decide(as_cond(from_sympy(self.cx.b, cond, symbols)))

    def _with_ones_apart(self, case: _Case, lengths: Sequence[Size]) -> _Case:
        least, is_fixed = list(case.least), list(case.is_fixed)
        for place, length in enumerate(self.sizes):
            if length in lengths and least[place] == 1 and not is_fixed[place]:
                is_fixed[place] = not self.cx.decide(length >= 2)
                least[place] = 1 if is_fixed[place] else 2
        return replace(case, least=tuple(least), is_fixed=tuple(is_fixed))


def _answered(case: _Case, answer: Any) -> _Case:
    return case if answer in case.answers else replace(case, answers=(*case.answers, answer))


def _plain(cx: Context, leaf: Any) -> Any:
    if isinstance(leaf, Real):
        if leaf.constant is None:
            raise Unsupported("a float that is known only at run time")
        return leaf.constant
    return cx.decide(leaf) if isinstance(leaf, Cond) else leaf


def _signature(leaf: Any) -> Hashable:
    """All that a decomposition can see of an argument."""
    if isinstance(leaf, TorchValue):
        return leaf.shape, leaf.dtype
    return leaf if isinstance(leaf, Size | torch.Tensor) else repr(leaf)


@cache
def _decompositions() -> dict[Any, Any]:
    return {**internals.decomposition_table, **internals.core_aten_decompositions()}


def _is_failed_check(error: RuntimeError) -> bool:
    """`torch._check` states what the op needs. Any other error may be a limit of the decomposition."""
    return internals.is_raised_by_check(error) and not isinstance(error, NotImplementedError)


@contextmanager
def _quiet() -> Iterator[None]:
    """Fake tensors log each error that they raise."""
    logs = [log for log in map(logging.getLogger, internals.FakeTensors.LOGGERS) if not log.disabled]
    for log in logs:
        log.disabled = True
    try:
        yield
    finally:
        for log in logs:
            log.disabled = False


class _Recording(internals.TorchDispatchMode):
    """The `steps` that a call comes down to in one case, where its `assumptions` hold.

    They lead to a `result`, unless the decomposition has stopped at a `question`, or `is_refused` by PyTorch.
    """

    def __init__(self, call: _Call, case: _Case) -> None:
        super().__init__()
        self.steps: list[tuple[Lowering, Any, Any, Any]] = []
        self.symbols: dict[Any, Size] = {}
        self.result = self.question = None
        self.is_refused = False
        fakes = internals.FakeTensors()
        with internals.DisableTorchFunction(), torch.no_grad(), _quiet(), fakes.mode():
            self.arguments = self._stand_ins(fakes, call, case)
            args, kwargs = tree_unflatten(self.arguments, call.structure)
            try:
                with internals.enable_python_dispatcher(), self:
                    self.result = call.target(*args, **kwargs)
            except RuntimeError as error:
                self.question, self.is_refused = fakes.question_in(error), _is_failed_check(error)
                if self.question is None and not self.is_refused:
                    raise
            if _storages(self.result) & _storages(self.arguments):
                raise Unsupported("a decomposition that gives back the memory of its argument")
        self.assumptions = fakes.assumptions()

    def _stand_ins(self, fakes: internals.FakeTensors, call: _Call, case: _Case) -> list[Any]:
        numbers, values = {}, {}
        for length, least, is_fixed in zip(call.sizes, case.least, case.is_fixed, strict=True):
            symbol, numbers[length] = fakes.new_size(max(least, 1))
            self.symbols[symbol] = length
            if is_fixed:
                values[symbol] = numbers[length] = least
        for answer in case.answers:
            fakes.assume(answer.subs(values))

        def number(length: Size) -> Any:
            return numbers[length] if length.constant is None else length.constant

        def stand_in(leaf: Any) -> Any:
            if isinstance(leaf, TorchValue):
                return torch.empty(list(map(number, leaf.shape)), dtype=leaf.dtype)
            return number(leaf) if isinstance(leaf, Size) else leaf

        return list(map(stand_in, call.leaves))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.name().startswith("aten::as_strided") and (internals.is_view(args[0]) or not args[0].is_contiguous()):
            raise Unsupported("a decomposition that reads a view through its strides")
        if op_name(op) in ("squeeze", "squeeze_copy"):
            _ask_which_are_one(*args, **kwargs)
        if (lowering := lookup(op)) is not None:
            self.steps.append((lowering, args, kwargs, op(*args, **kwargs)))
            return self.steps[-1][-1]
        if op.namespace == "prim":  # queries, such as a tensor's device
            return op(*args, **kwargs)
        with self:
            result = _decompositions().get(op, op.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported(str(op))
        return result


def _ask_which_are_one(fake: torch.Tensor, dim: Dims = None) -> None:
    """Unasked, PyTorch would keep each dim that it does not know to be 1."""
    for axis in range(fake.ndim) if dim is None or not fake.ndim else as_list(dim):
        bool(fake.shape[axis] == 1)


def _storages(tree: Any) -> set[int]:
    return {internals.storage_id(x) for x in tree_leaves(tree) if isinstance(x, torch.Tensor)}


class _Replay:
    """Lowers the steps of a recording, on the arguments of a call."""

    def __init__(self, call: _Call, recording: _Recording) -> None:
        self._cx, self._recording = call.cx, recording
        pairs = zip(recording.arguments, call.leaves, strict=True)
        self._values = {id(fake): (fake, leaf) for fake, leaf in pairs if isinstance(leaf, TorchValue)}

    def run(self) -> Any:
        with internals.DisableTorchFunction():
            for lowering, args, kwargs, fakes in self._recording.steps:
                lowered = lowering(self._cx, *tree_map(self._lowered, (args, kwargs)))
                for target, new in lowered.writes:
                    self._overwrite(target, new)
                for fake, value in zip(tree_leaves(fakes), tree_leaves(lowered.result)):
                    if isinstance(fake, torch.Tensor):
                        self._values[id(fake)] = fake, value.like(value.value)
            result = self._recording.result
            return tree_map(self._lowered, tuple(result) if isinstance(result, tuple) else result)

    def _lowered(self, arg: Any) -> Any:
        if isinstance(arg, torch.SymInt | torch.SymFloat | torch.SymBool):
            return from_sympy(self._cx.b, as_sympy(arg), self._recording.symbols)
        if type(arg) is torch.Tensor:  # a literal in the decomposition
            return self._cx.constant(arg)
        return self._values[id(arg)][1] if isinstance(arg, torch.Tensor) else arg

    def _overwrite(self, target: TorchValue, new: TorchValue) -> None:
        """Other views of the same memory become unreadable, since nothing here replays views."""
        written = next(fake for fake, value in self._values.values() if value is target)
        if internals.storage_id(written) in _storages(self._recording.arguments):
            raise Unsupported("a decomposition that writes to its argument")
        self._values = {
            key: pair
            for key, pair in self._values.items()
            if internals.storage_id(pair[0]) != internals.storage_id(written)
        }
        self._values[id(written)] = written, new
