"""Ops without an entry: PyTorch decomposes them, on tensors with symbolic sizes, into ops that have one.

A decomposition may branch on sizes. PyTorch records each such guard, and nothing is lowered until the front end has
accepted them all.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.from_sympy import as_sympy, from_sympy
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond
from anyshape._compiler.frontends.torch.lowering.table import Lowered, Lowering, lookup, name_of
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported
from anyshape._compiler.ir.graph import Rejected
from anyshape._compiler.ir.sizes import Cond, Real, Size, all_of, eq

_MOST_ATTEMPTS = 32
_FAILURES = (RuntimeError, TypeError, ValueError, LookupError, AssertionError, Unsupported)


def lower_by_decomposition(cx: Context, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    try:
        # A front end that turns the guards down goes on with other sizes, so the next attempt has other examples.
        for _ in range(_MOST_ATTEMPTS):
            recording = _Recording(cx)
            result = recording.call(target, args, kwargs)
            if cx.decide(recording.guards()):
                if isinstance(result, _Refusal):
                    raise Rejected((f"{name_of(target)} does not take these shapes",), cx.b.source)
                return Lowered(recording.replay(result))
    except _FAILURES as error:
        raise Unsupported(name_of(target)) from error
    raise Unsupported(f"{name_of(target)} of sizes that vary")


@cache
def _decompositions() -> dict[Any, Any]:
    return {**internals.decomposition_table, **internals.core_aten_decompositions()}


class _Refusal:
    """PyTorch does not accept the sizes for which the guards hold."""


def _is_failed_check(error: RuntimeError) -> bool:
    """`torch._check` states what the op needs. Any other error may be a limit of the decomposition."""
    return internals.is_raised_by_check(error) and not isinstance(error, NotImplementedError)


@contextmanager
def _quiet() -> Iterator[None]:
    """Fake tensors log each error that they raise."""
    log = logging.getLogger(internals.FakeTensors.LOGGER)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


class _Recording(internals.TorchDispatchMode):
    """The ops with entries that one call comes down to, at the front end's example sizes."""

    def __init__(self, cx: Context) -> None:
        super().__init__()
        self._cx = cx
        self._fakes = internals.FakeTensors()
        self._numbers: dict[Size, Any] = {}
        self._symbols: dict[Any, Size] = {}
        self._values: dict[int, tuple[torch.Tensor, TorchValue]] = {}
        self._arguments: set[int] = set()
        self._steps: list[tuple[Lowering, Any, Any, Any]] = []

    def call(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with internals.DisableTorchFunction(), torch.no_grad(), _quiet(), self._fakes.mode():
            given, named = tree_map(self._stand_in, (tuple(args), dict(kwargs)))
            with internals.enable_python_dispatcher(), self:
                try:
                    result = target(*given, **named)
                except RuntimeError as error:
                    if not _is_failed_check(error):
                        raise
                    return _Refusal()
            if any(
                isinstance(x, torch.Tensor) and internals.storage_id(x) in self._arguments for x in tree_leaves(result)
            ):
                raise Unsupported("a decomposition that gives back the memory of its argument")
        return tuple(result) if isinstance(result, tuple) else result

    def _stand_in(self, arg: Any) -> Any:
        if isinstance(arg, TorchValue):
            fake = torch.empty([self._number(dim) for dim in arg.shape], dtype=arg.dtype)
            self._values[id(fake)] = fake, arg
            self._arguments.add(internals.storage_id(fake))
            return fake
        if isinstance(arg, Real):
            if arg.constant is None:
                raise Unsupported("a float that is known only at run time")
            return arg.constant
        return self._cx.decide(arg) if isinstance(arg, Cond) else self._number(arg) if isinstance(arg, Size) else arg

    def _number(self, length: Size) -> Any:
        """PyTorch takes a symbolic size to be at least 2."""
        if length not in self._numbers:
            example = self._numbers[length] = self._cx.example(length)
            if length.constant is None and example >= 2:
                symbol, self._numbers[length] = self._fakes.new_size(f"size{len(self._numbers)}", example)
                self._symbols[symbol] = length
        return self._numbers[length]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.name().startswith("aten::as_strided") and (internals.is_view(args[0]) or not args[0].is_contiguous()):
            raise Unsupported("a decomposition that reads a view through its strides")
        if (lowering := lookup(op)) is not None:
            self._steps.append((lowering, args, kwargs, op(*args, **kwargs)))
            return self._steps[-1][-1]
        if op.namespace == "prim":  # queries, such as a tensor's device
            return op(*args, **kwargs)
        with self:
            result = _decompositions().get(op, op.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported(str(op))
        return result

    def guards(self) -> Cond:
        assumed = [eq(length, n) if isinstance(n, int) else length >= 2 for length, n in self._numbers.items()]
        recorded = [as_cond(from_sympy(self._cx.b, guard, self._symbols)) for guard in self._fakes.guards()]
        return all_of(assumed + recorded)

    def replay(self, result: Any) -> Any:
        with internals.DisableTorchFunction():
            for lowering, args, kwargs, fakes in self._steps:
                lowered = lowering(self._cx, *tree_map(self._lowered, (args, kwargs)))
                for target, new in lowered.writes:
                    self._overwrite(target, new)
                for fake, value in zip(tree_leaves(fakes), tree_leaves(lowered.result)):
                    if isinstance(fake, torch.Tensor):
                        self._values[id(fake)] = fake, value.like(value.value)
            return tree_map(self._lowered, result)

    def _lowered(self, arg: Any) -> Any:
        if isinstance(arg, torch.SymInt | torch.SymFloat | torch.SymBool):
            return from_sympy(self._cx.b, as_sympy(arg), self._symbols)
        if type(arg) is torch.Tensor:  # a literal in the decomposition
            return self._cx.constant(arg)
        return self._values[id(arg)][1] if isinstance(arg, torch.Tensor) else arg

    def _overwrite(self, target: TorchValue, new: TorchValue) -> None:
        """Other views of the same memory become unreadable, since nothing here replays views."""
        written = next(fake for fake, value in self._values.values() if value is target)
        if internals.storage_id(written) in self._arguments:
            raise Unsupported("a decomposition that writes to its argument")
        self._values = {
            key: pair
            for key, pair in self._values.items()
            if internals.storage_id(pair[0]) != internals.storage_id(written)
        }
        self._values[id(written)] = written, new
