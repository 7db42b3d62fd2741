"""The operators of detectors against ONNX Runtime. torchvision's ops are lowered by the same recipes."""

import numpy as np
import onnx.reference
import pytest

from anyshape._compiler.ir.graph import evaluate_program
from onnx_import.small_models import assert_close, assert_matches, floats, integers, model, simplified


def corners(*shape):
    low = np.abs(floats(*shape, 2)) * 4 - 2
    return np.concatenate([low, low + np.abs(floats(*shape, 2, seed=1)) * 8], -1)


@pytest.mark.parametrize("limits", ["most", "most, overlap", "most, overlap, least"])
def test_suppression(limits):
    call = f"y = NonMaxSuppression(x, s, {limits})"
    text = f"(float[b, n, 4] x, float[b, c, n] s, int64[1] most) => (int64[] y) {{ {call} }}"
    source = model(text, overlap=np.float32([0.3]), least=np.float32([0.5]))
    sizes = [(2, 3, 30, 4), (1, 1, 1, 5), (1, 2, 50, 99), (2, 2, 9, 0)]
    calls = [(corners(b, n), floats(b, c, n), [most]) for b, c, n, most in sizes]
    assert_matches(source, *calls, (corners(1, 5), np.zeros((1, 2, 5), np.float32), [3]))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
def test_aligned_regions(mode, ratio):
    options = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3, spatial_scale=0.75'
    text = f"(float[b, c, h, w] x, float[n, 4] r, int64[n] i) => (float[] y) {{ y = RoiAlign<{options}>(x, r, i) }}"
    sizes = [(2, 7, 9, 12), (1, 1, 1, 2)]
    calls = [(floats(b, 3, h, w), corners(n), integers(np.int64, n, low=0, high=b)) for b, h, w, n in sizes]
    assert_matches(model(text), *calls)


def test_largest_of_each_bin():
    call = "y = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, r)"
    source = model(f"(float[b, c, h, w] x, float[n, 5] r) => (float[] y) {{ {call} }}")
    rois = np.concatenate([integers(np.int64, 20, 1, low=0, high=2), corners(20).round()], 1)
    assert_matches(source, *[(floats(2, 3, h, w), rois.astype(np.float32)) for h, w in [(7, 9), (1, 2)]])


def test_deformable_convolution_with_both_kinds_of_group():
    call = "y = DeformConv<group=2, offset_group=3, strides=[2, 1], pads=[1, 0, 1, 0]>(x, k, o, z, m)"
    text = f"(float[b, 6, h, w] x, float[b, 24, p, q] o, float[b, 12, p, q] m) => (float[] y) {{ {call} }}"
    source = model(text, opset=19, k=floats(4, 3, 2, 2), z=floats(4))
    given = {"x": floats(1, 6, 4, 3), "o": floats(1, 24, 3, 2), "m": floats(1, 12, 3, 2)}
    wanted = onnx.reference.ReferenceEvaluator(source).run(None, given)
    assert_close(evaluate_program(simplified(source), list(given.values())), wanted)
