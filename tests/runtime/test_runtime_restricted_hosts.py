"""Linux hosts that are not plain: debuggers, sandboxes, pinned threads and small stacks."""

import dataclasses
import functools
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import anyshape
from anyshape._compiler.backend import toolchain
from anyshape._compiler.backend.codegen import INCLUDE_DIRECTORIES, library_sources
from anyshape._compiler.backend.toolchain import TARGETS
from runtime import samples, systems
from runtime.cases import EVERY_KERNEL, build, calls_of
from runtime.native import ARM64, PLAIN, command_of, drive, encode_calls, execute, needs, needs_arm64, python, run_calls
from runtime.samples import rows

pytestmark = pytest.mark.linux
HIDING_PROC = ("unshare", "--map-root-user", "--mount", "sh", "-ec", 'mount -t tmpfs none /proc; exec "$@"', "sh")


def assert_runs(flavour):
    (outcome,) = run_calls(flavour, samples.scale(), [(rows(3),)])[1]
    np.testing.assert_array_equal(outcome.results[0], 2 * rows(3))


def under(*launcher):
    """With nowhere to write, too."""
    return dataclasses.replace(PLAIN, launcher=("env", "TMPDIR=/absent", *launcher))


@pytest.mark.parametrize("rules", ["no-memfd", "no-mprotect", "sealed-memfd no-mprotect", "old-memfd no-mprotect"])
def test_code_loads_where_one_way_to_executable_memory_is_left(rules):
    assert_runs(under(*command_of("restrict", PLAIN), rules))


def test_where_none_is_left_the_message_says_so():
    with pytest.raises(AssertionError, match=r"cannot load the code of '.*': this process may not make memory exec"):
        assert_runs(under(*command_of("restrict", PLAIN), "no-memfd no-mprotect"))


@needs("unshare")
def test_code_loads_without_proc():
    if subprocess.run([*HIDING_PROC, "test", "!", "-e", "/proc/self"], check=False).returncode:
        pytest.skip("needs user namespaces")
    assert_runs(under(*HIDING_PROC))


def test_a_statically_linked_program_loads_code():
    assert_runs(dataclasses.replace(PLAIN, libraries=("-static", *PLAIN.libraries)))


def test_no_page_of_loaded_code_can_be_written():
    model = anyshape.load(samples.scale())
    model(rows(1))
    maps = Path("/proc/self/maps").read_text()
    assert set(re.findall(r" (\S{4}) .*memfd:anyshape", maps)) == {"r-xp"}


def gdb(*commands, **environment):
    options = [word for command in commands for word in ("-ex", command)]
    program = (*command_of("run_calls", PLAIN), samples.scale(), encode_calls([(rows(1),)]), 1, 1)
    quiet = ("-batch", "-nx", "-iex", "set debuginfod enabled off")
    return execute("gdb", *quiet, *options, "--args", *program, env=environment, timeout=120).decode(errors="replace")


@needs("gdb")
def test_gdb_runs_a_program_that_loads_a_model():
    assert "exited normally" in gdb("run")


@needs("gdb")
def test_gdb_sees_the_names_of_generated_functions_on_request(tmp_path):
    output = gdb("set breakpoint pending on", "break run", "run", ANYSHAPE_SYMBOLS="1", TMPDIR=str(tmp_path))
    (kept,) = tmp_path.iterdir()
    assert f"in run () from {kept}" in output


def test_symbols_need_a_temporary_folder(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_SYMBOLS", "1")
    with pytest.raises(AssertionError, match="cannot write it to '/absent' for the linker: No such file"):
        assert_runs(under())


PINNED = """if True:
    import ctypes, os, sys
    from pathlib import Path

    exec(sys.argv[2])
    import numpy as np
    import anyshape

    print(len(os.sched_getaffinity(0)), anyshape._native.usable_cores())
    anyshape.load(sys.argv[1], threads=2)(np.ones((100_000, 16), np.float32))
    workers = []
    while not workers:  # it takes its name once it has its cores
        workers = [task for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "anyshape\\n"]
    print(len(os.sched_getaffinity(int(workers[0].name))), len(os.sched_getaffinity(0)))"""
CORES = sorted(os.sched_getaffinity(0))[:2] if sys.platform == "linux" else []
LIBGOMP = next(Path(torch.__file__).parent.glob("lib/libgomp*"), "libgomp.so.1")
LOAD_OPENMP = f"ctypes.CDLL('{LIBGOMP}', os.RTLD_GLOBAL)"


@pytest.mark.skipif(anyshape._native.usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("start", "cores"),
    [
        (f"os.sched_setaffinity(0, {CORES}); import torch", 2),
        (f"os.sched_setaffinity(0, {CORES[:1]}); {LOAD_OPENMP}", 1),
        (f"os.sched_setaffinity(0, {CORES}); {LOAD_OPENMP}; os.sched_setaffinity(0, {CORES[1:]})", 1),
        (f"os.sched_setaffinity(0, {CORES[:1]})", 1),
    ],
    ids=["torch", "mask before OpenMP", "mask after OpenMP", "mask without OpenMP"],
)
def test_the_mask_that_openmp_binds_to_is_not_taken_for_the_users(start, cores):
    output = python(PINNED, samples.scale(), start, env={"OMP_PROC_BIND": "true"}, timeout=120)
    assert [*map(int, output.split())] == [1, cores, cores, 1]


def stack_used(kibibytes, path, calls, flavour=PLAIN):
    """How many KiB the calls take of a stack with so many left. They must give what they do on a large one."""
    return int(drive("measure_stack", flavour, path, encode_calls(calls), kibibytes << 10)) >> 10


def test_every_kernel_fits_musls_default_stack_and_leaves_a_smaller_one_for_a_spare():
    path = build(EVERY_KERNEL)
    assert 32 < stack_used(128, path, calls_of(EVERY_KERNEL, path)) < 104
    assert stack_used(32, path, calls_of(EVERY_KERNEL, path)) < 8


@pytest.mark.parametrize("flavour", [PLAIN, pytest.param(ARM64, marks=needs_arm64)], ids=["host", "arm64"])
def test_a_released_file_runs_on_a_small_stack(flavour):
    assert stack_used(32, systems.FILE.with_name("format1.ash"), [(np.int64([0, 9, 4]),)], flavour) < 8


def test_calls_alone_and_together_run_on_a_small_python_thread():
    script = """if True:
        import os, sys, threading
        import numpy as np
        import anyshape
        from anyshape._runtime.together import call_together

        model, calls = anyshape.load(sys.argv[1]), [(np.full((1, n), n), np.ones((1, n), int)) for n in (3, 5)]
        wanted = [model(*call).tobytes() for call in calls]

        def run():
            print([model(*call).tobytes() for call in calls] == wanted)
            print([x.tobytes() for x in call_together([model.session(), model.session()], calls)] == wanted)

        threading.stack_size(max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
        threading.Thread(target=run).start()"""
    assert python(script, samples.encoder()).split() == ["True", "True"]


@needs("objdump")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86-64 code")
@pytest.mark.parametrize("target", ["x86-64-avx2", "x86-64-avx512"])
def test_no_path_through_the_kernels_takes_more_stack_than_the_runtime_allows_for(tmp_path, target):
    """Calls through pointers are not followed. Each is made from a small frame, or goes to one."""
    whole = dataclasses.replace(TARGETS[target].system, link_flags=("-shared",))
    keeping_all = dataclasses.replace(TARGETS[target], system=whole)
    (tmp_path / "code").write_bytes(toolchain.build("", library_sources(), INCLUDE_DIRECTORIES, keeping_all))
    text = execute("objdump", "-d", "--no-show-raw-insn", tmp_path / "code").decode()
    bodies = dict(re.findall(r"^0*(\w+) <\S+>:\n((?:.+\n)+)", text, re.MULTILINE))

    @functools.cache
    def depth(address):
        frame = max((int(step, 16) for step in re.findall(r"sub +\$(0x\w{1,8}),%rsp", bodies[address])), default=0)
        callees = set(re.findall(r"(?:call|jmp) +(\w+) <[^+>]+>", bodies[address])) - {address}
        return frame + 128 + max(map(depth, callees), default=0)  # with saved registers and alignment

    assert 32 << 10 < max(map(depth, bodies)) < 86 << 10  # code.c allows 88


def test_code_with_large_frames_says_what_it_needs():
    def many_sums(x):
        return sum((x + shift).square().sum(0) for shift in range(24))

    path, calls = samples.saved(anyshape.compile(many_sums, (torch.zeros(3, 16),), shapes=["a b"])), [(rows(3),)]
    assert stack_used(1024, path, calls) > 16
    assert stack_used(112, path, calls) < 8  # which would do for usual frames
