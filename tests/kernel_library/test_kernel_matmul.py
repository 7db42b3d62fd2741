import itertools

import numpy as np
import pytest
import torch

from anyshape._compiler.backend.kernels import Format, pack_matrix
from kernel_library.harness import INT, POINTER, assert_close, assert_same_bits, fenced, matmul, noise

EDGES = [
    *itertools.product([1, 2, 3, 4, 5, 6, 7, 13], [1, 16, 17, 113], [1, 9, 65]),
    *itertools.product([1, 4, 5, 11], [8, 24, 36, 48, 72, 80], [130]),  # an odd number of vectors
    (145, 257, 300),
    (300, 33, 700),
    (1, 600, 1030),
    (0, 5, 5),
    (5, 0, 5),
    (5, 20, 0),
]
ROUNDINGS = {Format.F32: torch.float32, Format.BF16: torch.bfloat16, Format.F16: torch.float16}


def product(a, b):
    return torch.tensor(a, dtype=torch.float64) @ torch.tensor(b, dtype=torch.float64)


def rounded(matrix, format):
    return torch.tensor(matrix).to(ROUNDINGS[format]).float().numpy()


def unpack(library, packed, depth, columns):
    matrix, data = fenced(np.empty((depth, columns), np.float32)), fenced(packed.data)
    library.probe_unpack(
        POINTER(data.ctypes.data), *map(INT, (packed.format, depth, columns)), POINTER(matrix.ctypes.data)
    )
    return matrix


@pytest.mark.parametrize("format", ROUNDINGS, ids=lambda format: format.name)
def test_packed_weights_at_tile_edges(library, format):
    for rows, columns, depth in EDGES:
        a, b = noise(rows, depth), rounded(noise(depth, columns, seed=1), format)
        assert_close(matmul(a, pack_matrix(b), columns, threads=3).run(library), product(a, b))


@pytest.mark.parametrize("layout", ["rows", "columns", "scattered"])
def test_run_time_weights_give_the_bits_of_packed_ones(library, layout):
    for rows, columns, depth in EDGES:
        a = noise(rows, depth + 3)[:, 3:]
        views = {"rows": noise(depth, columns), "columns": noise(columns, depth).T}
        b = views.get(layout, noise(depth, 2 * columns)[::-1, 1::2])
        assert_same_bits(matmul(a, b, threads=2).run(library), matmul(a, pack_matrix(b), columns).run(library))


@pytest.mark.parametrize("depth", [4096, 4097, 500_000])
def test_long_sums_stay_accurate(library, depth):
    a, b = fenced(abs(noise(2, depth))), fenced(abs(noise(depth, 3, seed=1)))
    got = matmul(a, pack_matrix(b), 3).run(library)
    assert_close(got, product(a, b))
    assert_same_bits(matmul(a[1:], b).run(library), got[1:])


def test_fetching_past_the_last_panel_does_no_harm(library):
    """In WebAssembly that is a load, and here it would leave the memory."""
    a, b = noise(20, 7000), noise(7000, 16, seed=1)
    assert_close(matmul(a, pack_matrix(b), 16).run(library), product(a, b))


def test_batches_broadcast_and_may_be_packed(library):
    a, b = noise(2, 3, 7, 20), noise(2, 3, 20, 18)
    shared = np.broadcast_to(b[:, :1], b.shape)
    assert_close(matmul(a, shared, threads=2).run(library), product(a, shared))
    assert_close(matmul(a, pack_matrix(b), 18).run(library), product(a, b))


def test_bits_depend_on_neither_threads_nor_rows(library):
    a, b = noise(200, 500), pack_matrix(noise(500, 130))
    whole = matmul(a, b, 130).run(library)
    for threads, (start, end) in zip([2, 3, 5, 16, 2], [(0, 200), (7, 8), (10, 13), (1, 160), (150, 176)]):
        assert_same_bits(matmul(a[start:end], b, 130, threads=threads).run(library), whole[start:end])


@pytest.mark.parametrize("format", ROUNDINGS, ids=lambda format: format.name)
def test_packing_picks_the_narrowest_type_and_loses_nothing(library, format):
    matrix = noise(70, 37)
    matrix[:6, 0] = [np.inf, -np.inf, -0.0, 3e-7, -6e-5, 65504]
    matrix = rounded(matrix, format)
    packed = pack_matrix(matrix)
    assert (packed.format, packed.error) == (Format.NONFINITE_F32 if format is Format.F32 else format, None)
    assert_same_bits(unpack(library, packed, 70, 37), matrix)


@pytest.mark.parametrize("density", [0, 0.02, 0.2])
def test_skipping_zeros_changes_no_bit(library, density):
    for rows, columns, depth in [(8, 128, 64), (150, 300, 77), (49, 256, 1100)]:
        a, b = noise(rows, depth), noise(depth, columns, seed=1)
        a *= np.random.default_rng(0).random(a.shape) < density
        a[1, 5], a[2, -1], a[3], b[0, 0] = np.nan, np.inf, 0, -1e-30
        a[3, 0] = 1e-30  # this sum underflows to -0
        assert_same_bits(matmul(a, pack_matrix(b), columns, threads=2).run(library), matmul(a, b).run(library))


@pytest.mark.parametrize("rows", [1, 7])
def test_every_float16_is_widened_exactly(library, rows):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    halves = halves[None, ~np.isnan(halves)]
    packed = pack_matrix(halves)
    assert packed.format is Format.F16
    got = matmul(fenced(np.ones((rows, 1), np.float32)), packed, halves.size).run(library)
    np.testing.assert_array_equal(got, np.broadcast_to(halves, got.shape))


def test_zeros_are_not_skipped_past_an_infinite_weight(library):
    b = noise(64, 128)
    b[3, 7] = np.inf
    got = matmul(fenced(np.zeros((20, 64), np.float32)), pack_matrix(b), 128).run(library)
    np.testing.assert_array_equal(np.isnan(got), np.broadcast_to(np.arange(128) == 7, got.shape))


def test_coded_weights_give_the_bits_of_plain_ones(library):
    for rows, columns, depth in [(1, 112, 706), (2, 112, 706), (3, 1100, 66), (4, 80, 1400), (29, 2000, 38)]:
        a, b = noise(rows, depth), fenced(rounded(noise(depth, columns, seed=1), Format.BF16))
        b[:5, 0], b[-1, -1], b[6:8, 16:32] = [np.inf, -0.0, 2.0**-130, 2.0**90, 0], 2.0**-40, 2.0**-15
        packed = pack_matrix(b)
        assert packed.format is Format.CODED_BF16
        assert packed.data.nbytes < 1.55 * b.size
        assert_same_bits(unpack(library, packed, depth, columns), b)
        assert_same_bits(matmul(a, packed, columns, threads=2).run(library), matmul(a, b).run(library))


def test_weights_of_many_magnitudes_are_not_coded():
    assert pack_matrix(rounded(noise(256, 256) ** 9, Format.BF16)).format is Format.BF16


def test_one_precise_weight_keeps_a_matrix_wide():
    matrix = np.ones((5, 200), np.float32)
    matrix[3, 7] = 1.0001
    assert pack_matrix(matrix).format is Format.F32


def test_few_columns_have_the_bits_of_many(library):
    for rows, depth in [(16, 1), (150, 77), (139, 700), (20, 0)]:
        a, b = noise(rows, depth), noise(depth, 16, seed=1)
        whole = matmul(a, b).run(library)
        for columns in (1, 2, 5):
            assert_same_bits(matmul(a, b[:, :columns]).run(library), whole[:, :columns])
            assert_same_bits(matmul(a, pack_matrix(b[:, :columns]), columns).run(library), whole[:, :columns])
