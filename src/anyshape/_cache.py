"""What is kept on disk between processes: kernels, and compiled files under a hash of all that decides their code.

An `.ash` file is checksummed and written by rename. So processes need no lock: at worst two compile the same thing, and
a file that is evicted stays mapped for whoever has opened it.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from anyshape import _native
from anyshape._errors import ArtifactError, CompileError
from anyshape._format.image import save_image

_DEFAULT_MEGABYTES = {"graphs": 2_000, "pipelines": 20_000}


def cache_folder(kind: str) -> Path:
    """Where one kind of thing is cached. Raises RuntimeError if the user has no home and has named no folder."""
    if chosen := os.environ.get("ANYSHAPE_CACHE"):
        return Path(chosen) / kind
    return platformdirs.user_cache_path("anyshape", appauthor=False) / kind


@functools.cache
def compiler_version() -> str:
    """A digest of the package's source, which also tells apart two edits of one release."""
    files = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".c", ".h", ".inc"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def key_of(*content: object) -> str:
    return hashlib.sha256(repr((content, compiler_version())).encode()).hexdigest()


def find(kind: str, key: str) -> memoryview | None:
    try:
        path = cache_folder(kind) / f"{key}.ash"
        image = memoryview(_native.open_image(path))
    except (ArtifactError, RuntimeError):  # missing or damaged, or there is no home folder
        return None
    with suppress(OSError):
        os.utime(path)
    return image


def add(kind: str, key: str, build: Callable[[], memoryview]) -> memoryview:
    limit = _limit(kind)
    image = build()
    with suppress(ArtifactError, OSError, RuntimeError):  # without a writable cache, the next start is only slower
        folder = cache_folder(kind)
        if len(image) <= limit:
            folder.mkdir(parents=True, exist_ok=True)
            save_image(image, folder / f"{key}.ash")
        _evict(folder, limit)
    return image


def _limit(kind: str) -> float:
    text = os.environ.get("ANYSHAPE_CACHE_MB") or str(_DEFAULT_MEGABYTES[kind])
    try:
        return float(text) * 1e6
    except ValueError:
        raise CompileError(f"ANYSHAPE_CACHE_MB: got '{text}', expected a number of megabytes") from None


def _evict(folder: Path, limit: float) -> None:
    """Keeps the most recently used files that fit. What a killed writer left behind ages out the same way."""
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > limit:
            with suppress(OSError):  # Windows keeps a file that a process has mapped
                path.unlink()
