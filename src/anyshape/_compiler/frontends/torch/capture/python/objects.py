"""Attributes of objects, and the way into native code. Every read and write here is accounted for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CellType, FunctionType, GeneratorType, GetSetDescriptorType, ModuleType
from typing import Any

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.arrays import NumpyCalls
from anyshape._compiler.frontends.torch.capture.objects import is_object
from anyshape._compiler.frontends.torch.capture.python.foreign import exposed_to, private_to
from anyshape._compiler.frontends.torch.capture.python.source import definition_of
from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.joining import Joiner
from anyshape._compiler.frontends.torch.capture.symbolic.looping import Looper
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import ABSENT, containers_of, contents, has_dict
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import (
    entries_of,
    is_atom,
    is_model_function,
    namespaces_of,
    nested_containers,
)


class Objects:
    def __init__(self, ops: Operators) -> None:
        self.ops, self.trace, self.journal = ops, ops.trace, ops.trace.journal
        self.reads = self.journal.reads
        self.joiner = Joiner(ops)
        self.looper = Looper(ops, self.joiner)
        self.numpy = NumpyCalls(ops)
        self.arrays = self.numpy.shared
        self.entered = 0  # when the model's code began to run; an object created earlier is from an earlier call

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def special(self, owner: Any, name: str) -> Any:
        """The special method or property that a model's own class defines, if it does."""
        found = getattr(type(owner), name, None)
        function = found.fget if type(found) is property else found if name.startswith("__") else None
        if type(function) is not FunctionType or (definition := definition_of(function)) is None:
            return None
        return None if definition.is_torch and type(found) is not property else function

    def attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if is_atom(owner) or (issubclass(kind, torch.Tensor) and hasattr(torch.Tensor, name)):
            return getattr(owner, name)
        for namespace in namespaces_of(owner):
            if name in entries_of(namespace) or kind is ModuleType:
                self.journal.binding(namespace, name)
        if name not in _own_attributes(owner):
            self.reads.note(name, ABSENT)
        found = self._look_up(owner, name)
        self.reads.note(name, found)
        return found

    def _look_up(self, owner: Any, name: str) -> Any:
        kind, is_own = type(owner), name in _own_attributes(owner)
        inherited = _inherited(kind, name)
        if type(inherited) is property and (getter := self.special(owner, name)):
            try:
                return self.call(getter, (owner,), {})
            except AttributeError as error:
                if not hasattr(kind, "__getattr__") or not fails_in_eager(error):
                    raise
                return kind.__getattr__(owner, name)
        if isinstance(inherited, functools.cached_property) and not is_own:
            found = self.call(inherited.func, (owner,), {})
            self.journal.touch(owner, name)
            vars(owner)[name] = found
            return found
        if is_model_function(accessor := getattr(inherited, "fget", None) or _inherited(type(inherited), "__get__")):
            return self.guarded(lambda *_: getattr(owner, name), owner, inherited, accessor)
        hook = "__getattr__" if inherited is ABSENT and not is_own else ""
        if any(is_model_function(_inherited(kind, method)) for method in ("__getattribute__", hook)):
            # Such a method may keep the attribute anywhere in the object.
            for container in (containers := nested_containers(owner)):
                self.reads.expose(container)
            with self.journal.watching(containers):
                return getattr(owner, name)
        return getattr(owner, name)

    def adopted(self, value: Any) -> Any:
        """Notes that the containers of the arguments were made for this call."""
        if not isinstance(value, torch.Tensor | Number) and (isinstance(value, tuple) or containers_of(value)):
            self.journal.created(value)
            for namespace in [value] if isinstance(value, tuple) else containers_of(value):
                for item in namespace if isinstance(namespace, tuple) else contents(namespace).values():
                    if isinstance(item, tuple | list | dict) or is_object(item):
                        self.adopted(item)
        return value

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        inherited = _inherited(type(owner), name)
        if isinstance(owner, torch.Tensor) and name in ("real", "imag"):  # whose setters no mode sees
            self.call(self.attribute(owner, name).copy_, (value,), {})
        elif type(inherited) is property and is_model_function(inherited.fset):
            self.call(inherited.fset, (owner, value), {})
        elif is_model_function(accessor := _inherited(type(inherited), "__set__")):
            self.call(accessor, (inherited, owner, value), {})
        elif not _is_kept_in_c(owner, name) or getattr(owner, name, ABSENT) is not value:
            self.about_to_set(owner, name)
            is_custom = is_model_function(_inherited(type(owner), "__setattr__"))
            with self.journal.watching(nested_containers(owner) if is_custom else ()):
                setattr(owner, name, value)

    def about_to_set(self, owner: Any, name: str) -> None:
        if _is_kept_in_c(owner, name):
            if owner in self.journal.heap or 0 < self.journal.created_at(owner) < self.entered:
                raise self.trace.refuse(
                    f"the model sets `{name}` of an object that outlasts a call", "assign a new object instead"
                )
            self.journal.note_consumed(owner)
        if isinstance(owner, type | ModuleType):
            self.journal.binding(owner if isinstance(owner, type) else vars(owner), name)
        self.journal.touch(owner, name)

    def changing(self, owner: Any) -> None:
        """To be called before an item of `owner` is set."""
        self.arrays.before_write(owner)
        self.journal.touch(owner)

    def advance(self, iterator: Iterator[Any], default: Any) -> Any:
        """As `next`. A generator runs natively, and so may one that another iterator draws from."""
        if (
            isinstance(iterator, GeneratorType | enumerate | zip | map | filter)
            or type(iterator).__module__ != "builtins"
        ):
            method = _inherited(type(iterator), "__next__")
            item = self.guarded(lambda *_: next(iterator, default), iterator, method)
            for collection in private_to(iterator):  # so that what a branch does to it need not be merged
                self.journal.created(collection)
            return item
        return next(iterator, default)

    def guarded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs native code, which may change any object that it can get at, or swallow a signal."""
        self.trace.signal = None
        try:
            with self.journal.watching(exposed_to(self.journal, function, (*args, *kwargs.values()))) as changed:
                result = function(*args, **kwargs)
        except Exception:
            if self.trace.signal is None:
                raise
        if self.trace.signal is not None:
            raise self.trace.signal
        for container in changed:
            self.arrays.before_write(container)
        return result

    def guarded_operator(self, operation: Callable[..., Any], method: Any, /, *operands: Any) -> Any:
        """Applies an operator that will run `method`, so that what the method can get at is watched too."""
        return self.guarded(lambda _, *given: operation(*given), method, *operands)


def _is_kept_in_c(owner: Any, name: str) -> bool:
    """Whether the journal is blind to it, as to `__class__` or an array's `shape`. A tensor's are traced."""
    found = _inherited(type(owner), name)
    return type(found) is GetSetDescriptorType and found.__objclass__ not in (CellType, internals.TensorBase)


def _own_attributes(owner: Any) -> Any:
    return object.__getattribute__(owner, "__dict__") if has_dict(owner) and not isinstance(owner, type) else ()


def _inherited(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in inspect.getmro(kind) if name in vars(base)), ABSENT)
