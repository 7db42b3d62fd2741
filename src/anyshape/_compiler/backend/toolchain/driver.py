"""Compiles and links, keeping the objects of the fixed library sources in a cache on disk."""

import fcntl
import hashlib
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from anyshape import _native
from anyshape._compiler.backend.toolchain.compilers import Compiler, find_compiler, run_tool
from anyshape._compiler.backend.toolchain.targets import TARGETS, Target

_ABI_HEADER = Path(__file__).parents[3] / "_runtime" / "native" / "ash_abi.h"
_SUPPORT = Path(__file__).with_name("support.c")


def build(
    source: str | Sequence[str], library_sources: Sequence[Path], include_dirs: Sequence[Path], target: Target | str
) -> bytes:
    """A shared object that imports nothing. Several sources are compiled side by side; "ash_abi.h" is always found."""
    compiler = find_compiler(TARGETS[target] if isinstance(target, str) else target)
    includes = [f"-I{folder}" for folder in [*include_dirs, _ABI_HEADER.parent]]
    headers = _headers([*include_dirs, *(path.parent for path in library_sources)])
    with tempfile.TemporaryDirectory(prefix="anyshape-") as name, ThreadPoolExecutor(_native.usable_cores()) as pool:
        scratch = Path(name)
        jobs = [
            pool.submit(_compile_text, compiler, text, includes, scratch / f"model{index}.o")
            for index, text in enumerate([source] if isinstance(source, str) else source)
        ]
        jobs += [pool.submit(_compile_file, compiler, path, includes, headers, scratch) for path in library_sources]
        # With builtins on, the compiler would turn the body of memcpy into a call of memcpy.
        jobs.append(pool.submit(_compile_file, compiler, _SUPPORT, ["-fno-builtin"], b"", scratch))
        library = scratch / "model.so"
        run_tool([*compiler.link, *(str(job.result()) for job in jobs), "-o", str(library)])
        return library.read_bytes()


def _compile_text(compiler: Compiler, text: str, flags: list[str], output: Path) -> Path:
    # Read from standard input, so that no temporary path reaches the object.
    run_tool([*compiler.compile, *flags, "-c", "-x", "c", "-", "-o", str(output)], text)
    return output


def _compile_file(compiler: Compiler, source: Path, flags: list[str], headers: bytes, scratch: Path) -> Path:
    command = [*compiler.compile, *flags]
    key = hashlib.sha256(repr((compiler.version, command)).encode() + headers + source.read_bytes()).hexdigest()
    output = scratch / f"{source.stem}-{key[:32]}.o"
    # An entry starts with its own digest, so one that is damaged or half written counts as missing.
    with _locked_entry(output.name) as entry:
        digest, data = entry.read(32), entry.read()
        if hashlib.sha256(data).digest() == digest:
            output.write_bytes(data)
            return output
        run_tool([*command, "-c", str(source), "-o", str(output)])
        data = output.read_bytes()
        with suppress(OSError):
            entry.seek(0)
            entry.write(hashlib.sha256(data).digest() + data)
            entry.truncate()
    return output


def _headers(folders: Sequence[Path]) -> bytes:
    """A digest of every file that a library source might include."""
    found = {path for folder in set(folders) for suffix in ("h", "inc") for path in Path(folder).rglob(f"*.{suffix}")}
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted({_ABI_HEADER, *found}))).digest()


def cache_folder(kind: str) -> Path:
    """Where one kind of thing is cached. Raises RuntimeError if the user has no home and has named no folder."""
    if chosen := os.environ.get("ANYSHAPE_CACHE"):
        return Path(chosen) / kind
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anyshape" / kind


@contextmanager
def _locked_entry(name: str) -> Iterator[BinaryIO]:
    """Processes that need the same object wait for the first. Without a writable cache, builds are only slower."""
    with ExitStack() as stack:
        entry: BinaryIO
        try:
            path = cache_folder("objects") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            entry = stack.enter_context(path.open("r+b", buffering=0))
            fcntl.flock(entry, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, entry, fcntl.LOCK_UN)  # closing would not unlock it if a fork shares it
        except (OSError, RuntimeError):
            entry = io.BytesIO()
        yield entry
