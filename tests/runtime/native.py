"""Builds the C programs in drivers/ against the runtime's sources, and runs compiled models through them."""

import functools
import io
import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from anyshape._format.image import read_file
from anyshape._format.lists import packing
from anyshape._format.manifest import DTYPES
from anyshape._runtime.tensors import Items

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src/anyshape/_runtime/native"
DRIVERS = Path(__file__).with_name("drivers")
ARM64_LIBC = Path("/usr/aarch64-linux-gnu")
TENSOR = struct.Struct("<Qii12q")  # ash_tensor
LIST = 64  # ASH_LIST
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=1024",
    "TSAN_OPTIONS": "halt_on_error=1",
}


@dataclass(frozen=True)
class Flavour:
    compiler: tuple[str, ...]
    launcher: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ("-lm", "-ldl", "-pthread")
    suffix: str = ""


PLAIN = Flavour(("cc",))
PORTABLE = Flavour(("cc", "-DASH_PORTABLE"))
ADDRESS = Flavour(("cc", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"))
# Older ThreadSanitizers cannot cope with the address randomisation of newer kernels.
THREAD = Flavour(("cc", "-g", "-fsanitize=thread"), ("setarch", platform.machine(), "-R"))
ARM64 = Flavour(
    (sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.28"),
    ("qemu-aarch64", "-L", str(ARM64_LIBC)),
)


def on_cpu(name):
    return Flavour(PLAIN.compiler, ("qemu-x86_64", "-cpu", name))


def needs(*tools):
    """These are Linux's forms of the tools."""
    if sys.platform != "linux":
        return pytest.mark.linux
    missing = [
        str(tool) for tool in tools if not (shutil.which(tool) or (Path(tool).is_absolute() and Path(tool).exists()))
    ]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


needs_arm64 = needs("qemu-aarch64", ARM64_LIBC)


def execute(*command, timeout=600, **options):
    """The output of a command that must succeed."""
    environment = os.environ | SANITIZER_OPTIONS | options.pop("env", {})
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=timeout, env=environment, **options)
    assert done.returncode == 0, (
        f"status {done.returncode}:\n{(done.stdout[-2000:] + done.stderr).decode(errors='replace')}"
    )
    return done.stdout


def python(script, *arguments, **options):
    return execute(sys.executable, "-c", script, *arguments, **options).decode()


def python_with_read_only(folder, script, *arguments):
    """Root writes whatever the permissions say, so its child gives that right up."""
    if sys.platform == "win32":
        pytest.skip("permission bits do not make a folder read-only on Windows")
    launcher = ("setpriv", "--inh-caps=-all", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
    execute("chmod", "-R", "a-w", folder)
    try:
        check = f"import os; assert not os.access({str(folder)!r}, os.W_OK)\n"
        return execute(*launcher, sys.executable, "-c", check + script, *arguments).decode()
    finally:
        execute("chmod", "-R", "u+w", folder)


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="anyshape-tests-")


def new_folder():
    """A folder that lasts as long as the test run."""
    return Path(tempfile.mkdtemp(dir=_scratch().name))


_FLAGS = ("-std=gnu11", "-O1", "-D_GNU_SOURCE", "-Wall", "-Werror", f"-I{SOURCES}")
_MOCKED = {
    "allocations": ("malloc", "calloc", "posix_memalign", "mmap", "mremap"),
    "count_cores": ("fopen", "sched_getaffinity"),
}


@functools.cache
def _objects(compiler):
    folder = new_folder()
    for source in SOURCES.glob("*.c"):
        execute(*compiler, *_FLAGS, "-c", source, "-o", folder / f"{source.stem}.o")
    return sorted(folder.glob("*.o"))


@functools.cache
def _program(name, compiler, libraries, suffix):
    program = new_folder() / (name + suffix)
    libraries = [*(f"-Wl,--wrap={symbol}" for symbol in _MOCKED.get(name, ())), *libraries]
    execute(*compiler, *_FLAGS, DRIVERS / f"{name}.c", *_objects(compiler), *libraries, "-o", program)
    return program


def command_of(name, flavour):
    if sys.platform != "linux":
        pytest.skip("the drivers are built on Linux")
    return (*flavour.launcher, _program(name, flavour.compiler, flavour.libraries, flavour.suffix))


def drive(name, flavour, *arguments, **options):
    return execute(*command_of(name, flavour), *arguments, **options)


def encode_calls(calls):
    """The path of a file that holds each call's flat inputs."""
    path = new_folder() / "calls"
    with path.open("wb") as file:
        for call in calls:
            file.write(struct.pack("<i", len(call)))
            file.writelines(map(_encode_tensor, call))
    return path


def _encode_tensor(value):
    if isinstance(value, Items):
        dtype, shape, contents = LIST, [len(value)], b"".join(map(_encode_tensor, value))
    else:
        array = np.asarray(value)
        dtype, shape, contents = list(DTYPES.values()).index(array.dtype.name), array.shape, array.tobytes()
    return TENSOR.pack(0, dtype, len(shape), *shape, *[0] * (12 - len(shape))) + contents


@dataclass
class Outcome:
    message: str
    results: list
    inputs: list  # as the call left them


def run_calls(flavour, path, calls, threads=2, callers=1):
    """The target that the C runtime chose, and an Outcome for each call."""
    return read_report(drive("run_calls", flavour, path, encode_calls(calls), threads, callers), path, calls)


def read_report(written, path, calls):
    report, manifest = io.BytesIO(written), read_file(path).manifest
    result_count = len(manifest.results) - len(packing(manifest.variants))
    target, outcomes = _read_text(report), []
    for call in calls:
        message = _read_text(report)
        tensors = [] if message else [_read_tensor(report) for _ in range(result_count + len(call))]
        outcomes.append(Outcome(message, tensors[:result_count], tensors[result_count:]))
    return target, outcomes


def _read_text(report):
    return b"".join(iter(lambda: report.read(1), b"\0")).decode()


def _read_tensor(report):
    _, dtype, rank, *dims = TENSOR.unpack(report.read(TENSOR.size))
    if rank < 0:
        return None
    if dtype == LIST:
        return [_read_tensor(report) for _ in range(dims[0])]
    array = np.empty(dims[:rank], list(DTYPES.values())[dtype])
    report.readinto(array.reshape(-1).view(np.uint8))
    return array
