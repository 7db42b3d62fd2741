import ctypes
from typing import get_args

import numpy as np
import pytest

from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.ir.graph import numerics, ops
from kernel_library.harness import POINTER, fenced, integers, steps, structure

Args = structure(
    **integers("input result", POINTER),
    **integers("type outer count inner parts outer_stride stride inner_stride length inverse onesided is_last_axis"),
    scale=ctypes.c_double,
    shared=POINTER,
)
SCRATCH = Definitions("fourier_scratch.h")
TYPES = {np.float32: 9, np.float64: 10}  # as in ash_routines.h
FORMS = [(2, "neither"), (1, "neither"), (1, "result"), (2, "input")]
SHORT = [*range(1, 20), 49, 59, 64, 67, 120, 134, 243, 400]
# Around each limit, with lopsided matrices, and with large prime factors.
LONG = [257, 512, 513, 549, 1009, 1024, 1026, 1037, 2048, 4106, 8192, 8194, 16000, 16384]


def transform(library, x, op, is_last_axis=True, threads=1):
    """Along axis 1 of `x[outer, count, inner, parts]`."""
    outer, count, inner, parts = x.shape
    bins = op.length // 2 + 1 if op.onesided == "result" else op.length
    result = fenced(np.full((outer, bins, inner, 1 if op.onesided == "input" else 2), np.nan, x.dtype))
    longest_short = SCRATCH("LONGEST_SHORT_ROW" if is_last_axis else "LONGEST_SHORT_COLUMN")
    points = SCRATCH("SHARED_POINTS", op.length), SCRATCH("TILE_POINTS", op.length, longest_short)
    shared, own = (fenced(np.full(2 * int(each), np.nan, x.dtype)) for each in points)
    kind = op.length, op.inverse, get_args(ops.Onesided).index(op.onesided), is_last_axis, op.scale
    layout = TYPES[x.dtype.type], outer, count, inner, parts, *steps(x)[:3]
    args = Args(x.ctypes.data, result.ctypes.data, *layout, *kind, shared.ctypes.data)
    library.probe_fourier(ctypes.byref(args), POINTER(own.ctypes.data), threads)
    return result


def check(library, random, length, dtype, parts, onesided, batches):
    outer, inner = batches[random.integers(len(batches))]
    count = random.choice([length, length, length // 2 + 1, length + 3, length // 3])
    order = (0, 2, 1, 3) if random.integers(2) else (0, 1, 2, 3)
    x = fenced(random.standard_normal((outer, count, inner, parts)).astype(dtype).transpose(order)).transpose(order)
    op, is_last_axis = ops.Fourier(1, length, bool(random.integers(2)), onesided, 0.75), bool(random.integers(3))
    got, wanted = transform(library, x, op, is_last_axis, 3), numerics._compute(op, x)
    assert np.linalg.norm(got - wanted) <= 6 * np.finfo(dtype).eps * np.linalg.norm(wanted), (op, x.shape)
    alone = transform(library, fenced(x[-1:, :, -1:]), op, is_last_axis)
    np.testing.assert_array_equal(alone, got[-1:, :, -1:], err_msg=str(op))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_every_form_at_every_kind_of_length(library, dtype):
    random = np.random.default_rng(0)
    for parts, onesided in FORMS:
        for length in SHORT:
            check(library, random, length, dtype, parts, onesided, [(1, 1), (19, 1), (2, 21), (3, 3)])
        for length in LONG:
            check(library, random, length, dtype, parts, onesided, [(1, 1), (2, 1), (1, 2)])


def test_rows_that_all_threads_share(library):
    random = np.random.default_rng(0)
    for length, (parts, onesided) in zip([65537, 3 * 59 * 61 * 7, 1 << 18, 140000], FORMS, strict=True):
        check(library, random, length, np.float32, parts, onesided, [(2, 1), (1, 2)])


@pytest.mark.parametrize("length", [15, 16, 67, 134, 2048, 2049])
def test_what_is_real_in_a_spectrum_has_no_angle(library, length):
    x = fenced(np.random.default_rng(0).standard_normal((2, length, 1, 1)).astype(np.float32))
    x[1] = -0.0
    spectrum = transform(library, x, ops.Fourier(1, length, False, "result", 1.0)).view(np.uint32)
    assert spectrum[0, 0, 0, 1] == 0 and (length % 2 or spectrum[0, -1, 0, 1] == 0)
    assert not spectrum[1].any()
