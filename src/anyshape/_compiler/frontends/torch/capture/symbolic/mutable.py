"""One way to read and to set everything that Python code can change in place.

Each such thing is a *container*, whose *contents* are a dict. An object keeps its attributes in one, a closure keeps a
variable in one, and an array or a random generator is one with a single entry of bytes.
"""

from __future__ import annotations

import array
import operator
import pickle
import random
import threading
from collections import OrderedDict, defaultdict, deque
from functools import cache
from types import CellType, MemberDescriptorType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.internals import MODULE_TABLES

Contents: TypeAlias = dict[Any, Any]
ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "ABSENT"})()
COLLECTIONS = (dict, list, set, deque, bytearray, array.array)
GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator, torch.Generator)
_CONTAINERS = (*COLLECTIONS, *GENERATORS, CellType)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def containers_of(owner: Any) -> list[Any]:
    """Where an object keeps its items and attributes."""
    kind: Any = type(owner)
    if issubclass(kind, type):
        return [owner]
    if issubclass(kind, np.ndarray):
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        return [owner] if owner.flags.writeable else []
    found = [owner] if (issubclass(kind, _CONTAINERS) and kind is not random.SystemRandom) or _slots(kind) else []
    if has_dict(owner) or issubclass(kind, threading.local):
        found.append(attributes := vars(owner))
        if issubclass(kind, torch.nn.Module):
            found += [attributes[name] for name in MODULE_TABLES if type(attributes.get(name)) in (dict, OrderedDict)]
    return found


def has_dict(owner: Any) -> bool:
    """From Python 3.12 some objects hide their `__dict__`, as a `TypeVar` does."""
    kind: type = type(owner)
    return _shows_dict(kind)


@cache
def _shows_dict(kind: type) -> bool:
    return bool(kind.__dictoffset__) and any("__dict__" in vars(base) for base in kind.__mro__)


def contents(container: Any) -> Contents:
    """A shallow copy."""
    kind: Any = type(container)
    if kind is dict:
        return container.copy()
    if issubclass(kind, dict):
        return dict(OrderedDict.items(container) if issubclass(kind, OrderedDict) else dict.items(container))
    if issubclass(kind, list | deque):
        return dict(enumerate(container))
    if issubclass(kind, set):
        return {id(item): item for item in sorted(container, key=id)}
    if issubclass(kind, type):
        return dict(vars(container))
    if issubclass(kind, np.ndarray) and container.dtype.hasobject:
        return dict(enumerate(container.flat))
    if issubclass(kind, np.ndarray | bytearray | array.array):
        return {0: bytes(container) if kind is bytearray else container.tobytes()}
    if issubclass(kind, GENERATORS):
        return {0: _generator_state(container)}
    found = {}
    for key, slot in _slots(kind).items():
        try:
            found[key] = slot.__get__(container)
        except (AttributeError, ValueError):  # it is empty
            continue
    return found


def is_all_in_sight(kind: type) -> bool:
    """An object of a class written in C may hold more than its containers, as a subclass of `float` does."""
    in_c = (base for base in kind.__mro__ if not base.__flags__ & _HEAP_TYPE or base.__flags__ & _IMMUTABLE_TYPE)
    seen = (*COLLECTIONS, np.ndarray, SimpleNamespace)
    return all(base.__basicsize__ == object.__basicsize__ or issubclass(base, seen) for base in in_c)


def traits(container: Any) -> tuple[Any, ...]:
    """What tells two containers of one type apart, beyond their contents."""
    if isinstance(container, np.ndarray):
        return container.shape, container.strides, str(container.dtype)
    names = {deque: "maxlen", defaultdict: "default_factory", array.array: "typecode"}
    return tuple(getattr(container, name) for kind, name in names.items() if isinstance(container, kind))


def is_same(a: Contents, b: Contents) -> bool:
    if len(a) != len(b) or not (all(map(operator.is_, a, b)) or all(map(is_same_item, a, b))):
        return False
    return all(map(operator.is_, a.values(), b.values())) or all(map(is_same_item, a.values(), b.values()))


def is_same_item(a: Any, b: Any) -> bool:
    return a is b or bool(
        type(a) is type(b) and type(a) in (bytes, str, int, float) and a == b and (a or repr(a) == repr(b))
    )


def refill(container: Any, wanted: Contents) -> None:
    """Bypasses a subclass's own methods, which may refuse."""
    kind: type = type(container)
    if issubclass(kind, dict):
        _refill_dict(container, wanted)
    elif issubclass(kind, list):
        list.__setitem__(container, slice(None), wanted.values())
    elif issubclass(kind, set | deque):
        container.clear()
        (set.update if issubclass(kind, set) else deque.extend)(container, wanted.values())
    elif issubclass(kind, np.ndarray) and container.dtype.hasobject:
        for index, item in wanted.items():
            container.flat[index] = item
    elif issubclass(kind, np.ndarray):
        container[...] = np.frombuffer(wanted[0], container.dtype).reshape(container.shape)
    elif issubclass(kind, bytearray | array.array):
        container[:] = wanted[0] if kind is bytearray else array.array(container.typecode, wanted[0])
    elif issubclass(kind, GENERATORS):
        _set_generator_state(container, wanted[0])
    else:
        held = contents(container)
        for key in held | wanted:
            if held.get(key, ABSENT) is not (item := wanted.get(key, ABSENT)):
                _set_attribute(container, key, item)


def _refill_dict(container: Any, wanted: Contents) -> None:
    kind: Any = OrderedDict if isinstance(container, OrderedDict) else dict
    kept = [key for key in kind.keys(container) if key in wanted]
    is_in_order = kept == list(wanted)[: len(kept)]
    for key in [key for key in kind.keys(container) if not (is_in_order and key in wanted)]:
        kind.__delitem__(container, key)
    for key, value in wanted.items():
        kind.__setitem__(container, key, value)


def _set_attribute(owner: Any, key: str, item: Any) -> None:
    if isinstance(owner, type):
        type.__delattr__(owner, key) if item is ABSENT else type.__setattr__(owner, key, item)
    else:
        kind: type = type(owner)
        slot = _slots(kind)[key]
        slot.__delete__(owner) if item is ABSENT else slot.__set__(owner, item)


@cache
def _slots(kind: type) -> dict[str, Any]:
    if kind is CellType:
        return {"cell_contents": CellType.cell_contents}
    declared = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return {name: slot for names in declared for name, slot in names.items() if type(slot) is MemberDescriptorType}


def _generator_state(generator: Any) -> bytes:
    if isinstance(generator, torch.Generator):
        with internals.DisableTorchFunction():
            return generator.get_state().numpy().tobytes()
    if isinstance(generator, random.Random):
        return pickle.dumps(generator.getstate())
    return pickle.dumps(
        generator.state if isinstance(generator, np.random.BitGenerator) else generator.get_state(False)
    )


def _set_generator_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, torch.Generator):
        with internals.DisableTorchFunction():
            generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif isinstance(generator, np.random.BitGenerator):
        generator.state = pickle.loads(state)
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(pickle.loads(state))
