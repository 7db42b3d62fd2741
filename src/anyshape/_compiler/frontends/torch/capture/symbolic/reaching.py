"""Finds the Python objects that a piece of code can get at."""

from __future__ import annotations

import dataclasses
import enum
import gc
import io
import logging
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Set
from functools import cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodWrapperType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    COLLECTIONS,
    containers_of,
    contents,
    has_dict,
)
from anyshape._compiler.frontends.torch.internals import MODULE_TABLES

# These never change, or hold nothing that a model's results depend on.
_ATOMS = (
    type(None), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype, np.ufunc, torch.dtype,
    torch.device, torch.SymInt, torch.SymFloat, torch.SymBool, re.Pattern, CodeType, FrameType, TracebackType,
    logging.Logger, threading.Thread, io.IOBase, dataclasses.Field,
)  # fmt: skip
# Code that uses one of these names may read any attribute.
REFLECTION = frozenset(["getattr", "hasattr", "vars", "__dict__", "attrgetter", "deepcopy", "copy"])
_CALLED_IMPLICITLY = (
    "forward", "__call__", "__getitem__", "__setitem__", "__getattr__", "__setattr__", "__iter__", "__next__",
)  # fmt: skip


class Reached(NamedTuple):
    """`item` was found under `key` in `parent`. The key is None where it has no name there."""

    item: Any
    parent: Any
    key: Any


class Reach(NamedTuple):
    """`bindings` are the globals and class attributes that some code may use, each as its namespace and its name.

    `names` are all the names in that code.
    """

    objects: list[Any]
    bindings: list[tuple[Any, str]]
    names: set[str]


def is_atom(item: Any) -> bool:
    kind: type = type(item)
    return _is_atom_type(kind)


@cache
def _is_atom_type(kind: type) -> bool:
    return issubclass(kind, _ATOMS)


def reachable(
    roots: Iterable[Any], enters: Callable[[Any], bool], follows: Callable[[Reached], bool] | None = None
) -> Iterator[Reached]:
    """Each object once, nearest first. Modules and classes are not looked into: see `reach`."""
    pending = [Reached(root, None, None) for root in roots if not is_atom(root)]
    seen = {id(sys.modules)}
    for found in pending:
        if id(item := found.item) not in seen:
            seen.add(id(item))
            yield found
            if enters(item):
                parts = (Reached(part, item, key) for key, part in _parts(item) if not is_atom(part))
                pending += filter(follows, parts)


def within(roots: Iterable[Any]) -> list[Any]:
    """The roots and all that they refer to. Of a tensor, that is its Python attributes."""
    return [found.item for found in reachable(roots, lambda _: True)]


def reach(roots: Iterable[Any], only: CodeType | None = None) -> Reach:
    """What native code can get at from the roots, through references and through the names that the code holds.

    The code is that of each of the model's functions that is found on the way. With `only`, it is that one function's
    without its callees, and an object's attributes count only if it names them.
    """
    names = set(_CALLED_IMPLICITLY if only is None else _names(only))
    may_use = names.__contains__ if only is None else partial(_may_name, names)
    follows = None if only is None else _follows_attributes(may_use)
    objects: dict[int, Any] = {}
    namespaces: dict[int, Any] = {}
    bindings: dict[tuple[int, str], tuple[Any, str]] = {}
    while True:
        wanted: list[tuple[Any, str]] = []
        for item, _, _ in list(reachable(roots, lambda item: id(item) not in objects, follows)):
            if id(item) not in objects:
                objects[id(item)] = item
                namespaces |= {id(namespace): namespace for namespace in namespaces_of(item)}
                if only is None and type(item) is FunctionType and is_model_function(item):
                    names |= _names(item.__code__)
                    wanted += ((item.__globals__, name) for name in _globals_used(item))
        for namespace in namespaces.values():
            wanted += ((namespace, name) for name in sorted(filter(may_use, entries_of(namespace)), key=str))
        new = {(id(owner), name): (owner, name) for owner, name in wanted if (id(owner), name) not in bindings}
        if not new:
            return Reach(list(objects.values()), list(bindings.values()), names)
        bindings |= new
        roots = [entries_of(namespace).get(name) for namespace, name in new.values()]


def reach_of_frame(frame: FrameType) -> Reach:
    return reach([*frame.f_locals.values(), *map(frame.f_globals.get, _names(frame.f_code))], frame.f_code)


def _may_name(names: Set[str], key: Any) -> bool:
    return type(key) is not str or key in names or key in MODULE_TABLES or not names.isdisjoint(REFLECTION)


def _follows_attributes(may_use: Callable[[Any], bool]) -> Callable[[Reached], bool]:
    """A filter for `reachable` that passes every reference but the attributes whose names the code may not use."""
    attribute_dicts: set[int] = set()

    def follows(edge: Reached) -> bool:
        if has_dict(edge.parent) and edge.item is vars(edge.parent):
            attribute_dicts.add(id(edge.item))
        return id(edge.parent) not in attribute_dicts or may_use(edge.key)

    return follows


def _globals_used(function: FunctionType) -> list[str]:
    return sorted(_names(function.__code__) & function.__globals__.keys() | bytecode.globals_set(function.__code__))


def _parts(item: Any) -> Iterator[tuple[Any, Any]]:
    kind = type(item)
    if issubclass(kind, type | ModuleType) or is_tracers(item):
        return
    if kind is FunctionType:
        yield from zip(item.__code__.co_freevars, item.__closure__ or ())
        yield from ((None, part) for part in (item.__defaults__, item.__kwdefaults__, vars(item)))
    elif kind in (BuiltinFunctionType, MethodWrapperType):
        yield None, item.__self__
    elif kind is weakref.ref:
        yield None, item()
    elif issubclass(kind, tuple):
        yield from enumerate(item)
    elif containers := containers_of(item):
        for container in containers:
            yield from contents(item).items() if container is item else [(None, container)]
        if not issubclass(kind, (*COLLECTIONS, torch.nn.Module, torch.Tensor)):
            yield from ((None, part) for part in gc.get_referents(item))
    else:  # an object written in C, such as an iterator or a bound method
        yield from ((None, part) for part in gc.get_referents(item))


def is_tracers(item: Any) -> bool:
    """Whether it is a part of the tracer: a stand-in, or a function that the interpreter has defined."""
    if type(item) is FunctionType:
        return "__run" in item.__globals__ or item.__globals__.get("__name__", "").startswith("anyshape.")
    return str(type(item).__module__).partition(".")[0] == "anyshape"


def is_model_function(item: Any) -> bool:
    if type(item) is GeneratorType:
        return is_model_code(item.gi_code.co_filename)
    return type(item) is FunctionType and is_model_code(item.__code__.co_filename)


def nested_containers(owner: Any) -> list[Any]:
    """Those of an object, and the collections in them."""
    held = reachable(containers_of(owner), lambda item: item is owner or isinstance(item, COLLECTIONS))
    return [found.item for found in held if isinstance(found.item, COLLECTIONS) or found.item is owner]


def entries_of(namespace: Any) -> Any:
    return vars(namespace) if isinstance(namespace, type) else namespace


def namespaces_of(item: Any) -> Iterable[Any]:
    """The model's classes in which an attribute of `item` may be found, or its globals if it is a module."""
    if type(item) is ModuleType:
        return [vars(item)] if _is_model_module(item) else []
    kind: type = item if issubclass(type(item), type) else type(item)
    return _model_classes(kind)


@cache
def _model_classes(kind: type) -> tuple[type, ...]:
    def is_models(base: type) -> bool:
        if base is torch.jit.RecursiveScriptModule:  # which the trace itself patches
            return False
        module = sys.modules.get(base.__module__)
        functions = (item for item in vars(base).values() if type(item) is FunctionType)
        return module is None or _is_model_module(module) or any(map(is_model_function, functions))

    return tuple(filter(is_models, kind.__mro__))


def _is_model_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return is_model_code(file) if file else vars(module).get("__spec__") is None


@cache
def _names(code: CodeType) -> frozenset[str]:
    """Text counts too, for `getattr`."""
    inner = (_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset(code.co_names).union(*inner, (item for item in code.co_consts if isinstance(item, str)))
