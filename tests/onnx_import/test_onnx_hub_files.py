"""Real files from the Hugging Face hub, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import anyshape
from anyshape._compiler.ir.graph import Attention, DType, Normalize, ops
from anyshape._compiler.onnx_shapes import recover_shapes
from onnx_import.small_models import assert_close, model, onnxruntime_function, simplified


def minilm(name="model"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def piper():
    return hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def tokens(*lengths):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return np.random.default_rng(lengths).integers(1000, 30000, mask.shape) * mask, mask, np.zeros_like(mask)


def names_in(types):
    return {symbol.name for type in types.values() for symbol in type.symbols}


def test_minilm_has_no_unknown_dim():
    types = recover_shapes(minilm())
    assert {str(dim) for type in types.values() for dim in type.shape if dim.symbols} == {
        "batch_size",
        "sequence_length",
    }


@pytest.mark.parametrize(("name", "dtype"), [("model", DType.f32), ("model_quantized", DType.i32)])
def test_minilm_gets_the_tuned_kernels(name, dtype):
    nodes = simplified(minilm(name)).graph.nodes
    assert sum(isinstance(node.op, Attention) for node in nodes) == 6
    assert sum(isinstance(node.op, Normalize) for node in nodes) == 13
    assert sum(node.op == ops.Map("gelu") for node in nodes) == 6
    assert [node.output.dtype for node in nodes if isinstance(node.op, ops.MatMul)] == [dtype] * 36


def test_minilm_matches():
    compiled, reference = anyshape.compile(minilm()), onnxruntime_function(minilm())
    for call in (tokens(1), tokens(7, 30, 2), tokens(512)):
        assert_close(compiled(*call), reference(*call))
    with pytest.raises(anyshape.InputError, match="512"):
        compiled(*tokens(513))


@pytest.mark.slow
def test_quantised_minilm_is_as_close_to_floats_as_onnx_runtimes():
    path, exact = minilm("model_quantized"), onnxruntime_function(minilm())
    calls = [tokens(1), tokens(7, 30, 2), tokens(100, 90), tokens(200)]

    def error(run):
        return np.linalg.norm(np.concatenate([(np.array(run(*call)) - exact(*call)[0]).ravel() for call in calls]))

    assert error(anyshape.compile(path)) <= 1.1 * error(onnxruntime_function(path))


@pytest.mark.slow
def test_piper_invents_a_size_only_for_each_mask_and_for_its_length():
    assert len(names_in(recover_shapes(piper())) - {"batch_size", "phonemes"}) == 7


@pytest.mark.slow
def test_piper_matches():
    """The voice amplifies rounding: ONNX Runtime itself is 1e-4 from a run in float64."""
    compiled, reference = anyshape.compile(piper()), onnxruntime_function(piper())
    for lengths in ([1], [4], [41], [25, 9]):
        text = np.random.default_rng(lengths).integers(14, 60, (len(lengths), max(lengths)))
        call = text * (np.arange(max(lengths)) % 2), np.array(lengths), np.float32([0, 1, 0])
        assert_close(compiled(*call), reference(*call), 1e-3)


def test_compiling_does_not_import_torch(tmp_path):
    onnx.save(model("(float[n] x) => (float[] y) { y = Relu(x) }"), tmp_path / "m.onnx")
    script = (
        "import sys; sys.modules['torch'] = None; import anyshape; print(anyshape.compile(sys.argv[1])([-1.0, 2.0]))"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], capture_output=True, text=True)
    assert run.stdout == "[0. 2.]\n", run.stderr
