"""Keeps as much as it can symbolic in a function of the model that has to run natively."""

from __future__ import annotations

import builtins
import dis
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import reachable
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import released
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace

_CONVERSIONS = (int, float, bool, range, type)


def redirected(trace: Trace, function: FunctionType, call: Callable[..., Any]) -> FunctionType:
    """A private copy whose calls of global functions, builtins, `math`, torch and numpy go through `call`."""
    if (names := _only_called(function.__code__)) is None:
        return function

    def through(target: Any) -> Any:
        return lambda *args, **kwargs: released(trace, _without_splices(call(target, args, kwargs)), sys._getframe(1))

    known = vars(builtins) | function.__globals__
    shadows = {name: through(known[name]) for name in names & known.keys() if _is_function(known[name])}
    for name in {name for name, value in function.__globals__.items() if value is math}:
        shadows[name] = SimpleNamespace(**{key: through(x) if callable(x) else x for key, x in vars(math).items()})
    for name, attributes in _called_attributes(function.__code__).items():
        if type(module := function.__globals__.get(name)) is ModuleType and _is_array_library(module):
            shadows[name] = _Shadow(module, attributes, through)
    copy = FunctionType(
        function.__code__, function.__globals__ | shadows, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Shadow(ModuleType):
    """A module whose functions go `through` the interpreter. `called` has their dotted names, as in `linalg.norm`."""

    def __init__(self, module: ModuleType, called: frozenset[str], through: Callable[[Any], Any]) -> None:
        super().__init__(module.__name__)
        vars(self)["__getattr__"] = lambda name: getattr(module, name)
        for name in {path.partition(".")[0] for path in called}:
            value = getattr(module, name, None)
            if isinstance(value, ModuleType):
                inner = frozenset(path.partition(".")[2] for path in called if path.startswith(f"{name}."))
                setattr(self, name, _Shadow(value, inner, through))
            elif name in called and (_is_function(value) or isinstance(value, type(np.sum))):
                setattr(self, name, through(value))


def _is_array_library(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("torch", "numpy")


@cache
def _called_attributes(code: CodeType) -> Mapping[str, frozenset[str]]:
    """By global, the dotted names in it that the code calls and uses in no other way."""
    uses: dict[tuple[str, str], bool] = {}
    instructions = [x for x in _instructions(code) if x.opname != "EXTENDED_ARG"]
    for place, first in enumerate(instructions):
        if first.opname == "LOAD_GLOBAL":
            rest = itertools.islice(instructions, place + 1, None)
            if chain := list(itertools.takewhile(lambda x: x.opname in ("LOAD_ATTR", "LOAD_METHOD"), rest)):
                key = first.argval, ".".join(x.argval for x in chain)
                uses[key] = uses.get(key, True) and _prepares_call(
                    first, chain[-1], instructions[place + len(chain) + 1]
                )
    return {
        name: frozenset(path for (owner, path), is_called in uses.items() if is_called and owner == name)
        for name, _ in uses
    }


def _prepares_call(first: dis.Instruction, last: dis.Instruction, after: dis.Instruction) -> bool:
    """Whether a chain of loads is called. Where the slot for `self` is pushed depends on Python's version."""
    return last.opname == "LOAD_METHOD" or "NULL" in first.argrepr + last.argrepr or after.opname == "PUSH_NULL"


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
def calls_redirected(call: Callable[..., Any]) -> Iterator[None]:
    """Has each module that native code calls in this thread go through `call`, by the hook of `Module.compile`.

    So do its reads and writes of a scripted module's attributes, whose current values only the mirror has.
    """
    thread, scripted = threading.get_ident(), torch.jit.RecursiveScriptModule

    def is_traced() -> bool:
        return threading.get_ident() == thread and internals.is_mode_enabled()

    def through(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not is_traced():
            return internals.call_module_with_hooks(module, *args, **kwargs)
        return _without_splices(call(internals.call_module, (module, *args), kwargs))

    def mirrored(builtin: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
        def access(module: Any, name: str, *value: Any) -> Any:
            is_models = is_traced() and is_model_code(sys._getframe(1).f_code.co_filename)
            if is_models and internals.script_object(module).hasattr(name):
                return _without_splices(call(builtin, (module, name, *value), {}))
            return original(module, name, *value)

        return access

    patches = [
        (torch.nn.Module, internals.CALL_OVERRIDE, through),
        (scripted, "__getattr__", mirrored(getattr, scripted.__getattr__)),
        (scripted, "__setattr__", mirrored(setattr, scripted.__setattr__)),
    ]
    with ExitStack() as stack:
        for owner, name, patch in patches:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, patch)
        yield
