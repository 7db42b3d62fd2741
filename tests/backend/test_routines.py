"""The library's sort, scan and search for nonzeros, against the numpy evaluator."""

from functools import cache

import numpy as np
import pytest

from anyshape import _native
from anyshape._compiler.ir.graph import DType, evaluate_program, ops
from anyshape._compiler.ir.sizes import Symbol, minimum, size
from anyshape._runtime.model import from_image
from backend.native import N, image_of, program_of, tensor

LENGTH, COUNT = size(Symbol("length")), size(Symbol("count"))


def checker(program):
    image = image_of(program, target=_native.runnable_targets()[0])
    models = [from_image(image, threads=threads) for threads in (1, 3)]

    def check(*arguments):
        with np.errstate(all="ignore"):
            expected = evaluate_program(program, arguments)
        for model in models:
            for got, want in zip(model(*arguments), expected, strict=True):
                np.testing.assert_array_equal(got, want)

    return check


@cache
def sorts(dtype):
    """Checks whole sorts, argmaxes and top-k, in both directions. The second input gives only k."""

    def build(b, x, k):
        counts = LENGTH, minimum(LENGTH, 1), minimum(LENGTH, COUNT)
        return [b.emit(ops.ArgSort(1, descending, count), x) for count in counts for descending in (False, True)]

    check = checker(program_of(build, tensor(N, LENGTH, dtype=dtype), tensor(COUNT)))
    return lambda keys, count: check(keys, np.zeros(count, np.float32))


def any_bits(rng, dtype, shape):
    """Floats include NaNs of both signs, and some of them are made zeros and infinities."""
    if dtype == DType.bool:
        return rng.random(shape) < 0.5
    values = rng.integers(0, 256, (*shape, dtype.bytes), np.uint8).view(dtype.numpy)[..., 0]
    special = [0, -0.0, np.inf, -np.inf, np.nan, -np.nan] if dtype.is_float else [dtype.lowest, dtype.highest, 0]
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(special, dtype.numpy), shape), values)


@pytest.mark.parametrize("dtype", list(DType))
def test_sorts_of_every_type(dtype):
    rng = np.random.default_rng(0)
    for rows, length, count in [(0, 3, 2), (2, 0, 0), (3, 1, 1), (70, 9, 2), (5, 48, 0), (5, 49, 3), (90, 700, 20)]:
        sorts(dtype)(any_bits(rng, dtype, (rows, length)), count)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64, DType.i64])
@pytest.mark.parametrize("count", [1, 50, 3000])
def test_one_long_row_is_cut_into_parts(dtype, count):
    rng, length = np.random.default_rng(count), 70_001
    ramp = np.arange(length)
    rows = [rng.standard_normal(length) * 1000, ramp, -ramp, ramp % 7, np.zeros(length)]
    for row in [*rows, any_bits(rng, dtype, (length,))]:
        sorts(dtype)(row[None].astype(dtype.numpy), count)


@pytest.mark.parametrize("count", [2, 100, 2000])
def test_keys_that_differ_only_in_the_bits_which_an_index_displaces(count):
    rng = np.random.default_rng(0)
    keys = rng.choice([-(2**63), 0, 2**63 - 5000], (2, 5000)) + rng.integers(0, 4000, (2, 5000))
    sorts(DType.i64)(keys, count)


def test_keys_that_need_a_digit_for_each_few_bits():
    sorts(DType.u64)(
        np.random.default_rng(0).permuted(np.tile(2 ** np.arange(64, dtype=np.uint64), (2, 3)), axis=1), 30
    )


def test_scans_of_every_type():
    def build(b, *xs):
        combiners = ["min", "max", "add", "mul"]
        return [b.emit(ops.Scan(c, 1), x) for x in xs for c in combiners[: 2 if x.dtype == DType.bool else 4]]

    def values(dtype, shape):
        drawn = any_bits(rng, dtype, shape)
        return (
            np.where(rng.random(shape) < 0.05, drawn, rng.standard_normal(shape, dtype.numpy))
            if dtype.is_float
            else drawn
        )

    check, rng = (
        checker(program_of(build, *(tensor(N, LENGTH, dtype=dtype) for dtype in DType))),
        np.random.default_rng(0),
    )
    for shape in [(0, 2), (2, 0), (3, 1), (700, 40)]:
        check(*(values(dtype, shape) for dtype in DType))


def test_nonzeros_at_every_density():
    check, rng = (
        checker(program_of(lambda b, mask: b.nonzero(mask), tensor(LENGTH, dtype=DType.bool))),
        np.random.default_rng(0),
    )
    for length in (0, 1, 15, 16, 225, 200_003):
        for density in (0, 0.001, 0.5, 1):
            check(rng.random(length) < density)
