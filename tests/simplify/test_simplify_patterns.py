"""Recognising activations, norms and attention, and near misses that must be left alone."""

import math

import numpy as np
import pytest

from anyshape._compiler.ir.graph import Attention, DType, Normalize, Softmax, decompose, ops, verify
from anyshape._compiler.ir.sizes import real, real_function, size
from anyshape._compiler.passes.simplify import merge_projections
from simplify.graphs import arguments_of, assert_same, census, nodes_of, program_of, simplified, weight, work

F32 = DType.f32
LOWEST = float(np.finfo(np.float32).min)


def erf_gate(b, x, root=2**0.5):
    return b.map("add", b.map("erf", b.map("div", x, root)), 1)


def tanh_gate(b, x, cubic=0.044715):
    inner = b.map("add", x, b.map("mul", cubic, b.map("pow", x, 3)))
    return b.map("add", 1, b.map("tanh", b.map("mul", math.sqrt(2 / math.pi), inner)))


def factored_tanh_gate(b, x):
    inner = b.map("add", 1, b.map("mul", b.map("mul", 0.044715, x), x))
    return b.map("add", 1, b.map("tanh", b.map("mul", b.map("mul", x, 0.7978845608), inner)))


@pytest.mark.parametrize(
    ("gate", "name"), [(erf_gate, "gelu"), (tanh_gate, "gelu_tanh"), (factored_tanh_gate, "gelu_tanh")]
)
@pytest.mark.parametrize(
    "combine",
    [
        lambda b, x, gate: b.map("mul", b.map("mul", x, gate), 0.5),
        lambda b, x, gate: b.map("mul", b.map("mul", x, 0.5), gate),
        lambda b, x, gate: b.map("mul", b.map("div", gate, 2), x),
    ],
)
def test_gelu(gate, name, combine):
    assert work(simplified(program_of(lambda b, x: combine(b, x, gate(b, x)), "f32 n"), {"n": 50})) == {name: 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x, y: b.map("mul", b.map("mul", x, 0.5), erf_gate(b, x, 1.41)),
        lambda b, x, y: b.map("mul", b.map("mul", x, 0.5), tanh_gate(b, x, 0.045)),
        lambda b, x, y: b.map("mul", b.map("mul", x, 0.25), erf_gate(b, x)),
        lambda b, x, y: b.map("mul", b.map("mul", y, 0.5), erf_gate(b, x)),
        lambda b, x, y: b.map("mul", y, b.map("sigmoid", x)),
    ],
)
def test_near_misses_of_activations(build):
    assert not {"gelu", "gelu_tanh", "silu"} & set(work(simplified(program_of(build, "f32 n", "f32 n"), {"n": 50})))


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.map("mul", b.map("sigmoid", x), x),
        lambda b, x: b.map("div", x, b.map("add", 1, b.map("exp", b.map("neg", x)))),
    ],
)
def test_silu(build):
    assert work(simplified(program_of(build, "f32 n"), {"n": 50})) == {"silu": 1}


@pytest.mark.parametrize("op", [Normalize((1,), 0.25, True), Normalize((0, 2), 0.5, False), Softmax(1)])
@pytest.mark.parametrize("shape", ["n m 3", "2 8 3"])
def test_decomposed_composites(op, shape):
    after = simplified(program_of(lambda b, x: decompose(b, op, x), f"f32 {shape}"), {"n": 2, "m": 5})
    assert [node.op for node in after.graph.nodes] == [op]


def layer_norm(b, x, mean_axis=1, count=None, statistic_axis=1):
    centered = b.map("sub", x, b.mean(x, [mean_axis], keep=True))
    variance = b.map("div", b.reduce("add", b.map("pow", centered, 2), [1]), count or 6)
    return b.map("div", centered, b.unsqueeze(b.map("sqrt", b.map("add", variance, 1e-5)), statistic_axis))


@pytest.mark.parametrize(
    ("change", "centered"), [({}, [True]), ({"mean_axis": 0}, [False]), ({"count": 5}, []), ({"statistic_axis": 0}, [])]
)
def test_layer_norm_and_its_near_misses(change, centered):
    after = simplified(program_of(lambda b, x: layer_norm(b, x, **change), "f32 6 6"), {})
    assert [node.op.centered for node in nodes_of(after, Normalize)] == centered


def test_a_softmax_that_may_overflow_is_left_alone():
    def build(b, x):
        return b.map("div", b.map("exp", x), b.reduce("add", b.map("exp", x), [0], keep=True))

    assert census(simplified(program_of(build, "f32 n"), [np.array([200, 1], np.float32)]))["Softmax"] == 0


QKV = ("f32 n 2 s 4", "f32 n 2 p+s 4", "f32 n 2 p+s 4", "bool n 1 1 p+s")
CALLS = [{"n": 3, "s": 4, "p": 0}, {"n": 9, "s": 1, "p": 1}, {"n": 2, "s": 3, "p": 2}]


def attention_program(build):
    return program_of(build, *QKV, p=(0, None))


def scores_of(b, q, k):
    return b.matmul(q, b.transpose(k, [0, 1, 3, 2]))


def attend(b, scores, v):
    return b.matmul(b.emit(Softmax(scores.rank - 1), scores), v)


def causal(b, q, k, shift=0):
    return b.map("le", b.iota(k.shape[2]), b.map("add", b.iota(q.shape[2], 0, 2), k.shape[2] - q.shape[2] + shift))


def additive(b, visible, hidden):
    return b.map("where", visible, b.scalar(0, F32), hidden)


def only_attention(program):
    (node,) = nodes_of(simplified(program, *CALLS), Attention)
    return node


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e9, -5])
@pytest.mark.parametrize("style", ["add", "where"])
def test_attention_with_a_padding_mask(hidden, style):
    def build(b, q, k, v, mask):
        scores = b.map("div", scores_of(b, q, k), 3)
        masked = (
            b.map("add", scores, additive(b, mask, hidden)) if style == "add" else b.map("where", mask, scores, hidden)
        )
        return attend(b, masked, v)

    node = only_attention(attention_program(build))
    assert (len(node.inputs), node.op.causal, node.op.zeroed_rows) == (4 if style == "add" else 5, None, "none")


@pytest.mark.parametrize("guard", ["isnan", "all hidden"])
def test_attention_as_onnx_exports_it(guard):
    def build(b, q, k, v, mask):
        root = real_function("sqrt", 1 / real_function("sqrt", q.shape[2]))
        n, _, t, _ = k.shape
        keys = b.reshape(b.transpose(b.reshape(k, [2 * n, t, 4]), [0, 2, 1]), [n, 2, 4, t])
        scores = b.map("add", b.matmul(b.map("mul", q, root), b.map("mul", keys, root)), additive(b, mask, -np.inf))
        weights = b.emit(Softmax(3), scores)
        all_hidden = b.reduce("min", b.map("eq", scores, -np.inf), [3], keep=True)
        return b.matmul(
            b.map("where", b.map("ne", weights, weights) if guard == "isnan" else all_hidden, 0, weights), v
        )

    node = only_attention(attention_program(build))
    assert node.op.zeroed_rows == ("nan" if guard == "isnan" else "hidden")
    assert [x.node for x in node.inputs[:3]] == [None] * 3


def test_attention_with_heads_merged_into_the_batch():
    def build(b, q, k, v, mask):
        n, _, s, _ = q.shape
        flat_q, flat_k, flat_v = (b.reshape(x, [2 * n, *x.shape[2:]]) for x in (q, k, v))
        scores = b.reshape(b.matmul(flat_q, b.transpose(flat_k, [0, 2, 1])), [n, 2, s, k.shape[2]])
        scores = b.map("max", b.map("add", scores, additive(b, mask, LOWEST)), LOWEST)
        return attend(b, b.reshape(scores, [2 * n, s, k.shape[2]]), flat_v)

    assert [x.node for x in only_attention(attention_program(build)).inputs[:3]] == [None] * 3


@pytest.mark.parametrize(
    "build",
    [
        lambda b, q, k, v, mask: attend(
            b, b.map("where", mask, scores_of(b, q, k), b.cast(b.iota(k.shape[2]), F32)), v
        ),
        lambda b, q, k, v, mask: attend(b, b.map("tanh", scores_of(b, q, k)), v),
        lambda b, q, k, v, mask: b.matmul(b.emit(Softmax(2), scores_of(b, q, k)), v),
        lambda b, q, k, v, mask: [attend(b, scores_of(b, q, k), v), b.emit(Softmax(3), scores_of(b, q, k))],
        lambda b, q, k, v, mask: attend(b, b.map("mul", b.map("where", mask, scores_of(b, q, k), LOWEST), -1), v),
    ],
)
def test_near_misses_of_attention(build):
    assert census(simplified(attention_program(build), *CALLS))["Attention"] == 0


def biased(make_bias):
    def build(b, q, k, v, mask):
        bias = b.broadcast(make_bias(b, q, k, mask), [*q.shape[:3], k.shape[2]])
        return b.emit(Attention(real(0.5)), q, k, v, bias)

    node = only_attention(attention_program(build))
    return None if node.op.causal is None else str(node.op.causal), len(node.inputs) == 4


@pytest.mark.parametrize(
    ("hidden", "shift", "padded", "expected"),
    [
        (-np.inf, 0, False, ("p", False)),
        (-np.inf, -1, False, ("p - 1", False)),
        (-np.inf, 0, True, ("p", True)),
        (LOWEST, 0, False, ("p", False)),
        (LOWEST, -1, False, (None, True)),
        (LOWEST, 0, True, (None, True)),
        (-10, 0, False, (None, True)),
    ],
)
def test_causal_masks(hidden, shift, padded, expected):
    def make_bias(b, q, k, mask):
        visible = causal(b, q, k, shift)
        return additive(b, b.map("and", visible, mask) if padded else visible, hidden)

    assert biased(make_bias) == expected


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize("hiding", ["add", "replace"])
def test_a_causal_mask_keeps_its_way_of_hiding(hidden, hiding):
    def build(b, q, k, v, mask):
        scores, visible = scores_of(b, q, k), causal(b, q, k)
        added = b.map("add", scores, additive(b, visible, hidden))
        return attend(b, added if hiding == "add" else b.map("where", visible, scores, hidden), v)

    node = only_attention(attention_program(build))
    assert (str(node.op.causal), node.op.hiding, len(node.inputs)) == ("p", hiding, 3)


def test_a_mask_that_hides_the_past_is_not_causal():
    assert biased(lambda b, q, k, mask: additive(b, b.map("not", causal(b, q, k)), -np.inf)) == (None, True)


def test_a_bias_of_zeros_is_dropped():
    assert biased(lambda b, q, k, mask: additive(b, b.map("le", 0, b.iota(k.shape[2])), -np.inf)) == (None, False)


@pytest.mark.parametrize(("hole", "expected"), [(False, ("p", False)), (True, (None, True))])
def test_a_stored_triangle_is_causal(hole, expected):
    triangle = np.tri(80, dtype=bool)
    triangle[3, 1] = not hole

    def make_bias(b, q, k, mask):
        b.require(k.shape[2] <= 80, "too long")
        rows = b.slice(b.constant(triangle), 0, k.shape[2] - q.shape[2], q.shape[2])
        return additive(b, b.slice(rows, 1, 0, k.shape[2]), LOWEST)

    assert biased(make_bias) == expected


@pytest.mark.parametrize(("axis", "heads"), [(2, 2), (1, 6)])
def test_heads_are_grouped_only_if_each_is_repeated_in_place(axis, heads):
    def build(b, q, k):
        n, _, s, _ = k.shape
        wide = b.unsqueeze(k, axis)
        repeated = b.reshape(b.broadcast(wide, ops.with_dim(wide.shape, axis, size(3))), [n, 6, s, 4])
        return b.emit(Attention(real(1)), q, repeated, repeated)

    assert only_attention(program_of(build, "f32 n 6 s 4", "f32 n 2 s 4")).inputs[1].shape[1] == heads


def block(b, x):
    n, s, _ = x.shape
    q, k, v = (b.matmul(x, weight(b, 8, 8, seed=seed)) for seed in range(3))
    q = b.map("add", q, weight(b, 8))
    heads = (b.transpose(b.reshape(y, [n, s, 2, 4]), [0, 2, 1, 3]) for y in (q, k, v))
    mixed = b.transpose(b.emit(Attention(real(0.5), size(0)), *heads), [0, 2, 1, 3])
    x = b.emit(Normalize((2,), 1e-5, True), b.map("add", x, b.reshape(mixed, [n, s, 8])))
    flat = b.reshape(x, [n * s, 8])
    gate, up = (b.matmul(flat, weight(b, 8, 8, seed=seed)) for seed in (3, 4))
    return b.map("add", x, b.reshape(b.map("mul", b.map("silu", gate), up), x.shape))


def product_shapes(program):
    return sorted(str(node.output.type) for node in nodes_of(program, ops.MatMul))


@pytest.mark.parametrize("last", [False, True])
def test_only_the_token_that_is_read_is_computed(last):
    program = program_of(lambda b, x: b.slice(block(b, x), 1, (x.shape[1] - 1) * int(last), 1), "f32 n s 8")
    assert product_shapes(simplified(program, *CALLS)) == ["f32[n, 1, 8]"] + ["f32[n, 8]"] * 2 + ["f32[n, s, 8]"] * 2


def test_rows_that_are_also_returned_are_computed_once():
    program = program_of(lambda b, x: [block(b, x), b.slice(block(b, x), 1, 0, 1)], "f32 n s 8")
    assert product_shapes(simplified(program, *CALLS)) == product_shapes(program)


def test_a_product_is_not_moved_into_a_loop():
    def build(b, x):
        projected = b.matmul(x, weight(b, 8, 8))
        return b.for_loop(x.shape[0], [], lambda index, _: [b.slice(projected, 0, index, 1)])

    assert product_shapes(simplified(program_of(build, "f32 n 8"), {"n": 3})) == ["f32[n, 8]"]


def test_a_slice_is_pushed_within_a_loop():
    def build(b, x):
        def turn(index, _):
            return [b.slice(block(b, b.slice(x, 1, 0, index + 1)), 1, index, 1)]

        return b.for_loop(x.shape[1], [], turn)

    assert "f32[n, 1, 8]" in product_shapes(simplified(program_of(build, "f32 n s 8"), *CALLS))


def test_projections_merge_but_gate_and_up_do_not():
    program = simplified(program_of(block, "f32 n s 8"))
    merged = merge_projections(program)
    verify(merged, "merge_projections")
    assert_same(program, merged, arguments_of(program, n=2, s=3))
    assert product_shapes(merged) == ["f32[n*s, 8]"] * 2 + ["f32[n, s, 24]"]
