"""Finds the Python objects that a piece of code can get at."""

from __future__ import annotations

import dis
import enum
import gc
import io
import logging
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cache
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

from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import (
    COLLECTIONS,
    containers_of,
    contents,
)
from anyshape._compiler.frontends.torch.internals import MODULE_TABLES

# These never change, or hold nothing that a model's results depend on.
_ATOMS = (
    type(None), int, float, complex, str, bytes, range, enum.Enum, np.generic, np.dtype, np.ufunc, torch.dtype,
    torch.device, torch.SymInt, torch.SymFloat, torch.SymBool, re.Pattern, CodeType, FrameType, TracebackType,
    logging.Logger, threading.Thread, io.IOBase,
)  # fmt: skip
# Code that uses one of these names may read any attribute.
REFLECTION = frozenset(["getattr", "hasattr", "vars", "__dict__", "attrgetter", "deepcopy", "copy"])


class Reached(NamedTuple):
    """`item` was found under `key` in `parent`. The key is None where it has no name there."""

    item: Any
    parent: Any
    key: Any


def is_atom(item: Any) -> bool:
    kind: type = type(item)
    return _is_atom_type(kind)


@cache
def _is_atom_type(kind: type) -> bool:
    return issubclass(kind, _ATOMS)


def reachable(
    roots: Iterable[Any], enters: Callable[[Any], bool], follows: Callable[[Reached], bool] | None = None
) -> Iterator[Reached]:
    """Each object once, nearest first. Modules and classes are not looked into: see `bindings_used`."""
    pending = [Reached(root, None, None) for root in roots if not is_atom(root)]
    seen = {id(sys.modules)}
    for found in pending:
        if id(item := found.item) not in seen:
            seen.add(id(item))
            yield found
            if enters(item):
                parts = (Reached(part, item, key) for key, part in _parts(item) if not is_atom(part))
                pending += filter(follows, parts)


def within(roots: Iterable[Any], follows: Callable[[Reached], bool] | None = None) -> list[Any]:
    """The roots and all that they refer to, but for what is inside tensors."""
    return [found.item for found in reachable(roots, lambda item: not isinstance(item, torch.Tensor), follows)]


def reachable_from(frame: FrameType) -> Iterator[Any]:
    """What the code of one frame can get at, without the functions that it calls."""
    names = _names(frame.f_code)
    attributes: set[int] = set()

    def is_named(key: Any) -> bool:
        return type(key) is not str or key in names or key in MODULE_TABLES or not names.isdisjoint(REFLECTION)

    def follows(edge: Reached) -> bool:
        if type(edge.parent).__dictoffset__ and edge.item is vars(edge.parent):
            attributes.add(id(edge.item))
        return id(edge.parent) not in attributes or is_named(edge.key)

    roots = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    namespaces: dict[int, Any] = {}
    while roots:
        items = within(roots, follows)
        yield from items
        new = {
            id(namespace): namespace
            for item in items
            for namespace in namespaces_of(item)
            if id(namespace) not in namespaces
        }
        namespaces |= new
        roots = [item for namespace in new.values() for name, item in entries_of(namespace).items() if is_named(name)]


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


def bindings_used(objects: Iterable[Any]) -> tuple[list[tuple[Any, str]], set[str]]:
    """The globals and class attributes that running the functions among `objects` may use, each with its container.

    Code can get at one only by a name that it holds, so names are followed from function to function. They come second.
    """
    found: dict[tuple[int, str], tuple[Any, str]] = {}
    namespaces: dict[int, Any] = {}
    names = {"forward", "__call__", "__getitem__", "__setitem__", "__getattr__", "__setattr__", "__iter__", "__next__"}
    seen: dict[int, Any] = {}
    pending = list(objects)
    while pending:
        wanted: list[tuple[Any, str]] = []
        for item in pending:
            seen[id(item)] = item
            if type(item) is FunctionType and is_model_function(item):
                names |= (own := _names(item.__code__))
                used = own & item.__globals__.keys() | _globals_set(item.__code__)
                wanted += ((item.__globals__, name) for name in sorted(used))
            namespaces |= {id(namespace): namespace for namespace in namespaces_of(item)}
        for namespace in namespaces.values():
            wanted += ((namespace, name) for name in sorted(names & entries_of(namespace).keys()))
        new = {
            (id(namespace), name): (namespace, name) for namespace, name in wanted if (id(namespace), name) not in found
        }
        found |= new
        values = [entries_of(namespace).get(name) for namespace, name in new.values()]
        pending = [x.item for x in reachable(values, lambda item: id(item) not in seen) if id(x.item) not in seen]
    return list(found.values()), names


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
        module = sys.modules.get(base.__module__)
        functions = (item for item in vars(base).values() if type(item) is FunctionType)
        return module is None or _is_model_module(module) or any(map(is_model_function, functions))

    return tuple(filter(is_models, kind.__mro__))


def _is_model_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return is_model_code(file) if file else vars(module).get("__spec__") is None


@cache
def _globals_set(code: CodeType) -> frozenset[str]:
    inner = (_globals_set(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset(x.argval for x in dis.get_instructions(code) if x.opname == "STORE_GLOBAL").union(*inner)


@cache
def _names(code: CodeType) -> frozenset[str]:
    """Text counts too, for `getattr`."""
    inner = (_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return frozenset(code.co_names).union(*inner, (item for item in code.co_consts if isinstance(item, str)))
