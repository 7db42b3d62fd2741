"""Nothing here runs on a Mac. The library is cross-built, and its portable form and a Mac's code are run on Linux."""

import dataclasses
import platform
import re
import struct
import sys

import numpy as np
import pytest

from anyshape._compiler.backend.toolchain import TARGETS
from anyshape._compiler.backend.toolchain.compilers import find_compiler
from runtime import samples, systems
from runtime.cases import EVERY_KERNEL, build, check
from runtime.native import ARM64, PORTABLE, ROOT, SOURCES, THREAD, drive, execute, needs, needs_arm64, run_calls

pytestmark = [pytest.mark.linux, pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-builds from x86-64")]
ZIG = (sys.executable, "-m", "ziglang")
ZIG_CC = (*ZIG, "cc", "-target", "aarch64-macos.11.0")
# Apple's pages have 16 KiB.
LIKE_A_MAC = dataclasses.replace(
    ARM64, compiler=(*ARM64.compiler, "-DASH_PORTABLE"), launcher=(*ARM64.launcher, "-cpu", "max", "-p", "16384")
)


def assert_is_a_library_for_macos(path):
    magic, cpu, _, kind = struct.unpack_from("<4I", path.read_bytes())
    assert (magic, cpu, kind) == (0xFEEDFACF, 0x0100000C, 6)  # 64-bit Mach-O, arm64, a dylib
    assert re.findall(rb"/usr/lib/[\w.]+dylib", path.read_bytes()) == [b"/usr/lib/libSystem.B.dylib"]


def test_the_library_builds_and_links(tmp_path):
    flags = ("-std=c11", "-O1", "-Wall", "-Werror", "-shared")
    execute(*ZIG_CC, *flags, *sorted(SOURCES.glob("*.c")), "-o", tmp_path / "libanyshape.dylib")
    assert_is_a_library_for_macos(tmp_path / "libanyshape.dylib")


@pytest.mark.slow
@needs("cmake")
def test_cmake_builds_it(tmp_path):
    cross = ("-DCMAKE_SYSTEM_NAME=Darwin", f"-DCMAKE_C_COMPILER={';'.join(ZIG_CC)}")
    options = ("-DCMAKE_C_FLAGS=-O2", "-DCMAKE_INSTALL_NAME_TOOL=true")
    execute("cmake", "-S", ROOT / "runtime", "-B", tmp_path, *cross, *options)
    execute("cmake", "--build", tmp_path, "--target", "anyshape_shared")
    assert_is_a_library_for_macos(tmp_path / "libanyshape.dylib")


def test_the_portable_form_runs_every_kernel():
    check(EVERY_KERNEL, build(EVERY_KERNEL), PORTABLE, threads=3, callers=2)


def test_the_portable_form_resizes_working_memory():
    calls = [(np.linspace(0, 1, length, dtype=np.float32),) for length in (5, 3500, 200, 900)]
    for (x,), outcome in zip(calls, run_calls(PORTABLE, samples.outer_softmax(), calls)[1], strict=True):
        samples.assert_close(outcome.results[0], samples.eager(lambda x: (x[:, None] * x).softmax(-1).sum(0), x))


def test_the_portable_pool_loses_no_task():
    assert int(drive("stress_pool", PORTABLE, 300)) > 0  # tasks that workers ran


@pytest.mark.slow
def test_the_portable_pool_under_thread_sanitizer():
    assert int(drive("stress_pool", dataclasses.replace(THREAD, compiler=(*THREAD.compiler, "-DASH_PORTABLE")), 2000))


@needs_arm64
@pytest.mark.parametrize(
    "flavour", [ARM64, pytest.param(LIKE_A_MAC, marks=pytest.mark.slow)], ids=["linux", "portable"]
)
def test_the_fixtures_code_for_macos_runs_on_linux(flavour):
    assert systems.check(flavour, systems.relabelled(systems.FILE, "macos-arm64", "arm64")) == "arm64"


@needs_arm64
@pytest.mark.slow
@pytest.mark.parametrize("target", ["macos-arm64", "macos-arm64-i8mm"])
def test_code_for_macos_runs_every_kernel_on_the_portable_form(target):
    assert check(EVERY_KERNEL, systems.relabelled(build(EVERY_KERNEL, target), target, "arm64"), LIKE_A_MAC) == "arm64"


@pytest.mark.parametrize(("target", "uses_x18"), [("arm64", True), ("macos-arm64", False), ("macos-arm64-i8mm", False)])
def test_code_for_macos_leaves_x18_alone(target, uses_x18):
    loads, stores = ("".join(text.format(n) for n in range(30)) for text in ("long x{0} = p[{0}];", "p[{0}] = x{0};"))
    source = f"void hungry(volatile long *p) {{ {loads} {stores} }}".encode()
    text = execute(*find_compiler(TARGETS[target]).compile, "-S", "-x", "c", "-", "-o", "-", input=source)
    assert (b"x18" in text) == uses_x18
