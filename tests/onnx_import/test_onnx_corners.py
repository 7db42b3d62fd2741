"""Corners that the standard's own tests leave out, against ONNX Runtime and against the right value."""

import itertools

import numpy as np
import onnx.reference
import pytest

import anyshape
from anyshape._compiler.ir.graph import evaluate_program
from onnx_import.small_models import assert_matches, floats, model, onnxruntime_function, simplified

NAN, INF = np.nan, np.inf


def first_result(source, *arrays):
    """Once it has been compared with ONNX Runtime's."""
    return evaluate_program(assert_matches(source, arrays), list(arrays))[0]


def rotary(options, cos, sin, place=0):
    call = f"y = com.microsoft.RotaryEmbedding<{options}>(x, p, cos, sin)"
    return model(f"(float[b, s, 4] x) => (float[] y) {{ {call} }}", p=[place], cos=cos, sin=sin)


@pytest.mark.parametrize("columns", [1, 2])
def test_rotary_embedding_dim_limits_what_is_rotated(columns):
    options, ones = "num_heads=1, rotary_embedding_dim=2", np.ones((6, columns), np.float32)
    assert first_result(rotary(options, 0 * ones, ones), np.float32([[[1, 2, 3, 4]]])).tolist() == [[[-2, 1, 3, 4]]]
    assert_matches(rotary(options, floats(6, columns), floats(6, columns, seed=1), 2), [floats(2, 3, 4)])


@pytest.mark.parametrize("options", ["num_heads=1", "num_heads=1, rotary_embedding_dim=3"])
def test_rotary_tables_must_fit(options):
    with pytest.raises(anyshape.CompileError, match=r"cannot rotate 2 pairs|an even number"):
        simplified(rotary(options, floats(6, 1), floats(6, 1)))


def test_unidirectional_attention_starts_at_the_first_new_key():
    call = "com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>"
    source = model(f"(float[1, s, 1] q, float[1, t, 1] k, float[1, t, 1] v) => (float[] y) {{ y = {call}(q, k, v) }}")
    values = np.float32([0, 3, 6]).reshape(1, 3, 1)
    assert first_result(source, 0 * values[:, :2], 0 * values, values).ravel().tolist() == [0, 3]
    source = model(
        f"""(float[1, s, 4] q, float[1, t, 4] k, float[1, 1, p, 4] past) => (float[] y, float[] a, float[] b) {{
            y, a, b = {call}(q, k, k, "", "", "", past, past)
        }}"""
    )
    sizes = itertools.product([1, 2, 5], [1, 2, 5], [0, 3])
    assert_matches(source, *([floats(1, s, 4), floats(1, t, 4, seed=1), floats(1, 1, p, 4)] for s, t, p in sizes))


@pytest.mark.parametrize(
    ("threshold", "scores", "kept"),
    [
        ("", [1, -INF, -INF, -INF], [0, 1, 2]),
        ("", [-INF, -INF, 2, -INF], [2, 0, 1]),
        ("", [1, NAN, 2, 0], [2, 0, 1]),
        (", low", [1, -INF, 0, -INF], [0, 2]),
    ],
)
def test_suppression_without_a_threshold_drops_no_score(threshold, scores, kept):
    source = model(
        f"(float[1, 1, n] scores) => (int64[] y) {{ y = NonMaxSuppression(boxes, scores, most, overlap{threshold}) }}",
        boxes=np.float32([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5], [0, 0, 1, 1.1]]]),
        most=[9],
        overlap=np.float32([0.5]),
        low=np.float32([-INF]),
    )
    assert first_result(source, np.float32([[scores]]))[:, 2].tolist() == kept


@pytest.mark.parametrize("end", [2**63 - 1, 2**31 - 1])
def test_the_largest_end_follows_the_step(end):
    text = "(float[n] x) => (float[] y) { y = Slice(x, back, end, axes, back) }"
    x = np.arange(4, dtype=np.float32)
    assert first_result(model(text, back=[-1], end=[end], axes=[0]), x).tolist() == [3, 2, 1, 0]
    source = model(
        "(float[n] x, int64[1] a, int64[1] z, int64[1] by) => (float[] y) { y = Slice(x, a, z, n, by) }", n=[0]
    )
    compiled, reference = anyshape.compile(source), onnxruntime_function(source)
    for numbers in itertools.product([-9, -1, 2, end], [end, end - 1, -end - 1, 1], [-2, -1, 1]):
        call = [x, *np.array(numbers)[:, None]]
        np.testing.assert_array_equal(compiled(*call), reference(*call)[0], str(numbers))


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_a_nan_is_the_extreme_only_if_it_comes_first(op, last):
    source = model(f"(float[n, m] x) => (int64[] y) {{ y = {op}<axis=1, select_last_index={last}>(x) }}")
    assert first_result(source, np.float32([[2, NAN, 3, 1], [NAN, 3, 1, 2]])).tolist() == [[2 + (op == "ArgMin")], [0]]
    assert_matches(source, [np.float32(list(itertools.product([NAN, -INF, 0, 1, INF], repeat=3)))])


def test_a_range_of_floats_is_counted_in_doubles():
    source = model("(float a, float z, float by) => (float[] y) { y = Range(a, z, by) }")
    assert len(first_result(source, *map(np.array, np.float32([0.1, 0.4, 0.1])))) == 3
    assert_matches(source, *(np.float32([a, z, by]) / 10 for a in range(4) for z in range(4, 20) for by in (1, 3)))


def test_attention_takes_a_scale_of_0_at_its_word():
    source, x = (
        model("(float[1, 1, n, 2] x) => (float[] y) { y = Attention<scale=0.0>(x, x, x) }", 23),
        floats(1, 1, 3, 2),
    )
    np.testing.assert_allclose(evaluate_program(simplified(source), [x])[0][0, 0], [x[0, 0].mean(0)] * 3, 1e-5)


def test_a_quantised_softmax_runs_along_the_last_axis_in_any_opset():
    text = "(uint8[a, b, c] x) => (uint8[] y) { y = com.microsoft.QLinearSoftmax<opset=11>(x, s, z, t, z) }"
    source = model(text, s=np.float32(0.01), t=np.float32(1 / 256), z=np.uint8(0))
    assert (first_result(source, np.zeros((2, 3, 4), np.uint8)) == 64).all()


def test_the_sign_of_nan_is_nan():
    program = simplified(model("(float[n] x) => (float[] y) { y = Sign(x) }"))
    np.testing.assert_array_equal(evaluate_program(program, [np.float32([NAN, -2, 0])])[0], [NAN, -1, 0])


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    "call",
    [
        "y = Conv<{}>(x, w)",
        "y = ConvTranspose<{}>(x, w)",
        "y = AveragePool<kernel_shape=[2, 1], {}>(x)",
        "y = LpPool<kernel_shape=[2, 1], {}>(x)",
        "m, i = MaxPool<kernel_shape=[2, 1], {}>(x)  y = Cast<to=1>(i)",
        "m, i = MaxPool<kernel_shape=[2, 1], storage_order=1, {}>(x)  y = Cast<to=1>(i)",
    ],
)
def test_same_padding_with_a_stride_above_the_window(call, side):
    body = call.format(f'strides=[7, 4], auto_pad="{side}"')
    source = model(f"(float[1, 2, h, v] x) => (float[] y) {{ {body} }}", 19, w=floats(2, 2, 2, 1))
    assert_matches(source, *([floats(1, 2, n, 16 - n)] for n in range(1, 16)))


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=10>(x)",
        "h = Cast<to=16>(x)",
        "h = CastLike(x, half)",
        "a = Cast<to=10>(x)  b = Mul(a, a)  h = CastLike(x, b)",
        "w = Cast<to=1>(halves)  a = Mul(x, w)  h = Cast<to=10>(a)",
    ],
)
def test_a_float32_models_cast_to_half_rounds(body):
    text = f"(float[n] x) => (float[] y) {{ {body}  y = Cast<to=1>(h) }}"
    source, x = model(text, 21, half=np.float16(1), halves=np.ones(4, np.float16)), np.float32([0.1, 2049, 7e4, 1e-8])
    with np.errstate(over="ignore"):
        (wanted,) = onnx.reference.ReferenceEvaluator(source).run(None, {"x": x})
    assert wanted[1] == 2048
    np.testing.assert_array_equal(evaluate_program(simplified(source), [x])[0], wanted)


@pytest.mark.parametrize(
    "text",
    [
        "(float[n] x) => (float16[] y) { h = Cast<to=10>(x)  y = Mul(h, w) }",
        "(float16[n] x) => (float16[] y) { f = Cast<to=1>(x)  y = Cast<to=10>(f) }",
    ],
)
def test_a_half_precision_model_runs_as_its_float32_copy(text):
    x = np.float32([0.1, 2049])
    np.testing.assert_array_equal(evaluate_program(simplified(model(text, w=np.ones(2, np.float16))), [x])[0], x)


def test_quantising_works_in_the_types_that_it_is_given():
    source = model(
        """(float[n] x) => (int16[] q, float16[] y) {
            q = QuantizeLinear<precision=10>(x, one, zero)  y = DequantizeLinear<output_dtype=10>(odd, one)
        }""",
        23,
        one=np.float32(1),
        zero=np.int16(0),
        odd=np.int16([2049]),
    )
    assert [x.tolist() for x in evaluate_program(simplified(source), [np.float32([2.5001, 2049])])] == [
        [2, 2048],
        [2048],
    ]
