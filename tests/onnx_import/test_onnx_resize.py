"""Resize against ONNX Runtime, over pairs of sizes: a tie or a rounding may show at only one of them."""

import itertools

import numpy as np
import pytest

import anyshape
from anyshape._compiler.ir.graph import evaluate_program
from onnx_import.small_models import (
    assert_close,
    assert_matches,
    floats,
    integers,
    model,
    onnxruntime_function,
    simplified,
)

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *(f'nearest_mode="{mode}"' for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    *(f'mode="{mode}"{more}' for mode in ("linear", "cubic") for more in ("", ", antialias=1", ", exclude_outside=1")),
]
MODES.remove('mode="linear", exclude_outside=1')  # ONNX Runtime refuses it.
SCALES = [0.1, 0.25, 0.3, 1 / 3, 0.5, 0.6, 0.7, 0.99, 1, 1.05, 1.1, 1.25, 4 / 3, 1.5, 1.7, 2, 2.01, 2.5, 3, 3.3]


def ramp(length):
    return np.arange(length, dtype=np.float32).reshape(1, 1, 1, -1)


def in_every_mode(transform, dtype, inputs):
    """The call gives the last of the `amounts`."""
    nodes = [
        f'y{n} = Resize<{mode}, coordinate_transformation_mode="{transform}">({inputs})' for n, mode in enumerate(MODES)
    ]
    outputs = ", ".join(f"float[] y{n}" for n in range(len(MODES)))
    body = f"amounts = Concat<axis=0>(ones, last) {' '.join(nodes)}"
    ones = np.ones(3, np.float32 if dtype == "float" else dtype)
    return model(f"(float[1, 1, 1, n] x, {dtype}[1] last) => ({outputs}) {{ {body} }}", 19, ones=ones)


def assert_native_code_matches(source, calls):
    ours, theirs = anyshape.compile(source), onnxruntime_function(source)
    for call in calls:
        for mode, got, wanted in zip(MODES, ours(*call), theirs(*call), strict=True):
            assert got.shape == wanted.shape, (mode, call[0].size, call[1])
            assert np.abs(got - wanted).max(initial=0) <= 1e-5 * call[0].size, (mode, call[0].size, call[1])


def sweeps(quick, long):
    return [(TRANSFORMS[0], quick), *(pytest.param(name, long, marks=pytest.mark.slow) for name in TRANSFORMS)]


@pytest.mark.parametrize(("transform", "most"), sweeps(32, 100))
def test_every_pair_of_sizes(transform, most):
    source = in_every_mode(transform, "int64", 'x, "", "", amounts')
    pairs = itertools.product(range(1, most + 1), repeat=2)
    assert_native_code_matches(source, ([ramp(old), np.array([new])] for old, new in pairs))


@pytest.mark.parametrize(("transform", "most"), sweeps(24, 100))
def test_every_size_by_many_scales(transform, most):
    source = in_every_mode(transform, "float", 'x, "", amounts')
    pairs = ((old, scale) for old in range(1, most + 1) for scale in SCALES if old * scale >= 1.01)
    assert_native_code_matches(source, ([ramp(old), np.float32([scale])] for old, scale in pairs))


@pytest.mark.parametrize("dim", ["14", "n"])
def test_a_tie_goes_to_the_lower_entry(dim):
    source = model(f'(float[{dim}] x) => (float[] y) {{ y = Resize(x, "", "", sizes) }}', sizes=[19])
    x = np.arange(14, dtype=np.float32)
    assert evaluate_program(assert_matches(source, [x]), [x])[0][9] == 6


@pytest.mark.parametrize("scales", [[1, 1, 0.5, 2], [1, 1, 1.5, 0.6], [1, 1, 0.7, 0.7]])
def test_opset_10_rounds_each_axis_by_its_own_scale(scales):
    source = model("(float[1, 1, h, w] x) => (float[] y) { y = Resize(x, s) }", 10, s=np.float32(scales))
    assert_matches(source, *([ramp(h * w).reshape(1, 1, h, w)] for h, w in [(4, 3), (5, 7), (2, 2)]))


def test_a_scale_that_changes_no_length_copies():
    text = '(float[1, 1, h, w] x) => (float[] y) { y = Resize<mode="linear">(x, "", s) }'
    source = model(text, s=np.float32([1, 1, 1.1, 1.1]))
    program = assert_matches(source, *([ramp(h * w).reshape(1, 1, h, w)] for h, w in [(4, 4), (4, 10), (12, 11)]))
    np.testing.assert_array_equal(evaluate_program(program, [ramp(4)])[0], ramp(4))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
@pytest.mark.parametrize("scales", [[1, 1, 2, 2], [1, 1, 0.7, 1.6], [1, 2, 2, 1], [1, 1.3, 0.6, 1]])
def test_linear_resizing_of_integers_truncates(dtype, scales):
    text = f'({dtype}[1, a, b, c] x) => ({dtype}[] y) {{ y = Resize<mode="linear">(x, "", s) }}'
    source, x = model(text, s=np.float32(scales)), integers(dtype, 1, 5, 7, 6, low=0, high=128)
    assert_close(evaluate_program(simplified(source), [x]), onnxruntime_function(source)(x))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_copies_along_an_axis_that_keeps_its_length(mode):
    text = f'(float[1, 1, h, w] x) => (float[] y) {{ y = Resize<mode="{mode}", antialias=1>(x, "", s) }}'
    assert_matches(model(text, s=np.float32([1, 1, 1.1, 0.5])), [floats(1, 1, 5, 6)], [floats(1, 1, 12, 6)])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_antialiasing_of_integers_rounds_after_each_axis(dtype, mode):
    text = f'({dtype}[1, 2, h, w] x) => ({dtype}[] y) {{ y = Resize<mode="{mode}", antialias=1>(x, "", s) }}'
    source, x = model(text, s=np.float32([1, 1, 0.33, 0.7])), integers(dtype, 1, 2, 39, 19, low=0, high=256)
    errors = np.abs(evaluate_program(simplified(source), [x])[0].astype(int) - onnxruntime_function(source)(x)[0])
    # Ties may go either way. Rounding only once would change one entry in seven.
    assert errors.max() <= 1
    assert errors.mean() < 0.01
