"""Branches and loops."""

import numpy as np

from anyshape._compiler.ir.graph import DType, For, Graph, If, Node, While, ops
from anyshape._compiler.ir.sizes import Symbol, eq, size
from simplify.graphs import census, nodes_of, program_of, simplified, weight, work

SIZES = [{"n": n} for n in (1, 2, 5)]


def test_identical_branches_become_one():
    def build(b, x):
        def branch():
            positive = b.nonzero(b.map("lt", 0, b.matmul(x, weight(b, 3, 3))))
            inner = b.conditional(positive.shape[0] > 2, lambda: [b.slice(positive, 0, 0, 2, 2)], lambda: [positive])
            return [positive, *inner]

        return b.conditional(x.shape[0] > 1, branch, branch)

    counts = census(simplified(program_of(build, "f32 n 3"), *SIZES))
    assert (counts["If"], counts["MatMul"], counts["Nonzero"]) == (1, 1, 1)


def test_shared_work_is_hoisted():
    def build(b, x):
        def branch(combiner):
            return lambda: [b.reduce(combiner, b.matmul(x, weight(b, 3, 3)), [0]), x]

        return b.conditional(x.shape[0] > 1, branch("add"), branch("max"))

    after = simplified(program_of(build, "f32 n 3"), *SIZES)
    assert work(after) == {"MatMul": 1, "If": 1, "Reduce": 2}
    assert len(nodes_of(after, If)[0].outputs) == 1


def test_nothing_is_hoisted_past_the_check_that_guards_it():
    def build(b, x):
        def branch(least):
            b.require(x.shape[0] >= least, "too short")
            return [b.slice(x, 0, 2, 1)]

        return b.conditional(eq(x.shape[0] % 2, 0), lambda: branch(3), lambda: branch(5))

    simplified(program_of(build, "f32 n"), *({"n": n} for n in range(1, 7)))


def test_random_draws_are_not_merged():
    def build(b, x):
        def draws():
            return [b.emit(ops.Random(DType.f32, x.shape)) for _ in range(2)]

        return b.conditional(x.shape[0] > 1, draws, draws)

    assert census(simplified(program_of(build, "f32 n"), *SIZES))["Random"] == 4


def test_a_cheap_branch_becomes_a_where():
    def build(b, x):
        return b.conditional(x.shape[0] > 1, lambda: [b.map("neg", x)], lambda: [b.map("exp", x)])

    assert work(simplified(program_of(build, "f32 n"), *SIZES)) == {"neg": 1, "exp": 1, "where": 1}


def test_a_branch_that_is_valid_only_when_taken_stays_a_branch():
    def build(b, x):
        return b.conditional(x.shape[0] > 2, lambda: [b.map("neg", b.slice(x, 0, 2, 1))], lambda: [b.slice(x, 0, 0, 1)])

    assert census(simplified(program_of(build, "f32 n"), *SIZES))["If"] == 1


def test_a_conditional_pad_and_crop_need_no_branch():
    def build(b, x):
        (n,) = x.shape
        (padded,) = b.conditional(eq(n % 4, 0), lambda: [x], lambda: [b.pad(x, [1], [3 - n % 4], 7)])
        total = b.emit(ops.Scan("add", 0), padded)
        return b.conditional(n % 4 > 0, lambda: [b.slice(total, 0, 1, n)], lambda: [total])

    after = simplified(program_of(build, "f32 n"), *({"n": n} for n in range(1, 10)))
    assert work(after) == {"Pad": 1, "Scan": 1, "Slice": 1}


def test_sibling_branches_may_bind_the_same_symbol():
    count = Symbol("count", None)

    def branch(source):
        result = Node(ops.Scalar(size(count) + 1), (), None)
        return Graph((), (Node(ops.Item(count), (source,), None), result), result.outputs)

    def build(b, x, y):
        return b.place(If(x.shape[0] > 1, branch(b.scalar(x.shape[0], DType.i64)), branch(y))).outputs

    simplified(program_of(build, "f32 n", "i64"), *([np.ones(n, np.float32), np.array(40)] for n in (1, 2)))


def test_unread_results_of_a_branch_are_dropped():
    def build(b, x):
        def branch(combiner):
            return lambda: [b.nonzero(b.map(combiner, x, 0)), b.reduce(combiner, x, [0])]

        return b.conditional(x.shape[0] > 1, branch("min"), branch("max"))[1]

    assert work(simplified(program_of(build, "f32 n"), *SIZES)) == {"If": 1, "Reduce": 2}


def test_unread_values_of_a_for_loop_are_dropped():
    def build(b, x):
        def turn(index, carried):
            total, step, idle = carried
            return [b.map("add", total, step), b.map("add", step, index), b.map("exp", idle), b.map("sin", total), step]

        results = b.for_loop(x.shape[0], [x, x, x], turn)
        return results[0], results[4]

    after = simplified(program_of(build, "f32 n"), *SIZES)
    assert (len(nodes_of(after, For)[0].outputs), census(after)["exp"], census(after)["sin"]) == (3, 0, 0)


def test_a_while_loop_keeps_a_value_whose_size_is_read():
    def build(b, x):
        def turn(carried):
            grown, total, idle = carried
            longer = b.concat([grown, x], 0)
            flag = b.scalar(longer.shape[0] < 9, DType.bool)
            return [flag, longer, b.map("add", total, 1), b.concat([idle, idle], 0)]

        return b.while_loop(b.constant(True), [x, x, x], turn)[1]

    assert len(nodes_of(simplified(program_of(build, "f32 n"), *SIZES), While)[0].outputs) == 2
