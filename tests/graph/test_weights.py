"""Weights give the same numbers in every stored form, however they are viewed, joined or cut."""

import ml_dtypes
import numpy as np
import pytest

from anyshape._compiler.ir.graph import Builder, constant_of, ops
from anyshape._compiler.ir.graph.weights import (
    ArrayWeight,
    BFloat16Weight,
    Float16Weight,
    JoinedWeight,
    LazyConstant,
    ScaledWeight,
    as_constant,
    weight_of,
)

FORMS = {ArrayWeight: np.float32, Float16Weight: np.float16, BFloat16Weight: ml_dtypes.bfloat16}


def numbers(kind, *shape, seed=0):
    stored = np.random.default_rng(seed).standard_normal(shape, np.float32).astype(FORMS[kind])
    return kind(stored), stored.astype(np.float32)


@pytest.mark.parametrize("kind", FORMS)
def test_views_of_a_weight_share_its_memory(kind):
    weight, wide = numbers(kind, 4, 100, 300)
    b = Builder()
    value = b.transpose(b.slice(b.reshape(b.emit(as_constant(weight)), [400, 300]), 0, 50, 200), [1, 0])
    viewed, wanted = weight_of(value), wide.reshape(400, 300)[50:250].T
    assert np.shares_memory(viewed.stored, weight.stored)
    assert viewed.key == weight_of(value).key != weight.key
    np.testing.assert_array_equal(viewed.columns(16, 40), wanted[:, 16:40], strict=True)
    np.testing.assert_array_equal(constant_of(value), wanted, strict=True)


def test_joined_columns_cross_parts():
    parts, wides = zip(*(numbers(kind, 7, width) for kind, width in zip(FORMS, (5, 1, 9))))
    joined, wanted = JoinedWeight(parts), np.hstack(wides)
    for start in range(15):
        for stop in range(start + 1, 16):
            np.testing.assert_array_equal(joined.columns(start, stop), wanted[:, start:stop], strict=True)


def test_scaled_columns_take_their_own_factors():
    (weight, wide), factors = numbers(ArrayWeight, 7, 40), np.linspace(-1, 3, 40)
    scaled = ScaledWeight(weight, factors)
    np.testing.assert_array_equal(scaled.columns(16, 32), (wide * np.float32(factors))[:, 16:32], strict=True)
    assert scaled.key != ScaledWeight(weight, -factors).key


def test_only_a_large_copy_is_put_off():
    assert type(as_constant(numbers(BFloat16Weight, 300, 300)[0])) is LazyConstant
    assert type(as_constant(numbers(BFloat16Weight, 30, 30)[0])) is ops.Constant
    assert type(as_constant(numbers(ArrayWeight, 300, 300)[0])) is ops.Constant


def test_bits_are_compared_to_the_last_element_and_across_forms():
    weight, wide = numbers(BFloat16Weight, 1100, 1000)
    assert weight.has_bits_of(ArrayWeight(wide))
    wide[-1, -1] *= -1
    assert not weight.has_bits_of(ArrayWeight(wide))
    assert not weight.has_bits_of(Float16Weight(weight.stored))
