"""Scores by relative position within an attention's bias: narrowing their table, and skipping padding behind them."""

import numpy as np
import pytest

from anyshape._compiler.ir.graph import DType, Evaluator, Softmax, bind_sizes, evaluate_program, ops, verify
from anyshape._compiler.passes.relative_positions import narrow_position_tables
from anyshape._compiler.passes.simplify import simplify
from anyshape._compiler.passes.unpad import skip_padding
from simplify.graphs import assert_same, nodes_of, program_of, weight
from simplify.test_unpad import LOWEST, MASKS, REGULAR, call, first_token, masked_mean, rows_multiplied

DISTANCES = 7


def by_distance(b, s):
    distance = b.map("sub", b.iota(s, 0, 2), b.iota(s))
    return b.map("min", b.map("max", b.map("add", distance, 3), 0), DISTANCES - 1)


def by_sum(b, s):
    return b.map("min", b.map("add", b.iota(s, 0, 2), b.iota(s)), DISTANCES - 1)


def position_scores(b, x, table, index=by_distance, token=lambda b, s: b.iota(s, 1, 3)):
    """As DeBERTa has them, with sequences and heads on one axis."""
    both, s, _ = x.shape
    repeated = b.reshape(b.broadcast(table, [both // 2, 2, DISTANCES, 4]), [both, DISTANCES, 4])
    scores = b.matmul(x, b.transpose(repeated, [0, 2, 1]))
    return b.gather(scores, 0, b.iota(both, 0, 3), token(b, s), index(b, s))


def disentangled(b, q, k, table, **options):
    by_key = b.transpose(position_scores(b, k, table, **options), [0, 2, 1])
    return b.map("div", b.map("add", position_scores(b, q, table, **options), by_key), 3)


def layer(b, x, mask, seed, terms):
    n, s, _ = x.shape
    projected = (b.reshape(b.matmul(x, weight(b, 8, 8, seed=seed + part)), [n, s, 2, 4]) for part in range(3))
    q, k, v = (b.reshape(b.transpose(y, [0, 2, 1, 3]), [2 * n, s, 4]) for y in projected)
    scores = b.matmul(q, b.transpose(k, [0, 2, 1]))
    scores = b.map("add", scores, terms(b, q, k, weight(b, 2, DISTANCES, 4, seed=seed)))
    pairs = b.map("mul", b.reshape(mask, [n, 1, 1, s]), b.reshape(mask, [n, 1, s, 1]))
    scores = b.map("where", b.cast(pairs, DType.bool), b.reshape(scores, [n, 2, s, s]), LOWEST)
    mixed = b.matmul(b.reshape(b.emit(Softmax(3), scores), [2 * n, s, s]), v)
    return b.map("add", x, b.reshape(b.transpose(b.reshape(mixed, [n, 2, s, 4]), [0, 2, 1, 3]), x.shape))


def encode(b, ids, mask, terms=disentangled, between=lambda b, x: x):
    x = b.gather(weight(b, 20, 8), 0, b.checked_index(ids, 20, wrap=False))
    return layer(b, between(b, layer(b, x, mask, 0, terms)), mask, 10, terms)


def optimized(build, inputs=("i64 n s", "i64 n s"), **bounds):
    program = program_of(build, *inputs, **bounds)
    after = skip_padding(narrow_position_tables(simplify(program)))
    verify(after, "skip_padding")
    return program, after


@pytest.mark.parametrize("pool", [masked_mean, first_token])
@pytest.mark.parametrize("dims", ["n s", "1 s"])
def test_only_real_tokens_are_computed(pool, dims):
    program, after = optimized(lambda b, ids, mask: pool(b, encode(b, ids, mask), mask), [f"i64 {dims}"] * 2)
    for mask in MASKS:
        assert_same(program, after, call(mask if dims == "n s" else mask[-1:]))
    mask = REGULAR if dims == "n s" else REGULAR[-1:]
    assert rows_multiplied(after, call(mask)) == np.sum(mask)


def last_rows(b, q, k, table):
    return disentangled(b, q, k, table, token=lambda b, s: b.map("sub", s - 1, b.iota(s, 1, 3)))


def other_sequences(b, q, k, table):
    terms = disentangled(b, q, k, table)
    return b.slice(terms, 0, terms.shape[0] - 1, terms.shape[0], -1)


def read_twice(b, q, k, table):
    terms = position_scores(b, q, table)
    return b.map("add", terms, b.reduce("max", terms, [1], keep=True))


def magnified(b, q, k, table):
    return b.map("mul", disentangled(b, q, k, table), 3e38)


def infinite_table(b, q, k, table):
    return disentangled(b, q, k, b.constant(np.full(table.constant.shape, -np.inf, np.float32)))


@pytest.mark.parametrize("terms", [last_rows, other_sequences, read_twice, magnified, infinite_table])
def test_a_bias_that_padding_can_reach_or_that_can_undo_the_mask_is_left_padded(terms):
    program, after = optimized(lambda b, ids, mask: masked_mean(b, encode(b, ids, mask, terms), mask))
    assert rows_multiplied(after, call(REGULAR)) == 15
    assert_same(program, after, call(REGULAR))


def test_a_nan_from_a_front_end_that_runs_after_the_first_layer_still_spreads():
    def build(b, ids, mask, features):
        def between(b, x):
            return b.map("add", x, b.emit(ops.Scan("add", 1), features))

        return masked_mean(b, encode(b, ids, mask, between=between), mask)

    program, after = optimized(build, ["i64 n s", "i64 n s", "f32 n s 8"])
    features = np.ones((3, 5, 8), np.float32)
    features[1, 3, 2] = np.nan
    assert np.isnan(evaluate_program(program, [*call(REGULAR), features])[0][1]).all()
    assert_same(program, after, [*call(REGULAR), features])


def columns_multiplied(program, arguments):
    columns = []

    def watch(node, results):
        if isinstance(node.op, ops.MatMul):
            columns.append(results[0].shape[-1])

    Evaluator(bind_sizes(program, arguments), watch).run(program.graph, arguments)
    return columns


@pytest.mark.parametrize("length", [1, 2, 4, 5, 9])
@pytest.mark.parametrize("index", [by_distance, by_sum])
def test_a_table_is_cut_to_the_distances_that_occur(index, length):
    def build(b, x):
        return position_scores(b, b.reshape(x, [2 * x.shape[0], -1, 4]), weight(b, 2, DISTANCES, 4), index)

    program, after = optimized(build, ["f32 n 2 s 4"])
    arguments = [np.random.default_rng(0).standard_normal((3, 2, length, 4), np.float32)]
    assert_same(program, after, arguments)
    expected = min(2 * length - 1, DISTANCES) if index is by_distance else DISTANCES
    assert columns_multiplied(after, arguments) == [expected]
    assert not nodes_of(after, ops.Item)


@pytest.mark.parametrize("length", [1, 3, DISTANCES])
@pytest.mark.parametrize("table_shape", [(4, DISTANCES), (3, 1, DISTANCES), (1, 4, DISTANCES), (3, 4, DISTANCES)])
def test_a_short_sequence_has_a_column_for_each_diagonal(table_shape, length):
    def build(b, x):
        table = weight(b, *table_shape)
        if table.rank == 3:
            table = b.reshape(b.broadcast(table, [2, 3, 4, DISTANCES]), [6, 4, DISTANCES])
        s = x.shape[1]
        return b.gather(b.matmul(x, table), 1, b.iota(s, 0, 2), by_distance(b, s))

    program, after = optimized(build, ["f32 6 s 4"], s=(1, DISTANCES))
    arguments = [np.random.default_rng(0).standard_normal((6, length, 4), np.float32)]
    assert_same(program, after, arguments)
    assert columns_multiplied(after, arguments) == [2 * length - 1]
