"""Keeps as much as it can symbolic in a function of the model that has to run natively."""

from __future__ import annotations

import builtins
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.python.namespaces import LOOK_AT_THEIR_CALLER
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import reachable
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import released
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace

_CONVERSIONS = (int, float, bool, range, type)


def redirected(trace: Trace, function: FunctionType, call: Callable[..., Any]) -> FunctionType:
    """A private copy whose calls of global functions, builtins, `math`, torch and numpy go through `call`."""
    if bytecode.globals_set(function.__code__):  # which a copy would hide
        return function
    called = bytecode.only_called(function.__code__)
    names = {name for name, paths in called.items() if "" in paths}

    def through(target: Any) -> Any:
        return lambda *args, **kwargs: released(trace, _without_splices(call(target, args, kwargs)), sys._getframe(1))

    known = vars(builtins) | function.__globals__
    shadows = {name: through(known[name]) for name in names & known.keys() if _is_function(known[name])}
    for name in {name for name, value in function.__globals__.items() if value is math}:
        shadows[name] = SimpleNamespace(**{key: through(x) if callable(x) else x for key, x in vars(math).items()})
    for name, attributes in called.items():
        if attributes and type(module := function.__globals__.get(name)) is ModuleType and _is_array_library(module):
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


def _without_splices(result: Any) -> Any:
    """Native code would take a `Splice` for one item."""
    for found in reachable([result], lambda item: not isinstance(item, torch.Tensor | torch.nn.Module)):
        if splice := splice_in(found.item):
            raise splice.unroll()
    return result


def _is_function(value: Any) -> bool:
    is_conversion = any(value is kind for kind in _CONVERSIONS)
    is_function = isinstance(value, FunctionType | BuiltinFunctionType)
    return is_conversion or (is_function and id(value) not in LOOK_AT_THEIR_CALLER)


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
