"""Keeps the packed weights of a large model in a scratch file, so that compiling it takes little memory.

An image of such a model is never written out before it is saved: its pages are those of the scratch file, mapped side
by side. So several images, such as the one that is checked and the final one, share one copy of the weights.
Windows maps a file in steps of 64 KB and not into memory that is taken, so there an image is a scratch file of its own.
"""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import sys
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

if sys.platform != "win32":
    _mmap = ctypes.CDLL(None, use_errno=True).mmap  # Python's own cannot map at a given address
    _mmap.restype = ctypes.c_void_p
    _mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64


class Scratch:
    """Holds the first 128 MB that it is given in memory, and spills the rest to a file that has no name.

    The file goes when the last array or image over it does, or the process.
    """

    def __init__(self) -> None:
        self._room = _MOST_IN_MEMORY
        self._position = threading.Lock()  # guards the file's, since several images may be assembled at once
        self._file: io.FileIO | None = None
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
        with _naming_the_folder():
            pages = self._map(self._append(contents))
        return np.frombuffer(memoryview(pages).toreadonly(), np.uint8)

    def _append(self, contents: Iterable[NDArray[np.uint8]]) -> Extent:
        start = end = self._end
        for data in contents:
            end = self._write(data, end)
        self._end = self._write(np.zeros(-end % mmap.ALLOCATIONGRANULARITY, np.uint8), end)
        return Extent(self, start, end - start)

    def _write(self, data: NDArray[np.uint8], offset: int) -> int:
        """A write through a mapping would meet a full disk with a signal, and this meets it with an error."""
        with self._position:
            self.file.seek(offset)
            while len(data):
                data = data[self.file.write(data.data) :]
            return self.file.tell()

    def read_into(self, target: memoryview, offset: int) -> None:
        with self._position:
            self.file.seek(offset)
            while target:
                target = target[self.file.readinto(target) :]

    def _map(self, extent: Extent) -> Pages:
        if sys.platform == "win32":
            with self._position:  # mapping rewinds the file
                pages = Pages(self.file.fileno(), extent.size, mmap.ACCESS_READ, extent.offset)
            pages.extents[0] = extent
        else:
            pages = blank_pages(extent.size)  # mapped by Python, each extent would keep a descriptor open
            pages.attach(0, extent)
        return pages

    @property
    def file(self) -> io.FileIO:
        if self._file is None:
            self._file = _new_file()
            weakref.finalize(self, self._file.close)
        return self._file


def _folder() -> str:
    if sys.platform == "win32":
        return tempfile.gettempdir()
    return os.environ.get("TMPDIR") or (_ON_DISK if os.access(_ON_DISK, os.W_OK) else "/tmp")


def _new_file() -> Any:
    """A `FileIO`, or on Windows a wrapper of one."""
    return tempfile.TemporaryFile(buffering=0, dir=_folder())


@contextmanager
def _naming_the_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(
            f"cannot write the model's weights to a scratch file in '{_folder()}': {error.strerror}. "
            "Make room there, or name another folder in TMPDIR"
        ) from error


@dataclass(frozen=True)
class Extent:
    """Bytes of a scratch file. They start where a mapping can, and zeros fill their last page."""

    scratch: Scratch
    offset: int
    size: int

    def read_into(self, target: memoryview) -> None:
        self.scratch.read_into(target[: self.size], self.offset)


class Pages(mmap.mmap):
    """Memory, parts of which may be extents that are mapped there."""

    extents: dict[int, Extent]

    def __new__(cls, descriptor: int, size: int, access: int, offset: int = 0) -> Pages:
        pages = super().__new__(cls, descriptor, size, access=access, offset=offset)
        pages.extents = {}
        _pages_at[_address(memoryview(pages))] = pages
        return pages

    def attach(self, offset: int, extent: Extent) -> None:
        assert offset + extent.size <= len(self)
        if sys.platform == "win32":
            extent.read_into(memoryview(self)[offset:])
        else:
            address, flags = _address(memoryview(self)) + offset, mmap.MAP_PRIVATE | _MAP_FIXED
            descriptor = extent.scratch.file.fileno()
            if _mmap(address, extent.size, mmap.PROT_READ, flags, descriptor, extent.offset) != address:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            self.extents[offset] = extent

    def release(self) -> None:
        """Gives the extents' pages back to the system's file cache. The next read finds them there, or on disk."""
        if sys.platform != "win32":
            for offset, extent in self.extents.items():
                self.madvise(mmap.MADV_DONTNEED, offset, extent.size)


def blank_pages(size: int) -> Pages:
    """Writable zeros, for extents to be attached to."""
    if sys.platform == "win32":
        with _naming_the_folder(), _new_file() as file:
            return Pages(file.fileno(), size, mmap.ACCESS_WRITE)
    return Pages(-1, size, mmap.ACCESS_COPY)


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
