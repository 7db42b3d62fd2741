"""The command lines of the two kinds of C compiler: zig's clang, and the system's."""

import functools
import importlib.util
import os
import platform
import shlex
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from signal import strsignal
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Event

from anyshape._compiler.backend.toolchain.targets import Target
from anyshape._errors import CompileError
from anyshape._interrupts import POLL_SECONDS

_COMPILE_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-ffreestanding",
    "-fbuiltin",
    "-ffp-contract=off",  # fused and unfused products round differently, so the source alone chooses
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    "-Werror=implicit-function-declaration",
)
# Checking every copy of an inlined and unrolled tile would take minutes to compile, and find nothing more.
_SANITIZER_FLAGS = ("-fno-sanitize-recover=all", "-g", "-O0", "-Dalways_inline=unused")
# Compilers and linkers take folders and flags from these. They are meant for other builds, which use a C library.
_FOREIGN_SETTINGS = {
    "CPATH", "C_INCLUDE_PATH", "INCLUDE", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET", "CCC_OVERRIDE_OPTIONS",
    "LIBRARY_PATH", "LD_RUN_PATH", "LIB", "LINK", "_LINK_",
}  # fmt: skip


@dataclass(frozen=True)
class Compiler:
    version: str
    compile: tuple[str, ...]
    link: tuple[str, ...]
    identity: tuple[str, ...]
    """All that decides the objects that it makes. Where it is installed is no part of that."""


def find_compiler(target: Target) -> Compiler:
    """ANYSHAPE_CC names a system compiler. ANYSHAPE_SANITIZE, as in `address,undefined`, needs one and implies `cc`."""
    sanitizers = os.environ.get("ANYSHAPE_SANITIZE", "")
    command = os.environ.get("ANYSHAPE_CC") or ("cc" if sanitizers else "")
    return _system_compiler(command, target, sanitizers) if command else _zig(target)


def run_tool(command: Sequence[str], given: Path | None = None, stop: Event | None = None) -> str:
    """What the tool prints, with the file `given` as its input. It is ended as soon as `stop` is set."""
    if stop and stop.is_set():
        raise CancelledError
    environment = {name: value for name, value in os.environ.items() if name not in _FOREIGN_SETTINGS}
    with Path(given or os.devnull).open("rb") as source:
        try:
            tool = Popen(
                command, stdin=source, stdout=PIPE, stderr=PIPE, env=environment, encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise CompileError(f"cannot run the C compiler '{command[0]}': {error.strerror}") from error
    with tool:
        output, complaints = _wait_for(tool, stop or Event())
    if tool.returncode:
        how = f"status {tool.returncode}" if tool.returncode > 0 else f"the signal '{strsignal(-tool.returncode)}'"
        raise CompileError(f"the C compiler failed with {how}:\n{complaints[:4000]}")
    return output


def _wait_for(tool: Popen[str], stop: Event) -> tuple[str, str]:
    while not stop.is_set():
        with suppress(TimeoutExpired):
            return tool.communicate(timeout=POLL_SECONDS)
    tool.terminate()
    raise CancelledError


@functools.cache
def _zig(target: Target) -> Compiler:
    """Calls clang and lld themselves: `zig cc` would first spend seconds building libraries that go unused."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise CompileError(
            "compiling needs a C compiler: install the [torch] or [onnx] extra, or name one in ANYSHAPE_CC"
        )
    folder = Path(spec.origin).parent
    zig = str(folder / ("zig.exe" if os.name == "nt" else "zig"))
    version, system = _version(zig, "clang"), target.system
    headers = ("-nostdinc", "-isystem", str(folder / "lib" / "include"))
    # Clang avoids these under AVX2 by itself. They are slow on AMD, and on Intel with the microcode against Downfall.
    tuning = ("-mno-gather", "-mno-scatter") if system.machine == "x86_64" else ()
    flags = (f"--target={system.triple}", *system.flags, *target.flags, *tuning, *_COMPILE_FLAGS)
    return Compiler(
        version=version,
        compile=(zig, "clang", *headers, *flags),
        link=(zig, system.linker, *system.link_flags, *system.no_imports),
        identity=(version, *flags),
    )


@functools.cache
def _system_compiler(command: str, target: Target, sanitizers: str) -> Compiler:
    words = tuple(shlex.split(command.replace(os.sep, "/")))
    version, system = _version(*words), target.system
    if "clang" in version:
        words += (f"--target={system.triple}",)
    elif not run_tool([*words, "-dumpmachine"]).startswith(system.machine):
        raise CompileError(f"ANYSHAPE_CC='{command}' on {platform.machine()} does not build for target '{target.name}'")
    # A sanitizer's calls stay undefined, and the process that loads the code supplies them.
    checks = (f"-fsanitize={sanitizers}", *_SANITIZER_FLAGS) if sanitizers else ()
    link_flags = system.link_flags if sanitizers else (*system.link_flags, *system.no_imports)
    compile_ = (*words, *system.flags, *target.flags, *_COMPILE_FLAGS, *checks)
    return Compiler(
        version=version,
        compile=compile_,
        link=(*words, "-shared", "-nostdlib", "-Wl," + ",".join(link_flags)),
        identity=(version, *compile_),
    )


@functools.cache
def _version(*command: str) -> str:
    return run_tool([*command, "--version"]).partition("\n")[0]
