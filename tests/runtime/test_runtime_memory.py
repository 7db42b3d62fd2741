import json

import numpy as np
import pytest

import anyshape
from runtime import samples
from runtime.native import python
from runtime.samples import rows, tokens

MEGABYTE = 1 << 20
PRELUDE = """if True:
    import json, resource, sys
    import numpy as np
    import anyshape

    model = anyshape.load(sys.argv[1], threads=2)
    random = np.random.default_rng(0)

    def kilobytes(field):
        return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field))

    def faults():
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
"""


def measure(path, script):
    """Runs in a process of its own, whose memory nothing else disturbs."""
    return json.loads(python(PRELUDE + script, path))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("b", "s"), [(1, 1), (1, 77), (5, 16), (64, 3), (2, 512)])
def test_memory_is_what_a_call_takes(threads, b, s):
    need = anyshape.load(samples.encoder(), threads=threads).memory(b=b, s=s)
    model = anyshape.load(samples.encoder(), threads=threads, memory_limit=need)
    assert model.profile(*tokens(b, s)).working_bytes == need > 0
    with pytest.raises(anyshape.InputError, match=f"needs {need} bytes .* the memory limit is {need - 1}"):
        anyshape.load(samples.encoder(), threads=threads, memory_limit=need - 1)(*tokens(b, s))


@pytest.mark.linux
def test_memory_matches_the_pages_that_a_call_touches_and_they_are_given_back():
    script = """
    model(np.zeros(10, "f"))
    start = kilobytes("VmRSS")
    model(np.zeros(7000, "f"))
    print([model.memory(n=7000), 1024 * (kilobytes("VmHWM") - start), 1024 * (kilobytes("VmRSS") - start)])"""
    need, peak, kept = measure(samples.outer_softmax(), script)
    assert need > 150 * MEGABYTE
    assert abs(peak - need) < 8 * MEGABYTE
    assert kept < 40 * MEGABYTE


@pytest.mark.parametrize("callers", ["[model] * 8", "[model.session() for _ in range(8)]"])
@pytest.mark.linux
def test_the_memory_of_concurrent_calls_goes_back_once_calls_are_small(callers):
    script = f"""
    from concurrent.futures import ThreadPoolExecutor

    callers, start = {callers}, kilobytes("VmRSS")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda caller: [caller(np.zeros(4000, "f")) for _ in range(4)], callers))
    busy = kilobytes("VmRSS")
    for _ in range(1000):
        model(np.zeros(3, "f"))
    print([1024 * (busy - start), 1024 * (kilobytes("VmRSS") - start)])"""
    busy, kept = measure(samples.outer_softmax(), script)
    assert busy > 100 * MEGABYTE
    assert kept < 10 * MEGABYTE


@pytest.mark.linux
def test_concurrent_callers_keep_the_memory_that_they_go_on_needing():
    script = """
    from concurrent.futures import ThreadPoolExecutor

    x = np.zeros(1000, "f")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(model, [x] * 100))
        start = faults()
        assert all(y.any() for y in pool.map(model, [x] * 600))
    print(faults() - start)"""
    without_huge_pages = """
    import ctypes
    assert ctypes.CDLL(None).prctl(41, 1, 0, 0, 0) == 0  # PR_SET_THP_DISABLE, so that a fault is 4 KiB"""
    assert measure(samples.outer_softmax(), without_huge_pages + script) < 2000  # an arena has 1,000 pages


@pytest.mark.linux
def test_resident_memory_stays_flat_over_ten_thousand_shapes():
    script = """
    readings = []
    for call in range(11_000):
        ids = np.ones((random.integers(1, 5), random.integers(1, 65)), np.int64)
        model(ids, ids)
        if call % 1000 == 999:
            readings.append(kilobytes("VmRSS"))
    print(readings)"""
    readings = measure(samples.encoder(), script)
    assert max(readings) - readings[0] < 1024


@pytest.mark.linux
def test_changing_shapes_cause_no_page_faults_once_warm():
    script = """
    ids = [np.ones((random.integers(1, 65), random.integers(1, 129)), np.int64) for _ in range(200)]
    for each in ids[:100]:
        model(each, each)
    start = faults()
    pages = sum(model(each, each).nbytes // 4096 for each in ids[100:])
    print([faults() - start, pages])"""
    faults, result_pages = measure(samples.encoder(), script)
    assert faults < result_pages / 10


@pytest.mark.linux
def test_results_that_have_been_outgrown_are_freed():
    """If they were kept, the results of these calls would add up to over 40 MB."""
    script = """
    x = np.ones((1 << 17, 16), np.float32)
    model(x[:1])
    start = kilobytes("VmRSS")
    for count in np.geomspace(len(x) // 8, len(x), 30):
        last = model(x[: round(count)]).nbytes
    print([1024 * (kilobytes("VmRSS") - start), last])"""
    kept, last = measure(samples.scale(), script)
    assert kept < 2 * last == 16 * MEGABYTE


def test_memory_and_arithmetic_grow_as_the_model_does():
    model = anyshape.load(samples.encoder(), threads=2)

    def flops(b, s):
        return sum(step.flops for step in model.profile(*np.ones((2, b, s), np.int64)).steps)

    assert model.memory(b=8, s=510) <= 10 * model.memory(b=8, s=51)  # no [s, s] scores
    assert model.memory(b=60, s=64) <= 10 * model.memory(b=6, s=64)
    assert flops(60, 64) == pytest.approx(10 * flops(6, 64), rel=0.01)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"b": 1}, "size 's' is missing; the model's sizes are b, s"),
        ({"b": 1, "s": 1, "t": 1}, "unknown size 't'"),
        ({"b": 65, "s": 1}, "size 'b': got 65, expected at most 64"),
        ({"b": 1, "s": 0}, "size 's': got 0, expected at least 1"),
        ({"b": 1, "s": 1.5}, "size 's': got 1.5, expected an integer"),
    ],
)
def test_memory_checks_its_sizes(sizes, message):
    with pytest.raises(anyshape.InputError, match=message):
        anyshape.load(samples.encoder()).memory(**sizes)


def test_a_size_from_data_is_checked_against_the_limit_when_it_is_known():
    model = anyshape.load(samples.expand(), memory_limit=MEGABYTE)
    with pytest.raises(anyshape.InputError, match=r"no upper bound, because the size '.+' has none"):
        model.memory()
    with pytest.raises(anyshape.InputError, match=f"needs at least \\d+ bytes .* the memory limit is {MEGABYTE}"):
        model([10_000_000, 1])
    assert model([1000, 3]).shape == (3,)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([2**62, 1], "overflow"),
        ([1, 2**62], "overflow"),
        ([2**55, 1], r"cannot allocate \d+ bytes of working memory"),
        ([1, 2**55], "cannot allocate 144115188075855872 bytes"),
    ],
)
def test_impossible_sizes_give_errors(counts, message):
    model = anyshape.load(samples.expand())
    with pytest.raises(anyshape.InputError, match=message):
        model(counts)
    assert model([1, 2]).tolist() == [0, 0]


def test_a_formula_that_overflows_gives_an_error():
    with pytest.raises(anyshape.InputError, match="overflow"):
        anyshape.load(samples.outer_softmax()).memory(n=2**40)


def test_an_input_too_large_to_copy_gives_an_error():
    with pytest.raises(anyshape.InputError, match="input 'x'"):
        anyshape.load(samples.scale())(np.broadcast_to(rows(1), (2**52, 16)))
