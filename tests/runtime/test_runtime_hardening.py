"""The runtime and generated code under sanitizers, with damaged files, and with too little memory."""

import numpy as np
import pytest

from anyshape._format.image import read_file
from models.catalog import CASES, ZOO
from runtime import samples, systems
from runtime.cases import EVERY_KERNEL, build, check
from runtime.native import ADDRESS, PLAIN, THREAD, drive, encode_calls


@pytest.mark.parametrize("name", [EVERY_KERNEL, *(pytest.param(name, marks=pytest.mark.slow) for name in CASES + ZOO)])
def test_address_and_undefined_behaviour_sanitizers_find_nothing(monkeypatch, name):
    monkeypatch.setenv("ANYSHAPE_SANITIZE", "address,undefined")
    path = build(name)
    assert b"__asan_" in path.read_bytes()
    check(name, path, ADDRESS, threads=3)


@pytest.mark.parametrize("rounds", [500, pytest.param(10_000, marks=pytest.mark.slow)])
def test_the_pool_under_thread_sanitizer(rounds):
    assert int(drive("stress_pool", THREAD, rounds)) > 0  # tasks that workers ran


@pytest.mark.parametrize("checked_code", ["", pytest.param("thread", marks=pytest.mark.slow)])
def test_concurrent_calls_under_thread_sanitizer(monkeypatch, checked_code):
    monkeypatch.setenv("ANYSHAPE_SANITIZE", checked_code)
    check(EVERY_KERNEL, build(EVERY_KERNEL), THREAD, threads=2, callers=3)


@pytest.mark.parametrize(("seed", "rounds"), [(1, 10_000), pytest.param(2, 100_000, marks=pytest.mark.slow)])
def test_the_loader_survives_fuzzing(seed, rounds):
    refused, accepted = map(int, drive("fuzz_loader", ADDRESS, samples.history(), seed, rounds).split())
    assert refused > rounds / 2
    assert accepted > rounds / 100  # so the parsers behind the checksum were reached


@pytest.mark.parametrize(("seed", "rounds"), [(1, 20_000), pytest.param(2, 1_000_000, marks=pytest.mark.slow)])
def test_the_reader_of_code_survives_fuzzing(tmp_path, seed, rounds):
    (tmp_path / "code").write_bytes(systems.code_of(samples.history(), read_file(samples.history()).targets[0]))
    refused, laid_out = map(int, drive("fuzz_code", ADDRESS, tmp_path / "code", seed, rounds).split())
    assert min(refused, laid_out) > rounds / 10


def test_any_allocation_may_fail():
    def messages(flavour, path, calls):
        return drive("allocations", flavour, path, encode_calls(calls), "fail").decode()

    assert "bytes of working memory" in messages(ADDRESS, samples.encoder(), [samples.tokens(2, 3)])
    assert "result" in messages(PLAIN, samples.encoder(), [samples.tokens(2, 3), samples.tokens(64, 99)])
    assert "its state" in messages(ADDRESS, samples.history(), [(np.int64([1, 2]),)] * 3)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (None, {}, 16),
        ("0::/\n", {"cpu.max": "max 100000"}, 16),
        ("0::/\n", {"cpu.max": "350000 100000"}, 3),
        ("0::/\n", {"cpu.max": "20000 100000"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/app\n", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "800000 100000"}, 2),
        ("4:cpuset:/\n3:cpu,cpuacct:/job\n", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "10000"}, 5),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_default_threads_follow_the_cgroup_quota(tmp_path, membership, files, cores):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert int(drive("count_cores", PLAIN, tmp_path)) == cores
