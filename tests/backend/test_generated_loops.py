import numpy as np
import pytest

import anyshape
from anyshape._compiler.ir.graph import DType, Normalize, Pool, Softmax, as_shape, evaluate_program, ops
from anyshape._compiler.ir.sizes import minimum, real, size
from anyshape._runtime.model import from_image
from backend.native import SIZES, B, M, N, assert_close, check, compiled, image_of, program_of, steps_of, tensor


def edge_values(dtype):
    if dtype.is_float:
        return np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3.25, 7, 80, -80, np.inf, -np.inf, np.nan], dtype.numpy)
    ends = [dtype.lowest, dtype.highest]
    return np.concatenate(
        [np.array([0, 1, -1, 2, -2, 3, 7, -7, 31, 64, 100]).astype(dtype.numpy), ends],
        dtype=dtype.numpy,
        casting="unsafe",
    )


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64, DType.bool, DType.i8, DType.i64, DType.u16, DType.u64])
def test_every_function_at_the_edges(dtype):
    names = [name for name, (count, kinds) in ops.FUNCTIONS.items() if dtype.numpy.kind in kinds and count < 3]

    def build(b, x, y):
        return [b.map(name, *(x, y)[: ops.FUNCTIONS[name][0]]) for name in names]

    program = program_of(build, tensor(N, dtype=dtype), tensor(N, dtype=dtype))
    arguments = [grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    results = zip(names, from_image(image_of(program))(*arguments), evaluate_program(program, arguments))
    for name, got, want in results:
        if dtype.is_float:
            # At -inf these are 0 * inf in the formula, and their limit of 0 in some kernels.
            defined = ~np.isneginf(arguments[0]) | (name != "gelu")
            np.testing.assert_allclose(got[defined], want[defined], rtol=2e-6, atol=1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def test_casts_between_all_types():
    types = list(DType)
    program = program_of(
        lambda b, *xs: [b.cast(x, dtype) for x in xs[-2:] + xs[:2] for dtype in types],
        *(tensor(N, dtype=dtype) for dtype in (DType.i8, DType.u64, DType.f32, DType.f64)),
    )
    check(program, [(0, 37)])


def test_views_become_index_arithmetic():
    def build(b, x):
        turned = b.transpose(b.reshape(x, [B, N, 2, 3]), [2, 0, 3, 1])
        backwards = b.slice(b.reshape(turned, [2, B * 3 * N]), 1, B * 3 * N - 1, B * 3 * N, -1)
        return b.map("add", backwards, b.cast(b.iota(2, 0, 2), DType.f32))

    assert len(steps_of(check(program_of(build, tensor(B, N, 6))))) == 1


def test_tiled_transposes_and_rows_of_three():
    def build(b, x, pixels):
        planes = b.transpose(pixels, [0, 2, 3, 1])
        shifted = b.map("add", b.reshape(pixels, [B * N * M, 3]), b.constant([1, 2, 3], DType.f32))
        padded = b.map("neg", b.pad(b.transpose(x, [0, 2, 1]), [0, 0, 2], [0, 0, 1]))
        return b.map("exp", b.transpose(x, [0, 2, 1])), padded, planes, b.transpose(planes, [0, 2, 1, 3]), shifted

    check(program_of(build, tensor(B, N, M), tensor(B, 3, N, M)), [*SIZES, (1, 3001, 40), (7, 37, 129)])


def test_broadcast_decided_at_run_time():
    check(program_of(lambda b, x, y: b.map("mul", x, y), tensor(B, 4), tensor(N, 4)), [(1, 5), (5, 1), (3, 3), (0, 1)])


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_reductions(axes):
    def build(b, x, counts):
        results = [b.reduce(combiner, x, axes) for combiner in ("add", "max")]
        return [*results, b.reduce("add", counts, axes), b.reduce("min", b.map("lt", x, 2.0), axes)]

    check(program_of(build, tensor(B, N, M), tensor(B, N, M, dtype=DType.i32)))


def test_a_long_sum_keeps_its_accuracy():
    model = from_image(image_of(program_of(lambda b, x: b.reduce("add", x, [0, 1]), tensor(N, M))))
    assert model(np.full((4000, 4000), 0.1, np.float32))[0] == pytest.approx(1.6e6, rel=1e-6)


def test_reductions_of_a_whole_tensor_are_shared_between_threads():
    def build(b, x, counts):
        flat, inner = b.reshape(x, [N * M]), b.slice(x, 1, 0, minimum(M, 3))
        totals = [b.reduce("add", y, [0, 1]) for y in (x, inner, counts, b.pad(x, [2, 0], [0, 1], 1.0))]
        return (
            *totals,
            b.reduce("min", counts, [0, 1]),
            b.emit(Softmax(0), flat),
            b.emit(Normalize((0,), 1e-5, True), flat),
        )

    sizes = [(0, n, m) for n, m in [(0, 3), (1, 1), (5, 0), (1, 4096), (17, 241), (1100, 1001)]]
    check(program_of(build, tensor(N, M), tensor(N, M, dtype=DType.i32)), sizes)


def test_zeros_at_the_end_of_a_whole_sum_change_no_bit():
    model = compiled(program_of(lambda b, x: b.reduce("add", x, [0, 1]), tensor(N, M, dtype=DType.f64)))
    x = np.random.default_rng(0).standard_normal((270, 301))
    assert model(x)[0].tobytes() == model(np.pad(x, [(0, 3800), (0, 0)]))[0].tobytes()


def test_zeros_at_the_end_of_a_sum_change_no_bit():
    model = from_image(
        image_of(program_of(lambda b, x: [b.reduce("add", x, [0]), b.reduce("add", x, [1])], tensor(N, M)))
    )
    x = np.random.default_rng(0).standard_normal((270, 301)).astype(np.float32)
    for short, padded in zip(model(x), model(np.pad(x, [(0, 333), (0, 77)]))):
        assert short.tobytes() == padded[: len(short)].tobytes()


@pytest.mark.parametrize("centered", [True, False])
def test_groups_of_channels_last_pixels(centered):
    def build(b, x):
        results = [b.reduce(combiner, x, axes) for combiner in ("add", "max") for axes in ([1, 2], [1, 2, 4], [0, 2])]
        return [b.emit(Normalize((1, 2, 4), 1e-5, centered), x), *results]

    check(program_of(build, tensor(B, N, M, 5, 3)), [*SIZES, (2, 4, 8), (1, 3, 11)])


def test_zero_rows_change_no_bit_of_a_sum_by_bands():
    model = from_image(image_of(program_of(lambda b, x: b.reduce("add", x, [1]), tensor(B, N, 24))))
    x = np.random.default_rng(0).standard_normal((3, 270, 24)).astype(np.float32)
    assert len(steps_of(model)) == 2
    assert model(x[1:2])[0].tobytes() == model(np.pad(x, [(0, 0), (0, 333), (0, 0)]))[0][1].tobytes()


def test_a_sum_of_broadcast_terms_takes_no_memory():
    def build(b, x, y):
        return b.reduce("add", b.map("tanh", b.map("add", x, y)), [1])

    model = check(program_of(build, tensor(N, 1, 16), tensor(1, M, 16)))
    assert model.memory(n=4096, m=4096) == 0


def test_a_norm_and_a_softmax_are_one_kernel_each():
    def build(b, x, scale):
        return b.map("mul", b.emit(Normalize((2,), 1e-5, True), x), scale), b.emit(Softmax(2), x)

    assert len(steps_of(check(program_of(build, tensor(B, N, M), tensor(M))))) == 2


def test_norms_over_outer_axes():
    def build(b, x):
        grouped = b.emit(Normalize((2, 3), 1e-5, True), b.reshape(x, [B, 2, 3, N]))
        return b.reshape(grouped, [B, 6, N]), b.emit(Softmax(1), x), b.emit(Normalize((0,), 1e-5, False), x)

    check(program_of(build, tensor(B, 6, N)))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_pooling_with_padding(order):
    def ordered(entries):
        return tuple(entries[axis] for axis in order)

    def build(b, x):
        window, strides, padding = ordered((1, 1, 3, 3)), ordered((1, 1, 2, 2)), as_shape(ordered((0, 0, 1, 1)))
        return [b.emit(Pool(combiner, window, strides, (1,) * 4, padding, padding), x) for combiner in ("max", "add")]

    check(program_of(build, tensor(*ordered((B, 5, N + 1, M + 1)))))


@pytest.mark.parametrize("combiner", ["max", "add"])
def test_large_windows_are_pooled_axis_by_axis(combiner):
    def build(b, x):
        low, high = as_shape([1, 2, 6, 0]), as_shape([0, 2, 4, 0])
        return b.emit(Pool(combiner, (1, 5, 6, 1), (1,) * 4, (1, 1, 2, 1), low, high), x)

    steps = steps_of(check(program_of(build, tensor(B, N + 1, M + 1, 9))))
    assert sum(f"reduce_{combiner}" in step for step in steps) == 2


def test_concatenation_and_padding_inside_loops():
    def build(b, x, y):
        halves = b.concat([b.map("neg", b.slice(x, 1, 4, 4)), b.slice(x, 1, 0, 4)], 1)
        rotated = b.map("add", x, halves)
        stacked = b.map("exp", b.concat([x, y], 0))
        many = b.concat([x, rotated, y, x, y], 0)
        return rotated, stacked, many, b.reduce("add", b.pad(x, [M, 2], [1, M], 3.0), [1])

    check(program_of(build, tensor(N, 8), tensor(M, 8)))


def test_gather_and_scatter():
    def build(b, x, index):
        index = b.map("rem", b.map("abs", index), N + 1)
        rows = b.gather(x, 0, index)
        written = [b.scatter(x, 0, [index], b.map("mul", rows, rows), combiner) for combiner in (None, "add", "max")]
        return rows, b.gather(b.pad(x, [1, 0], [0, 0]), 0, index), b.gather(x, 0, index, b.iota(1)), *written

    check(program_of(build, tensor(N + 1, 5), tensor(B, M, dtype=DType.i64)))


def test_scatters_that_threads_share():
    def build(b, x, index, updates):
        index = b.map("rem", b.map("abs", index), N + 1)
        batch, columns = b.iota(B, 0, 3), b.reshape(b.constant(list(range(79, -1, -1)), DType.i64), [1, 1, 80])
        each = [b.broadcast(y, updates.shape) for y in (batch, b.unsqueeze(index, 2), columns)]
        halves = [*each[:2], b.map("div", each[2], 2)]
        written = [b.scatter(x, 0, each, updates, combiner) for combiner in (None, "add")]
        return *written, b.scatter(x, 0, halves, updates, "add")

    program = program_of(build, tensor(B, N + 1, 80), tensor(B, M, dtype=DType.i64), tensor(B, M, 80))
    check(program, [*SIZES, (1, 7, 4000), (5, 3, 1000)])


def test_a_constant_progression_is_arithmetic_and_other_constants_are_not():
    tables = [[5, 3, 1, -1], [0, 2, 1, 3], [0, 2**62, -(2**63), -(2**62)]]
    check(
        program_of(
            lambda b, x: [b.map("add", x, b.constant(t, DType.i64)) for t in tables], tensor(N, 4, dtype=DType.i64)
        )
    )


def test_scans_and_sorts():
    def build(b, x, keys):
        scans = [b.emit(ops.Scan(combiner, axis), x) for combiner, axis in (("add", 0), ("max", 1))]
        sorts = [
            b.emit(ops.ArgSort(1, descending, count), keys)
            for descending in (False, True)
            for count in (M, minimum(M, 3))
        ]
        return *scans, *sorts, b.emit(ops.ArgSort(0, True, minimum(N, 1)), b.map("log", x))

    check(program_of(build, tensor(N, M), tensor(N, M, dtype=DType.i32)))


def test_sizes_as_values():
    def build(b, x):
        return b.map("mul", x, real(N) / 3.0), b.scalar(N // 3 - M % 4, DType.i64), b.scalar(N > M, DType.bool)

    check(program_of(build, tensor(N, M)))


def test_random_numbers_are_uniform_and_seeded():
    def build(b, x):
        draw = b.emit(ops.Random(DType.f32, x.shape))
        return draw, b.map("sub", draw, b.emit(ops.Random(DType.f32, x.shape)))

    image, x = image_of(program_of(build, tensor(N, M))), np.zeros((200, 300), np.float32)
    draw, difference = from_image(image, seed=1)(x)
    assert 0 <= draw.min() < draw.max() < 1
    assert (draw.mean(), difference.var()) == pytest.approx((1 / 2, 1 / 6), abs=0.01)
    assert_close(from_image(image, seed=1, threads=1)(x), (draw, difference))
    assert not np.array_equal(from_image(image, seed=2)(x)[0], draw)


def test_an_index_out_of_range_is_refused():
    program = program_of(
        lambda b, x, i: b.gather(x, 0, b.checked_index(i, N, wrap=True)), tensor(N), tensor(M, dtype=DType.i64)
    )
    model, x = from_image(image_of(program)), np.arange(3, dtype=np.float32)
    for bad in (3, -4, 2**63 - 1, -(2**63)):
        with pytest.raises(anyshape.InputError, match=f"index {bad} is out of range for a dim of size 3"):
            model(x, np.array([0, bad]))
    assert model(x, np.array([-3, 2]))[0].tolist() == [0, 2]
    assert model(x, np.zeros(0, np.int64))[0].size == 0


def test_a_size_that_overflows_is_refused():
    def build(b, x):
        n = b.item(x)
        return b.scalar(n * n * n + size(1), DType.i64)

    model = from_image(image_of(program_of(build, tensor(dtype=DType.i64))))
    assert model(np.array(2**20))[0] == 2**60 + 1
    for huge in (2**21, 2**62):
        with pytest.raises(anyshape.InputError, match="overflows"):
            model(np.array(huge))
