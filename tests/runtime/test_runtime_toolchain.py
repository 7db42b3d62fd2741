import ctypes
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import anyshape
from anyshape._cache import cache_folder
from anyshape._compiler.backend import toolchain
from anyshape._format.image import read_file
from runtime import samples
from runtime.native import execute, python, python_with_read_only
from runtime.samples import assert_close, tokens


def test_compiling_twice_gives_the_same_file():
    assert samples.compile_encoder().content_hash == read_file(samples.encoder()).content_hash


@pytest.mark.parametrize("compiler", ["", pytest.param("cc", marks=pytest.mark.linux)])
def test_code_is_the_same_in_whatever_folder_it_is_built(tmp_path, monkeypatch, compiler):
    def build(folder):
        folder.mkdir()
        (folder / "twice.h").write_text("int twice(int x);")
        (folder / "twice.c").write_text('#include "twice.h"\nint twice(int x) { return 2 * x; }')
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        monkeypatch.setenv("ANYSHAPE_CACHE", str(folder))
        source = '#include "twice.h"\n__attribute__((visibility("default"))) int four(void) { return twice(2); }'
        return toolchain.build(source, [folder / "twice.c"], [folder], toolchain.host_targets()[0])

    monkeypatch.setenv("ANYSHAPE_CC", compiler)
    assert build(tmp_path / "here") == build(tmp_path / "somewhere else")


def test_a_file_holds_no_path_of_the_compiler():
    image = samples.encoder().read_bytes()
    assert bytes(Path(anyshape.__file__).parent) not in image
    assert os.fsencode(Path(tempfile.gettempdir(), "anyshape-")) not in image


@pytest.mark.slow
@pytest.mark.linux
def test_a_system_compiler_may_be_used(monkeypatch):
    expected = anyshape.load(samples.encoder())(*tokens(3, 21))
    monkeypatch.setenv("ANYSHAPE_CC", "cc")
    assert_close(samples.compile_encoder()(*tokens(3, 21)), expected)


@pytest.mark.parametrize("target", ["avx2", [], ["arm64", None], 5])
def test_an_unknown_target_is_refused_with_the_known_ones(target):
    with pytest.raises(anyshape.CompileError, match=r"target: got .*, expected one or more of x86-64-generic, "):
        samples.compile_encoder(target=target)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CC", "/absent/cc")
    with pytest.raises(anyshape.CompileError, match="cannot run the C compiler '/absent/cc'"):
        samples.compile_encoder()


@pytest.mark.parametrize("target", [name for name in toolchain.TARGETS if not name.startswith("wasm")])
@pytest.mark.linux
def test_code_imports_nothing(tmp_path, target):
    source = '__attribute__((visibility("default"))) void copy(char *a, char *b, long n) { %s; }'
    (tmp_path / "code.so").write_bytes(toolchain.build(source % "__builtin_memmove(a, b, n)", [], [], target))
    assert not re.search(r"NEEDED|UND \w", execute("readelf", "-d", "--dyn-syms", tmp_path / "code.so").decode())
    with pytest.raises(anyshape.CompileError, match="puts"):
        toolchain.build(source % "int puts(const char *); puts(a)", [], [], target)


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    def build():
        return toolchain.build("int unused;", [], [], "arm64")

    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    expected = build()
    (entry,) = tmp_path.glob("objects/*.o")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert build() == expected
    monkeypatch.setenv("ANYSHAPE_CACHE", str(entry))
    assert build() == expected


def test_a_cache_that_is_warm_and_read_only_is_read(tmp_path, monkeypatch):
    script = """if True:
        import sys
        from anyshape._compiler.backend.toolchain import build, driver

        run_tool = driver.run_tool
        driver.run_tool = lambda words, *more, **options: print(*words) or run_tool(words, *more, **options)
        build("", [], [], sys.argv[1])"""
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    toolchain.build("", [], [], "arm64")
    assert "support.c" not in python_with_read_only(tmp_path, script, "arm64")
    assert "support.c" in python_with_read_only(tmp_path, script, "x86-64-avx2")
    assert len(list(tmp_path.glob("objects/*.o"))) == 1


@pytest.mark.linux
def test_the_cache_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("ANYSHAPE_CACHE", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder("objects") == tmp_path / ".cache/anyshape/objects"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert cache_folder("objects") == tmp_path / "other/anyshape/objects"


@pytest.mark.parametrize("compiler", ["", pytest.param("cc", marks=pytest.mark.linux)])
def test_settings_for_other_builds_change_nothing(tmp_path, monkeypatch, compiler):
    def build():
        source = '#include <stdint.h>\n__attribute__((visibility("default"))) int32_t one(void) { return 1; }'
        return toolchain.build(source, [], [], toolchain.host_targets()[0])

    monkeypatch.setenv("ANYSHAPE_CC", compiler)
    expected = build()
    (tmp_path / "stdint.h").write_text("#error the header of a C library")
    for name in ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "LINK"):
        monkeypatch.setenv(name, str(tmp_path))
    assert build() == expected


def test_a_missing_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(anyshape.CompileError, match=r"cannot write temporary files.*No such file.*set TMPDIR"):
        toolchain.build("", [], [], "arm64")


@pytest.mark.parametrize(
    ("most_bytes", "message"),
    [(0, "cannot write temporary files"), (10, "temporary files in .*: File too large"), (100, "(?i)file (size|too)")],
)
@pytest.mark.posix
def test_temporary_files_that_cannot_grow_give_a_clear_error(most_bytes, message):
    script = """if True:
        import resource, sys
        import anyshape
        from anyshape._compiler.backend import toolchain

        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
        try:
            toolchain.build("int a_long_enough_name;", [], [], "arm64")
        except anyshape.CompileError as error:
            print(error)"""
    assert re.search(message, python(script, most_bytes))


@pytest.mark.linux
def test_the_memory_functions_that_code_links_are_exact(tmp_path):
    source = """
        #include <stddef.h>
        #define EXPORT __attribute__((visibility("default")))
        EXPORT void copy(char *to, char *from, size_t n) { __builtin_memcpy(to, from, n); }
        EXPORT void move(char *to, char *from, size_t n) { __builtin_memmove(to, from, n); }
        EXPORT void fill(char *to, size_t n) { __builtin_memset(to, 7, n); }"""
    (tmp_path / "code.so").write_bytes(toolchain.build(source, [], [], toolchain.host_targets()[0]))
    library, random = ctypes.CDLL(tmp_path / "code.so"), np.random.default_rng(0)
    for count in range(200):
        got = random.integers(0, 256, 600, np.uint8)
        want, size = got.copy(), ctypes.c_size_t(count)
        to, near = random.integers(0, 70, 2)
        library.move(got[to:].ctypes, got[near:].ctypes, size)
        want[to : to + count] = want[near : near + count].copy()
        library.copy(got[300 + near :].ctypes, got[to:].ctypes, size)
        want[300 + near : 300 + near + count] = want[to : to + count]
        library.fill(got[near:].ctypes, size)
        want[near : near + count] = 7
        np.testing.assert_array_equal(got, want)
