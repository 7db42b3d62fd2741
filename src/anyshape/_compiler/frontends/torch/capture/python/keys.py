"""Dicts whose keys hold sizes, or text made from them.

Hashing a size would specialize it, so such a key is stored in a wrapper. The interpreter looks keys up by comparing
them, and unwraps them as it iterates. Before any other code sees the dict, its keys are specialized.
"""

from __future__ import annotations

from typing import Any

from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number, specialized
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder, pieces, resolve
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import mapped
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import rebuilt

_KEYS: Any = type({}.keys())
_ITEMS: Any = type({}.items())


class SymbolicKey:
    def __init__(self, trace: Trace, key: Any) -> None:
        self.key = key
        trace.has_symbolic_keys = True


def has_sizes(key: Any) -> bool:
    return isinstance(key, Number) or (isinstance(key, tuple) and any(map(has_sizes, key)))


def is_symbolic(key: Any) -> bool:
    return isinstance(key, Number) or has_placeholder(key) or (isinstance(key, tuple) and any(map(is_symbolic, key)))


def comparable(trace: Trace, key: Any) -> Any:
    """With the text in it resolved, except where that can be compared by its pieces."""
    if isinstance(key, slice):  # which Python 3.12 has made hashable
        return slice(*plain_key(trace, (key.start, key.stop, key.step)))
    if isinstance(key, tuple) and (is_symbolic(key) or slice in map(type, key)):
        return rebuilt(key, [comparable(trace, item) for item in key])
    return resolve(trace, key) if has_placeholder(key) and pieces(trace, key) is None else key


def plain_key(trace: Trace, key: Any) -> Any:
    return resolve(trace, mapped(key, specialized))


def unwrapped(key: Any) -> Any:
    return key.key if type(key) is SymbolicKey else key


def is_keyed_by_sizes(trace: Trace, table: Any) -> bool:
    return trace.has_symbolic_keys and isinstance(table, dict) and SymbolicKey in map(type, dict.keys(table))


def keys_or_items(trace: Trace, value: Any) -> list[Any] | None:
    """What iterating gives, for a dict that is keyed by sizes or for a view of one. Otherwise None."""
    is_view = trace.has_symbolic_keys and isinstance(value, _KEYS | _ITEMS)
    if not (SymbolicKey in map(type, value.mapping) if is_view else is_keyed_by_sizes(trace, value)):
        return None
    return [(unwrapped(x[0]), x[1]) if isinstance(value, _ITEMS) else unwrapped(x) for x in value]


def specialize_keys(trace: Trace, table: Any) -> None:
    """Makes it an ordinary dict, if it is keyed by sizes."""
    if is_keyed_by_sizes(trace, table):
        entries = {plain_key(trace, unwrapped(key)): value for key, value in table.items()}
        trace.journal.replace(table, entries)


def is_plain_dict(table: Any) -> bool:
    is_standard = type(table).__module__ in ("builtins", "collections")
    return isinstance(table, dict) and is_standard and not hasattr(table, "most_common")
