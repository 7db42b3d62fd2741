"""The onnx package's operator tests, and the interface that runs them. `scripts/onnx_ops.py` runs them all natively."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest

import anyshape
from anyshape import onnx_backend
from onnx_import import node_suite
from onnx_import.small_models import floats, model

NATIVE = [
    "attention_4d_gqa_with_past_and_present",
    "conv_with_autopad_same",
    "loop11",
    "lstm_with_peepholes",
    "nonmaxsuppression_two_classes",
    "qlinearmatmul_2D_uint8_float32",
    "reduce_sum_do_not_keepdims_random",
    "reshape_zero_and_negative_dim",
    "resize_downsample_scales_cubic_antialias",
    "slice_neg_steps",
]


def verdicts(names):
    outcomes = {name: node_suite.outcome(node_suite.cases()[name], node_suite.in_numpy) for name in names}
    assert not {name: outcome.detail for name, outcome in outcomes.items() if outcome.verdict == "wrong"}
    return Counter(outcome.verdict for outcome in outcomes.values())


def test_a_test_of_each_operator_passes_or_is_refused():
    last = {case.model.graph.node[-1].op_type: name for name, case in node_suite.cases().items() if "_exp" not in name}
    counts = verdicts(last.values())
    assert counts["passed"] >= 0.95 * counts.total()


@pytest.mark.slow
def test_every_test_passes_or_is_refused():
    counts = verdicts(node_suite.cases())
    assert counts["passed"] >= 0.97 * counts.total()


@pytest.mark.parametrize("name", NATIVE)
def test_it_passes_natively(name):
    assert node_suite.outcome(node_suite.cases()[f"test_{name}"], node_suite.natively) == node_suite.Outcome("passed")


def test_a_prepared_model_takes_and_gives_tensors_by_position_or_name():
    prepared = onnx_backend.prepare(model("(float16[n] x) => (float16[n] y, int64[1] n) { y = Neg(x)  n = Shape(x) }"))
    for length in (1, 5):
        x = floats(length).astype(np.float16)
        for outputs in map(prepared.run, (x, [x], {"x": x})):
            np.testing.assert_array_equal(outputs["y"], -x, strict=True)
            assert outputs[1].tolist() == [length]


def test_a_single_node_runs():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(node, [np.float32([1, 5]), np.float32(3)])[0].tolist() == [1, 3]


def test_the_backend_says_what_it_cannot_run():
    relu, unknown = (model(f"(float[n] x) => (float[] y) {{ y = {op}(x) }}") for op in ("Relu", "Multinomial"))
    assert onnx_backend.is_compatible(relu)
    assert not onnx_backend.is_compatible(unknown)
    assert not onnx_backend.supports_device("CUDA")
    with pytest.raises(anyshape.CompileError, match=re.escape("the device 'CUDA:1' is not supported")):
        onnx_backend.prepare(relu, "CUDA:1")
