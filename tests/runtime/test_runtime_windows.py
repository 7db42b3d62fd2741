"""The C library on Windows, under Wine. `make test-windows` runs the slow ones too."""

import functools
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest

from anyshape import _native
from anyshape._format.image import read_file
from models.catalog import CASES
from runtime import systems, wine
from runtime.cases import EVERY_KERNEL, build, calls_of, check
from runtime.native import PLAIN, ROOT, command_of, drive, execute, needs, new_folder, run_calls

needs_avx2 = pytest.mark.skipif("x86-64-avx2" not in _native.runnable_targets(), reason="needs AVX2")
pytestmark = [pytest.mark.linux, wine.needs_wine, needs_avx2]
TARGETS = ("x86-64-avx2", "windows-x86-64-avx2")
AWKWARD = "mes modèles 模型 🙂"


@functools.cache
def for_both(name):
    return build(name, TARGETS)


def host(check, path, **options):
    return drive("windows_host", wine.flavour(), check, path, **options).decode().strip()


def test_the_fixture_runs():
    assert systems.check(wine.flavour()).startswith("windows-x86-64-")


@pytest.mark.parametrize("name", [EVERY_KERNEL, *(pytest.param(name, marks=pytest.mark.slow) for name in CASES)])
def test_one_file_gives_the_same_bits_as_on_linux(name):
    path = for_both(name)
    assert check(name, path, wine.flavour(), callers=2) == "windows-x86-64-avx2"
    here, there = (run_calls(each, path, calls_of(name, path))[1] for each in (PLAIN, wine.flavour()))
    for ours, theirs in zip(here, there, strict=True):
        assert_same_bits(theirs.results, ours.results)


def assert_same_bits(got, wanted):
    """Only doubles come from the C library, whose last bit is its own."""
    if isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            assert_same_bits(*pair)
    elif wanted is not None and wanted.dtype == np.float64:
        np.testing.assert_allclose(got, wanted, rtol=1e-14, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


@needs("objdump")
def test_code_stays_above_the_stack_pointer_and_touches_each_page_of_a_frame(tmp_path):
    """Wine would forgive both."""

    def habits(target):
        (tmp_path / "code").write_bytes(systems.code_of(for_both(EVERY_KERNEL), target))
        text = execute("objdump", "-d", tmp_path / "code").decode()
        largest_step = max(int(step, 16) for step in re.findall(r"sub +\$(0x\w{1,8}),%rsp", text))
        return bool(re.search(r"-0x\w+\(%rsp\)", text)), largest_step > 4096

    assert habits("x86-64-avx2") == (True, True)
    assert habits("windows-x86-64-avx2") == (False, False)


def test_a_path_may_have_spaces_and_any_script(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    shutil.copy(systems.FILE, tmp_path / AWKWARD / f"{AWKWARD}.ash")
    assert host("load", f"{AWKWARD}\\{AWKWARD}.ash", cwd=tmp_path).startswith("windows-x86-64-")
    assert host("load", AWKWARD, cwd=tmp_path) == f"cannot read '{AWKWARD}': Is a directory"
    assert host("load", "模.ash", cwd=tmp_path) == "cannot read '模.ash': No such file or directory"
    assert host("load", "NUL") == "cannot read 'NUL': it is not a regular file"


def test_a_file_for_linux_is_refused_with_the_target_to_ask_for():
    wanted = (
        r"is for another system: it holds code for x86-64-generic, arm64, and must be compiled with target=\"windows-"
    )
    assert re.search(wanted, host("load", systems.FILE.with_name("format1.ash")))


@pytest.mark.parametrize("padding", [0, 9 << 20], ids=["read", "mapped"])
def test_a_loaded_file_can_be_renamed_and_another_put_in_its_place(tmp_path, padding):
    (tmp_path / "model.ash").write_bytes(systems.padded(padding))
    (tmp_path / "new.ash").write_text("new")
    assert host("replace", "model.ash", cwd=tmp_path) == "5"
    assert (tmp_path / "model.ash").read_text() == "new"


def test_ctrl_c_stops_a_call_and_leaves_the_session_usable():
    """Wine turns SIGINT into a console's Ctrl-C."""
    command = [*command_of("windows_host", wine.flavour()), "interrupt", systems.FILE]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert program.stdout.readline() == "3\n"
            program.send_signal(signal.SIGINT)
            assert program.communicate(timeout=120)[0] == "the call was cancelled\n4\n"
        finally:
            program.kill()


def test_a_thread_with_too_little_stack_is_refused():
    assert re.fullmatch(
        r"the call needs 104 KiB of stack, but this thread has only \d+ KiB left", host("deep", systems.FILE)
    )


def test_the_hosts_float_mode_changes_nothing_and_is_put_back():
    assert host("float-mode", systems.FILE) == "same"


@pytest.mark.slow
def test_the_runtime_built_by_zig_runs_the_same():
    flavour = wine.flavour(wine.ZIG_CC)
    assert systems.check(flavour).startswith("windows-x86-64-")
    assert check(EVERY_KERNEL, for_both(EVERY_KERNEL), flavour) == "windows-x86-64-avx2"


@pytest.mark.slow
@needs("cmake")
@pytest.mark.parametrize("compiler", [(wine.MINGW_GCC,), wine.ZIG_CC], ids=["gcc", "zig"])
def test_cmake_builds_a_dll_and_a_static_library(tmp_path, compiler):
    def cmake(source, *options):
        folder = new_folder()
        cross = ("-DCMAKE_SYSTEM_NAME=Windows", f"-DCMAKE_C_COMPILER={';'.join(compiler)}")
        flags = "-DCMAKE_C_FLAGS=-O2 -Wall -Werror"  # zig builds MinGW anew for unoptimised code, as in CMake's probes
        execute("cmake", "-S", source, "-B", folder, *cross, flags, *options)
        execute("cmake", "--build", folder)
        return folder

    prefix = tmp_path / "prefix"
    execute("cmake", "--install", cmake(ROOT / "runtime"), "--prefix", prefix)
    tables = execute("objdump", "-p", prefix / "bin/libanyshape.dll").decode()
    declared = re.findall(r"^ASH_API .*?(\w+)\(", (prefix / "include/anyshape.h").read_text(), re.MULTILINE)
    assert sorted(re.findall(r"\] (ash_\w+)", tables)) == sorted(declared)
    needed = re.findall(r"DLL Name: (api-ms-win-crt|\S+)", tables)
    assert set(needed) - {"msvcrt.dll", "api-ms-win-crt"} == {"KERNEL32.dll"}

    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(anyshape REQUIRED)
        foreach(kind static shared)
          add_executable(${kind} main.c)
          target_link_libraries(${kind} anyshape::${kind})
        endforeach()""")
    (tmp_path / "main.c").write_text("""#include <anyshape.h>
        #include <stdio.h>
        int main(int c, char **v) { ash_model *m; return ash_load(v[1], &m, 0) || puts(ash_signature(m)) < 0; }""")
    programs = cmake(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    shutil.copy(prefix / "bin/libanyshape.dll", programs)
    for kind in ("static", "shared"):
        output = execute(*wine.launcher(), programs / f"{kind}.exe", systems.FILE)
        assert output.decode().strip() == read_file(systems.FILE).manifest.signature
