"""Native code that only stores what it is given, and so may be given a list of unknown length."""

from __future__ import annotations

import dataclasses
import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from anyshape._compiler.frontends.torch.capture.python.source import definition_of
from anyshape._compiler.frontends.torch.capture.signatures import signature
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import reachable
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

# Methods that store their last argument or give it back, with how many they take then.
_STORE_LAST = {"append": 1, "appendleft": 1, "insert": 2, "setdefault": 2, "get": 2, "pop": 2, "__setitem__": 2}


def looked_into(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The operands of a native call whose items it may count or read."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    is_collection = isinstance(owner, list | dict | deque)
    if function is print or _is_named_tuple(function):
        return []
    if function is setattr or name == "__setattr__" or (is_collection and _STORE_LAST.get(name) == len(args)):
        return [*([] if name == "append" else [owner]), *args[:-1]]
    if any(function is kind for kind in (dict, OrderedDict, defaultdict, SimpleNamespace)):
        return list(args)
    return [owner, *args, *(() if is_collection and name == "update" else kwargs.values())]


def _is_named_tuple(kind: Any) -> bool:
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_tuple and kind.__new__.__globals__.get("__name__", "").startswith("namedtuple_")


def dataclass_given_lists(init: Any, kind: type, given: Any) -> Any:
    """If `init` is a generated `__init__`, which has no source, and is given a list of unknown length: its class."""
    if (
        getattr(init, "__name__", "") != "__init__"
        or type(init) is not FunctionType
        or init.__code__.co_filename != "<string>"
    ):
        return None
    owners = (base for base in kind.__mro__ if inspect.unwrap(vars(base).get("__init__", object)) is init)
    owner = next(filter(dataclasses.is_dataclass, owners), None)
    nested = reachable([given], lambda item: isinstance(item, tuple | list | dict))
    has_lists = any(splice_in(found.item) for found in nested)
    return owner if has_lists and definition_of(init) is None else None


def initialize(py: Interpreter, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """What the generated `__init__` of a dataclass does."""
    made, taken = args[0], signature(kind.__init__)
    given = py.directly(taken.bind, *args, **kwargs).arguments
    for field in dataclasses.fields(kind):
        if field.name in given or field.default is not dataclasses.MISSING:
            value = given.get(field.name, field.default)
        elif field.default_factory is not dataclasses.MISSING:
            value = py.call(field.default_factory, (), {})
        else:
            continue
        if kind.__dataclass_params__.frozen:
            py.call(object.__setattr__, (made, field.name, value), {})
        else:
            py.set_attribute(made, field.name, value)
    if hasattr(kind, "__post_init__"):
        fields = {field.name for field in dataclasses.fields(kind)}
        _, *others = (x for x in taken.parameters.values() if x.name not in fields)
        py.call(py.attribute(made, "__post_init__"), [given.get(x.name, x.default) for x in others], {})
