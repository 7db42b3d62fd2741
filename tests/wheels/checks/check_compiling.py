"""ONNX models, with the [onnx] extra."""

import gc
import tempfile

import numpy as np
import onnx
import onnx.parser
import pytest

import anyshape
from anyshape._format import image, scratch

TEXT = """<ir_version: 10, opset_import: ["": 20]> net (float[n, 200] x) => (float[n, 70] y) {
    product = MatMul(x, first)  hidden = Relu(product)  scores = MatMul(hidden, second)  y = Softmax(scores) }"""
RANDOM = np.random.default_rng(0)
FIRST, SECOND, X = (RANDOM.standard_normal(shape, np.float32) / 4 for shape in [(200, 330), (330, 70), (9, 200)])


def assert_right(model):
    powers = np.exp(np.maximum(X.astype(float) @ FIRST, 0) @ SECOND)
    np.testing.assert_allclose(model(X), powers / powers.sum(1, keepdims=True), atol=1e-5)


@pytest.fixture
def source(folder, monkeypatch):
    """Its weights are external data. Temporary files go beside it."""
    model = onnx.parser.parse_model(TEXT)
    with (folder / "poids é").open("wb") as data:
        for name, array in [("first", FIRST), ("second", SECOND)]:
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="poids é")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            data.write(array.tobytes())
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder / "net.onnx"


def test_a_model_compiles_runs_and_is_saved(source):
    model = anyshape.compile(source, dump=source.with_name("dump"))
    assert_right(model)
    model.save(source.with_suffix(".ash"))
    assert_right(anyshape.load(source.with_suffix(".ash")))
    assert {path.name for path in source.parent.iterdir()} == {"net.onnx", "poids é", "net.ash", "dump"}


@pytest.mark.parametrize("largest_copied", [0, 1 << 30])
def test_weights_pass_through_a_scratch_file(source, monkeypatch, largest_copied):
    monkeypatch.setattr(scratch, "_MOST_IN_MEMORY", 0)
    monkeypatch.setattr(image, "_LARGEST_COPIED", largest_copied)
    model = anyshape.compile(source)
    assert_right(model)
    model.save(source.with_suffix(".ash"))
    assert_right(anyshape.load(source.with_suffix(".ash")))
    del model
    gc.collect()
    assert {path.name for path in source.parent.iterdir()} == {"net.onnx", "poids é", "net.ash"}
