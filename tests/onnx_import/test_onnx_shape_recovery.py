"""Every dim that can be known is, and nothing is assumed."""

import numpy as np
import onnx
import pytest

import anyshape
from anyshape._compiler.ir.graph import evaluate_program, ops
from anyshape._compiler.onnx_shapes import recover_shapes
from onnx_import.small_models import assert_matches, floats, model, result_types, simplified

INTS = {name: np.array([n]) for name, n in [("zero", 0), ("one", 1), ("two", 2), ("rest", -1), ("width", 768)]}


def op_types(program):
    return {type(node.op) for node in program.graph.walk()}


def test_a_shape_chain_vanishes():
    source = model(
        """(float[n, 768] x) => (float[] y) {
            shape = Shape(x)  n = Gather(shape, zero)  target = Concat<axis=0>(one, n, width)  y = Reshape(x, target)
        }""",
        **INTS,
    )
    program = assert_matches(source, [floats(3, 768)], [floats(1, 768)])
    assert str(program.results[0].type) == "f32[1, n, 768]"
    assert op_types(program) <= {ops.Reshape, ops.Check}


def test_a_slice_keeps_the_other_dims():
    source = model("(float[1, n, 4] x, int64[1] end) => (float[] y) { y = Slice(x, one, end, one) }", **INTS)
    program = assert_matches(source, *([floats(1, 5, 4), [end]] for end in (-9, -1, 0, 3, 99)))
    assert program.results[0].shape[::2] == (1, 4)


@pytest.mark.parametrize(("to", "halve"), [(6, "Identity(half)"), (1, "Floor(half)")])
def test_sizes_survive_int32_and_float32(to, halve):
    source = model(
        f"""(float[n] x) => (float[] y) {{
            shape = Shape(x)  narrow = Cast<to={to}>(shape)  divisor = CastLike(two, narrow)
            half = Div(narrow, divisor)  whole = {halve}  count = Cast<to=7>(whole)  y = ConstantOfShape(count)
        }}""",
        **INTS,
    )
    assert str(assert_matches(source, [floats(7)], [floats(0)]).results[0].type) == "f32[n//2]"


def test_an_equality_reaches_tensors_before_and_after_it():
    source = model(
        """(float[m, k] a, float[j, 5] b, float[p, q] c) => (float[] y) {
            early = Relu(b)  product = MatMul(a, early)  y = Concat<axis=0>(product, c)
        }"""
    )
    shapes = {name: str(type) for name, type in recover_shapes(source).items()}
    assert shapes == {
        "a": "f32[m, k]",
        "b": "f32[k, 5]",
        "c": "f32[p, 5]",
        "early": "f32[k, 5]",
        "product": "f32[m, 5]",
        "y": "f32[m + p, 5]",
    }


def test_equal_counts_share_a_symbol():
    source = model(
        """(float[n] x, int64[1] k) => (int64[] first, int64[] second, float[] third, float[] fourth) {
            first = NonZero(x)  same = Identity(x)  second = NonZero(same)
            third = ConstantOfShape(k)  moved = Concat<axis=0>(two, k)  fourth = ConstantOfShape(moved)
        }""",
        **INTS,
    )
    first, second, third, fourth = assert_matches(source, [np.float32([0, 2, 3]), [4]]).results
    assert first.shape == second.shape
    assert third.shape[0] == fourth.shape[1] != first.shape[1]


def test_stale_annotations_are_ignored():
    source = model("(float[n, 3] x) => (float[7, 7, 7] y) <float[1, 2] z> { z = Relu(x)  y = Transpose(z) }")
    assert result_types(source) == ["f32[3, n]"]


@pytest.mark.parametrize("dims", [("?", "?"), ("m", "n")])
def test_dims_that_meet_in_a_broadcast_may_each_be_1(dims):
    source = model(f"(float[{dims[0]}] a, float[{dims[1]}] b) => (float[] y) {{ y = Add(a, b) }}")
    sizes = [(3, 3), (1, 4), (4, 1), (1, 1), (0, 1), (1, 0)]
    program = assert_matches(source, *([floats(m), floats(n, seed=1)] for m, n in sizes))
    with pytest.raises(anyshape.InputError, match=r"cannot broadcast \[2\] and \[3\]"):
        evaluate_program(program, [floats(2), floats(3)])


def test_a_later_check_decides_an_earlier_broadcast():
    source = model(
        """(float[s, t] scores, float[m] mask, float[t, 4] values) => (float[] masked, float[] y) {
            masked = Add(scores, mask)  y = MatMul(masked, values)
        }"""
    )
    program = assert_matches(source, *([floats(2, t), floats(m), floats(t, 4)] for t, m in [(3, 3), (3, 1), (1, 1)]))
    assert str(program.results[0].type) == "f32[s, t]"


def test_a_remainder_of_sizes_stays_plain():
    source = model(
        "(float[n] x) => (float[] y) { n = Shape(x)  m = Neg(n)  odd = Mod(m, two)  y = ConstantOfShape(odd) }", **INTS
    )
    assert "select" not in str(assert_matches(source, [floats(3)], [floats(4)]).results[0].type)


def test_a_position_table_bounds_the_length():
    source = model(
        """(float[s, 4] x) => (float[] y) {
            s = Shape<end=1>(x)  rows = Slice(table, zero, s, zero)  y = Add(x, rows)
        }""",
        table=floats(16, 4),
        **INTS,
    )
    program = assert_matches(source, [floats(16, 4)], [floats(1, 4)])
    assert str(program.results[0].type) == "f32[s, 4]"
    assert program.sizes[0].high == 16


def test_a_reshape_by_data_follows_every_convention():
    source = model("(float[a, b] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }")
    program = assert_matches(source, *([floats(4, 6), shape] for shape in ([0, -1], [-1, 3], [8, 3], [0, 0], [-1, 0])))
    for shape in ([-1, -1], [5, -1], [-4, -6]):
        with pytest.raises(anyshape.InputError, match="cannot reshape"):
            evaluate_program(program, [floats(4, 6), np.array(shape)])


def test_a_backward_slice_clamps_as_onnx_does():
    source = model(
        "(float[n] x, int64[1] start, int64[1] end) => (float[] y) { y = Slice(x, start, end, zero, rest) }", **INTS
    )
    assert_matches(source, *([floats(4), [start], [end]] for start in (-9, -1, 2, 9) for end in (-9, -2, 0)))


def test_a_squeeze_without_axes_checks_the_dims_it_kept():
    program = assert_matches(model("(float[n, 1] x) => (float[] y) { y = Squeeze(x) }"), [floats(3, 1)])
    with pytest.raises(anyshape.InputError, match="compiled to keep dim 0"):
        evaluate_program(program, [floats(1, 1)])


class TestShapesAndBounds:
    source = model("(float[batch, ?] x, float[batch, 3] z) => (float[] y) { y = Concat<axis=1>(x, z) }")

    @pytest.mark.parametrize(
        ("shapes", "bounds", "expected"),
        [
            (None, None, "f32[batch, x_1 + 3]"),
            ({"x": "b w"}, None, "f32[b, w + 3]"),
            (["2 4", None], None, "f32[2, 7]"),
            (None, {"batch": (5, 5)}, "f32[5, x_1 + 3]"),
        ],
    )
    def test_they_rename_and_fix_dims(self, shapes, bounds, expected):
        assert result_types(self.source, shapes, bounds) == [expected]

    def test_they_bound_dims(self):
        sizes = simplified(self.source, bounds={"x_1": (2, 9)}).sizes
        assert [(size.low, size.high) for size in sizes] == [(0, None), (2, 9)]

    @pytest.mark.parametrize(
        ("shapes", "bounds", "message"),
        [
            ({"w": "b"}, None, "no input 'w'; its inputs are x, z"),
            (["b w"], None, "1 entries for 2 inputs"),
            ({"x": "b"}, None, "has 2 dims"),
            ({"z": "b 4"}, None, "dim 1 is 3 in the file"),
            (None, {"b": (1, 2)}, "no dim is called 'b'.*batch, x_1"),
        ],
    )
    def test_mistakes_are_named(self, shapes, bounds, message):
        with pytest.raises(anyshape.CompileError, match=message):
            simplified(self.source, shapes, bounds)

    def test_an_input_of_unknown_rank_needs_them(self):
        source = model("(float[] x) => (float[] y) { y = Relu(x) }")
        with pytest.raises(anyshape.CompileError, match="how many dims input 'x' has"):
            simplified(source)
        assert result_types(source, "a b") == ["f32[a, b]"]

    def test_an_input_with_an_initializer_is_a_constant_unless_named(self):
        source = model("(float[n] x, float[1] w) => (float[] y) { y = Mul(x, w) }", w=np.float32([2]))
        assert [x.name for x in simplified(source).inputs] == ["x"]
        program = simplified(source, {"w": None})
        assert evaluate_program(program, [np.float32([1, 2]), np.float32([3])])[0].tolist() == [3, 6]

    def test_arithmetic_in_a_name_is_not_believed(self):
        source = model("(float[past] a, float[later] b) => (float[] y) { y = Concat<axis=0>(a, b) }")
        source.graph.input[1].type.tensor_type.shape.dim[0].CopyFrom(
            onnx.TensorShapeProto.Dimension(dim_param="past + 1")
        )
        assert_matches(source, [floats(2), floats(7)])

    def test_a_sum_of_other_dims_is_believed(self):
        source = model("(float[both] a, float[p] b, float[s] c) => (float[] y) { y = Relu(a) }")
        source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "p + s"
        assert result_types(source) == ["f32[p + s]"]
