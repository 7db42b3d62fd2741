"""Calls that are made together give the bits that they give alone."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import anyshape
from anyshape import InputError
from anyshape._compiler import api, building
from anyshape._runtime.together import call_together
from runtime import samples
from runtime.native import ADDRESS, PLAIN, THREAD, drive, encode_calls, python

WORDS, WIDTH, HIDDEN = 300, 64, 2600  # the hidden layer's weights are too many for a chain


class Decoder(nn.Module):
    """Has a cache, a branch with weights of its own, and a check that comes after a shared product."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.qkv, self.detour = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down, self.head = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, ids, pick, past):
        x = self.embedding(ids)
        q, new = self.qkv(x).split([WIDTH, 2 * WIDTH], -1)
        past = torch.cat([past, new])
        x = x + nn.functional.scaled_dot_product_attention(q[None], *past[None].split(WIDTH, -1))[0]
        if ids[0] % 2:
            x = self.detour(x).tanh()
        x = x + self.down(self.up(x).relu())
        return self.head(x + x.mean(0))[pick.item()], past


@samples.file_of
def decoder(narrow=False, weights=None, sanitizers=None):
    """Is not run here, since code with sanitizers loads only in a program that has them."""
    module = samples.seeded(Decoder).to(torch.bfloat16 if narrow else torch.float32).float()
    example = torch.tensor([1, 2, 3]), torch.tensor(0), torch.zeros(2, 2 * WIDTH)
    program, _ = api.read_model(module, example, None, ["s", "", f"p {2 * WIDTH}"], {"s": (1, 512), "p": (0, 4096)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANYSHAPE_SANITIZE", sanitizers or "")
        return building.build(program, building.Options(state={"past": 1}, weights=weights))


def call(length, seed=0, pick=0):
    return np.random.default_rng([length, seed]).integers(0, WORDS, length), np.array(pick)


ROUNDS = [[40, 1, 1, 1, 1, 1, 1, 1], [1] * 8, [1, 2], [1, 1, 1], [1] * 4, [1] * 5, [1] * 7, [150, 3, 200], [2] * 8, [1]]


def check_rounds(model, rounds=ROUNDS):
    sessions, twins = [model.session() for _ in range(8)], [model.session() for _ in range(8)]
    for number, lengths in enumerate(rounds):
        calls = [call(length, 8 * number + place) for place, length in enumerate(lengths)]
        results = call_together(sessions[: len(calls)], calls)
        assert [x.tobytes() for x in results] == [twin(*each).tobytes() for twin, each in zip(twins, calls)]


@pytest.mark.parametrize("options", [{}, {"narrow": True}, {"weights": "int8"}, {"weights": "int4"}], ids=str)
def test_each_call_gets_the_bits_that_it_gets_alone(options):
    for threads in (1, 2, 3, 8):
        check_rounds(anyshape.load(decoder(**options), threads=threads))


@pytest.mark.slow
def test_products_in_int16():
    module = samples.seeded(lambda: nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)))
    model = anyshape.compile(module, (torch.randn(200, 512),), shapes=["b 512"], tolerance=0.001)
    calls = [(torch.randn(count, 512) * count,) for count in (1, 1, 170, 3, 1)]
    assert "a16" in str(model.profile(*calls[0]))
    assert all(map(torch.equal, call_together([model] * 5, calls), [model(*each) for each in calls]))


def test_exact_products_of_bytes(tmp_path):
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (70, 50), np.int8)
    source = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> f (uint8[b, 70] x) => (int32[b, 50] y) { y = MatMulInteger(x, w) }'
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(source, tmp_path / "exact.onnx")
    model = anyshape.compile(tmp_path / "exact.onnx")
    calls = [(random.integers(0, 256, (count, 70), np.uint8),) for count in (1, 20, 3)]
    assert "exact" in str(model.profile(*calls[0]))
    for result, (x,) in zip(call_together([model] * 3, calls), calls, strict=True):
        np.testing.assert_array_equal(result, x.astype(np.int32) @ weights)


def test_calls_share_a_product_after_different_branches():
    """The lead's memory holds the stacked rows, and only the hidden layer's are so many bytes."""
    calls = [(np.full(256, first), np.array(0)) for first in (0, 1, 2, 3)]
    good, lead_bytes = map(int, drive("run_together", PLAIN, decoder(), encode_calls(calls), 2, 4).split())
    assert good == 4
    assert lead_bytes >= 4 * 256 * HIDDEN * 4


def test_a_call_that_fails_keeps_its_state_and_spares_the_others():
    model = anyshape.load(decoder(), threads=2)
    model(*call(5))
    calls = [call(2), call(2, pick=7), (np.array([WORDS]), np.array(0)), (), call(600), ("text", 0), call(1)]
    sessions = [model.fork() for _ in calls]
    outcomes = call_together([*sessions, sessions[0]], [*calls, call(1)])
    assert "in use by another call" in str(outcomes.pop())
    assert [isinstance(x, InputError) for x in outcomes] == [False, True, True, True, True, True, False]
    for session, arguments, outcome in zip(sessions, calls, outcomes):
        twin = model.fork()
        if isinstance(outcome, InputError):
            with pytest.raises(InputError) as alone:
                twin(*arguments)
            assert str(outcome) == str(alone.value)
        else:
            assert outcome.tobytes() == twin(*arguments).tobytes()
        assert session(*call(1, 1)).tobytes() == twin(*call(1, 1)).tobytes()


def test_the_memory_limit_holds_for_each_call_and_not_for_their_sum():
    limit = anyshape.load(decoder(), threads=2).memory(s=2, p=8)
    model = anyshape.load(decoder(), threads=2, memory_limit=limit)
    *small, large = call_together([model.session() for _ in range(9)], [call(2)] * 8 + [call(500)])
    assert {x.tobytes() for x in small} == {model(*call(2)).tobytes()}
    assert "memory limit" in str(large)


def test_several_threads_may_each_call_sessions_together():
    model = anyshape.load(decoder(), threads=2)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_rounds, [model] * 3))


def test_products_in_loops_of_different_lengths():
    layer = samples.seeded(lambda: nn.Linear(1024, 1024))

    def settle(x):
        while x.abs().max() > 0.2:
            x = layer(x)
        return x

    model = anyshape.compile(settle, (torch.ones(2, 1024),), shapes=["b 1024"])
    calls = [(np.full((count, 1024), 3.0**power, np.float32),) for count, power in [(1, 0), (2, -3), (1, 9), (3, 4)]]
    assert [x.tobytes() for x in call_together([model] * 4, calls)] == [model(*each).tobytes() for each in calls]


@samples.file_of
def cross_attention():
    """Four heads of queries meet two of keys, and then again under a mask, which rules sharing out."""

    def attend(q, k, v):
        x = nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        return x + nn.functional.scaled_dot_product_attention(x, v, k, is_causal=True, enable_gqa=True)

    example = torch.ones(3, 4, 5, 24), torch.ones(3, 2, 7, 24), torch.ones(3, 2, 7, 24)
    program, _ = api.read_model(attend, example, None, ["b 4 s 24", "b 2 n 24", "b 2 n 24"], None)
    return building.build(program)


@pytest.mark.parametrize(("batch", "keys"), [(1, 5), (1, 700), (2, 9)])
def test_calls_that_attend_to_the_same_keys(batch, keys):
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    first, second = normal((2, 2, batch, 2, keys, 24))
    for threads, counts in itertools.product((1, 2, 5), ([1] * 3, [1] * 7, [2, 1, 40, 1, 3])):
        model = anyshape.load(cross_attention(), threads=threads)
        memories = [first, first, (first[0], second[1]), first, second, second, first]
        calls = [(normal((batch, 4, count, 24)), *memory) for count, memory in zip(counts, memories)]
        together = call_together([model] * len(calls), calls)
        assert [x.tobytes() for x in together] == [model(*each).tobytes() for each in calls]


def test_queries_are_stacked():
    """As for products. The driver gives equal inputs one address."""
    memory = np.ones((1, 2, 300, 24), np.float32)
    lead_bytes = {}
    for count in (1, 1000):
        calls = encode_calls([(np.full((1, 4, count, 24), n, np.float32), memory, memory) for n in range(3)])
        _, lead_bytes[count] = map(int, drive("run_together", ADDRESS, cross_attention(), calls, 2, 3).split())
    assert lead_bytes[1000] - lead_bytes[1] >= 3 * 4 * 990 * 24 * 4


@pytest.mark.linux
def test_models_that_cannot_share_take_turns():
    total, model = np.zeros(3, np.float32), anyshape.load(samples.accumulate())
    assert call_together([model] * 2, [(total, np.ones(3, np.float32))] * 2) == [3, 6]
    old = anyshape.load(Path(__file__).with_name("fixtures") / "format1.ash")
    assert [type(x) for x in call_together([old, old.session()], [(), ()])] == [InputError] * 2
    assert call_together([], []) == []
    with pytest.raises(InputError, match="sessions of one model"):
        call_together([model, old], [(), ()])


INTERRUPT = """if True:
    import os, signal, sys, threading
    import anyshape
    from anyshape._runtime.together import call_together

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for threads in (1, 2):
        model = anyshape.load(sys.argv[1], threads=threads)
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            call_together([model] * 3, [(1,), (-1000,), (-1000,)])
        except KeyboardInterrupt:
            print(*call_together([model] * 2, [(4,), (5,)]))"""


@pytest.mark.posix
def test_ctrl_c_stops_every_call():
    assert [*map(float, python(INTERRUPT, samples.count_up(), timeout=120).split())] == [4, 5, 4, 5]


@pytest.mark.parametrize(
    ("flavour", "checked_code"),
    [
        (ADDRESS, ""),
        (THREAD, ""),
        pytest.param(ADDRESS, "address,undefined", marks=pytest.mark.slow),
        pytest.param(THREAD, "thread", marks=pytest.mark.slow),
    ],
)
def test_sanitizers_find_nothing(flavour, checked_code):
    path = decoder(sanitizers=checked_code) if checked_code else decoder()
    calls = [call(length, seed) for seed, length in enumerate([1, 1, 1, 1, 20, 1, 2, 1, 1, 600, 3])] + [call(1, pick=5)]
    assert int(drive("run_together", flavour, path, encode_calls(calls), 2, 4).split()[0]) == 10
