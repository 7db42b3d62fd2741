import dataclasses

import numpy as np
import pytest

import anyshape
from anyshape._compiler.backend.layout import operands
from anyshape._compiler.ir.graph import Attention, DType, State, rewrite
from anyshape._compiler.ir.graph.verify import verify_graph
from anyshape._compiler.ir.sizes import real
from anyshape._compiler.passes.state import tie
from anyshape._runtime.model import from_image
from backend.native import B, M, N, check, image_of, program_of, steps_of, tensor


def positives(b, x):
    return b.gather(b.reshape(x, [x.type.elements]), 0, b.nonzero(b.map("lt", b.scalar(0, x.dtype), x)))


def test_a_branch_on_sizes_has_exact_memory():
    def build(b, x):
        big = lambda: [b.matmul(b.map("exp", b.matmul(x, b.transpose(x, [1, 0]))), x)]  # noqa: E731
        (y,) = b.conditional(N > M, big, lambda: [b.slice(x, 1, 0, M // 2)])
        return y, b.map("neg", y)

    model = check(program_of(lambda b, x: build(b, b.map("mul", x, 0.1)), tensor(N, M)))
    assert model._manifest.memory.exact
    assert model.memory(n=1000, m=1000) < 0.6 * model.memory(n=1001, m=1000)


def test_sizes_born_from_data_have_a_bound():
    def build(b, x):
        kept = b.map("exp", positives(b, x))
        again = positives(b, b.map("sub", kept, 2.0))
        return kept, b.reduce("add", b.map("mul", b.unsqueeze(again, 1), again), [0]), x

    model = check(program_of(build, tensor(N, M)), [(0, 5, 3), (0, 0, 1), (0, 30, 20)])
    assert not model._manifest.memory.exact


def test_a_size_born_in_a_branch_leaves_it():
    def build(b, x):
        flag = b.item(b.map("lt", b.reduce("add", x, [0]), 0))
        first, second = b.conditional(flag, lambda: [positives(b, x), x], lambda: [x, positives(b, b.map("neg", x))])
        return first, b.map("mul", second, second)

    check(program_of(build, tensor(N)), [(0, n) for n in range(12)])


def test_a_search_in_what_a_loop_has_shrunk():
    """Each rewrite renames the size that the loop leaves, and so the limit of the count."""

    def build(b, x):
        def turn(carried):
            (old,) = carried
            return b.scalar(old.shape[0] > 6, DType.bool), b.slice(old, 0, 0, old.shape[0] // 2)

        (left,) = b.while_loop(b.scalar(N > 3, DType.bool), [x], turn)
        return (positives(b, left),)

    program = program_of(build, tensor(N))
    verify_graph(rewrite(program.graph, [operands.dense_inputs], once=True), program.sizes)
    check(program, [(0, 2), (0, 9), (0, 40)])


def test_a_counted_loop_carries_and_stacks():
    def build(b, x, first, second):
        def turn(index, carried):
            row = b.squeeze(b.slice(x, 0, index, 1), 0)
            new = b.map("tanh", b.map("add", carried[1], row))
            (kept,) = b.conditional(index % 2 > 0, lambda: [b.map("neg", new)], lambda: [carried[0]])
            return new, carried[0], b.reduce("add", positives(b, kept), [0]), new

        return b.for_loop(N, [first, second], turn)

    check(program_of(build, tensor(N, B, M), tensor(B, M), tensor(B, M)))


def test_a_loop_whose_tensor_grows_names_its_unbounded_size():
    def build(b, x):
        def turn(carried):
            longer = b.concat([carried[0], b.map("add", b.slice(carried[0], 0, 0, 1), 1.0), x], 0)
            return b.scalar(longer.shape[0] < M, DType.bool), longer

        return b.map("neg", b.while_loop(b.scalar(M > 0, DType.bool), [x], turn)[0])

    model = check(program_of(lambda b, x, _: build(b, x), tensor(N + 1), tensor(M)))
    with pytest.raises(anyshape.Error, match="no upper bound"):
        model.memory(n=1, m=1)


def test_nothing_is_written_back_by_a_call_that_fails():
    def build(b, x, index, total):
        new = b.map("add", x, total)
        return b.gather(new, 0, b.checked_index(index, 3, wrap=False)), new, b.map("add", total, 1.0)

    plain = program_of(build, tensor(3), tensor(dtype=DType.i64), tensor())
    program = dataclasses.replace(
        plain,
        inputs=plain.inputs[:2],
        parameters=plain.parameters[:2],
        variants=plain.variants[0].items[:1],
        states=(State("total", np.array(10, np.float32)),),
        updates=(0, 2),
    )
    model, x = from_image(image_of(program)), np.zeros(3, np.float32)
    assert model(x, np.array(1)) == 10
    with pytest.raises(anyshape.InputError):
        model(x, np.array(3))
    assert model(x, np.array(1)) == 21
    assert x.tolist() == [21] * 3


def attend(b, new, past):
    cache = b.concat([past, new], 2)
    return b.emit(Attention(real(0.5), past.shape[2]), new, cache, cache), cache


def attend_to_a_window(b, new, past):
    result, cache = attend(b, new, past)
    return result, b.slice(cache, 2, cache.shape[2] // 4, cache.shape[2] - cache.shape[2] // 4)


@pytest.mark.parametrize("step", [attend, attend_to_a_window])
def test_a_tied_cache_equals_one_that_is_passed_back(step):
    program = program_of(step, tensor(1, 2, N, 8), tensor(1, 2, M, 8))
    plain, stateful = from_image(image_of(program)), from_image(image_of(tie(program, {"x1": 1})))
    assert stateful.signature == "(x0: f32[1, 2, n, 8]) -> f32[1, 2, n, 8]"
    rng, cache = np.random.default_rng(0), np.zeros((1, 2, 0, 8), np.float32)
    for length in [5, 1, 1, 0, 40, 1]:
        new = rng.standard_normal((1, 2, length, 8)).astype(np.float32)
        want, cache = plain(new, cache)
        assert stateful(new).tobytes() == want.tobytes()


def test_a_cache_grows_in_place_within_its_bounds():
    model = from_image(image_of(tie(program_of(attend, tensor(1, 2, N, 8), tensor(1, 2, M, 8)), {1: 1})))
    assert steps_of(model) == ["overwrite", "attention"]
    # Only what threads save for each of 2 queries and 31 more blocks of keys: 16 sums, a highest score and a total.
    assert model.memory(n=1, m=4000) - model.memory(n=1, m=4) <= 2 * 31 * (16 + 2) * 4
    assert model.memory(n=40, m=4000) == model.memory(n=40, m=4)
    for length in (4095, 1):
        model(np.ones((1, 2, length, 8), np.float32))
    with pytest.raises(anyshape.InputError, match="state 'x1', dim 2: the call would leave 4097, but 'm' must be from"):
        model(np.ones((1, 2, 1, 8), np.float32))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past": 1}, "'past' is no tensor argument; the arguments are x0, x1"),
        ({1: 2}, "2 is no tensor result"),
        ({1: slice(None)}, "has 1 tensors, but slice"),
        ([1], "expected a dict"),
    ],
)
def test_a_bad_state_is_refused(state, message):
    with pytest.raises(anyshape.CompileError, match=message):
        tie(program_of(attend, tensor(B, 2, N, 8), tensor(B, 2, M, 8)), state)
