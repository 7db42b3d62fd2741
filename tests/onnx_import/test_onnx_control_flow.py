"""Subgraphs, functions, sequences and old opsets, against ONNX Runtime."""

import numpy as np
import pytest

import anyshape
from anyshape._compiler.ir.graph import For, If, While, evaluate_program
from onnx_import.small_models import assert_matches, floats, model, result_types

INTS = {"zero": np.array([0]), "one": np.array([1]), "yes": np.array(True)}


def regions(program):
    return [type(node.op) for node in program.graph.walk() if node.op.regions]


def test_branches_may_differ_in_size():
    source = model(
        """(bool flag, float[n] x) => (float[] y) {
            y = If(flag) <
                then_branch = twice() => (float[] a) { a = Concat<axis=0>(x, x) },
                else_branch = some() => (float[] b) { keep = Less(x, x) drop = Not(keep) b = Compress(x, drop) }
            >
        }"""
    )
    assert regions(assert_matches(source, [True, floats(3)], [False, floats(3)], [True, floats(0)])) == [If]


SQUEEZE_IF_1 = """(float[{}] x) => (float[] y) {{
    rows = Shape<end=1>(x)  single = Equal(rows, one)
    y = If(single) <
        then_branch = drop() => (float[] a) {{ a = Squeeze(x, zero) }},
        else_branch = keep() => (float[] b) {{ b = Identity(x) }}
    >
}}"""


def test_a_branch_that_sizes_decide_is_taken_at_compile_time():
    assert result_types(model(SQUEEZE_IF_1.format("1, n"), **INTS)) == ["f32[n]"]
    assert result_types(model(SQUEEZE_IF_1.format("2, n"), **INTS)) == ["f32[2, n]"]


def test_of_branches_that_differ_in_rank_one_is_compiled_and_checked():
    program = assert_matches(model(SQUEEZE_IF_1.format("m, n"), **INTS), [floats(1, 3)])
    with pytest.raises(anyshape.InputError):
        evaluate_program(program, [floats(2, 3)])


def test_a_counted_loop_keeps_its_sizes():
    source = model(
        """(float[t, n] x, float[n] start) => (float[] total, float[] running) {
            shape = Shape(x)  first = Constant<value_int=0>()  count = Gather(shape, first)
            total, running = Loop(count, yes, start) <body = step(int64 i, bool go, float[n] sum)
                    => (bool on, float[n] new, float[n] seen) {
                on = Identity(go)  row = Gather(x, i)  new = Add(sum, row)  seen = Identity(new)
            }>
        }""",
        **INTS,
    )
    program = assert_matches(source, [floats(4, 3), floats(3)], [floats(1, 1), floats(1)])
    assert regions(program) == [For]
    assert str(program.results[1].type) == "f32[t, n]"


def test_a_loop_may_stop_early_and_grow_what_it_carries():
    source = model(
        """(int64 most, float[n] x) => (float[] grown, float[] sums) {
            grown, sums = Loop(most, yes, x) <body = step(int64 i, bool go, float[] old)
                    => (bool on, float[] new, float[] sum) {
                new = Concat<axis=0>(old, old)  sum = ReduceSum(new)
                count = Size(new)  limit = Constant<value_int=20>()  on = Less(count, limit)
            }>
        }""",
        **INTS,
    )
    assert regions(assert_matches(source, [9, floats(3)], [2, floats(1)], [1, floats(30)])) == [While]


def test_a_loop_may_collect_a_sequence_of_any_length():
    source = model(
        """(float[n, 2] x, int64[n] counts) => (float[] y) {
            n = Size(counts)  none = SequenceEmpty()
            parts = Loop(n, yes, none) <body = step(int64 i, bool go, seq(float[]) old) => (bool on, seq(float[]) new) {
                on = Identity(go)  at = Unsqueeze(i, zero)  row = Gather(x, at)  count = Gather(counts, at)
                shape = Concat<axis=0>(count, one)  part = Tile(row, shape)  new = SequenceInsert(old, part)
            }>
            y = ConcatFromSequence<axis=0>(parts)
        }""",
        **INTS,
    )
    assert_matches(source, [floats(3, 2), [2, 0, 3]], [floats(1, 2), [1]])


@pytest.mark.parametrize(
    "rest",
    [
        "i = Constant<value_int=-1>()  y = SequenceAt(parts, i)",
        "y = ConcatFromSequence<axis=0>(parts)",
        "y = ConcatFromSequence<axis=1>(parts)",
        "y = ConcatFromSequence<axis=-1, new_axis=1>(parts)",
        "n = SequenceLength(parts)  y = Cast<to=1>(n)",
    ],
)
@pytest.mark.parametrize("split", ["<axis=1, keepdims=0>(x)", "<axis=1>(x)", "<axis=1>(x, lengths)"])
def test_a_split_may_give_any_number_of_parts(split, rest):
    source = model(f"(float[2, n, 3] x, int64[k] lengths) => (float[] y) {{ parts = SplitToSequence{split}  {rest} }}")
    assert_matches(source, [floats(2, 6, 3), [2, 2, 2]], [floats(2, 1, 3), [1]])


def test_scan_follows_its_axes_and_directions():
    source = model(
        """(float[n] start, float[n, t] x) => (float[] total, float[] running) {
            total, running = Scan(start, x) <
                num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
                body = step(float[n] sum, float[n] column) => (float[n] new, float[n] seen) {
                    new = Add(sum, column)  seen = Tanh(new)
                }
            >
        }"""
    )
    assert_matches(source, [floats(2), floats(2, 5)], [floats(3), floats(3, 1)])


def test_functions_pass_attributes_on_and_have_defaults():
    source = model(
        """(float[n, 3] x) => (float[] y) { z = local.outer<slope=0.5>(x)  y = local.leak(z) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        outer <slope> (a) => (c) { b = Neg(a)  c = local.leak<rate: float = @slope>(b) }
        <domain: "local", opset_import: ["": 18]>
        leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }"""
    )
    assert_matches(source, [floats(4, 3)])


def test_a_sequence_of_known_length_vanishes():
    source = model(
        """(float[n, 3] x) => (float[] y) {
            columns = SplitToSequence<axis=1, keepdims=0>(x)  last = Constant<value_int=-1>()
            column = SequenceAt(columns, last)  fewer = SequenceErase(columns)  first = Constant<value_int=0>()
            turned = SequenceInsert(fewer, column, first)  y = ConcatFromSequence<axis=1, new_axis=1>(turned)
        }"""
    )
    assert str(assert_matches(source, [floats(2, 3)]).results[0].type) == "f32[n, 3]"


def test_nodes_out_of_order_are_sorted():
    assert_matches(model("(float[n] x) => (float[] y) { y = Add(a, b)  b = Exp(a)  a = Neg(x) }"), [floats(3)])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Softmax(x)"),
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "y = Clip<min=-0.5>(x)"),
        (7, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 2, 0], mode="reflect">(x)'),
        (7, "y = Slice<starts=[1, -3], ends=[9999, -1], axes=[3, 2]>(x)"),
        (7, "y, i = TopK<k=2, axis=2>(x)"),
        (7, "y = BatchNormalization<spatial=1>(x, pair, pair, pair, pair)"),
        (9, "y = Upsample(x, scales)"),
        (10, "y = Resize(x, scales)"),
        (10, "y = Resize(x, shrink)"),
        (11, "a, b = Split<axis=1, split=[1, 1]>(x)  c = Squeeze<axes=[1]>(b)  y = Unsqueeze<axes=[-1, 0]>(c)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = ReduceSum<axes=[0, -1], keepdims=0>(x)"),
        (11, 'y = Conv<auto_pad="SAME_LOWER", strides=[2, 3]>(x, filters)'),
        (11, 'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, filters)'),
        (11, "y = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1>(x)"),
        (13, 'y = Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, "", shrink)'),
        (13, 'y = Resize<mode="linear">(x, "", scales)'),
        (13, 'y = Resize(x, "", scales)'),
    ],
)
def test_old_opsets_keep_their_meaning(opset, body):
    source = model(
        f"(float[b, 2, h, w] x) => (float[] y) {{ {body} }}",
        opset,
        pair=np.float32([0.5, 2]),
        scales=np.float32([1, 1, 2, 1.5]),
        shrink=np.float32([1, 1, 0.7, 1 / 3]),
        filters=floats(2, 2, 3, 3),
    )
    assert_matches(source, [floats(2, 2, 10, 6)], [floats(1, 2, 3, 7)])


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_stop_at_each_rows_length(kind, gates):
    options = ", linear_before_reset=1" if kind == "GRU" else ""
    source = model(
        f"""(float[t, b, 3] x, int32[b] lengths) => (float[] y, float[] last) {{
            y, last = {kind}<hidden_size=4, direction="bidirectional"{options}>(x, w, r, biases, lengths)
        }}""",
        w=floats(2, 4 * gates, 3),
        r=floats(2, 4 * gates, 4),
        biases=floats(2, 8 * gates),
    )
    assert_matches(source, [floats(5, 3, 3), np.int32([5, 0, 2])], [floats(1, 1, 3), np.int32([1])])
