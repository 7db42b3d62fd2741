import itertools

import numpy as np
import pytest
import torch

from kernel_library.harness import assert_close, assert_same_bits, attention, noise

LOWEST = np.finfo(np.float32).min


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


@pytest.mark.parametrize("shape", [(2, 2, 2, 32, 32), (1, 9, 3, 64, 64), (1, 2, 1, 5, 19), (1, 50, 1, 8, 3)])
def test_block_edges(library, shape):
    for queries, keys in [(1, 1), (1, 129), (7, 16), (25, 127), (200, 260), (0, 4), (4, 0)]:
        arrays = operands(*shape[:3], queries, keys, *shape[3:])
        bias = noise(*shape[:2], queries, keys)
        assert_close(attention(*arrays, threads=2).run(library), reference(*arrays))
        assert_close(attention(*arrays, bias=bias, threads=5).run(library), reference(*arrays, bias))


@pytest.mark.parametrize("offset", [0, 3, 140, 1000, -2, -300])
def test_causal(library, offset):
    arrays, bias = operands(1, 6, 2, 150, 290, 16, 16), noise(150, 290)
    want = reference(*arrays, bias, offset)
    assert_close(attention(*arrays, bias=bias, causal_offset=offset, threads=2).run(library), want)
    zeroed = attention(*arrays, bias=bias, causal_offset=offset, zeroed_rows="hidden").run(library)
    assert_close(zeroed, want.nan_to_num())


def test_extreme_scores(library):
    arrays, bias = operands(1, 1, 1, 7, 200, 8, 8), np.zeros((7, 200), np.float32)
    bias[0], bias[1], bias[2, :150], bias[3, :150] = LOWEST, -np.inf, -np.inf, LOWEST
    bias[4, 3], bias[5, 170], bias[6, 130] = np.nan, np.inf, 1e30
    got = attention(*arrays, bias=bias).run(library)
    assert_close(got, reference(*arrays, bias))
    assert_close(got[0, 0, 0], arrays[2][0, 0].mean(0))


@pytest.mark.parametrize("hiding", ["add", "replace"])
@pytest.mark.parametrize("zeroed_rows", ["none", "nan"])
def test_a_hidden_outlier_does_what_the_formula_says(library, hiding, zeroed_rows):
    options = {"causal_offset": 3, "hiding": hiding, "zeroed_rows": zeroed_rows}
    clean = attention(*operands(1, 4, 2, 150, 170, 19, 21), **options).run(library)
    for spoilt, outlier, position in itertools.product([[0], [1], [2], [1, 2]], [np.nan, np.inf], [5, 149]):
        arrays = operands(1, 4, 2, 150, 170, 19, 21)
        for index in spoilt:
            arrays[index][0, 0, position, -1] = outlier
        want = reference(*arrays, **options).numpy()
        untouched = want == reference(*operands(1, 4, 2, 150, 170, 19, 21), **options).numpy()
        for threads in (1, 7):
            got = attention(*arrays, threads=threads, **options).run(library)
            np.testing.assert_allclose(got, want, atol=1e-5)
            assert_same_bits(got[untouched], clean[untouched])


def test_hidden_blocks_are_skipped_as_in_pytorch(library):
    query, key, value = operands(1, 2, 2, 600, 600, 8, 8)
    key[0, 0, 590, 0] = value[0, 0, 580, 1] = value[0, 1, 300, 2] = np.nan
    want = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, (query, key, value)), is_causal=True)
    for threads in (1, 5):
        assert_close(attention(query, key, value, causal_offset=0, hiding="skip", threads=threads).run(library), want)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_masked_padding_changes_no_bit(library, hidden):
    arrays = operands(1, 2, 2, 300, 300, 32, 32)
    for length in (1, 13, 128, 131):
        padded = attention(*arrays, bias=np.where(np.arange(300) < length, 0, hidden), threads=3).run(library)
        assert_same_bits(attention(*(array[:, :, :length] for array in arrays)).run(library), padded[:, :, :length])


def test_one_query_alone_has_its_bits_in_a_block(library):
    query, key, value = operands(1, 9, 3, 270, 270, 64, 64)
    whole = attention(query, key, value, causal_offset=0).run(library)
    for index in (0, 17, 127, 128, 269):
        step = attention(query[:, :, [index]], key[:, :, : index + 1], value[:, :, : index + 1], threads=2)
        assert_same_bits(step.run(library), whole[:, :, [index]])


@pytest.mark.parametrize("causal_offset", [None, 0])
def test_packed_sequences_attend_only_to_themselves(library, causal_offset):
    offsets = [0, 5, 5, 6, 230, 250]
    arrays, bias = operands(1, 4, 2, 250, 250, 32, 32), noise(5, 4, 250, 250)
    packed = attention(*arrays, bias=bias, offsets=offsets, causal_offset=causal_offset, threads=2).run(library)
    for own_bias, (start, end) in zip(bias, itertools.pairwise(offsets), strict=True):
        own = (array[:, :, start:end] for array in arrays)
        alone = attention(*own, bias=own_bias[:, : end - start, : end - start], causal_offset=causal_offset)
        assert_same_bits(packed[:, :, start:end], alone.run(library))
