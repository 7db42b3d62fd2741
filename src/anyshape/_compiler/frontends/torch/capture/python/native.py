"""Keeps as much as it can symbolic in a function of the model that has to run natively."""

from __future__ import annotations

import builtins
import dis
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import reachable
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import released
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace

_CONVERSIONS = (int, float, bool, range, type)


def redirected(trace: Trace, function: FunctionType, call: Callable[..., Any]) -> FunctionType:
    """A private copy whose calls of global functions, builtins and `math` go through `call`."""
    if (names := _only_called(function.__code__)) is None:
        return function

    def through(target: Any) -> Any:
        return lambda *args, **kwargs: released(trace, _without_splices(call(target, args, kwargs)), sys._getframe(1))

    known = vars(builtins) | function.__globals__
    shadows = {name: through(known[name]) for name in names & known.keys() if _is_function(known[name])}
    for name in {name for name, value in function.__globals__.items() if value is math}:
        shadows[name] = SimpleNamespace(**{key: through(x) if callable(x) else x for key, x in vars(math).items()})
    copy = FunctionType(
        function.__code__, function.__globals__ | shadows, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _without_splices(result: Any) -> Any:
    """Native code would take a `Splice` for one item."""
    for found in reachable([result], lambda item: not isinstance(item, torch.Tensor | torch.nn.Module)):
        if splice := splice_in(found.item):
            raise splice.unroll()
    return result


def _is_function(value: Any) -> bool:
    looks_at_its_caller = any(value is own for own in (locals, globals, vars, eval, exec, dir))
    is_conversion = any(value is kind for kind in _CONVERSIONS)
    return is_conversion or (isinstance(value, FunctionType | BuiltinFunctionType) and not looks_at_its_caller)


@cache
def _only_called(code: CodeType) -> frozenset[str] | None:
    """The globals that the code calls and uses in no other way. None if it sets one, which a copy would hide."""
    uses: dict[str, bool] = {}
    for now, after in itertools.pairwise(_instructions(code)):
        if now.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            return None
        if now.opname == "LOAD_GLOBAL":  # the low bit prepares a call
            is_called = bool((now.arg or 0) & 1) and after.opname not in ("LOAD_ATTR", "LOAD_METHOD")
            uses[now.argval] = uses.get(now.argval, True) and is_called
    return frozenset(name for name, is_called in uses.items() if is_called)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@contextmanager
def calls_redirected(modules: Iterable[torch.nn.Module], call: Callable[..., Any]) -> Iterator[None]:
    """Has the modules go through `call` when native code calls them, by the hook that `Module.compile` uses."""

    def through(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        return _without_splices(call(internals.call_module, (module, *args), kwargs))

    unhooked = [module for module in modules if internals.CALL_OVERRIDE not in vars(module)]
    for module in unhooked:
        vars(module)[internals.CALL_OVERRIDE] = partial(through, module)
    try:
        yield
    finally:
        for module in unhooked:
            vars(module).pop(internals.CALL_OVERRIDE, None)
