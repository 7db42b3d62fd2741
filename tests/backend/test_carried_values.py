"""Loops compute what they carry and stack in its place, and independent ones run side by side."""

import numpy as np
import pytest

import anyshape
from anyshape._compiler.backend.fuse import schedule
from anyshape._compiler.backend.fuse import steps as st
from anyshape._compiler.backend.fuse.buffers import BufferKind
from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.backend.memory import plan_memory
from anyshape._compiler.ir.graph import Attention, DType, evaluate_program, ops
from anyshape._compiler.ir.recipes.slicing import replace_slice
from anyshape._compiler.ir.sizes import eq, real, size
from anyshape._format.image import save_image
from backend.native import B, M, N, arguments_for, assert_close, check, compiled, image_of, program_of, tensor
from runtime.native import ADDRESS, ARM64, THREAD, needs_arm64, run_calls

FEW = [(2, 5, 3), (1, 1, 1), (2, 0, 2), (0, 4, 2), (3, 6, 70)]


def planned(program):
    steps = schedule(lay_out(program))
    plan_memory(steps, program.sizes)
    return list(st.all_steps(steps))


def in_loops(program, kind):
    loops = [step for step in planned(program) if isinstance(step, st.Repeat)]
    return [step for loop in loops for step in loop.body if isinstance(step, kind)]


def row(b, x, index):
    return b.squeeze(b.slice(x, 0, index, 1), 0)


def flipped(b, x):
    return b.slice(x, x.rank - 1, x.shape[-1] - 1, x.shape[-1], -1)


def recur(b, x, first, weights):
    """Carries one value that is also stacked, one that is updated in place, and one that needs two buffers."""

    def iteration(index, carried):
        hidden, cell, mirror = carried
        cell = b.map("add", b.map("mul", cell, 0.5), b.map("tanh", b.matmul(hidden, weights)))
        hidden = b.map("tanh", b.map("add", b.map("add", cell, row(b, x, index)), mirror))
        return hidden, cell, b.map("sub", flipped(b, mirror), hidden), hidden

    return b.for_loop(x.shape[0], [first] * 3, iteration)


def weights_of(b, width, seed):
    return b.constant(np.random.default_rng(seed).standard_normal((width, width), np.float32) / width)


def test_nothing_is_copied_in_a_counted_loop():
    program = program_of(lambda b, x, h: recur(b, x, h, weights_of(b, 24, 0)), tensor(N, B, 24), tensor(B, 24))
    check(program, FEW)
    assert len(in_loops(program, st.Kernel)) == 3
    assert (len(in_loops(program, st.Swap)), in_loops(program, st.Copy)) == (1, [])


def test_the_last_row_outlives_a_write_over_the_stack():
    def build(b, x, first):
        def iteration(index, carried):
            return [b.map("add", carried[0], row(b, x, index))] * 2

        last, stack = b.for_loop(N, [first], iteration)
        sums = b.emit(ops.Scan("add", 1), b.map("exp", stack))
        return sums, b.map("neg", last)

    check(program_of(build, tensor(N, M), tensor(M)), FEW)


def test_nested_loops_and_branches_write_into_their_parents_buffers():
    def build(b, x, first):
        def outer(i, carried):
            def inner(j, running):
                new = b.map("add", flipped(b, running[0]), row(b, carried[0], j))
                return new, b.map("tanh", new)

            _, stack = b.for_loop(B, [row(b, x, i)], inner)
            halved = lambda: [b.map("mul", carried[1], 0.5)]  # noqa: E731
            (other,) = b.conditional(i % 3 > 0, halved, lambda: [b.map("add", flipped(b, carried[1]), stack)])
            (kept,) = b.conditional(i % 2 > 0, lambda: [carried[2]], lambda: [b.map("add", carried[2], stack)])
            return stack, other, kept, stack, stack

        return b.for_loop(N, [first] * 3, outer)

    check(program_of(build, tensor(N, M), tensor(B, M)), FEW)


@pytest.mark.parametrize("scatters", [False, True])
def test_replacing_a_row_of_a_carried_table_writes_only_that_row(scatters):
    def build(b, x, table):
        def iteration(index, carried):
            (old,) = carried
            new = b.map("add", flipped(b, b.slice(old, 0, index, 1)), b.slice(x, 0, index, 1))
            if scatters:
                return [b.scatter(old, 0, [b.reshape(b.scalar(index + 1, DType.i64), [1])], new)]
            return [replace_slice(b, old, 0, index + 1, 1, new)]

        return b.for_loop(N, [table], iteration)

    program = program_of(build, tensor(N, M), tensor(N + 1, M))
    check(program, FEW)
    assert (len(in_loops(program, st.Kernel)), in_loops(program, st.Swap)) == (2, [])


def test_a_scatter_reads_the_old_value_of_the_row_that_it_replaces():
    def build(b, table, _):
        def iteration(index, carried):
            (old,) = carried
            place = b.reshape(b.scalar(index % (B + 1), DType.i64), [1])
            return [b.scatter(b.map("cos", old), 0, [place], b.map("neg", b.slice(old, 0, index % (B + 1), 1)))]

        return b.for_loop(N, [table], iteration)

    check(program_of(build, tensor(B + 1, M), tensor(N)), FEW)


def test_a_shifted_window_is_not_written_over_itself():
    def build(b, x, window):
        def iteration(index, carried):
            return [b.concat([b.slice(x, 0, index, 1), b.slice(carried[0], 0, 0, B)], 0)]

        return b.for_loop(N, [window], iteration)

    check(program_of(build, tensor(N, M), tensor(B + 1, M)), FEW)


def test_a_value_is_not_written_to_its_destination_before_its_size_is_checked():
    def build(b, x, first):
        def iteration(carried):
            kept = b.map("add", b.gather(x, 0, b.nonzero(b.map("lt", b.scalar(0, x.dtype), x))), 1.0)
            b.require(eq(kept.shape[0], M), "the length changes")
            return b.constant(False), kept

        return b.map("neg", b.while_loop(b.constant(True), [first], iteration)[0])

    program = program_of(build, tensor(N), tensor(M))
    *_, last = in_loops(program, st.Kernel | st.Direct)
    assert any(node.op == ops.Map("add") for node in last.fused)
    model = compiled(program)
    assert model(np.float32([1, -1, 2]), np.zeros(2, np.float32))[0].tolist() == [-2, -3]
    with pytest.raises(anyshape.InputError, match="the length changes"):
        model(np.ones(4096, np.float32), np.zeros(1, np.float32))


def generate(b, keys, query):
    """Appends to two caches until they hold `M` entries, and reads the old contents after appending."""

    def iteration(carried):
        old_keys, old_values, query = carried
        keys = b.concat([old_keys, query], 2)
        values = b.concat([old_values, b.map("neg", query)], 2)
        mixed = b.emit(Attention(real(0.5), None), query, keys, b.conform(values, keys.shape, "the values"))
        query = b.map("tanh", b.map("add", mixed, b.unsqueeze(b.reduce("add", old_keys, [2]), 2)))
        return b.scalar(keys.shape[2] < M, DType.bool), keys, values, query

    return b.while_loop(b.scalar(M > 0, DType.bool), [keys, keys, query], iteration)


def test_a_carried_cache_grows_in_place():
    program = program_of(lambda b, x, y, _: generate(b, x, y), tensor(B, 2, N, 8), tensor(B, 2, 1, 8), tensor(M))
    model = check(program, [(2, 5, 9), (1, 0, 1), (2, 3, 0), (0, 1, 4), (3, 1, 20)])
    assert len(in_loops(program, st.MakeRoom)) == 2
    written = [kernel.fused[-1].op for kernel in in_loops(program, st.Kernel)]
    assert not any(isinstance(op, ops.Concat) for op in written)
    copies = [x.fused[-1].output for x in in_loops(program, st.Kernel) if type(x.fused[-1].op).__name__ == "Dense"]
    assert all(x.rank < 4 for x in copies)
    with pytest.raises(anyshape.Error, match="no upper bound"):
        model.memory(b=1, n=1, m=1)


def test_a_cache_in_an_inner_loop_takes_no_more_memory_each_time():
    def build(b, keys, query, _):
        return b.for_loop(N, [query], lambda _, carried: generate(b, b.slice(keys, 2, 0, 0), carried[0])[2:])

    program = program_of(build, tensor(B, 2, N, 8), tensor(B, 2, 1, 8), tensor(M))
    model = check(program, [(2, 3, 5)])
    shapes = [[(2, 2, count, 8), (2, 2, 1, 8), (100,)] for count in (3, 30)]
    few, many = (model.profile(*(np.ones(x, np.float32) for x in call)).working_bytes for call in shapes)
    assert few == many


def test_a_carried_value_of_data_dependent_size_keeps_its_bound():
    def build(b, x):
        def iteration(carried):
            level = b.map("sub", carried[1], 0.5)
            return b.map("lt", b.scalar(-2, x.dtype), level), b.nonzero(b.map("lt", level, x)), level

        none = b.full([0], 0, DType.i64)
        return b.while_loop(b.constant(True), [none, b.scalar(3, x.dtype)], iteration)

    model = check(program_of(build, tensor(N)), [(0, 0), (0, 7), (0, 3000)])
    assert model._manifest.memory.unbounded_size is None


def both_ways(b, x, first):
    width = int(first.shape[1])
    forward = recur(b, x, first, weights_of(b, width, 0))
    backward = recur(b, b.slice(x, 0, N - 1, N, -1), first, weights_of(b, width, 1))
    return *forward, *backward


def test_independent_loops_run_side_by_side_with_the_same_bits():
    program = program_of(both_ways, tensor(N, B, 96), tensor(B, 96))
    assert sum(isinstance(step, st.Concurrent) for step in planned(program)) == 1
    model = check(program, [(1, 1), (2, 0), (1, 200), (5, 31), (160, 4)])
    x = np.random.default_rng(0).standard_normal((31, 9, 96), np.float32)
    assert model(x[:, 4:5], x[0, 4:5])[3].tobytes() == model(x, x[0])[3][:, 4:5].tobytes()


def test_a_loop_does_not_stack_over_what_the_loop_beside_it_reads():
    def build(b, x, first):
        def iteration(_, carried):
            from_the_end = recur(b, b.slice(carried[0], 0, N - 1, N, -1), first, weights_of(b, 96, 0))[3]
            return recur(b, carried[1], first, weights_of(b, 96, 1))[3], b.map("neg", from_the_end)

        return b.for_loop(size(3), [x, x], iteration)

    program = program_of(build, tensor(N, B, 96), tensor(B, 96))
    (pair,) = in_loops(program, st.Concurrent)
    reader, writer = ({x.storage for step in st.all_steps(task.steps) for x in step.buffers} for task in pair.tasks)
    assert all(x.kind is BufferKind.INPUT for x in reader & writer)
    check(program, [(2, 400)])


def test_a_loop_that_reads_the_other_stays_after_it():
    def build(b, x, first):
        *_, mirror, stack = recur(b, x, first, weights_of(b, 96, 0))
        return recur(b, stack, first, weights_of(b, 96, 1))[3], mirror

    program = program_of(build, tensor(N, B, 96), tensor(B, 96))
    assert not any(isinstance(step, st.Concurrent) for step in planned(program))
    check(program, [(2, 40)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sanitizers", "flavour", "target"),
    [
        ("address,undefined", ADDRESS, None),
        ("thread", THREAD, None),
        pytest.param("", ARM64, "arm64", marks=needs_arm64),
    ],
    ids=["address", "thread", "arm64"],
)
def test_loops_under_sanitizers_and_on_arm(sanitizers, flavour, target, monkeypatch, tmp_path):
    def build(b, x, first, keys, query, _):
        return *both_ways(b, x, first), *generate(b, keys, query)

    monkeypatch.setenv("ANYSHAPE_SANITIZE", sanitizers)
    program = program_of(build, tensor(N, B, 88), tensor(B, 88), tensor(B, 2, N, 8), tensor(B, 2, 1, 8), tensor(M))
    save_image(image_of(program, target=target), tmp_path / "loops.ash")
    calls = [arguments_for(program, dict(zip("bnm", sizes))) for sizes in [(2, 30, 33), (1, 0, 9), (9, 7, 0)]]
    for call, outcome in zip(calls, run_calls(flavour, tmp_path / "loops.ash", calls)[1], strict=True):
        assert_close(outcome.results, evaluate_program(program, call))
