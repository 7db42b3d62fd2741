"""Formulas of indices, checks, and what checks say about sizes."""

import numpy as np
import pytest

from anyshape._compiler.ir.graph import DType, ops
from anyshape._compiler.ir.sizes import Symbol, eq
from simplify.graphs import census, nodes_of, program_of, simplified, weight, work


def bounds(program):
    return {symbol.name: (symbol.low, symbol.high) for symbol in program.sizes}


def look_up(b, index, rows=8):
    return b.gather(weight(b, rows, 3), 0, b.checked_index(index, rows, wrap=True))


@pytest.mark.parametrize("least", [0, 1])
@pytest.mark.parametrize("buffered", [False, True])
def test_a_position_table_becomes_a_slice_and_a_bound(least, buffered):
    def build(b, x):
        (length,) = x.shape
        if buffered:
            b.require(length <= 100, "too long")
        return look_up(
            b, b.map("add", b.slice(b.constant(np.arange(100)), 0, 0, length) if buffered else b.iota(length), 2)
        )

    after = simplified(program_of(build, "f32 s", s=(least, None)), *({"s": s} for s in (least, 6, 7)))
    assert work(after) == {"Slice": 1}
    assert bounds(after) == {"s": (least, 6)}


def test_an_empty_batch_reads_no_position():
    program = program_of(lambda b, x: look_up(b, b.broadcast(b.iota(x.shape[1]), x.shape)), "f32 n s", n=(0, None))
    after = simplified(program, {"n": 0, "s": 20}, {"n": 1, "s": 20}, {"n": 2, "s": 8})
    assert bounds(after)["s"] == (1, None)


@pytest.mark.parametrize(("high", "checks"), [(7, 0), (8, 1)])
def test_clamped_indices_need_no_check(high, checks):
    program = program_of(lambda b, x: look_up(b, b.map("min", b.map("max", x, 0), high)), "i64 n")
    assert census(simplified(program, [np.array([-5, 3])], [np.array([100])]))["Check"] == checks


def test_indices_from_data_stay_checked():
    program = program_of(lambda b, x: look_up(b, b.map("add", x, 1)), "i64 n")
    assert census(simplified(program, *([np.array([n])] for n in (-10, -9, 6, 7, 2**63 - 1))))["Check"] == 2


def test_sorted_positions_need_no_check():
    def build(b, x):
        order = b.emit(ops.ArgSort(0, False, x.shape[0]), x)
        return b.gather(x, 0, b.checked_index(order, x.shape[0], wrap=True))

    assert work(simplified(program_of(build, "f32 n"), {"n": 5})) == {"ArgSort": 1, "Gather": 1}


def test_the_coordinates_of_a_nonzero_need_no_check():
    def build(b, x):
        flat = b.nonzero(x)
        indices = (b.map(function, flat, x.shape[1]) for function in ("div", "rem"))
        return b.gather(x, 0, *(b.checked_index(index, dim, wrap=True) for index, dim in zip(indices, x.shape)))

    after = simplified(program_of(build, "bool n m"), {"n": 5, "m": 3})
    assert work(after) == {"Nonzero": 1, "div": 1, "rem": 1, "Gather": 1}


def test_arithmetic_that_wraps_proves_nothing():
    def build(b, x, small):
        narrow = b.map("add", b.cast(b.iota(x.shape[0]), DType.i8), 100)
        return b.map("lt", x, b.map("add", x, 1)), b.map("le", 0, narrow), b.map("le", 0, b.map("abs", small))

    simplified(program_of(build, "i64 n", "i8 n"), [np.full(40, 2**63 - 1), np.full(40, -128, np.int8)])


def test_a_gather_by_ramps_is_a_view():
    def build(b, x):
        return b.gather(x, 0, b.iota(x.shape[0], 2, 3), b.iota(x.shape[1], 0, 3))

    assert work(simplified(program_of(build, "f32 n m 2"), {"n": 3, "m": 4})) == {}


def test_a_diagonal_is_not_a_slice():
    program = program_of(lambda b, x: b.gather(x, 0, b.iota(x.shape[0]), b.iota(x.shape[0])), "f32 n n")
    assert census(simplified(program, {"n": 3}))["Gather"] == 1


@pytest.mark.parametrize("least", [0, 1])
def test_items_that_sizes_decide(least):
    def build(b, x):
        ones = b.full(x.shape, 1, DType.i64)
        total = b.item(b.reduce("add", ones, [0]))
        any_set = b.item(b.reduce("max", b.map("le", 0, b.iota(x.shape[0])), [0]))
        return b.iota(total), b.scalar(any_set, DType.i64)

    after = simplified(program_of(build, "f32 n", n=(least, None)), {"n": least}, {"n": 4})
    assert census(after)["Item"] == 0


def test_an_item_keeps_its_bounds_once_it_is_known():
    def build(b, x):
        count = Symbol("count", 2, 5)
        b.place(ops.Item(count, ("bad count",)), b.scalar(x.shape[0], DType.i64))
        return b.iota(count)

    assert bounds(simplified(program_of(build, "f32 n"), *({"n": n} for n in (1, 2, 5, 6)))) == {"n": (2, 5)}


def test_checks_narrow_the_bounds_of_inputs():
    def build(b, x):
        (n,) = x.shape
        b.require(((n - 10) // 5 + 1 - 3) // 2 >= 0, "too short")
        b.require(n * n <= 10000, "too long")
        b.require(~eq(n, 50), "unlucky")
        return x

    after = simplified(program_of(build, "f32 n"), *({"n": n} for n in (19, 20, 50, 100, 101)))
    assert bounds(after) == {"n": (20, 100)}
    assert census(after)["Check"] == 1


def test_a_check_in_a_branch_narrows_nothing():
    def build(b, x):
        def guarded():
            b.require(x.shape[0] <= 4, "too long")
            return [x]

        return b.conditional(b.item(b.map("lt", b.reduce("add", x, [0]), 0)), guarded, lambda: [x])

    after = simplified(program_of(build, "f32 n"), [np.ones(9, np.float32)], [-np.ones(9, np.float32)])
    assert bounds(after) == {"n": (1, None)}


def test_an_equation_reaches_earlier_nodes():
    def build(b, x, y, z):
        total = b.map("add", x, y)
        b.conform(y, x.shape, "y")
        b.conform(z, [2 * x.shape[0]], "z")
        return total

    calls = [{"n": n, "m": m, "k": k} for n, m, k in [(3, 3, 6), (3, 1, 6), (3, 3, 5), (8, 8, 16)]]
    after = simplified(program_of(build, "f32 n", "f32 m", "f32 k", n=(1, 9), m=(0, 7)), *calls)
    assert bounds(after) == {"n": (1, 7)}
    assert census(after) == {"add": 1}


def test_a_checked_count_is_replaced_after_its_check():
    def build(b, x):
        count = b.item(b.reduce("add", x, [0]))
        b.require(eq(count, x.shape[0]), "wrong count")
        return b.iota(count)

    after = simplified(program_of(build, "i64 n"), [np.array([2, 0])], [np.array([2, 1])])
    assert nodes_of(after, ops.Iota)[0].op.length == after.graph.parameters[0].shape[0]
