"""Puts true values in place of the stand-ins that native code could tell from them without the trace's knowing.

Code in C compares a placeholder as it would any text, and the model's native code may test a `Member` with `is`.
"""

from __future__ import annotations

import gc
import io
import itertools
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python.objects import Objects
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of, contents
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Member, StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import (
    is_atom,
    is_model_function,
    is_tracers,
    namespaces_of,
    reach,
    reachable,
)
from anyshape._compiler.frontends.torch.capture.symbolic.text import REPORTING_MODULES, has_placeholder, resolve
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import rebuilt

# These move text about, or add to it, without looking at it.
_CARRY_TEXT = (print, str, repr, dict, enumerate, zip, reversed, iter, next, id, callable)
_CARRYING_METHODS = frozenset(
    ["append", "appendleft", "extend", "insert", "copy", "clear", "reverse", "update", "join"]
)
_CARRYING_METHODS |= {"keys", "values", "items", "pop", "popleft", "popitem", "get", "setdefault", "__setattr__"}
# The modules of the functions that compare what their `key` gives.
_COMPARE_KEYS = ("builtins", "itertools", "heapq", "_bisect", None)
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()), MappingProxyType)


class Resolving(Objects):
    def with_resolved_text(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, Sequence[Any], Mapping[str, Any]]:
        """A native call in which no placeholder can be looked at."""
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if (function is dict or (isinstance(owner, dict) and name == "update")) and args:
            is_pairs = isinstance(args[0], (list, tuple, deque, *_VIEWS[:-1])) or has_iterator(args)
            return function, [map(self._with_resolved_key, args[0]), *args[1:]] if is_pairs else args, kwargs
        if _is_for_messages(function):
            return function, args, kwargs
        if type(function) is BuiltinFunctionType and name in _CARRYING_METHODS and not isinstance(owner, set):
            has_key = isinstance(owner, dict) and name in ("get", "pop", "setdefault") and args
            is_read = has_key or (name in ("join", "extend") and args and isinstance(args[0], str))
            return function, [self.resolved(args[0]), *args[1:]] if is_read else args, kwargs
        if has_placeholder(owner) or isinstance(owner, tuple):
            function = getattr(self.resolved(owner), name)
        elif isinstance(owner, (list, deque, *_VIEWS)):
            self.resolved(owner)
        given, named = list(map(self._drawn, args)), {key: self._drawn(value) for key, value in kwargs.items()}
        if function is itertools.groupby and len(given) == 2:
            named["key"] = given.pop()
        if callable(key := named.get("key")) and getattr(function, "__module__", "") in _COMPARE_KEYS:
            named["key"] = lambda item: self.resolved(self.call(key, (item,), {}))
        return function, given, named

    def _with_resolved_key(self, pair: Any) -> Any:
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        return (self.resolved(pair[0]), pair[1]) if is_pair else pair

    def _drawn(self, value: Any) -> Any:
        """As `resolved`, but an iterator becomes one that resolves each item as it is drawn."""
        if not has_iterator([value]) or is_model_function(value):
            return self.resolved(value)
        kind = type(value)
        may_make_text = kind in (map, zip, enumerate, filter, GeneratorType) or kind.__module__ == "itertools"
        may_hold_text = self.trace.placeholders and kind.__module__ in ("builtins", "collections", "_collections")
        is_open = may_make_text or may_hold_text or isinstance(value, StandIn)
        return map(self._drawn, value) if is_open else self.resolved(value)

    def resolved(self, value: Any) -> Any:
        """As `resolve`, and whatever it holds is resolved in place."""
        return self._replaced(value, self._text, set()) if self.trace.placeholders else value

    def resolve_surroundings(self, operands: list[Any]) -> None:
        """If one is a function of the model, what it can get at by the names in its code is resolved in place."""
        if not (self.trace.placeholders or self.trace.has_members) or not any(map(is_model_function, operands)):
            return
        if not self._may_reach_stand_in(operands):
            return
        objects, bindings, names = reach(operands)
        namespaces = [namespace for namespace, _ in bindings]
        namespaces += (namespace for item in objects for namespace in _attribute_namespaces(item))
        seen: set[int] = set()
        for namespace in {id(namespace): namespace for namespace in namespaces}.values():
            self._replace_in(namespace, self._text_or_member, seen, names | {"cell_contents"})

    def _may_reach_stand_in(self, operands: list[Any]) -> bool:
        """Most of a model is as it was before the trace, and need not be searched."""
        journal = self.journal

        def is_new(item: Any) -> bool:
            return not isinstance(item, torch.Tensor) and (item not in journal.heap or id(item) in journal.touched)

        for item, _, _ in reachable([*operands, *journal.touched.values()], is_new):
            is_models = not is_tracers(item) and not isinstance(item, ModuleType)
            if id(item) in journal.touched or (is_models and is_new(item)):
                held = [item] if isinstance(item, tuple) else (contents(x).values() for x in containers_of(item))
                if any(has_placeholder(x) or type(x) is Member for values in held for x in values):
                    return True
        return False

    def specialized_members(self, value: Any) -> Any:
        """For a value that the model's native code is given."""
        return self._replaced(value, self._member, set()) if self.trace.has_members else value

    def _text(self, value: Any) -> Any:
        return resolve(self.trace, value)

    def _member(self, value: Any) -> Any:
        return value.specialize() if isinstance(value, Member) else value

    def _text_or_member(self, value: Any) -> Any:
        return self._text(self._member(value))

    def _replaced(self, value: Any, replace: Callable[[Any], Any], seen: set[int]) -> Any:
        """With each atom in it replaced. A module is not looked into, since it is handed about for other reasons."""
        if is_atom(value):
            return replace(value)
        if is_tracers(value):
            return value
        if isinstance(value, tuple):
            items = [self._replaced(item, replace, seen) for item in value]
            return value if all(new is old for new, old in zip(items, value)) else rebuilt(value, items)
        if id(value) not in seen:
            seen.add(id(value))
            for table in gc.get_referents(value) if isinstance(value, _VIEWS) else ():
                self._replaced(table, replace, seen)
            if isinstance(value, list | dict | deque):
                self._replace_in(value, replace, seen)
            for namespace in () if isinstance(value, torch.nn.Module) else _attribute_namespaces(value):
                self._replace_in(namespace, replace, seen)
        return value

    def _replace_in(
        self, container: Any, replace: Callable[[Any], Any], seen: set[int], keys: Set[str] | None = None
    ) -> None:
        held = contents(container)
        new = {key: self._replaced(item, replace, seen) for key, item in held.items() if keys is None or key in keys}
        if any(item is not held[key] for key, item in new.items()):
            self.journal.replace(container, held | new)


def has_iterator(items: Sequence[Any]) -> bool:
    return any(hasattr(type(item), "__next__") for item in items)


def _attribute_namespaces(item: Any) -> list[Any]:
    """The containers of the attributes of an object that the model may have set."""
    if isinstance(item, type | ModuleType | BaseException | list | dict | deque | set) or is_tracers(item):
        return []
    is_models = namespaces_of(item) or isinstance(item, SimpleNamespace | CellType | torch.nn.Module)
    return containers_of(item) if is_models else []


def _is_for_messages(function: Any) -> bool:
    module, owner = getattr(function, "__module__", None) or "", getattr(function, "__self__", None)
    if isinstance(owner, io.StringIO) and owner not in (sys.stdout, sys.stderr):
        return False  # the model can ask it how much it holds
    return (
        any(function is known for known in _CARRY_TEXT)
        or (isinstance(function, type) and issubclass(function, BaseException))
        or isinstance(owner, BaseException)
        or getattr(function, "__name__", "") in ("warn", "exit", "write")
        or module.partition(".")[0] in REPORTING_MODULES
        or (module.partition(".")[0] == "torch" and type(function) is FunctionType)
    )
