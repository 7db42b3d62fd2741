"""External data, and what a user is told about a file that cannot be compiled."""

import contextlib

import numpy as np
import onnx
import pytest

from anyshape import CompileError
from anyshape._compiler.frontends.onnx import import_onnx
from anyshape._compiler.ir.graph import evaluate_program
from onnx_import.small_models import floats, model

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n"
WEIGHTS = floats(16, 40)


def product():
    return model("(float[n, 16] x) => (float[] y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.fixture
def split_model(tmp_path):
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="m.data")
    return path


def relocate(path, location):
    stored = onnx.load(path, load_external_data=False)
    stored.graph.initializer[0].external_data[0].value = location
    path.write_bytes(stored.SerializeToString())


def assert_has_the_weights(path):
    np.testing.assert_array_equal(evaluate_program(import_onnx(path), [np.eye(16, dtype=np.float32)])[0], WEIGHTS)


def test_external_data_is_read(split_model):
    assert_has_the_weights(split_model)


def test_the_links_of_a_hub_cache_are_followed(split_model, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("m.onnx", "m.data"):
        (snapshot / name).symlink_to(split_model.with_name(name))
    assert_has_the_weights(snapshot / "m.onnx")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.unlink(), "m.data is missing; it holds the tensor 'w'"),
        (lambda data: data.write_bytes(data.read_bytes()[:100]), "m.data is cut short: it has 100 bytes"),
        (lambda data: data.write_bytes(POINTER), "m.data is a Git LFS pointer"),
    ],
)
def test_bad_external_data_is_named(split_model, damage, message):
    damage(split_model.with_name("m.data"))
    with pytest.raises(CompileError, match=message):
        import_onnx(split_model)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_must_lie_in_the_models_folder(split_model, tmp_path, way):
    outside = split_model.with_name("m.data").rename(tmp_path / "m.data")
    split_model.with_name("link").symlink_to(outside)
    relocate(split_model, {"parent": "../m.data", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(CompileError, match="points outside the model's folder"):
        import_onnx(split_model)


def test_a_proto_without_its_external_data_asks_for_the_path(split_model):
    with pytest.raises(CompileError, match="pass the model's path"):
        import_onnx(onnx.load(split_model, load_external_data=False))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POINTER, "is a Git LFS pointer"),
        (b"<!DOCTYPE html><html>Not found</html>", "is not an ONNX model"),
        (b"PK\x03\x04" + bytes(99), "is not an ONNX model"),
        (b"", "is not an ONNX model"),
    ],
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(CompileError, match=message):
        import_onnx(tmp_path / "m.onnx")


def test_a_file_cut_anywhere_says_so(tmp_path):
    content = model("(float[n] x) => (float[] y) { y = Add(x, w) }", w=floats(1)).SerializeToString()
    whole = content[: content.index(b"com.microsoft") - 4]  # The opsets that follow are not used.
    for length in range(1, len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        with pytest.raises(CompileError, match="cut short"):
            import_onnx(tmp_path / "m.onnx")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CompileError, match=r"cannot read .*none\.onnx"):
        import_onnx(tmp_path / "none.onnx")


def test_every_unsupported_operator_is_listed_at_once():
    source = model(
        """(bool flag, float[n] x) => (float[] y) {
            a = Multinomial(x)  b = Multinomial(a)
            y = If(flag) <
                then_branch = first() => (float[] c) { c = local.Mystery(b) },
                else_branch = second() => (float[] d) { d = Identity(b) }
            >
        }"""
    )
    with pytest.raises(CompileError, match=r"not supported: Multinomial \(2 nodes\), local\.Mystery$"):
        import_onnx(source)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu<leak=1>(x)", "Relu node 'y': the attribute 'leak' is not supported"),
        ("y = Softmax<axis=5>(x)", "Softmax node 'y': axis 5 is out of range for 2 dims"),
        ("y = Concat(x, x)", "Concat node 'y': these inputs and attributes do not fit it.*'axis'"),
        ("y = Add(x)", "Add node 'y'"),
        ("y = Relu(nothing)", "no node computes its input 'nothing'"),
        ("z = Relu(x)", "no node computes the output 'y'"),
        ("y = Relu(z)  z = Relu(y)", "the graph has a cycle"),
        ("y = Relu(x)  y = Neg(x)", "two nodes compute 'y'"),
        ("y = MatMul(x, w)", r"cannot multiply \[n, 3\] by \[16, 40\] \(at y: MatMul\)"),
        ("y = Cast<to=8>(x)", "the element type string is not supported"),
        ("y = SequenceConstruct(x)", "output 'y': only tensors"),
    ],
)
def test_a_bad_node_is_named(body, message):
    with pytest.raises(CompileError, match=message):
        import_onnx(model(f"(float[n, 3] x) => (float[] y) {{ {body} }}", w=WEIGHTS))


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(CompileError, match="uses opset 999"):
        import_onnx(model("(float[n] x) => (float[] y) { y = Relu(x) }", 999))


def with_every_kind_of_field():
    source = model(
        """(float[batch, 3, h] x, bool c) => (float[] y) {
            v = Conv<pads=[1, 1], auto_pad="NOTSET">(x, w)  r = Constant<value=int64[2] {0, -1}>()
            f = Reshape(v, r)  s = Selu<alpha=0.5>(f)  t = local.F<q=1>(s)
            y = If(c) <
                then_branch = a() => (float[] i) { i = Add(t, few) }, else_branch = e() => (float[] j) { j = Neg(t) }
            >
        }
        <domain: "local", opset_import: ["": 18]> F<q>(a) => (b) { b = Softmax<axis: int = @q>(a) }""",
        w=floats(1, 3, 1),
    )
    values, indices = onnx.numpy_helper.from_array(floats(1), "few"), onnx.numpy_helper.from_array(np.int64([0]))
    source.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1]))
    return source


@pytest.mark.parametrize("flip", [0x80, *(pytest.param(1 << n, marks=pytest.mark.slow) for n in range(7))])
def test_a_flipped_bit_anywhere_loads_or_is_a_compile_error(tmp_path, flip):
    content, loaded = with_every_kind_of_field().SerializeToString(), 0
    for place in range(len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:place] + bytes([content[place] ^ flip]) + content[place + 1 :])
        with contextlib.suppress(CompileError):
            loaded += bool(import_onnx(tmp_path / "m.onnx"))
    assert 0 < loaded < len(content) / 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.graph.initializer[0].dims.__setitem__(0, -1), "the tensor 'w' is damaged: its dims are"),
        (lambda m: m.graph.sparse_initializer[0].dims.__setitem__(0, 0), "the tensor 'few' is damaged"),
        (lambda m: m.graph.sparse_initializer[0].dims.__setitem__(0, 2**50), "'few' is damaged, or too large"),
        (lambda m: setattr(m.opset_import[0], "version", -(2**40)), "is damaged: it uses opset -"),
        (lambda m: m.opset_import.pop(0), "does not say which opset"),
        (lambda m: m.graph.node[-1].attribute[1].g.node[0].input.pop(), "Neg node 'j'"),
        (lambda m: m.ParseFromString(m.SerializeToString().replace(b"batch", b"b\xfftch")), "a dim, .* not UTF-8"),
        (lambda m: m.ParseFromString(m.SerializeToString().replace(b"Selu", b"S\xfflu")), "operator, .* not UTF-8"),
    ],
)
def test_a_damaged_field_is_named(damage, message):
    source = with_every_kind_of_field()
    damage(source)
    with pytest.raises(CompileError, match=message):
        import_onnx(source)
