"""A broadcast piece of a concatenation is multiplied by its weights once."""

import pytest

from anyshape._compiler.ir.graph import ops, verify
from anyshape._compiler.passes.simplify import factor_repeated_rows
from simplify.graphs import arguments_of, assert_same, nodes_of, program_of, simplified, weight


def pairs(pieces, width=8):
    """The product of a concatenation over all pairs of two lists' rows."""

    def build(b, x, y):
        shape = [x.shape[0], y.shape[0], width]
        left, right = b.broadcast(b.reshape(x, [x.shape[0], 1, width]), shape), b.broadcast(y, shape)
        joined = b.concat(pieces(b, left, right), -1)
        return b.matmul(joined, weight(b, int(joined.shape[-1]), 5)), joined

    return build


def left_sides(build, width=8, results=slice(1), **bounds):
    bounds = {"n": (0, None), "m": (0, None)} | bounds
    program = simplified(
        program_of(lambda *given: build(*given)[results], f"f32 n {width}", f"f32 m {width}", **bounds)
    )
    factored = factor_repeated_rows(program)
    verify(factored, "factor_repeated_rows")
    for n, m in [(3, 2), (1, 1), (0, 2), (2, 0)]:
        assert_same(program, factored, arguments_of(program, n=n, m=m))
    return sorted(str(node.inputs[0].type) for node in nodes_of(factored, ops.MatMul))


def with_products(b, left, right):
    return [left, b.map("mul", left, right), right, b.map("sub", left, right)]


def test_only_the_pieces_that_differ_stay_in_the_large_product():
    assert left_sides(pairs(with_products)) == ["f32[1, m, 8]", "f32[n, 1, 8]", "f32[n, m, 16]"]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (lambda b, left, right: [left, right], ["f32[1, m, 8]", "f32[n, 1, 8]"]),
        (lambda b, left, right: [left, b.map("exp", left)], ["f32[n, 1, 8]"] * 2),
    ],
)
def test_no_large_product_remains_if_every_piece_repeats(pieces, expected):
    assert left_sides(pairs(pieces)) == expected


def test_narrow_pieces_and_few_repeats_are_left_alone():
    assert left_sides(pairs(with_products, 4), 4) == ["f32[n, m, 16]"]
    assert left_sides(pairs(with_products), n=(0, 3)) == ["f32[n, 1, 8]", "f32[n, m, 24]"]


def test_a_concatenation_that_is_needed_anyway_is_left_alone():
    assert left_sides(pairs(with_products), results=slice(2)) == ["f32[n, m, 32]"]
