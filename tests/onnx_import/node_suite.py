"""The onnx package's operator tests, with every dim of every input made a symbol of its own."""

import functools
import re
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import anyshape
from anyshape import onnx_backend
from anyshape._compiler.frontends.onnx import import_onnx
from anyshape._compiler.ir.graph import evaluate_program, verify
from anyshape._compiler.passes.simplify import simplify

PLAIN_TYPES = {
    getattr(TensorProto, name)
    for name in [
        "BOOL",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
        "FLOAT16",
        "FLOAT",
        "DOUBLE",
    ]
}


def exact_inverse_dft(x, axis=1):
    result = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=int(axis))
    return [np.stack([result.real, result.imag], -1).astype(x.dtype)]


# The stored answers of these were computed in float32, with an error beyond the tests' own tolerance.
EXACT = {"test_dft_inverse": exact_inverse_dft, "test_dft_inverse_opset19": exact_inverse_dft}


@dataclass(frozen=True)
class Outcome:
    verdict: str  # "passed", "refused", "disputed" or "wrong"
    detail: str = ""


@functools.cache
def cases():
    """Those in the default domain whose inputs and outputs are plain numeric tensors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node") if is_plain(case)}


def is_plain(case):
    graph = case.model.graph
    # Bernoulli's tests expect the numbers of numpy's own generator.
    return (
        not case.name.startswith("test_bernoulli")
        and all(opset.domain == "" for opset in case.model.opset_import)
        and all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in (*graph.input, *graph.output))
    )


def with_symbolic_dims(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in (*copy.graph.input, *copy.graph.output, *copy.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return copy


def natively(model):
    return onnx_backend.prepare(model).run


def in_numpy(model):
    """Everything but the back end, at a small part of the cost."""
    program = simplify(import_onnx(model))
    verify(program, "simplify")
    types = [helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type) for output in model.graph.output]

    def run(inputs):
        widened = [x.astype(np.float32) if x.dtype == np.float16 else x for x in inputs]
        results = evaluate_program(program, widened)
        return [x.astype(dtype) if dtype == np.float16 else x for x, dtype in zip(results, types, strict=True)]

    return run


def outcome(case, prepare, symbolic=True):
    try:
        with np.errstate(all="ignore"):
            run = prepare(with_symbolic_dims(case.model) if symbolic else case.model)
            for inputs, expected in case.data_sets:
                wanted = EXACT[case.name](*arrays(inputs)) if case.name in EXACT else arrays(expected)
                Runner.assert_similar_outputs(wanted, run(arrays(inputs)), case.rtol, case.atol)
    except (anyshape.CompileError, anyshape.InputError) as error:
        return Outcome("refused", str(error))
    except AssertionError as error:
        return Outcome("wrong", " ".join(str(error).split()))
    if case.name in EXACT:
        return Outcome("disputed", "the stored answer has 1.9e-7 where the exact one has 0, and the tolerance is 1e-7")
    return Outcome("passed")


def reason(outcome):
    """The message, without what differs between tests of one kind."""
    text = re.sub(r"^these ONNX operators are not supported: .*", "not supported", outcome.detail)
    text = re.sub(
        r"^(\w+) node '[^']*': the rank of its result .*", r"in its expansion, the rank of \1 depends on a dim", text
    )
    return re.sub(r"^\w+ node '[^']*': ", "", text)[:160]


def arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in items]
