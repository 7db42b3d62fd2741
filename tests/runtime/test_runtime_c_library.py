"""The CMake package, the C interface, and the Java binding over it."""

import ctypes
import functools
import re
import runpy
import shutil
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import torch

import anyshape
from runtime import samples
from runtime.native import PLAIN, ROOT, drive, encode_calls, execute, needs, new_folder, run_calls
from runtime.samples import rows, tokens

pytestmark = needs("cmake", "javac")
OK, BAD_INPUT, BAD_FILE, OUT_OF_MEMORY = range(4)
F32, I64 = 9, 4


def cmake(source, *options):
    build = new_folder()
    execute("cmake", "-S", source, "-B", build, "-DCMAKE_C_FLAGS=-Wall -Werror", *options)
    execute("cmake", "--build", build)
    return build


@functools.cache
def installed():
    prefix = new_folder()
    build = cmake(ROOT / "runtime", "-DANYSHAPE_JAVA=ON", "-DCMAKE_INSTALL_LIBDIR=lib")
    execute("cmake", "--install", build, "--prefix", prefix, "--strip")
    return prefix


def test_the_library_is_small_and_needs_only_the_c_library():
    shared, static = installed() / "lib/libanyshape.so", installed() / "lib/libanyshape.a"
    assert max(shared.stat().st_size, static.stat().st_size) < 150_000
    needed = re.findall(r"NEEDED.*\[(\w+)", execute("readelf", "-d", shared).decode())
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "ld"}
    exported = re.findall(r" T (\w+)", execute("nm", "-D", shared).decode())
    declared = re.findall(r"^ASH_API .*?(\w+)\(", (installed() / "include/anyshape.h").read_text(), re.MULTILINE)
    assert sorted(exported) == sorted(declared)


@pytest.mark.linux
def test_the_libraries_for_android_are_aligned_for_pages_of_16_kib():
    """There is no NDK here, so the host's compiler takes the flags that CMake has for Android."""
    headers = Path(shutil.which("javac")).resolve().parents[1] / "include"
    flags = f"-DCMAKE_C_FLAGS=-I{headers} -I{headers}/linux"
    build = cmake(ROOT / "runtime", "-DANDROID=ON", "-DANYSHAPE_JAVA=ON", "-DCMAKE_BUILD_TYPE=None", flags)
    for library in ("libanyshape.so", "java/libanyshape_jni.so"):
        alignments = re.findall(r"LOAD .* (0x\w+)", execute("readelf", "-lW", build / library).decode())
        assert set(alignments) == {"0x4000"}


@pytest.mark.parametrize("kind", ["static", "shared"])
def test_a_cxx_project_finds_the_package(tmp_path, kind):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user CXX)\nfind_package(anyshape 0.1 REQUIRED)\n"
        f"add_executable(user main.cpp)\ntarget_link_libraries(user anyshape::{kind})\n"
    )
    (tmp_path / "main.cpp").write_text("""#include <anyshape.h>
        #include <stdio.h>
        int main(int, char **argv) { ash_model *m; return ash_load(argv[1], &m, 0) || puts(ash_signature(m)) < 0; }""")
    program = cmake(tmp_path, f"-DCMAKE_PREFIX_PATH={installed()}") / "user"
    assert execute(program, samples.scale()).decode().strip() == anyshape.load(samples.scale()).signature


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("dims", c_int64 * 12))


class SizeInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("low", c_int64), ("high", c_int64))


class Library:
    """libanyshape.so, with a session of one model that was loaded from unaligned memory."""

    def __init__(self, path):
        self.c = ctypes.CDLL(installed() / "lib/libanyshape.so")
        self.c.ash_result.restype, self.c.ash_describe_size.restype = POINTER(Tensor), POINTER(SizeInfo)
        self.model, self.session = c_void_p(), c_void_p()
        self.data = np.frombuffer(b"\0" + path.read_bytes(), np.uint8)[1:]
        assert self("ash_load_memory", self.data.ctypes, c_size_t(self.data.size), byref(self.model)) == (OK, "")
        assert self("ash_session_create", self.model, 1, byref(self.session)) == (OK, "")

    def __call__(self, name, *arguments):
        error = ctypes.create_string_buffer(512)
        return getattr(self.c, name)(*arguments, error), error.value.decode()

    def run(self, *tensors):
        return self("ash_run", self.session, (Tensor * len(tensors))(*tensors), len(tensors))


def view(array):
    return Tensor(array.ctypes.data, F32 if array.dtype == np.float32 else I64, array.ndim, array.shape)


def aligned(size):
    storage = np.zeros(size + 64, np.uint8)
    return storage[-storage.ctypes.data % 64 :][:size]


def test_c_checks_what_python_would_have_converted():
    library, x = Library(samples.scale()), rows(2)
    address = x.ctypes.data
    for tensors, message in [
        ((), "input 'x' is missing: got 0 inputs, expected 1"),
        ((view(x), view(x)), "got 2 inputs, expected 1"),
        ((Tensor(address, I64, 2, (2, 16)),), "input 'x': got i64, expected f32"),
        ((Tensor(address, -5, 2, (2, 16)),), "input 'x': got an unknown type, expected f32"),
        ((Tensor(address, F32, 1000, (2, 16)),), "input 'x': got rank 1000, expected rank 2"),
        ((Tensor(address, F32, 2, (-2, 16)),), "input 'x', dim 0: got -2, which is negative"),
        ((Tensor(address, F32, 2, (2**60, 16)),), "input 'x': its size overflows 64 bits"),
        ((Tensor(None, F32, 2, (2, 16)),), "input 'x': its data is NULL"),
        ((Tensor(address + 1, F32, 2, (1, 16)),), "input 'x': its data is not aligned for f32"),
    ]:
        assert library.run(*tensors) == (BAD_INPUT, message)
    assert library.run(Tensor(None, F32, 2, (0, 16))) == (OK, "")
    assert library("ash_run", None, None, 0)[0] == library("ash_load", None, None)[0] == BAD_INPUT


def test_a_result_may_be_the_next_input_and_outlives_a_failure_and_the_model():
    library, x = Library(samples.scale()), rows(3)
    library.c.ash_model_free(library.model)
    assert library.run(view(x)) == (OK, "")
    assert library.run(library.c.ash_result(library.session, 0).contents) == (OK, "")
    assert library.run(view(x[:, :5]))[0] == BAD_INPUT
    result = library.c.ash_result(library.session, 0).contents
    assert ctypes.string_at(result.data, x.nbytes) == (4 * x).tobytes()
    assert not library.c.ash_result(library.session, 1)


def test_c_lists_bounds_and_refuses_buffers_that_are_too_small():
    library, call = Library(samples.encoder()), tokens(3, 20)
    sizes = [library.c.ash_describe_size(library.model, index) for index in range(3)]
    assert [(s[0].name, s[0].low, s[0].high) for s in sizes if s] == [(b"b", 1, 64), (b"s", 1, 512)]
    need = c_int64()
    assert library("ash_memory", library.session, (c_int64 * 2)(3, 20), byref(need)) == (OK, "")
    arena, result = aligned(need.value), aligned(3 * 20 * 24 * 4)

    def run(arena, result):
        assert library("ash_set_arena", library.session, arena.ctypes, c_size_t(arena.size)) == (OK, "")
        assert library("ash_set_result_buffer", library.session, 0, result.ctypes, c_size_t(result.size)) == (OK, "")
        return library.run(*map(view, call))

    status, message = run(arena[:-1], result)
    assert status == OUT_OF_MEMORY
    assert f"{arena.size} bytes of working memory, but the arena's size is {arena.size - 1}" in message
    assert run(arena, result[:-1])[1].endswith("needs 5760 bytes, but its buffer has 5759")
    assert run(arena, result) == (OK, "")
    assert result.tobytes() == anyshape.load(samples.encoder())(*call).tobytes()
    assert library("ash_set_arena", library.session, arena[1:].ctypes, c_size_t(64))[0] == BAD_INPUT


def test_with_the_callers_buffers_no_call_within_the_bounds_allocates():
    calls = encode_calls([tokens(1, 1), tokens(64, 512), tokens(7, 33), tokens(1, 512), tokens(64, 1)])
    assert drive("allocations", PLAIN, samples.encoder(), calls, "count") == b"0\n"


def test_c_sees_only_the_results_that_a_call_has():
    model = anyshape.compile(lambda x: x.squeeze() + 1, (torch.zeros(2, 3),), shapes=["n 3"])
    calls = [(np.zeros((n, 3), np.float32),) for n in (2, 1)]
    outcomes = run_calls(PLAIN, samples.saved(model), calls)[1]
    shapes = [[result.shape for result in outcome.results if result is not None] for outcome in outcomes]
    assert shapes == [[(2, 3)], [(3,)]]


def java(source, *arguments):
    paths = (f"-Djava.library.path={installed()}/lib", "-cp", installed() / "share/java/anyshape.jar")
    return execute("java", "-ea", "-Xcheck:jni", "-XX:TieredStopAtLevel=1", *paths, source, *arguments).decode()


def test_the_java_example(tmp_path):
    path = tmp_path / "softmax.ash"
    execute(sys.executable, ROOT / "examples/java/compile_model.py", path)
    signature, content_hash, result, refusal = java(ROOT / "examples/java/Example.java", path).splitlines()
    assert signature == "(x: f32[1, n]) -> f32[1, n]"
    assert content_hash == f"content hash {anyshape.load(path).content_hash}"
    shape, values = result.split(" = ")
    assert shape == "F32[1, 4]"
    assert [*map(float, values[1:-1].split(","))] == pytest.approx(torch.tensor([3.0, 5, 7, 9]).softmax(0), abs=1e-6)
    assert refusal == "input 'x': got rank 1, expected rank 2"


def test_the_java_binding(tmp_path):
    models = samples.scale(2.0), samples.scale(3.0), samples.encoder(), samples.history(), samples.count_up()
    models += samples.accumulate(), samples.count_true(), Path(__file__).with_name("fixtures") / "format2.ash"
    output = java(Path(__file__).with_name("drivers") / "BindingChecks.java", tmp_path, *models)
    with pytest.raises(anyshape.InputError) as refusal:
        anyshape.load(samples.encoder())(np.ones((1, 2), np.int64), np.ones((1, 3), np.int64))
    assert output == f"{refusal.value}\n"


@pytest.mark.slow
def test_the_c_example_runs_minilm_with_no_python(tmp_path):
    import transformers

    example = ROOT / "examples/c"
    execute(sys.executable, example / "compile_minilm.py", tmp_path)
    program = cmake(example, f"-DCMAKE_PREFIX_PATH={installed()}") / "embed"
    sentences = ["A man is eating food.", "Someone's having an unhurried meal, isn't he?", "The sky is BLUE."]
    lines = execute("env", "-i", program, tmp_path / "minilm.ash", tmp_path / "vocab.txt", *sentences).splitlines()

    script = runpy.run_path(example / "compile_minilm.py")
    batch = transformers.AutoTokenizer.from_pretrained(script["NAME"])(sentences, padding=True, return_tensors="pt")
    vectors = script["Embedder"]().eval()(batch["input_ids"], batch["attention_mask"])
    assert [float(line.split()[0]) for line in lines[1:]] == pytest.approx((vectors @ vectors[0]).tolist(), abs=1e-4)
