import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import anyshape
from anyshape import _native
from runtime import samples
from runtime.native import python
from runtime.samples import tokens


def test_many_threads_call_one_model_and_get_the_bits_of_a_lone_caller():
    calls = [tokens(1 + seed % 7, 1 + 13 * seed % 90, seed) for seed in range(200)]
    alone = anyshape.load(samples.encoder(), threads=1)
    for threads in (2, 5):
        shared = anyshape.load(samples.encoder(), threads=threads)
        with ThreadPoolExecutor(6) as pool:
            for call, result in zip(calls, pool.map(shared, *zip(*calls))):
                np.testing.assert_array_equal(result, alone(*call))


def test_each_session_has_a_state_of_its_own():
    model = anyshape.load(samples.history())

    def converse(token):
        session = model.session()
        return [session([token])[0] for _ in range(300)]

    with ThreadPoolExecutor(4) as pool:
        for token, sums in enumerate(pool.map(converse, range(8))):
            assert sums == [2 * token * count for count in range(1, 301)]
    assert model([1]).tolist() == [2, 3]


def test_a_refused_call_leaves_the_state_and_reset_clears_it():
    model = anyshape.load(samples.history())
    model([1, 2])
    with pytest.raises(anyshape.InputError):
        model([3, 10])
    assert model([0]).tolist() == [6, 9]
    model.reset()
    assert model([0]).tolist() == [0, 1]


def test_a_state_never_outgrows_its_bounds():
    model = anyshape.load(samples.history())
    model(np.zeros(9000, np.int64))
    with pytest.raises(anyshape.InputError, match="would leave 10001, but 'p' must be from 0 to 10000"):
        model(np.zeros(1001, np.int64))
    assert model(np.zeros(1000, np.int64)).tolist() == [0, 10_000]


@pytest.mark.parametrize("shapes", [["s", "p"], ["1", "p"]])
def test_a_cache_fills_every_position_that_the_model_has(shapes):
    positions = torch.arange(4.0)

    def decode(x, past):
        past = torch.cat([past, x])
        return (past * positions[: len(past)]).sum(), past

    example = (torch.ones(1), torch.ones(2))
    model = anyshape.compile(decode, example, shapes=shapes, bounds={"p": (0, 100)}, state={"past": 1})
    assert [model(torch.ones(1)).item() for _ in range(4)] == [0, 1, 3, 6]
    with pytest.raises(anyshape.InputError):
        model(torch.ones(1))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_carries_the_state_and_then_goes_its_own_way(clone):
    model = anyshape.load(samples.history())
    model([1, 2])
    twin = clone(model)
    assert twin([3]).tolist() == [12, 15]
    assert model([0]).tolist() == [6, 9]


def test_a_seed_repeats_the_random_draws():
    zeros = np.zeros(8, np.float32)
    model = anyshape.load(samples.noise(), seed=1)
    first, second = model(zeros).tolist(), model(zeros).tolist()
    assert first != second
    model.reset()
    assert model(zeros).tolist() == anyshape.load(samples.noise(), seed=1, threads=3)(zeros).tolist() == first
    assert anyshape.load(samples.noise())(zeros).tolist() != anyshape.load(samples.noise())(zeros).tolist()


def test_a_model_pickles_for_multiprocessing():
    model = anyshape.load(samples.encoder(), memory_limit=1 << 20)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(model, tokens(2, 9)), model(*tokens(2, 9)))
        with pytest.raises(anyshape.InputError, match="memory limit"):
            pool.apply(model, tokens(64, 512))


@pytest.mark.linux
def test_a_model_survives_a_fork_in_the_middle_of_other_calls():
    script = """if True:
        import os, sys, threading
        import numpy as np
        import anyshape

        model, ids = anyshape.load(sys.argv[1], threads=2), np.ones((16, 64), np.int64)
        expected = model(ids, ids)

        def keep_calling():
            while True:
                model(ids, ids)

        threading.Thread(target=keep_calling, daemon=True).start()
        for _ in range(10):
            if os.fork() == 0:
                right = np.array_equal(model(ids, ids), expected)
                os._exit(len(os.listdir("/proc/self/task")) if right else 0)
            print(os.waitstatus_to_exitcode(os.wait()[1]), end="")"""
    assert python(script, samples.encoder(), timeout=120) == "2" * 10  # right, and with a worker of its own


FORK_MEANWHILE = """if True:
    import os, signal, sys, threading, time
    import numpy as np
    import anyshape

    inside, leave = threading.Event(), threading.Event()

    def use():
        return anyshape.load(sys.argv[1]).session()(np.ones((1, 16), np.float16)).sum()

    def pause(frame, event, argument):
        if event == "call" and eval(sys.argv[2]):
            sys.setprofile(None)
            inside.set()
            leave.wait(1)
            inside.clear()

    threading.setprofile(pause)
    threading.Thread(target=use).start()
    assert inside.wait(60)
    if os.fork() == 0:
        signal.alarm(30)
        os._exit(int(use()) + inside.is_set())  # 33 if the fork did not wait for the other thread
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    leave.set()"""


@pytest.mark.posix
def test_a_child_forked_while_another_thread_opens_a_session_can_open_its_own():
    assert python(FORK_MEANWHILE, samples.scale(), "frame.f_code.co_name == 'open_session'") in ("32\n", "33\n")


@pytest.mark.parametrize("function", ["<module>", "_create_inference_session", "run"])
@pytest.mark.posix
def test_a_fork_waits_until_other_threads_are_out_of_an_engine(function):
    weights = torch.full((16, 16), 0.125)
    model = anyshape.compile(lambda x: x @ weights, (torch.zeros(3, 16),), shapes=["b 16"], delegate="onnxruntime")
    pause = f"frame.f_globals['__name__'].startswith('onnxruntime') and frame.f_code.co_name == {function!r}"
    assert python(FORK_MEANWHILE, samples.saved(model), pause) == "32\n"


def test_loading_and_calling_import_nothing_that_a_fork_could_cut_short():
    script = """if True:
        import sys
        import numpy as np
        import anyshape

        before, model = set(sys.modules), anyshape.load(sys.argv[1])
        model(np.ones((1, 16), np.float16)), model([[1] * 16])
        print(set(sys.modules) - before)"""
    assert python(script, samples.scale()) == "set()\n"


@pytest.mark.parametrize(("seed", "streams"), [(None, 4), (7, 1)])
@pytest.mark.posix
def test_forked_children_share_a_random_stream_only_if_it_is_seeded(seed, streams):
    script = """if True:
        import os, sys
        import numpy as np
        import anyshape

        model, zeros = anyshape.load(sys.argv[1], seed=eval(sys.argv[2])), np.zeros(4, "f")
        model(zeros)
        for _ in range(3):
            if os.fork() == 0:
                break
            os.wait()
        print(model(zeros), model(zeros))"""
    draws = python(script, samples.noise(), seed).splitlines()
    assert (len(draws), len(set(draws))) == (4, streams)


def test_a_state_that_is_in_use_refuses_a_second_caller():
    model, refusals = anyshape.load(samples.history()), []

    class Intruder:
        """Is read while the first call holds the state."""

        def __array__(self, dtype=None, copy=None):
            with ThreadPoolExecutor(1) as pool:
                refusals.append(pool.submit(model, [1]).exception())
            return np.array([2])

    assert model(Intruder()).tolist() == [4, 5]
    assert "give each caller its own model.session()" in str(refusals[0])


@pytest.mark.linux
def test_the_pool_follows_the_affinity_mask_and_sleeps_when_idle():
    script = """if True:
        import os, pathlib, sys, time
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
        import numpy as np
        import anyshape

        ids = np.ones((16, 64), np.int64)
        for _ in range(3):
            anyshape.load(sys.argv[1])(ids, ids)
        tasks = pathlib.Path("/proc/self/task").iterdir()
        workers = [task for task in tasks if (task / "comm").read_text() == "anyshape\\n"]
        while any("State:\\tS" not in (worker / "status").read_text() for worker in workers):
            time.sleep(0.01)
        print(len(workers))"""
    for cores in {1, min(2, _native.usable_cores())}:
        assert python(script, samples.encoder(), cores, timeout=120) == f"{cores - 1}\n"
