"""Tuples of every kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def rebuilt(original: Sequence[Any], items: Sequence[Any]) -> Any:
    """A sequence of the same type, which may be a named tuple, with other items."""
    kind: Any = type(original)
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
