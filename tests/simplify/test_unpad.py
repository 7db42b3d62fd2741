"""Skipping padded tokens: where it must apply, where it must not, and that every mask keeps its result."""

import numpy as np
import pytest

from anyshape._compiler.ir.graph import (
    Attention,
    DType,
    Evaluator,
    Normalize,
    PackedAttention,
    Softmax,
    bind_sizes,
    evaluate_program,
    ops,
    verify,
)
from anyshape._compiler.ir.sizes import real, size
from anyshape._compiler.passes.simplify import simplify
from anyshape._compiler.passes.unpad import skip_padding
from anyshape._errors import InputError
from simplify.graphs import assert_same, census, nodes_of, program_of, weight

F32 = DType.f32
LOWEST = float(np.finfo(np.float32).min)
REGULAR = [[1, 1, 1, 1, 1], [1, 0, 0, 0, 0], [1, 1, 1, 0, 0]]
MASKS = [
    REGULAR,
    [[1, 1, 1]],
    [[1], [1]],
    [[1, 1, 0, 0], [0, 0, 0, 0]],
    [[0, 0, 1, 1], [1, 1, 0, 0]],
    [[1, 0, 1, 0], [1, 0, 0, 0]],
    [[1, 2, 1, 0], [1, 1, 0, 0], [1, 1, -1, 0]],
]


def keys_of(b, mask):
    return b.reshape(mask, [mask.shape[0], 1, 1, mask.shape[1]])


def boolean_bias(b, mask, hidden=-np.inf):
    return b.map("where", b.cast(keys_of(b, mask), DType.bool), b.scalar(0, F32), hidden)


def arithmetic_bias(b, mask):
    return b.map("mul", b.map("sub", 1, b.cast(keys_of(b, mask), F32)), LOWEST)


def causal_bias(b, mask):
    length = mask.shape[1]
    visible = b.map("and", b.cast(keys_of(b, mask), DType.bool), b.map("le", b.iota(length), b.iota(length, 0, 2)))
    return b.map("where", visible, b.scalar(0, F32), LOWEST)


def relative_bias(b, mask):
    distance = b.map("abs", b.map("sub", b.iota(mask.shape[1]), b.iota(mask.shape[1], 0, 2)))
    return b.map("add", b.gather(weight(b, 4), 0, b.map("min", distance, 3)), boolean_bias(b, mask, LOWEST))


def layer(b, x, bias, seed):
    n, s, _ = x.shape
    flat = b.reshape(b.transpose(x, [1, 0, 2]), [s * n, 8])
    q, k, v = (b.matmul(flat, weight(b, 8, 8, seed=seed + part)) for part in range(3))
    heads = (b.reshape(b.transpose(b.reshape(y, [s, 2 * n, 4]), [1, 0, 2]), [n, 2, s, 4]) for y in (q, k, v))
    mixed = b.emit(Attention(real(0.5)), *heads, b.broadcast(bias, [n, 2, s, s]))
    x = b.map("add", x, b.reshape(b.transpose(mixed, [0, 2, 1, 3]), x.shape))
    return b.emit(Normalize((2,), 1e-5, True), b.map("gelu", b.matmul(x, weight(b, 8, 8, seed=seed + 3))))


def encode(b, ids, bias, between=lambda b, x: x):
    x = ids if ids.dtype == F32 else b.gather(weight(b, 20, 8), 0, b.checked_index(ids, 20, wrap=False))
    x = b.map("add", x, b.map("sin", b.cast(b.iota(x.shape[1], 0, 2), F32)))
    return layer(b, between(b, layer(b, x, bias, 0)), bias, 10)


def masked_mean(b, x, mask):
    weights = b.cast(b.unsqueeze(mask, 2), F32)
    return b.map(
        "div", b.reduce("add", b.map("mul", x, weights), [1]), b.map("max", b.reduce("add", weights, [1]), 1e-9)
    )


def first_token(b, x, mask):
    return b.slice(x, 1, 0, 1)


def masked_max(b, x, mask):
    return b.reduce("max", b.map("where", b.map("eq", b.unsqueeze(mask, 2), 0), -1e4, x), [1])


def masked_product(b, x, mask):
    return b.matmul(b.cast(b.unsqueeze(mask, 1), F32), x)


def last_token(b, x, mask, back=1):
    last = b.checked_index(b.map("sub", b.reduce("add", mask, [1]), back), x.shape[1], wrap=True)
    return b.gather(x, 0, b.iota(x.shape[0]), last)


def unpadded(build, inputs=("i64 n s", "i64 n s"), *, padded_outputs=False, **bounds):
    program = program_of(build, *inputs, **bounds)
    after = skip_padding(simplify(program), padded_outputs)
    verify(after, "skip_padding")
    return program, after


def call(mask):
    return [np.random.default_rng(0).integers(0, 20, np.shape(mask)), np.array(mask)]


def without_bias(program):
    return [node.op for node in nodes_of(program, PackedAttention) if len(node.inputs) == 4]


def rows_multiplied(program, arguments):
    """The most rows that a product by a weight took."""
    rows = []

    def watch(node, results):
        if isinstance(node.op, ops.MatMul) and node.inputs[1].rank == 2:
            rows.append(results[0].size // results[0].shape[-1])

    Evaluator(bind_sizes(program, arguments), watch).run(program.graph, arguments)
    return max(rows)


@pytest.mark.parametrize("bias", [boolean_bias, arithmetic_bias, causal_bias, relative_bias])
@pytest.mark.parametrize("pool", [masked_mean, first_token, masked_max, masked_product, last_token])
def test_only_real_tokens_are_computed(bias, pool):
    program, after = unpadded(lambda b, ids, mask: pool(b, encode(b, ids, bias(b, mask)), mask))
    for mask in MASKS:
        assert_same(program, after, call(mask))
    assert rows_multiplied(after, call(REGULAR)) == 9
    assert census(after)["PackedAttention"] > 0
    assert bool(without_bias(after)) == (bias is not relative_bias)


def embed(b, ids, mask):
    return masked_mean(b, encode(b, ids, boolean_bias(b, mask)), mask)


def test_an_irregular_sequence_leaves_the_others_packed():
    assert rows_multiplied(unpadded(embed)[1], call([[1, 0, 0, 0], [0, 1, 1, 0], [1, 1, 0, 0]])) == 1 + 4 + 2


@pytest.mark.parametrize("dims", ["1 s", "3 s", "n 5", "3 5"])
def test_fixed_dims(dims):
    program, after = unpadded(embed, [f"i64 {dims}"] * 2)
    mask = REGULAR[2:] if dims == "1 s" else REGULAR
    assert_same(program, after, call(mask))
    assert rows_multiplied(after, call(mask)) == np.sum(mask)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_no_tokens(shape):
    program, after = unpadded(embed, n=(0, None), s=(0, None))
    assert len(without_bias(after)) == 2
    assert_same(program, after, call(np.ones(shape, np.int64)))


def test_padded_ids_are_still_checked():
    with pytest.raises(InputError, match="index 20 is out of range"):
        evaluate_program(unpadded(embed)[1], [np.array([[3, 20]]), np.array([[1, 0]])])


def test_a_mask_may_be_computed_or_inverted():
    def build(b, ids, mask):
        padding = b.map("eq", b.map("mul", ids, mask), 0)
        x = encode(b, ids, b.map("where", keys_of(b, padding), b.scalar(-np.inf, F32), 0))
        return masked_mean(b, x, b.map("not", padding))

    program, after = unpadded(build)
    arguments = [np.full((3, 5), 7), np.array(REGULAR)]
    assert_same(program, after, arguments)
    assert rows_multiplied(after, arguments) == 9


@pytest.mark.parametrize("outlier", [np.nan, 1e30])
@pytest.mark.parametrize("front_end", [lambda b, x: x, lambda b, x: b.emit(ops.Scan("add", 1), x)])
def test_an_outlier_in_a_padded_input_still_spreads(front_end, outlier):
    program, after = unpadded(lambda b, x, mask: embed(b, front_end(b, x), mask), ["f32 n s 8", "i64 n s"])
    features = np.ones((3, 5, 8), np.float32)
    features[1, 3, 2] = outlier
    assert np.isnan(evaluate_program(program, [features, np.array(REGULAR)])[0][1]).all()
    assert_same(program, after, [features, np.array(REGULAR)])
    assert rows_multiplied(after, [features, np.array(REGULAR)]) == 13


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_mask_that_replaces_scores_is_packed(is_causal):
    def build(b, x, mask):
        heads = b.unsqueeze(b.matmul(x, weight(b, 8, 8)), 1)
        scores = b.matmul(heads, b.transpose(heads, [0, 1, 3, 2]))
        if is_causal:
            scores = b.map("where", b.map("le", b.iota(x.shape[1]), b.iota(x.shape[1], 0, 2)), scores, LOWEST)
        scores = b.map("where", b.map("eq", keys_of(b, mask), 0), -1e9, scores)
        return masked_mean(b, b.squeeze(b.matmul(b.emit(Softmax(3), scores), heads), 1), mask)

    program, after = unpadded(build, ["f32 n s 8", "i64 n s"])
    assert [op.causal for op in without_bias(after)] == [0 if is_causal else None]
    for mask in MASKS:
        features = np.random.default_rng(0).standard_normal((*np.shape(mask), 8), np.float32)
        assert_same(program, after, [features, np.array(mask)])


def mix_tokens(b, x):
    return b.map("sub", x, b.mean(x, [1], keep=True))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, ids, mask: encode(b, ids, boolean_bias(b, mask)),
        lambda b, ids, mask: [embed(b, ids, mask), encode(b, ids, boolean_bias(b, mask))],
        lambda b, ids, mask: last_token(b, encode(b, ids, boolean_bias(b, mask)), mask, back=2),
        lambda b, ids, mask: last_token(
            b, encode(b, ids, boolean_bias(b, mask)), b.slice(mask, 0, mask.shape[0] - 1, mask.shape[0], -1)
        ),
        lambda b, ids, mask: b.mean(encode(b, ids, boolean_bias(b, mask)), [1]),
        lambda b, ids, mask: masked_mean(b, encode(b, ids, boolean_bias(b, mask, -4)), mask),
        lambda b, ids, mask: masked_mean(b, encode(b, ids, boolean_bias(b, mask)), b.map("sub", 1, mask)),
        lambda b, ids, mask: masked_mean(b, encode(b, ids, boolean_bias(b, mask)), ids),
        lambda b, ids, mask: masked_mean(b, mix_tokens(b, encode(b, ids, boolean_bias(b, mask))), mask),
        lambda b, ids, mask: masked_mean(b, encode(b, ids, boolean_bias(b, mask)), b.slice(mask, 0, size(0), 1)),
    ],
)
def test_padding_that_can_reach_a_result_is_computed(build):
    program, after = unpadded(build)
    assert not nodes_of(after, ops.Nonzero)
    assert_same(program, after, call(REGULAR))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, ids, mask: masked_mean(b, encode(b, ids, boolean_bias(b, mask), mix_tokens), mask),
        lambda b, ids, mask: b.slice(encode(b, ids, boolean_bias(b, mask)), 1, ids.shape[1] - 1, 1),
    ],
)
def test_the_part_that_is_proved_is_packed(build):
    program, after = unpadded(build)
    for mask in MASKS:
        assert_same(program, after, call(mask))


def test_padded_results_are_zero_on_request():
    program, after = unpadded(lambda b, ids, mask: encode(b, ids, boolean_bias(b, mask)), padded_outputs=True)
    (got,), (expected,) = (evaluate_program(p, call(REGULAR)) for p in (after, program))
    np.testing.assert_allclose(got, expected * np.array(REGULAR)[..., None], atol=1e-5)
    assert rows_multiplied(after, call(REGULAR)) == 9


def test_a_length_read_from_data():
    def build(b, ids, mask):
        def trimmed():
            longest = b.item(b.reduce("max", b.reduce("add", b.cast(b.cast(mask, DType.bool), DType.i64), [1]), [0]))
            b.require((longest >= 1) & (longest <= ids.shape[1]), "no tokens")
            kept = b.nonzero(b.map("lt", b.iota(ids.shape[1]), longest))
            return [b.gather(x, 1, kept) for x in (ids, mask)]

        return embed(b, *b.conditional(ids.shape[1] > 2, trimmed, lambda: [ids, mask]))

    program, after = unpadded(build)
    assert len(without_bias(after)) == 2
    for mask in MASKS:
        assert_same(program, after, call(mask))


def test_attention_within_a_branch():
    def build(b, ids, mask):
        return b.conditional(
            ids.shape[1] > 1, lambda: [embed(b, ids, mask)], lambda: [b.full([ids.shape[0], 8], 0, F32)]
        )

    program, after = unpadded(build)
    for mask in MASKS:
        assert_same(program, after, call(mask))
    assert rows_multiplied(after, call(REGULAR)) == 9
