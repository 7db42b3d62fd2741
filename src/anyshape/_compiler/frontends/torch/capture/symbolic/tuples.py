"""Makes tuples of every kind, and other containers, anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def rebuilt(original: Sequence[Any], items: Sequence[Any]) -> Any:
    """A sequence of the same type, which may be a named tuple, with other items."""
    kind: Any = type(original)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def with_each_part(container: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of a slice, dict, list or tuple, with `function` of each thing in it."""
    if isinstance(container, slice):
        return slice(*map(function, (container.start, container.stop, container.step)))
    if isinstance(container, dict):
        return {key: function(item) for key, item in container.items()}
    return rebuilt(container, list(map(function, container)))
