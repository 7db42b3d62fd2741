import itertools

import numpy as np
import pytest
import torch

from kernel_library.harness import assert_close, assert_same_bits, attention, fenced, noise

LOWEST = np.finfo(np.float32).min

ARITHMETIC = pytest.mark.parametrize("in_int16", [False, True], ids=["float", "int16"])
TOLERANCE = {False: 2e-6, True: 5e-4}


def operands(batch, heads, key_heads, queries, keys, depth, value_depth):
    query = noise(batch, queries, heads, depth).swapaxes(1, 2)
    return query, noise(batch, key_heads, keys, depth, seed=1), noise(batch, key_heads, keys, value_depth, seed=2)


def reference(query, key, value, bias=0.0, causal_offset=None, hiding="replace", zeroed_rows="none"):
    group = query.shape[1] // key.shape[1]
    query, key, value = (
        torch.tensor(array).double() for array in (query, key.repeat(group, 1), value.repeat(group, 1))
    )
    scores = query @ key.mT / query.shape[-1] ** 0.5 + torch.tensor(bias)
    if causal_offset is not None:
        hidden = torch.ones(scores.shape[-2:], dtype=bool).triu(causal_offset + 1)
        scores = scores + torch.where(hidden, -np.inf, 0) if hiding == "add" else scores.masked_fill(hidden, -np.inf)
    weights = scores.softmax(-1)
    return (weights.nan_to_num() if zeroed_rows == "nan" else weights) @ value


def halves(array):
    return fenced(array.astype(np.float16))


def relative_error(got, want):
    """Of the worst row."""
    want = np.asarray(want)
    return (np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)).max()


@ARITHMETIC
@pytest.mark.parametrize("shape", [(2, 2, 2, 32, 32), (1, 9, 3, 64, 64), (1, 2, 1, 5, 19), (1, 50, 1, 8, 3)])
def test_block_edges(library, shape, in_int16):
    for queries, keys in [(1, 1), (1, 129), (2, 151), (7, 16), (25, 127), (200, 260), (0, 4), (4, 0)]:
        arrays = operands(*shape[:3], queries, keys, *shape[3:])
        bias = noise(*shape[:2], queries, keys)
        plain = attention(*arrays, in_int16=in_int16, threads=2).run(library)
        assert_close(plain, reference(*arrays), TOLERANCE[in_int16])
        biased = attention(*arrays, bias=bias, in_int16=in_int16, threads=5).run(library)
        assert_close(biased, reference(*arrays, bias), TOLERANCE[in_int16])


@ARITHMETIC
@pytest.mark.parametrize("offset", [0, 3, 140, 1000, -2, -300])
def test_causal(library, offset, in_int16):
    arrays, bias = operands(1, 6, 2, 150, 290, 16, 16), noise(150, 290)
    want, options = reference(*arrays, bias, offset), {"bias": bias, "causal_offset": offset, "in_int16": in_int16}
    assert_close(attention(*arrays, threads=2, **options).run(library), want, TOLERANCE[in_int16])
    zeroed = attention(*arrays, zeroed_rows="hidden", **options).run(library)
    assert_close(zeroed, want.nan_to_num(), TOLERANCE[in_int16])


@ARITHMETIC
def test_extreme_scores(library, in_int16):
    arrays, bias = operands(1, 1, 1, 7, 200, 8, 8), np.zeros((7, 200), np.float32)
    bias[0], bias[1], bias[2, :150], bias[3, :150] = LOWEST, -np.inf, -np.inf, LOWEST
    bias[4, 3], bias[5, 170], bias[6, 130] = np.nan, np.inf, 1e30
    got = attention(*arrays, bias=bias, in_int16=in_int16).run(library)
    assert_close(got, reference(*arrays, bias), TOLERANCE[in_int16])
    assert_close(got[0, 0, 0], arrays[2][0, 0].mean(0), TOLERANCE[in_int16])


@ARITHMETIC
@pytest.mark.parametrize("hiding", ["add", "replace"])
@pytest.mark.parametrize("zeroed_rows", ["none", "nan"])
def test_a_hidden_outlier_does_what_the_formula_says(library, hiding, zeroed_rows, in_int16):
    options = {"causal_offset": 3, "hiding": hiding, "zeroed_rows": zeroed_rows}
    clean = attention(*operands(1, 4, 2, 150, 170, 19, 21), in_int16=in_int16, **options).run(library)
    clean_reference = reference(*operands(1, 4, 2, 150, 170, 19, 21), **options).numpy()
    for spoilt, outlier, position in itertools.product([[0], [1], [2], [1, 2]], [np.nan, np.inf], [5, 149]):
        arrays = operands(1, 4, 2, 150, 170, 19, 21)
        for index in spoilt:
            arrays[index][0, 0, position, -1] = outlier
        want = reference(*arrays, **options).numpy()
        untouched = want == clean_reference
        if in_int16 and 2 in spoilt:  # the rest of such a value is not rounded
            untouched[0, :2, position - 3 :] = False
        for threads in (1, 7):
            got = attention(*arrays, in_int16=in_int16, threads=threads, **options).run(library)
            np.testing.assert_allclose(got, want, atol=1e-3 if in_int16 else 1e-5)
            assert_same_bits(got[untouched], clean[untouched])


@ARITHMETIC
def test_hidden_blocks_are_skipped_as_in_pytorch(library, in_int16):
    query, key, value = operands(1, 2, 2, 600, 600, 8, 8)
    key[0, 0, 590, 0] = value[0, 0, 580, 1] = value[0, 1, 300, 2] = np.nan
    want = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (query, key, value)), is_causal=True)
    for threads in (1, 5):
        launch = attention(query, key, value, causal_offset=0, hiding="skip", in_int16=in_int16, threads=threads)
        assert_close(launch.run(library), want, TOLERANCE[in_int16])


@ARITHMETIC
@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_masked_padding_changes_no_bit(library, hidden, in_int16):
    for length in (1, 13, 128, 131):
        arrays = operands(1, 2, 2, 300, 300, 32, 32)
        for array in arrays[1:]:
            array[:, :, length:] *= np.logspace(-20, 20, 300 - length, dtype=np.float32)[:, None]
        padded = attention(*arrays, bias=np.where(np.arange(300) < length, 0, hidden), in_int16=in_int16, threads=3)
        alone = attention(*(array[:, :, :length] for array in arrays), in_int16=in_int16)
        assert_same_bits(alone.run(library), padded.run(library)[:, :, :length])


@ARITHMETIC
@pytest.mark.parametrize("heads", [2, 4, 6, 8, 10, 14])
def test_one_query_alone_has_its_bits_in_a_block(library, heads, in_int16):
    query, key, value = operands(1, heads, 2, 270, 270, 64, 64)
    whole = attention(query, key, value, causal_offset=0, in_int16=in_int16).run(library)
    for index in (0, 17, 127, 128, 269):
        past = key[:, :, : index + 1], value[:, :, : index + 1]
        step = attention(fenced(query[:, :, [index]]), *past, in_int16=in_int16, threads=2)
        assert_same_bits(step.run(library), whole[:, :, [index]])


@ARITHMETIC
@pytest.mark.parametrize("causal_offset", [None, 0])
def test_packed_sequences_attend_only_to_themselves(library, causal_offset, in_int16):
    offsets, options = [0, 5, 5, 6, 230, 250], {"causal_offset": causal_offset, "in_int16": in_int16}
    arrays, bias = operands(1, 4, 2, 250, 250, 32, 32), noise(5, 4, 250, 250)
    packed = attention(*arrays, bias=bias, offsets=offsets, threads=2, **options).run(library)
    for own_bias, (start, end) in zip(bias, itertools.pairwise(offsets), strict=True):
        own = (array[:, :, start:end] for array in arrays)
        alone = attention(*own, bias=own_bias[:, : end - start, : end - start], **options)
        assert_same_bits(packed[:, :, start:end], alone.run(library))


@ARITHMETIC
@pytest.mark.parametrize("shape", [(1, 9, 3, 1), (3, 2, 1, 5), (1, 1, 1, 64), (1, 50, 1, 1)])
def test_threads_that_divide_the_keys_change_no_bit(library, shape, in_int16):
    for offset, spoilt in [(None, False), (1020, False), (600, False), (1020, True)]:
        arrays, bias = operands(*shape, 1100, 16, 20), noise(shape[3], 1100)
        if spoilt:
            arrays[2][0, 0, 1090, 3] = np.inf
        options = {"bias": bias, "causal_offset": offset, "in_int16": in_int16}
        alone = attention(*arrays, **options).run(library)
        assert_close(alone, reference(*arrays, bias, offset), TOLERANCE[in_int16])
        for threads in (2, 16):
            launch = attention(*arrays, threads=threads, **options)
            assert_same_bits(launch.run(library), alone)
            assert not np.isnan(launch.shared).all()


@ARITHMETIC
@pytest.mark.parametrize("shape", [(9, 3, 64, 64), (2, 2, 20, 32), (7, 1, 5, 19)])
def test_halves_give_the_bits_of_the_same_floats(library, shape, in_int16):
    for queries, keys, offset in [(1, 1, None), (1, 700, None), (3, 150, 147), (40, 141, 101), (80, 130, 0)]:
        query, key, value = operands(1, *shape[:2], queries, keys, *shape[2:])
        key[0, 0, 0] *= 1e-5  # denormal
        value[0, -1, -1, 0] = np.inf
        key, value = halves(key), halves(value)
        wide_key, wide_value = fenced(key.astype(np.float32)), fenced(value.astype(np.float32))
        options = {"causal_offset": offset, "hiding": "add", "in_int16": in_int16, "threads": 2}
        want = attention(query, wide_key, wide_value, **options).run(library)
        for pair in [(key, value), (key, wide_value), (wide_key, value)]:
            assert_same_bits(attention(query, *pair, **options).run(library), want)


def test_int16_sums_fit_where_all_terms_agree(library):
    """Parallel rows give the largest scores, and equal weights of equal values the largest sums."""
    for depth, sign in itertools.product([1, 2, 8, 64, 300], [1, -1]):
        query, key, value = operands(1, 1, 1, 5, 256, depth, 16)
        query[...], key[...], value[...] = 1, sign / depth**0.5, sign * 3
        key[0, 0, 200] = 0
        for odd_one in (3, -3):
            value[0, 0, 200] = odd_one
            got = attention(query, key, value, in_int16=True).run(library)
            assert_close(got, reference(query, key, value), TOLERANCE[True])


@pytest.mark.parametrize("magnitude", [1e-36, 1e-13, 1e-11, 1, 1e11, 1e13, 1e36])
def test_int16_is_as_close_at_any_magnitude(library, magnitude):
    query, key, value = operands(1, 2, 1, 30, 200, 64, 64)
    query *= magnitude
    key /= magnitude
    value *= magnitude
    got = attention(query, key, value, in_int16=True).run(library)
    assert relative_error(got, reference(query, key, value)) < 5e-4


def test_int16_keeps_small_weights_and_values_beside_a_sink(library):
    """Language models give most of their weight to a first key, whose value is tiny."""
    query, key, value = operands(1, 2, 1, 30, 400, 64, 64)
    bias = np.where(np.arange(400) == 0, 12, 0)
    value[0, 0, 0] *= 1e-4
    got = attention(query, key, value, bias=bias, in_int16=True).run(library)
    assert 1e-5 < relative_error(got, reference(query, key, value, bias)) < 5e-4
