import functools
import itertools

import numpy as np
import pytest
import torch

from anyshape._compiler.backend import kernels
from anyshape._compiler.backend.kernels import Format
from anyshape._compiler.backend.kernels.matrices import pack_weight
from anyshape._compiler.ir.graph import Quantization
from anyshape._compiler.ir.graph.weights import ArrayWeight
from anyshape._format.scratch import Scratch
from kernel_library.harness import assert_same_bits, convolution, fenced, matmul, noise, quantized
from kernel_library.test_kernel_matmul import unpack

# For normal noise: the most that rounding the weights may cost, and the activations.
ERRORS = {
    Format.W14A14: (4e-4, 4e-4),
    Format.W16A16: (4e-4, 4e-4),
    Format.W12A16: (3e-4, 4e-4),
    Format.W8A16: (8e-3, 4e-4),
    Format.W7A8: (1.4e-2, 1e-2),
    Format.W4A8: (9e-2, 7e-3),
    Format.W4A16: (9e-2, 4e-5),
}
EDGES = [
    *itertools.product([1, 2, 3, 4, 5, 6, 7, 13, 23], [17, 113], [1, 9, 48, 65]),
    *itertools.product([27, 28, 29, 97], [33], [31, 33, 64]),
    (145, 257, 300),
    (300, 33, 700),
    (1, 600, 1030),
    (70, 16, 3000),
]
each_format = pytest.mark.parametrize("format", ERRORS, ids=lambda format: format.name)


def packed_as(matrix, quantization):
    return pack_weight(ArrayWeight(matrix), quantization, Scratch())


def as_bfloat16(matrix):
    return torch.tensor(matrix).bfloat16().float().numpy()


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@each_format
def test_products_at_tile_edges(library, format):
    of_weights, of_rows = ERRORS[format]
    for rows, columns, depth in EDGES:
        a, b = noise(rows, depth), noise(depth, columns, seed=1)
        b = as_bfloat16(b) if format is Format.W12A16 else b
        packed = quantized(b, format)
        stored = unpack(library, packed, depth, columns).astype(np.float64)
        assert packed.error == pytest.approx(relative_error(stored, b), rel=1e-2, abs=2e-6)
        assert packed.error < of_weights
        got = matmul(a, packed, columns, threads=3).run(library)
        assert relative_error(got, a @ stored) < of_rows * (1 if rows * columns > 1000 else 1.6)


@each_format
def test_bits_depend_on_neither_threads_nor_rows(library, format):
    a, b = noise(200, 500), quantized(noise(500, 130), format)
    a *= np.exp(3 * noise(200, 1))
    whole = matmul(a, b, 130).run(library)
    parts = [(0, 200), (7, 8), (10, 13), (1, 160), (150, 176), (20, 22), (30, 34)]
    for threads, (start, end) in zip([2, 3, 5, 16, 2, 1, 2], parts):
        assert_same_bits(matmul(a[start:end], b, 130, threads=threads).run(library), whole[start:end])


@each_format
@pytest.mark.parametrize("depth", [64, 5000])
def test_no_sum_overflows(library, format, depth):
    """The largest sums come from rows that equal the columns, or have their signs."""
    k = np.arange(depth)
    shapes = [k >= 0, k == 0, k < 2, k % 4 < 2, k % 4 >= 2, k % 64 < 12, k % 32 > 0, noise(depth), noise(depth) ** 5]
    b = np.array([*shapes, *(-np.float32(shape) for shape in shapes)], np.float32).T
    a = np.concatenate([b.T, np.sign(b.T)])
    a = fenced(a[np.indices((len(a),) * 2).T.ravel()[:: 1 if depth < 100 else 7]])  # each beside each
    packed = quantized(b, format)
    stored = unpack(library, packed, *b.shape).astype(np.float64)
    bound = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(stored, axis=0))
    assert (abs(matmul(a, packed, b.shape[1]).run(library) - a @ stored) <= 0.02 * bound).all()


@each_format
def test_rows_of_any_magnitude(library, format):
    a, b = noise(1, 100), quantized(noise(100, 20, seed=1) / 64, format)
    factors = np.float32([[2.0**-100], [2.0**-60], [1], [2.0**70], [2.0**125]])
    got = matmul(fenced(np.vstack([a * factors, 0 * a])), b, 20).run(library)
    for row in got[:-1] / factors:
        assert relative_error(row, got[2]) < 1e-4
    assert not got[-1].any()


@each_format
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("rows", [9, 101])
def test_a_number_that_is_not_finite_spoils_its_row_alone(library, format, bad, rows):
    a, weights = noise(rows, 77), noise(77, 20, seed=1)
    weights[:, 3] = 0
    b = quantized(weights, format)
    clean = matmul(a, b, 20).run(library)
    a[1, 0] = a[4, 40] = a[8, 76] = bad
    got = matmul(a, b, 20).run(library)
    assert np.isnan(got[[1, 4, 8]]).all()
    assert_same_bits(np.delete(got, [1, 4, 8], 0), np.delete(clean, [1, 4, 8], 0))


@pytest.mark.parametrize("extreme", [np.nan, np.inf, -1e30])
def test_extreme_weights_stay_floats(extreme):
    weights = noise(64, 64)
    weights[5, 5] = extreme
    assert not any(packed_as(weights, quantization).format.is_quantized for quantization in Quantization)


@pytest.mark.parametrize("format", [Format.W14A14, Format.W16A16], ids=lambda format: format.name)
def test_the_largest_levels_may_meet(library, format):
    """Rows and columns of four levels each, in all the places and signs that Strassen's and Winograd's sums join."""
    patterns = np.zeros((81, 64), np.float32)
    patterns[:, [0, 2, 32, 34]] = [*itertools.product([-1, 0, 1], repeat=4)]
    a, b = (patterns[np.random.default_rng(seed).integers(81, size=400)] for seed in (0, 1))
    assert np.allclose(matmul(fenced(a), quantized(b.T, format), 400).run(library), a @ b.T, atol=2e-3)


def test_int16_takes_no_more_bytes_than_bfloat16_does_without_loss():
    weights = as_bfloat16(noise(512, 256))
    assert packed_as(weights, Quantization.w16a16).data.nbytes <= packed_as(weights, None).data.nbytes * 1.01


@pytest.mark.parametrize(
    ("quantization", "error"), [(Quantization.w16a16, 5e-4), (Quantization.w14a14, 5e-4), (Quantization.w8a8, 0.02)]
)
@pytest.mark.parametrize(("taps", "stride", "groups"), [(1, 1, 1), (1, 1, 2), (3, 1, 1), (3, 2, 3), (7, 2, 1)])
def test_convolutions(library, quantization, error, taps, stride, groups):
    image, weight = noise(2, 13, 17, 18), noise(42, 18 // groups, taps, taps)
    pack = functools.partial(kernels.pack_filter, quantization=quantization)
    launch = convolution(image, weight, stride=stride, pads=(taps // 2,) * 2, groups=groups, pack=pack, threads=2)
    assert Format(launch.args.filter.format).is_quantized
    x = torch.tensor(image).permute(0, 3, 1, 2)
    want = torch.conv2d(x, torch.tensor(weight), None, stride, taps // 2, 1, groups).permute(0, 2, 3, 1)
    assert relative_error(launch.run(library), want.numpy()) < error
