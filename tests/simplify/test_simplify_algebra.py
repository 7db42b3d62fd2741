"""Constants, views, identities and the folding of scales and pads."""

import numpy as np
import pytest

from anyshape._compiler.ir.graph import DType, Pool, as_shape, ops
from simplify.graphs import SPECIAL, census, nodes_of, program_of, simplified, weight, work

F32 = DType.f32


def test_work_on_constants_is_folded():
    def build(b, x):
        table = b.map("exp", b.matmul(weight(b, 4, 5), weight(b, 5, 3)))
        return b.map("add", x, b.reduce("add", b.map("mul", table, b.cast(b.iota(3), F32)), [0]))

    assert work(simplified(program_of(build, "f32 n 3"), {"n": 2})) == {"add": 1}


def test_a_large_broadcast_is_not_materialised():
    def build(b, x):
        return b.map("add", b.map("mul", b.broadcast(weight(b, 600), [600, 600]), 3), x)

    after = simplified(program_of(build, "f32 600 600"), {})
    assert [node.op.array.size for node in nodes_of(after, ops.Constant)] == [600]


def test_a_view_of_a_large_weight_is_not_copied():
    table = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)
    after = simplified(
        program_of(lambda b, x: b.matmul(x, b.transpose(b.constant(table), [1, 0])), "f32 n 40"), {"n": 2}
    )
    assert [node.op.array is table for node in nodes_of(after, ops.Constant)] == [True]


def test_equal_weights_become_one_array():
    after = simplified(program_of(lambda b, x: b.matmul(b.matmul(x, weight(b, 80, 80)), weight(b, 80, 80)), "f32 n 80"))
    assert census(after)["Constant"] == 1


@pytest.mark.parametrize(
    ("function", "operand", "dropped"),
    [
        ("mul", 1, True),
        ("div", 1, True),
        ("pow", 1, True),
        ("sub", 0.0, True),
        ("add", -0.0, True),
        ("max", -np.inf, True),
        ("min", np.inf, True),
        ("add", 0.0, False),
        ("sub", -0.0, False),
        ("mul", 0.0, False),
        ("max", np.finfo(np.float32).min, False),
    ],
)
def test_only_exact_identities_are_dropped(function, operand, dropped):
    after = simplified(program_of(lambda b, x: b.map(function, x, operand), "f32 n"), [SPECIAL], exact=True)
    assert work(after) == ({} if dropped else {function: 1})


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda b, x: b.map("neg", b.map("neg", x)), {}),
        (lambda b, x: b.map("pow", x, 2), {"mul": 1}),
        (lambda b, x: b.map("div", x, 8), {"mul": 1}),
        (lambda b, x: b.map("div", x, 3), {"div": 1}),
        (lambda b, x: b.map("sub", x, x), {"sub": 1}),
        (lambda b, x: b.map("eq", x, x), {"eq": 1}),
        (lambda b, x: b.map("where", b.map("lt", x, 0), x, x), {}),
        (lambda b, x: b.map("where", b.map("not", b.map("lt", x, 0)), x, 2), {"lt": 1, "where": 1}),
        (lambda b, x: b.cast(b.cast(x, DType.f64), F32), {}),
        (lambda b, x: b.cast(b.cast(x, DType.bool), F32), {"Cast": 2}),
    ],
)
def test_algebra_keeps_every_bit(build, left):
    assert work(simplified(program_of(build, "f32 n"), [SPECIAL], exact=True)) == left


def test_a_cast_that_rounds_is_kept():
    program = program_of(lambda b, x: b.cast(b.cast(x, DType.f64), DType.i64), "i64 n")
    assert work(simplified(program, [np.array([2**53 + 1])])) == {"Cast": 2}


def test_transposes_merge_across_reshapes():
    def build(b, x):
        n, s = x.shape[:2]
        keys = b.transpose(b.reshape(b.transpose(x, [0, 2, 1, 3]), [n * 3, s, 4]), [0, 2, 1])
        return b.transpose(b.reshape(keys, [n, 3, 4, s]), [0, 3, 1, 2])

    assert not census(simplified(program_of(build, "f32 n s 3 4"), {"n": 2, "s": 5}))


def test_a_slice_reaches_into_one_part_only_if_it_must_lie_there():
    def build(b, x, y):
        joined = b.concat([x, y], 0)
        return b.slice(joined, 0, x.shape[0], y.shape[0]), b.slice(joined, 0, 1, 1)

    after = simplified(program_of(build, "f32 n", "f32 m"), {"n": 1, "m": 2}, {"n": 3, "m": 1})
    assert after.graph.outputs[0] is after.graph.parameters[1]
    assert work(after) == {"Concat": 1, "Slice": 1}


def test_adjacent_slices_join():
    def build(b, x):
        return b.concat([b.slice(x, 1, 0, 2), b.slice(x, 1, 2, 4)], 1)

    assert not census(simplified(program_of(build, "f32 n 6"), {"n": 2}))


def conv(b, x, filters):
    return b.emit(ops.Conv((1, 1), (1, 1), as_shape([1, 0]), as_shape([1, 0])), x, filters)


def batch_norm(b, x):
    mean, gain, shift = (weight(b, 4, 1, 1, seed=seed) for seed in range(3))
    return b.map("add", b.map("mul", b.map("div", b.map("sub", x, mean), b.map("exp", gain)), gain), shift)


IMAGE = {"n": 2, "h": 4}


def test_batch_norm_folds_into_the_filters():
    after = simplified(program_of(lambda b, x: batch_norm(b, conv(b, x, weight(b, 4, 3, 3, 3))), "f32 n 3 h 5"), IMAGE)
    assert work(after) == {"Conv": 1, "add": 1}


def test_half_precision_filters_are_left_as_they_are():
    filters = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float16).astype(np.float32)
    after = simplified(program_of(lambda b, x: batch_norm(b, conv(b, x, b.constant(filters))), "f32 n 3 h 5"), IMAGE)
    assert work(after) == {"Conv": 1, "mul": 1, "add": 1}
    assert nodes_of(after, ops.Conv)[0].inputs[1].constant is filters


def test_a_scale_is_not_folded_where_it_would_repeat_work_or_mix_channels():
    def build(b, x):
        shared, other = b.matmul(x, weight(b, 3, 3)), b.matmul(x, weight(b, 3, 3, seed=1))
        return shared, b.map("mul", shared, weight(b, 3)), b.map("mul", other, weight(b, 3, 1))

    assert work(simplified(program_of(build, "f32 3 3"), {})) == {"MatMul": 2, "mul": 2}


@pytest.mark.parametrize(("fill", "pads"), [(0, 0), (1, 1)])
def test_zero_padding_folds_into_a_convolution(fill, pads):
    def build(b, x):
        return conv(b, b.pad(x, [0, 0, x.shape[2] % 2, 1], [0, 0, 1, 2], fill), weight(b, 4, 3, 3, 3))

    assert census(simplified(program_of(build, "f32 n 3 h 5"), IMAGE, {"n": 1, "h": 3}))["Pad"] == pads


@pytest.mark.parametrize(("combiner", "fill", "pads"), [("add", 0, 0), ("max", -np.inf, 0), ("max", 0, 1)])
def test_only_the_identity_folds_into_a_pool(combiner, fill, pads):
    def build(b, x):
        none = as_shape([0, 0])
        return b.emit(Pool(combiner, (1, 3), (1, 2), (1, 1), none, none), b.pad(x, [0, 1], [0, 2], fill))

    assert census(simplified(program_of(build, "f32 n h"), {"n": 8, "h": 4}))["Pad"] == pads


@pytest.mark.parametrize(("start", "cropped", "slices"), [(0, 1, 0), (1, 1, 0), (0, 2, 1)])
def test_rows_cut_from_a_convolution_come_off_its_padding(start, cropped, slices):
    def build(b, x):
        y = b.map("add", conv(b, x, weight(b, 4, 3, 3, 3)), weight(b, 4, 1, 1))
        return b.slice(y, 2, start, y.shape[2] - start - cropped)

    assert census(simplified(program_of(build, "f32 n 3 h 5", h=(3, None)), IMAGE))["Slice"] == slices


def test_a_function_of_a_repeated_tensor_is_computed_once():
    after = simplified(program_of(lambda b, x: b.map("cos", b.concat([x, x], 0)), "f32 n"), {"n": 3})
    assert isinstance(after.graph.outputs[0].op, ops.Concat)


def random_views(b, x, rng):
    for _ in range(8):
        axis = int(rng.integers(x.rank))
        dim = x.shape[axis]
        match rng.integers(8):
            case 0:
                x = b.transpose(x, list(map(int, rng.permutation(x.rank))))
            case 1 if axis:
                x = b.reshape(x, [*x.shape[: axis - 1], x.shape[axis - 1] * dim, *x.shape[axis + 1 :]])
            case 2 if (half := dim.exact_quotient(2)) is not None:
                x = b.reshape(x, [*x.shape[:axis], *[(2, half), (half, 2)][rng.integers(2)], *x.shape[axis + 1 :]])
            case 3 if x.rank < 5:
                x = b.broadcast(b.unsqueeze(x, axis), [*x.shape[:axis], 2, *x.shape[axis:]])
            case 4:
                x = b.slice(
                    x, axis, *[(dim // 2, dim - dim // 2), (dim - 1, dim, -1), (0, (dim + 1) // 2, 2)][rng.integers(3)]
                )
            case 5:
                x = b.concat([x, b.map("mul", x, 2)], axis)
            case 6:
                x = b.gather(x, axis, b.map("sub", dim - 1, b.iota(dim)))
            case 7:
                x = b.map("add", b.reduce("max", x, [axis], keep=True), x)
    return x


@pytest.mark.parametrize("seed", range(150))
def test_random_chains_of_views(seed):
    def build(b, x):
        n, _, m = x.shape
        counted = b.map("add", b.iota(n, 0, 3), b.broadcast(b.map("mul", b.iota(m), 3), x.shape))
        return [random_views(b, source, np.random.default_rng(seed)) for source in (x, counted)]

    program = program_of(build, "f32 n 4 m", n=(seed % 2, None))
    simplified(program, {"n": 3, "m": 2}, {"n": seed % 2, "m": 1}, exact=True)
