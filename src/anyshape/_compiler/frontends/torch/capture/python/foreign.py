"""Accounts for what native code does to Python objects, since the interpreter does not see inside it.

Everything that the code can get at is copied before it runs and compared afterwards, and counts as read.
"""

from __future__ import annotations

import dataclasses
import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodWrapperType, ModuleType
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.journal import Journal
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, COLLECTIONS, containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import (
    REFLECTION,
    entries_of,
    is_atom,
    is_model_function,
    is_tracers,
    reachable,
    within,
)
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in

# Methods of a collection that tell their caller nothing about what it holds.
BLIND_WRITES = frozenset(["append", "appendleft", "extend", "add", "clear", "update"])
_BY_KEY = frozenset(["get", "setdefault", "__getitem__", "__setitem__", "__contains__", "getitem", "setitem"])
_INERT = (type, ModuleType, torch.Tensor, torch.Size, slice)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_READ_ATTRIBUTES = frozenset(["attrgetter", "__getattribute__", "__getattr__", "format", "copy", "deepcopy"])


def exposed_to(journal: Journal, function: Any, operands: Sequence[Any]) -> list[Any]:
    """The containers that a native call may change. Those that it may read are noted as read."""
    if (module := getattr(function, "__module__", None)) == "inspect" or function is dataclasses.fields:
        return []
    if isinstance(function, type):
        operands = [*operands, *(getattr(function, name, None) for name in _CONSTRUCTORS)]
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if type(function) in (BuiltinFunctionType, MethodWrapperType) and isinstance(owner, COLLECTIONS):
        if name in BLIND_WRITES:
            journal.reads.store(owner, operands or [owner])
        else:
            journal.reads.expose(owner)
        roots = [owner, *(x for x in operands if callable(x) or hasattr(type(x), "__next__"))]
    else:
        roots = [function, *operands]
    if not (roots := [x for x in roots if not _is_inert(x)]):
        return []
    if name not in _BY_KEY:
        for root in roots:
            journal.reads.survey(root)
    elif isinstance(owner, dict) and operands:
        journal.reads.look_up(owner, operands[0])
    # Code in C goes no deeper than its operands. A library in Python may, but leaves modules to their own methods.
    is_python = type(function) is FunctionType or (module == "_operator" and any(map(_is_python_object, roots)))
    closed = (torch.nn.Module, torch.Tensor, *(() if is_python else COLLECTIONS))
    near = [found.item for found in reachable(roots, lambda item: not isinstance(item, closed))]
    if any(map(is_model_function, near)):
        return _exposed_to_model_code(journal, roots)
    if is_python and any(map(_is_python_object, roots)):
        for splice in filter(None, map(splice_in, near)):
            raise splice.unroll()  # a library would take it for one item
    for item in near:
        if not isinstance(item, torch.nn.Module):
            for container in () if item is owner else _containers([item]):
                journal.reads.expose(container)
        elif name in _READ_ATTRIBUTES or type(function).__name__ in _READ_ATTRIBUTES:
            for container in _containers(within([item])):  # a dotted name goes to any depth
                journal.reads.expose(container)
        elif "buffers" in name:
            for module in item.modules():
                journal.reads.expose(getattr(module, internals.BUFFERS))
    return _containers(near)


def private_to(iterator: Any) -> Iterator[Any]:
    """The collections that nothing but a generator refers to, such as the set of what `children()` has yielded."""
    parts = [*gc.get_referents(iterator), object()]
    *counts, unshared = map(sys.getrefcount, parts)
    for part, count in zip(parts, counts):
        if count == unshared + 1 and type(part) in (set, list, dict):
            yield part
        elif count == unshared + 1 and type(part) is GeneratorType:
            yield from private_to(part)


def _exposed_to_model_code(journal: Journal, roots: list[Any]) -> list[Any]:
    items = within(roots)
    surroundings = journal.heap.surroundings(items, journal.created_at)
    rebound = (now for location, first in surroundings.bindings if (now := _value(location)) is not first)
    containers = _containers([*items, *within(rebound)])
    names = surroundings.names if surroundings.names.isdisjoint(REFLECTION) else None
    for container in containers if surroundings.is_exposed else [*containers, *surroundings.containers]:
        journal.reads.expose(container, names)
    surroundings.is_exposed = True
    return containers + surroundings.containers


def _value(binding: Location) -> Any:
    return entries_of(binding.container).get(binding.key, ABSENT)


def _containers(items: Iterable[Any]) -> list[Any]:
    owners = (item for item in items if not _is_inert(item))
    return list({id(container): container for owner in owners for container in containers_of(owner)}.values())


def _is_python_object(item: Any) -> bool:
    """Its operators may be methods that are written in Python, as those of a `UserDict` are."""
    return bool(type(item).__dictoffset__) and not isinstance(item, COLLECTIONS)


def _is_inert(item: Any) -> bool:
    if type(item) is BuiltinFunctionType:
        return _is_inert(item.__self__)
    if type(item) is tuple:
        return all(map(_is_inert, item))
    return is_atom(item) or issubclass(type(item), _INERT) or is_tracers(item)
