"""The work of compiling grows with the graph, and no faster. Work is counted in calls of Python functions."""

import sys
from itertools import pairwise

import numpy as np
import pytest

from anyshape._compiler import building
from anyshape._compiler.backend import toolchain
from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.memory.liveness import Life
from anyshape._compiler.backend.memory.placement import _slots
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Symbol, size
from backend.native import N, program_of, tensor


def weight(b, *shape):
    return b.constant(np.random.default_rng(len(b.finish([]).nodes)).normal(size=shape), DType.f32)


def repeated(step, dtype=DType.f32):
    def graph(count, name):
        def build(b, x):
            y = x
            for number in range(count):
                y = step(b, y, x, number)
            return y

        return program_of(build, tensor(size(Symbol(name)), 4, dtype=dtype))

    return graph


def add_a_row(b, y, x, number):
    return b.map("add", y, b.gather(x, 0, b.checked_index(b.constant([number]), x.shape[0], wrap=False)))


def reorder_by_data(b, y, x, number):
    return b.gather(y, 0, b.checked_index(b.reduce("add", y, [1]), x.shape[0], wrap=False))


def branch_on_data(b, y, x, number):
    is_negative = b.item(b.map("lt", b.reduce("add", y, [0, 1]), 0))
    return b.conditional(is_negative, lambda: [b.matmul(y, weight(b, 4, 4))], lambda: [y])[0]


def all_live_at_once(count, name):
    def build(b, x):
        kept = [x]
        for _ in range(count):
            kept.append(b.matmul(kept[-1], weight(b, 4, 4)))
        y = kept.pop()
        while kept:
            y = b.map("add", b.matmul(y, weight(b, 4, 4)), kept.pop())
        return y

    return program_of(build, tensor(size(Symbol(name)), 4))


def stacked_and_taken_apart(count, name):
    def build(b, x):
        stack = b.concat([b.unsqueeze(b.map("add", x, number + 1), 0) for number in range(count)], 0)
        return [b.map("sin", b.slice(stack, 0, number, 1)) for number in range(count)]

    return program_of(build, tensor(size(Symbol(name)), 4))


def with_inputs(build):
    def graph(count, name):
        return program_of(build, *(tensor(size(Symbol(f"{name}{number}")), 4) for number in range(count)))

    return graph


GRAPHS = {
    "layers": repeated(lambda b, y, x, n: b.map("add", b.map("max", b.matmul(y, weight(b, 4, 4)), 0), y)),
    "decay": repeated(lambda b, y, x, n: b.map("add", b.map("mul", y, 0.5), b.map("sin", x))),
    "scaling": repeated(lambda b, y, x, n: b.map("mul", y, 0.9)),
    "integers": repeated(lambda b, y, x, n: b.map("add", y, x), DType.i64),
    "appending": repeated(lambda b, y, x, n: b.concat([y, b.map("add", x, n + 1)], 1)),
    "growing_sizes": repeated(lambda b, y, x, n: b.matmul(b.pad(y, [0, 0], [1, 0]), weight(b, 4, 4))),
    "checks_on_one_size": repeated(add_a_row),
    "checks_on_data": repeated(reorder_by_data),
    "branches": repeated(branch_on_data),
    "loops": repeated(lambda b, y, x, n: b.for_loop(x.shape[0], [y], lambda i, z: [b.map("sin", z[0])])[0]),
    "all_live_at_once": all_live_at_once,
    "stacked_and_taken_apart": stacked_and_taken_apart,
    "independent_inputs": with_inputs(lambda b, *xs: [b.matmul(b.map("sin", x), weight(b, 4, 4)) for x in xs]),
    "inputs_of_equal_sizes": with_inputs(lambda b, *xs: b.concat(xs, 1)),
}


def calls_in(work, *arguments):
    calls = 0

    def note(frame, event, argument):
        nonlocal calls
        calls += 1

    earlier = sys.gettrace()
    sys.settrace(note)
    try:
        work(*arguments)
    finally:
        sys.settrace(earlier)
    return calls


@pytest.mark.parametrize("name", GRAPHS)
def test_three_times_the_graph_takes_three_times_the_work(name, monkeypatch):
    """Sizes get new names each time, so that no earlier proof is in a cache."""
    monkeypatch.setattr(toolchain, "build", lambda *arguments: b"")

    def compile_graph(count):
        building.build_image(GRAPHS[name](count, f"{name}_{count}_"))

    assert calls_in(compile_graph, 240) < 3.6 * calls_in(compile_graph, 80)


def random_lives(count, longest):
    random = np.random.default_rng(0)
    lives = {}
    for start in range(1, count + 1):
        buffer = Buffer(BufferKind.PLANNED, DType.f32, N * int(random.integers(1, 9)))
        lives[buffer] = Life(start, start + int(random.integers(longest)), (), (), {})
    return lives


@pytest.mark.parametrize("longest", [3, 10_000])
def test_placing_a_buffer_takes_no_more_work_among_many(longest):
    few, many = (random_lives(count, longest) for count in (500, 2000))
    assert calls_in(_slots, list(many), many) < 5.5 * calls_in(_slots, list(few), few)


@pytest.mark.parametrize("longest", [1, 5, 100])
def test_buffers_share_a_slot_only_one_after_another(longest):
    lives = random_lives(257, longest)
    slots = _slots(list(lives), lives)
    assert sum(len(slot.buffers) for slot in slots) == len(lives)
    for slot in slots:
        spans = sorted((lives[buffer].start, lives[buffer].end) for buffer in slot.buffers)
        assert all(end < start for (_, end), (start, _) in pairwise(spans))
    assert len(slots) < 2 * max(sum(x.start <= time <= x.end for x in lives.values()) for time in range(258))
