"""Compiled segments, kept on disk under a hash of all that decides their code.

An entry is an `.ash` file, so it is checksummed and written by rename. Processes need no lock: at worst two compile the
same thing, and a file that is evicted stays mapped for whoever has opened it.
"""

from __future__ import annotations

import functools
import hashlib
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from anyshape import _native
from anyshape._compiler import building
from anyshape._compiler.backend.toolchain import cache_folder, host_targets
from anyshape._compiler.backend.toolchain.compilers import find_compiler
from anyshape._compiler.ir.graph import Program
from anyshape._errors import ArtifactError, CompileError
from anyshape._format.image import save_image
from anyshape._runtime.model import Model, from_image

_DEFAULT_MEGABYTES = 2000
_in_use: weakref.WeakValueDictionary[str, Model] = weakref.WeakValueDictionary()


def compiled_model(content: str, lower: Callable[[], Program]) -> Callable[[], Model]:
    """Lowers now, unless the cache has the model, and gives a function that does the slow rest."""
    toolchain = [(target.name, find_compiler(target).version) for target in host_targets()]
    key = hashlib.sha256(repr((content, compiler_version(), torch.__version__, toolchain)).encode()).hexdigest()
    if (cached := _find(key)) is not None:
        return lambda: cached
    program = lower()
    return lambda: _find(key) or _build(key, program)


@functools.cache
def compiler_version() -> str:
    """A digest of the package's source, which also tells apart two edits of one release."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".c", ".h", ".inc"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def _find(key: str) -> Model | None:
    if (model := _in_use.get(key)) is not None:
        return model
    try:
        path = cache_folder("graphs") / f"{key}.ash"
        image = memoryview(_native.open_image(path))
    except (ArtifactError, RuntimeError):  # missing or damaged, or there is no home folder
        return None
    with suppress(OSError):
        os.utime(path)
    return _open(key, image)


def _build(key: str, program: Program) -> Model:
    limit = _limit()
    image = memoryview(building.build_image(program, building.Options()))
    with suppress(ArtifactError, OSError, RuntimeError):  # without a writable cache, the next start is only slower
        folder = cache_folder("graphs")
        if len(image) <= limit:
            folder.mkdir(parents=True, exist_ok=True)
            save_image(image, folder / f"{key}.ash")
        _evict(folder, limit)
    return _open(key, image)


def _open(key: str, image: memoryview) -> Model:
    model = _in_use[key] = from_image(image, threads=torch.get_num_threads(), as_torch=True)
    return model


def _limit() -> float:
    text = os.environ.get("ANYSHAPE_CACHE_MB") or str(_DEFAULT_MEGABYTES)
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
            path.unlink(missing_ok=True)
