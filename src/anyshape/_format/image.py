"""Writes and reads the bytes of an `.ash` file, as docs/file-format.md lays them out. Runs none of the file's code."""

from __future__ import annotations

import json
import mmap
import os
import struct
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from anyshape import _native
from anyshape._errors import ArtifactError
from anyshape._format.interface import encode_interface
from anyshape._format.manifest import Manifest, from_json, to_json

Piece: TypeAlias = tuple[int, "bytes | bytearray | memoryview | np.ndarray[Any, Any]"]

MAIN = "main"
"""The name of a file's entry point, unless the file gives it another."""

_MAGIC = b"\x89ASH\r\n\x1a\n"
_HEADER = struct.Struct("<8sIIQQ32s")  # magic, version, section count, file size, checksum, content hash
_NAME_BYTES = 32
_ATTACHED = "file:"
_WINDOWS, _SHORT_WINDOWS = "windows-", "win-"  # after an entry point's number, a name has room only for the second
_SECTION = struct.Struct(f"<{_NAME_BYTES}sQQ")  # name, offset, size
_CHECKSUM_START = 32
_SECTION_ALIGNMENT = 64
_WEIGHTS_ALIGNMENT = max(4096, mmap.PAGESIZE)
_LARGEST_COPIED = 640 << 20
_HUGE_PAGE = 2 << 20
_HELD = (
    "it is in use or read-only, so Windows does not let it be replaced. "
    "Save under another name, or first free every model that was loaded from it"
)


@dataclass(frozen=True)
class Entry:
    """One entry point. `code` holds a shared object for each target."""

    manifest: Manifest
    code: Mapping[str, bytes]


@dataclass(frozen=True)
class Contents:
    """`manifest` and `code_bytes` are those of one entry point."""

    manifest: Manifest
    entry_names: tuple[str, ...]
    content_hash: str
    format_version: int
    file_bytes: int
    weight_bytes: int
    code_bytes: dict[str, int]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.code_bytes)


def build_image(
    entries: Mapping[str, Entry],
    weights: Iterable[Piece],
    attachments: Mapping[str, bytes] | None = None,
    *,
    is_passing: bool = False,
) -> memoryview:
    """Loading gives the first of the `entries`. The pieces of the weights are laid out in row-major order.

    A piece that has been spilled to a scratch file must start on a page. A passing image is run and never saved, so it
    gets no content hash.
    """
    import hashlib  # here, and the others below, because a process that only loads would start 10 ms later

    from anyshape._format.scratch import streaming

    sections: dict[str, list[Piece]] = {
        _prefix(number) + name: [(0, data)]
        for number, entry in enumerate(entries.values())
        for name, data in _sections_of(entry, number).items()
    }
    if list(entries) != [MAIN]:
        sections["entries"] = [(0, json.dumps(list(entries)).encode())]
    for name, data in (attachments or {}).items():
        sections[_ATTACHED + name] = [(0, data)]
    sections["weights"] = list(weights)
    end = _HEADER.size + _SECTION.size * len(sections)
    table = []
    placed = []
    for name, pieces in sections.items():
        assert len(name.encode()) < _NAME_BYTES, name
        start = _round_up(end, _WEIGHTS_ALIGNMENT if name == "weights" else _SECTION_ALIGNMENT)
        arrays = [(start + offset, _as_array(piece)) for offset, piece in pieces]
        end = max((offset + array.nbytes for offset, array in arrays), default=start)
        table.append(_SECTION.pack(name.encode(), start, end - start))
        placed += arrays

    image = _assemble([(_HEADER.size, _as_array(b"".join(table))), *placed], end)
    with streaming(image):
        digest = bytes(32) if is_passing else hashlib.sha256(image[_HEADER.size :]).digest()
        image[_CHECKSUM_START : _HEADER.size] = digest
        checksum = _native.checksum(image[_CHECKSUM_START:])
    version = max(entry.manifest.format_version for entry in entries.values())
    _HEADER.pack_into(image, 0, _MAGIC, version, len(sections), end, checksum, digest)
    return image.toreadonly()


def _assemble(placed: Iterable[tuple[int, np.ndarray[Any, Any]]], size: int) -> memoryview:
    """A large image maps its spilled pieces where they lie. A small one copies them, since huge pages run faster."""
    from anyshape._format.scratch import blank_pages, extent_of

    pages = blank_pages(size) if size > _LARGEST_COPIED else None
    image = _allocate(size) if pages is None else memoryview(pages)
    for offset, array in placed:
        if (extent := extent_of(array)) is None:
            np.ndarray(array.shape, array.dtype, image, offset)[...] = array
        elif pages is None:
            extent.read_into(image[offset:])
        else:
            pages.attach(offset, extent)
    return image


def _sections_of(entry: Entry, number: int) -> dict[str, bytes]:
    code = {target.replace(_WINDOWS, _SHORT_WINDOWS) if number else target: x for target, x in entry.code.items()}
    return {
        "interface": encode_interface(entry.manifest),
        "manifest": to_json(entry.manifest),
        **{f"code:{target}": library for target, library in code.items()},
        **{f"host:{index}": host.payload for index, host in enumerate(entry.manifest.hosts)},
    }


def _prefix(entry: int) -> str:
    """What the names of an entry point's sections start with. A reader that knows of one entry point sees the first."""
    return f"{entry}/" if entry else ""


def save_image(image: memoryview, path: str | os.PathLike[str]) -> None:
    """Writes beside `path` and renames, so that a reader, or a failure, never meets half a file."""
    from pathlib import Path

    from anyshape._format.scratch import streaming

    final = Path(os.path.realpath(path))
    partial = final.parent / f".{os.urandom(8).hex()}.ash.partial"
    try:
        if final.exists() and not final.is_file():
            raise ArtifactError(f"cannot write '{path}': it is not a regular file")
        with partial.open("xb", buffering=0) as file, streaming(image):
            if sys.platform != "win32":  # where a file takes its permissions from its folder
                with suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), final.stat().st_mode & 0o777)
            written = 0
            while written < len(image):
                # Written from pages that are not in memory, the file would be cached in small pages and run slower.
                written += file.write(bytes(image[written : written + 4 * _HUGE_PAGE]))
            os.fsync(file.fileno())
        partial.replace(final)
    except OSError as error:
        is_held = sys.platform == "win32" and isinstance(error, PermissionError) and error.filename2
        raise ArtifactError(f"cannot write '{path}': {_HELD if is_held else error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def read_file(path: str | os.PathLike[str]) -> Contents:
    """Checks and describes a file, whichever CPU it is for."""
    return read_image(memoryview(_native.open_image(path)))


def read_image(image: memoryview, entry: int = 0) -> Contents:
    """Describes one entry point of an image that `build_image` made or that the runtime has checked."""
    _, version, _, size, _, digest = _HEADER.unpack_from(image)
    sections = _read_sections(image)
    prefix = _prefix(entry)
    own = {name.removeprefix(prefix): data for name, data in sections.items() if name.startswith(prefix)}
    try:
        payloads = [bytes(data) for name, data in own.items() if name.startswith("host:")]
        manifest = from_json(bytes(own["manifest"]), payloads)
        names = tuple(json.loads(bytes(sections["entries"]))) if "entries" in sections else (MAIN,)
        weight_bytes = len(sections["weights"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ArtifactError(f"the file's manifest is malformed: {error!r}") from error
    code = {
        name.removeprefix("code:").replace(_SHORT_WINDOWS, _WINDOWS): len(data)
        for name, data in own.items()
        if name.startswith("code:")
    }
    return Contents(manifest, names, digest.hex(), version, size, weight_bytes, code)


def read_attachments(image: memoryview) -> dict[str, memoryview]:
    """Data that no entry point reads, such as a pipeline's tokenizer."""
    sections = _read_sections(image)
    return {name.removeprefix(_ATTACHED): data for name, data in sections.items() if name.startswith(_ATTACHED)}


def _read_sections(image: memoryview) -> dict[str, memoryview]:
    _, _, count, *_ = _HEADER.unpack_from(image)
    table = image[_HEADER.size : _HEADER.size + count * _SECTION.size]
    return {
        name.rstrip(b"\0").decode(errors="replace"): image[offset : offset + length]
        for name, offset, length in _SECTION.iter_unpack(table)
    }


def _as_array(piece: bytes | bytearray | memoryview | np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return piece if isinstance(piece, np.ndarray) else np.asarray(memoryview(piece))


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _allocate(size: int) -> memoryview:
    """Page-aligned zeros, since a fresh model runs on its weights where they lie."""
    if size < _HUGE_PAGE:
        return memoryview(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    pages = mmap.mmap(-1, _round_up(size, _HUGE_PAGE), access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):  # a kernel without huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(pages)[:size]
