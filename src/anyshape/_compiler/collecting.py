"""Sets the pace of Python's garbage collector while compiling."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 100_000
_lock = threading.Lock()
_saved: list[tuple[int, ...]] = []  # an entry for each block that is open, in any thread


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Compiling makes millions of small objects, and at its usual pace the collector takes a fifth of the time."""
    with _lock:
        _saved.append(gc.get_threshold())
        young, *older = _saved[0]
        gc.set_threshold(young and max(young, _OBJECTS_PER_COLLECTION), *older)  # 0 turns it off
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_saved.pop())
