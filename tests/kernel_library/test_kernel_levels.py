"""The kernels that take a file's own levels: exact products, and weights that are widened a piece at a time."""

import itertools

import numpy as np
import pytest
import torch

from anyshape._compiler.backend.kernels import Format
from anyshape._compiler.backend.kernels.exact import pack_exact, spans_a_byte
from anyshape._compiler.backend.kernels.repacking import repack
from anyshape._compiler.ir.graph import Quantization
from anyshape._compiler.ir.graph.levels import QuantizedWeight
from anyshape._format.scratch import Scratch
from kernel_library.harness import assert_same_bits, convolution, fenced, matmul, noise
from kernel_library.test_kernel_matmul import unpack

EDGES = [*itertools.product([1, 2, 13, 23], [1, 17, 113], [1, 9, 48, 65]), (145, 257, 300), (150, 40, 2001)]
RANGES = [(-20, 20), (-64, 64), (-128, 127), (-255, 0), (-3, 252)]


def integers(dtype, low, high, *shape):
    return fenced(np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype))


def levels(depth, columns, block, bits, *, one_zero=False):
    blocks = -(-depth // block)
    zeros = integers(np.uint8, *((3, 3) if one_zero else (0, 2**bits - 1)), blocks, columns)
    data = integers(np.uint8, 0, 2**bits - 1, depth, columns)
    return QuantizedWeight((depth, columns), data, noise(blocks, columns), zeros, (block, 1), bits)


@pytest.mark.parametrize(("low", "high"), RANGES)
def test_products_of_bytes_are_exact(library, low, high):
    for rows, columns, depth in EDGES:
        a, b = integers(np.uint8, 0, 255, rows, depth), integers(np.int16, low, high, depth, columns)
        got = matmul(a, pack_exact(b), columns, threads=2).run(library)
        np.testing.assert_array_equal(got, a.astype(np.float64) @ b)


@pytest.mark.parametrize("window", [0, 77, 200])
def test_rows_with_few_outliers_are_exact(library, window):
    for rows, columns, depth in [(4, 17, 16), (13, 70, 65), (150, 40, 2001)]:
        a, b = integers(np.uint8, window, window + 55, rows, depth), integers(np.int16, -128, 127, depth, columns)
        a.flat[::97], a.flat[-1:0:-131] = 255, 0
        b[:, 32:48] += 100  # a panel with offsets, between some without
        np.testing.assert_array_equal(matmul(a, pack_exact(b), columns).run(library), a.astype(np.float64) @ b)


@pytest.mark.parametrize("most", [255, 126])
def test_no_input_overflows_weights_at_the_limit_of_their_kind(library, most):
    """Each column has a panel to itself. Its rows are those that make its sums greatest and least."""
    sizes = 0, 1, 2, 31, 32, 33, 63, 64, 65, 66, 127, 128
    blocks = [
        [*pair, *pair] * n + [0] * 4 * (4 - n)
        for pair in itertools.combinations_with_replacement(sizes, 2)
        for n in (1, 2, 4)
    ]
    blocks += [[*block[:-1], block[-1] - 1] for block in blocks]
    signs = np.array([[-1] * 16, [1] * 16, [1, -1] * 8, [1] * 4 + [-1] * 12])
    b = np.zeros((16, len(blocks) * len(signs), 16), np.int16)
    b[:, :, 5] = (np.array(blocks[::-1])[:, None] * signs).reshape(-1, 16).T.clip(-128, 127)
    a, b = fenced((np.concatenate([signs > 0, signs < 0, signs < -1]) * most).astype(np.uint8)), b.reshape(16, -1)
    np.testing.assert_array_equal(matmul(a, pack_exact(b), b.shape[1]).run(library), a.astype(np.float64) @ b)


def test_a_column_may_span_one_byte():
    assert spans_a_byte(np.int16([[-255, 0], [0, 255]]))
    assert not spans_a_byte(np.int16([[-1], [255]]))
    assert not spans_a_byte(np.int16([[-32768], [32767]]))


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "dilation", "groups"),
    [(3, 7, 2, 1, 1), (40, 3, 1, 1, 1), (70, 1, 1, 1, 2), (24, 1, 2, 1, 1), (6, 3, 1, 2, 2)],
)
def test_convolutions_of_bytes_are_exact(library, channels, taps, stride, dilation, groups):
    image = integers(np.uint8, 0, 255, 2, 9, 14, channels)
    weight = integers(np.int16, -128, 127, 34, channels // groups, taps, taps)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    got = convolution(image, weight, pads=(taps // 2,) * 2, threads=2, **options).run(library)
    planes, filters = torch.tensor(image).double().movedim(-1, 1), torch.tensor(weight).double()
    np.testing.assert_array_equal(got, torch.conv2d(planes, filters, padding=taps // 2, **options).movedim(1, -1))


@pytest.mark.parametrize(("bits", "block", "one_zero"), [(4, 16, False), (8, 48, True), (8, 4096, False)])
def test_widened_levels_give_the_bits_of_their_floats(library, bits, block, one_zero):
    for rows, columns, depth in EDGES:
        a, weight = noise(rows, depth), levels(depth, columns, block, bits, one_zero=one_zero)
        np.maximum(a, 0.5 if rows % 2 else -9, out=a)
        a[a == 0.5] = 0
        packed = repack(weight, None, Scratch())
        assert packed.format is (Format.SCALED_4 if bits == 4 else Format.SCALED_8)
        np.testing.assert_array_equal(unpack(library, packed, depth, columns), weight.array())
        floats = fenced(weight.array())
        assert_same_bits(matmul(a, packed, columns, threads=2).run(library), matmul(a, floats).run(library))


@pytest.mark.parametrize(("quantization", "error"), [(Quantization.w4a8, 0.02), (Quantization.w4a16, 1e-4)])
@pytest.mark.parametrize("block", [32, 128])
def test_nibbles_keep_their_levels_and_scales(library, quantization, error, block):
    for rows, columns, depth in [(1, 17, 9), (4, 113, 65), (5, 33, 48), (23, 40, 300)]:
        a, weight = noise(rows, depth), levels(depth, columns, block, 4)
        weight.scales[0] *= 1e-6
        packed = repack(weight, quantization, Scratch())
        np.testing.assert_allclose(unpack(library, packed, depth, columns), weight.array(), rtol=1.2e-6)
        got, want = matmul(a, packed, columns).run(library), a.astype(np.float64) @ weight.array()
        assert np.linalg.norm(got - want) < error * np.linalg.norm(want)
