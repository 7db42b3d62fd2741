"""Keeps a fork from cutting other libraries' work short.

A child has only the thread that forked. If another was importing a module, or was inside an engine that held a lock or
was initialising a C++ static, the child would wait for ever for that to end.
"""

from __future__ import annotations

import os
import sys
from _thread import RLock  # `threading` would add a millisecond to the start of a process
from collections.abc import Iterator
from contextlib import contextmanager

_entrance = RLock()
_inside: set[RLock] = set()


@contextmanager
def between_forks() -> Iterator[None]:
    """Another thread's fork waits until this ends. Several threads may be inside at once, but none may nest it."""
    with (held := RLock()):
        with _entrance:
            _inside.add(held)
        try:
            yield
        finally:
            _inside.discard(held)


def _drain() -> None:
    _entrance.acquire()
    for held in _inside.copy():
        with held:
            pass


if sys.platform != "win32":
    os.register_at_fork(before=_drain, after_in_parent=_entrance.release, after_in_child=_entrance.release)
