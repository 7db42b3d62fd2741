"""Ctrl-C. The long calls would take hours, so a test passes only if they are stopped."""

from pathlib import Path

import filelock
import pytest
import torch

import anyshape
from anyshape._compiler.backend import toolchain
from runtime import samples
from runtime.native import python

pytestmark = pytest.mark.posix

INTERRUPT = """if True:
    import os, signal, sys, threading
    import numpy as np
    import anyshape

    signal.signal(signal.SIGINT, signal.default_int_handler)
    long, brief = eval(sys.argv[2])
    for threads in (1, 2):
        model = anyshape.load(sys.argv[1], threads=threads)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            model(long)
        except KeyboardInterrupt:
            print(model(brief).sum())"""


def interrupted(path, long, brief):
    """With one thread and with two, what a brief call gives after a long one has been stopped."""
    return [*map(float, python(INTERRUPT, path, f"{long}, {brief}", timeout=120).split())]


def test_an_endless_loop():
    assert interrupted(samples.count_up(), "-1000", "4") == [4, 4]


def test_ctrl_c_works_when_another_thread_has_imported_the_package():
    elsewhere = """if True:
        import threading
        importer = threading.Thread(target=__import__, args=["anyshape._native"])
        importer.start()
        importer.join()\n"""
    assert python(elsewhere + INTERRUPT, samples.count_up(), "-1000, 4", timeout=120).split() == ["4", "4"]


def attention(x):
    x = x[None, None, :, None] * torch.ones(16)
    return torch.nn.functional.scaled_dot_product_attention(x, x, x).sum()


def sums_of_rows(x):
    return (x[:, None] * x).sin().sum(1)


def sums_of_two_long_rows(x):
    return (x[:2, None, None] * x[:, None] * x).sin().sum((1, 2))


def full_sum(x):
    return (x[:, None] * x).sin().sum()


def count(x):
    return (x[:, None] <= x).sum()


@pytest.mark.parametrize("function", [attention, sums_of_rows, sums_of_two_long_rows, full_sum, count])
def test_one_long_kernel(function):
    path = samples.saved(anyshape.compile(function, (torch.zeros(5),), shapes=["n"], bounds={"n": (2, None)}))
    expected = function(torch.ones(3)).sum().item()
    assert interrupted(path, "np.ones(10_000_000, 'f')", "np.ones(3, 'f')") == pytest.approx([expected] * 2)


def test_a_model_with_state_stops_inside_a_kernel_and_keeps_its_state():
    def model(x, past):
        past = torch.cat([past, x])
        return attention(past) * len(past), past

    options = {"shapes": ["n", "p"], "bounds": {"p": (0, None)}, "state": {"past": 1}}
    path = samples.saved(anyshape.compile(model, (torch.zeros(5), torch.zeros(2)), **options))
    assert interrupted(path, "np.ones(1_000_000, 'f')", "np.ones(2, 'f')") == [64, 64]


def test_a_sort():
    """No sort that fits in memory takes hours. But a handler can run twice in one only if the sort polls."""
    script = """if True:
        import signal, sys
        import numpy as np
        import anyshape

        model, keys = anyshape.load(sys.argv[1]), np.random.default_rng(0).random(30_000_000)
        delays = iter([0.02])
        signal.signal(signal.SIGALRM, lambda *_: signal.setitimer(signal.ITIMER_REAL, next(delays)))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            model(keys)
        except StopIteration:
            print(model(np.float64([3, 1, 2])))"""
    path = samples.saved(anyshape.compile(lambda x: x.argsort(), (torch.zeros(5).double(),), shapes=["n"]))
    assert python(script, path) == "[1 2 0]\n"


@pytest.mark.linux
def test_a_cold_compile(tmp_path):
    """The C compiler interrupts its caller and then hangs. No other may be started, and it must not be left behind."""
    compiler = tmp_path / "cc"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo clang\n'
        f"echo $$ >> {tmp_path}/started\nmkdir {tmp_path}/once && kill -INT $PPID\nexec sleep 600\n"
    )
    compiler.chmod(0o755)
    script = """if True:
        import os, signal
        from anyshape._compiler.backend import codegen, toolchain

        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        try:
            toolchain.build("", codegen.library_sources(), codegen.INCLUDE_DIRECTORIES, "arm64")
        except KeyboardInterrupt:
            print("stopped")"""
    environment = {"ANYSHAPE_CC": str(compiler), "ANYSHAPE_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert python(script, env=environment, timeout=120) == "stopped\n"
    started = (tmp_path / "started").read_text().split()
    assert len(started) <= 2
    assert not any(Path("/proc", number).exists() for number in started)
    assert not list(tmp_path.glob("anyshape-*"))


def test_a_signal_that_does_not_wake_the_main_thread_still_stops_a_wait():
    script = """if True:
        import signal, threading
        from anyshape._interrupts import on_another_thread

        def work():
            stop.wait(0.1)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            print(stop.wait(60))

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            on_another_thread(work, stop := threading.Event())
        except KeyboardInterrupt:
            print("stopped")"""
    assert python(script) == "True\nstopped\n"


def test_a_compile_that_waits_for_another_process(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    toolchain.build("", [], [], "arm64")
    script = """if True:
        import os, signal, threading
        from anyshape._compiler.backend import toolchain

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            toolchain.build("", [], [], "arm64")
        except KeyboardInterrupt:
            print("stopped")"""
    (entry,) = tmp_path.glob("objects/*.o")
    entry.unlink()
    with filelock.FileLock(entry.with_suffix(".lock")):
        assert python(script, timeout=120) == "stopped\n"


def test_folds_that_poll_still_meet_every_term():
    """These are long enough to take the polling form, and to need more than one stretch."""

    def folds(x, y):
        pairs, triples = x[:, None] * y, x[:, None, None] * y[:, None] * torch.tensor([1, 2, 4])
        return (
            pairs.double().sum(),
            (pairs + 1).sum(),
            triples.sum(),
            (x[:, None, None] + y[:, None] + x[:9]).sum((0, 1)),
        )

    x, y = torch.arange(5000), torch.arange(20_011)
    model = anyshape.compile(folds, (x[:10], y[:11]), shapes=["m", "n"], bounds={"m": (9, None)})
    total, terms = int(x.sum() * y.sum()), len(x) * len(y)
    sums = [int(x.sum()) * len(y) + int(y.sum()) * len(x) + terms * entry for entry in range(9)]
    assert [result.tolist() for result in model(x, y)] == [total, total + terms, 7 * total, sums]
