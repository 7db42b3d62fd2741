"""Compiles a model's sources and the library's side by side, and links them."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from anyshape import _native
from anyshape._compiler.backend.toolchain import stack
from anyshape._compiler.backend.toolchain.compilers import Compiler, find_compiler, run_tool
from anyshape._compiler.backend.toolchain.object_cache import cached_object
from anyshape._compiler.backend.toolchain.targets import TARGETS, Target
from anyshape._errors import CompileError
from anyshape._interrupts import on_another_thread

_ABI_HEADER = Path(__file__).parents[3] / "_runtime" / "native" / "ash_abi.h"
_SUPPORT = Path(__file__).with_name("support.c")


def build(
    source: str | Sequence[str], library_sources: Sequence[Path], include_dirs: Sequence[Path], target: Target | str
) -> bytes:
    """A shared object that imports nothing. Several sources are compiled side by side; "ash_abi.h" is always found."""
    target = TARGETS[target] if isinstance(target, str) else target
    compiler = find_compiler(target)
    sources, stop = [source] if isinstance(source, str) else source, Event()
    return on_another_thread(lambda: _build(compiler, target, sources, library_sources, include_dirs, stop), stop)


def _build(
    compiler: Compiler,
    target: Target,
    sources: Sequence[str],
    library_sources: Sequence[Path],
    include_dirs: Sequence[Path],
    stop: Event,
) -> bytes:
    includes = [f"-I{folder}" for folder in [*include_dirs, _ABI_HEADER.parent]]
    headers = _headers([*include_dirs, *(path.parent for path in library_sources)])
    with _scratch_folder() as scratch, _workers(stop) as pool:
        objects = _Objects(compiler, scratch, stop)
        flags, library_flags = [stack.REPORT_FLAG, *includes], [*target.library_flags, *includes]
        jobs = [pool.submit(objects.from_text, text, flags, f"model{index}") for index, text in enumerate(sources)]
        jobs += [pool.submit(objects.from_library, path, library_flags, headers) for path in library_sources]
        # With builtins on, the compiler would turn the body of memcpy into a call of memcpy.
        jobs.append(pool.submit(objects.from_library, _SUPPORT, ["-fno-builtin"], b""))
        parts = [job.result() for job in jobs]
        if large_frames := stack.declaration(scratch.glob("*.su")):
            parts.append(objects.from_text(large_frames, [], "frames"))
        library = scratch / "model.so"
        run_tool([*compiler.link, *map(str, parts), "-o", str(library)], stop=stop)
        return library.read_bytes()


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    folder = None
    try:
        with tempfile.TemporaryDirectory(prefix="anyshape-", ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        place = f" in '{Path(folder).parent}'" if folder else ""
        raise CompileError(
            f"cannot write temporary files{place}: {error.strerror}; set TMPDIR to a writable folder with room"
        ) from error


@contextmanager
def _workers(stop: Event) -> Iterator[ThreadPoolExecutor]:
    """Once one job has failed, `stop` tells the others to give up."""
    with ThreadPoolExecutor(_native.usable_cores()) as pool:
        try:
            yield pool
        finally:
            stop.set()


@dataclass(frozen=True)
class _Objects:
    """Makes object files in `scratch`."""

    compiler: Compiler
    scratch: Path
    stop: Event

    def from_text(self, text: str, flags: list[str], stem: str) -> Path:
        source, output = self.scratch / f"{stem}.c", self.scratch / f"{stem}.o"
        source.write_bytes(text.encode())
        # Read from standard input, so that no temporary path reaches the object.
        run_tool([*self.compiler.compile, *flags, "-c", "-x", "c", "-", "-o", str(output)], source, self.stop)
        return output

    def from_library(self, source: Path, flags: list[str], headers: bytes) -> Path:
        command = [*self.compiler.compile, *flags]
        # `headers` stands for the folders, so that all checkouts and environments share the objects.
        settings = [flag for flag in flags if not flag.startswith("-I")]
        key = hashlib.sha256(repr((self.compiler.identity, settings)).encode() + headers + source.read_bytes())
        output = self.scratch / f"{source.stem}-{key.hexdigest()[:32]}.o"

        def compile_source() -> bytes:
            run_tool([*command, "-c", str(source), "-o", str(output)], stop=self.stop)
            return output.read_bytes()

        output.write_bytes(cached_object(output.name, compile_source, self.stop))
        return output


def _headers(folders: Sequence[Path]) -> bytes:
    """A digest of every file that a library source might include."""
    found = {path for folder in set(folders) for suffix in ("h", "inc") for path in Path(folder).rglob(f"*.{suffix}")}
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted({_ABI_HEADER, *found}))).digest()
