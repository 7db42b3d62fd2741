"""Keeps the objects of the library's sources on disk.

An entry starts with its own digest, so one that is damaged or half written counts as missing, and readers need no lock.
"""

import hashlib
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from threading import Event

from anyshape._cache import cache_folder
from anyshape._interrupts import POLL_SECONDS

_DIGEST_BYTES = 32


def cached_object(name: str, build: Callable[[], bytes], stop: Event) -> bytes:
    """Processes that need the same object wait for the first. Without a writable cache, builds are only slower."""
    try:
        entry = cache_folder("objects") / name
    except RuntimeError:  # there is no home folder
        return build()
    if data := _read(entry):
        return data
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a folder that is read-only, or that has no locks
            stack.enter_context(_locked(entry, stop))
        if not (data := _read(entry)):
            data = build()
            with suppress(OSError):
                entry.write_bytes(hashlib.sha256(data).digest() + data)
    return data


def _read(entry: Path) -> bytes | None:
    try:
        contents = entry.read_bytes()
    except OSError:
        return None
    digest, data = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    return data if hashlib.sha256(data).digest() == digest else None


def _locked(entry: Path, stop: Event) -> AbstractContextManager[object]:
    import filelock  # here, since it is slow to import and a warm cache needs none

    path = entry.with_suffix(".lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # on Windows, filelock would take a read-only folder for a held lock, and wait for ever
    lock = filelock.FileLock(path)
    while not stop.is_set():
        with suppress(filelock.Timeout):
            return lock.acquire(timeout=POLL_SECONDS)
    raise CancelledError
