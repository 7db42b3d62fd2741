"""Keeps the packed weights of a large model in a scratch file, so that compiling it takes little memory.

An image of such a model is never written out before it is saved: its pages are those of the scratch file, mapped side
by side. So several images, such as the one that is checked and the final one, share one copy of the weights.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape._errors import CompileError

Buffer: TypeAlias = memoryview | NDArray[Any]

_MOST_IN_MEMORY = 128 << 20
_SMALLEST_SPILLED = 64 << 10
_RELEASE_SECONDS = 0.02
_MAP_FIXED = 0x10
_ON_DISK = "/var/tmp"  # /tmp is often memory

_mmap = ctypes.CDLL(None, use_errno=True).mmap  # Python's own cannot map at a given address
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64


class Scratch:
    """Holds the first 128 MB that it is given in memory, and spills the rest to a file that has no name.

    The file goes when the last array or image over it does, or the process.
    """

    def __init__(self) -> None:
        self._room = _MOST_IN_MEMORY
        self._folder = os.environ.get("TMPDIR") or (_ON_DISK if os.access(_ON_DISK, os.W_OK) else "/tmp")
        self._file: int | None = None
        self._end = 0

    def beside(self) -> Scratch:
        """One with a file of its own, and with only the memory that this one has left."""
        other = Scratch()
        other._room = self._room
        return other

    def keep(self, blocks: Iterable[NDArray[Any]], size: int) -> NDArray[np.uint8]:
        """The bytes of the blocks, one after another. They come to about `size`. If they raise, nothing is kept."""
        contents = (np.ascontiguousarray(block).reshape(-1).view(np.uint8) for block in blocks)
        if size < _SMALLEST_SPILLED or size <= self._room:
            parts = list(contents)
            self._room -= size
            return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])
        try:
            extent = self._append(contents)
            pages = Pages(extent.size)
            pages.attach(0, extent)
        except OSError as error:
            raise CompileError(
                f"cannot write the model's weights to a scratch file in '{self._folder}': {error.strerror}. "
                "Make room there, or name another folder in TMPDIR"
            ) from error
        return np.frombuffer(memoryview(pages).toreadonly(), np.uint8)

    def _append(self, contents: Iterable[NDArray[np.uint8]]) -> Extent:
        start = end = self._end
        for data in contents:
            end = self._write(data, end)
        self._end = self._write(np.zeros(-end % mmap.PAGESIZE, np.uint8), end)
        return Extent(self, start, end - start)

    def _write(self, data: NDArray[np.uint8], offset: int) -> int:
        """A write through a mapping would meet a full disk with a signal, and this meets it with an error."""
        while len(data):
            written = os.pwrite(self.fileno(), data.data, offset)
            data, offset = data[written:], offset + written
        return offset

    def fileno(self) -> int:
        if self._file is None:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)
        return self._file


@dataclass(frozen=True)
class Extent:
    """Bytes of a scratch file. They start on a page, and zeros fill their last one."""

    scratch: Scratch
    offset: int
    size: int

    def read_into(self, target: memoryview) -> None:
        done = 0
        while done < self.size:
            done += os.preadv(self.scratch.fileno(), [target[done : self.size]], self.offset + done)


class Pages(mmap.mmap):
    """Writable zeros, parts of which can be given over to extents."""

    extents: dict[int, Extent]

    def __new__(cls, size: int) -> Pages:
        pages = super().__new__(cls, -1, size, flags=mmap.MAP_PRIVATE)
        pages.extents = {}
        _pages_at[_address(memoryview(pages))] = pages
        return pages

    def attach(self, offset: int, extent: Extent) -> None:
        assert offset + extent.size <= len(self)
        address, flags = _address(memoryview(self)) + offset, mmap.MAP_PRIVATE | _MAP_FIXED
        if _mmap(address, extent.size, mmap.PROT_READ, flags, extent.scratch.fileno(), extent.offset) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self.extents[offset] = extent

    def release(self) -> None:
        """Gives the extents' pages back to the system's file cache. The next read finds them there, or on disk."""
        for offset, extent in self.extents.items():
            self.madvise(mmap.MADV_DONTNEED, offset, extent.size)


_pages_at: weakref.WeakValueDictionary[int, Pages] = weakref.WeakValueDictionary()


def extent_of(array: NDArray[Any]) -> Extent | None:
    """Where an array lies, if it is one that `keep` has spilled."""
    pages = _pages_at.get(_address(array))
    extent = None if pages is None else pages.extents.get(0)
    return extent if extent and array.flags.c_contiguous and array.nbytes == extent.size else None


@contextmanager
def streaming(buffer: Buffer) -> Iterator[None]:
    """Keeps a spilled array, or an image of spilled weights, from piling up in memory while it is read through.

    The reader may be a hash or a compiled model, which know nothing of this, so another thread releases their pages.
    """
    if (pages := _pages_at.get(_address(buffer))) is None:
        yield
        return
    done = threading.Event()

    def release() -> None:
        while not done.wait(_RELEASE_SECONDS):
            pages.release()

    thread = threading.Thread(target=release, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        pages.release()


def _address(buffer: Buffer) -> int:
    return np.asarray(buffer).ctypes.data
