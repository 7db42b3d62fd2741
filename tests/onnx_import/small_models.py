"""Small ONNX models written as text, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from anyshape._compiler.frontends.onnx import import_onnx
from anyshape._compiler.ir.graph import evaluate_program, verify
from anyshape._compiler.passes.simplify import simplify

onnxruntime.disable_telemetry_events()


def model(text, opset=18, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    parsed = onnx.parser.parse_model(f"{header}\ng {text}")
    parsed.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return parsed


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max + 1 if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def simplified(source, shapes=None, bounds=None):
    program = simplify(import_onnx(source, shapes, bounds))
    verify(program, "simplify")
    return program


def result_types(source, shapes=None, bounds=None):
    return [str(value.type) for value in simplified(source, shapes, bounds).results]


def onnxruntime_function(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    is_proto = isinstance(source, onnx.ModelProto)
    session = onnxruntime.InferenceSession(source.SerializeToString() if is_proto else source, options)
    return lambda *arrays: session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays)})


def assert_close(results, expected, tolerance=1e-4):
    """Floats must be within `tolerance` of the largest magnitude, and anything else equal."""
    results = results if isinstance(results, list | tuple) else [results]
    for got, wanted in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        reach = tolerance * np.abs(wanted).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=reach)


def assert_matches(source, *calls):
    """Compiles once, short of the back end, and makes each call."""
    program, reference = simplified(source), onnxruntime_function(source)
    for call in calls:
        arrays = [np.asarray(x) for x in call]
        assert_close(evaluate_program(program, arrays), reference(*arrays))
    return program
