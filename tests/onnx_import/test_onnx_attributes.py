"""An attribute is read, refused, or ignored for a stated reason."""

import ast
import inspect
from pathlib import Path

import pytest
from onnx import AttributeProto, helper

from anyshape import CompileError
from anyshape._compiler.frontends.onnx import import_onnx, operators
from anyshape._compiler.frontends.onnx.nodes import IGNORED, OPERATORS
from onnx_import.small_models import floats, model


def one_node(body):
    return model(f"(float[1, 2, n] x) => (float[] y) {{ {body} }}", w=floats(2, 2, 1))


def test_every_parameter_of_a_translation_is_read():
    unread = []
    for path in Path(operators.__file__).parent.glob("*.py"):
        for function in ast.parse(path.read_text()).body:
            if isinstance(function, ast.FunctionDef):
                read = {x.id for x in ast.walk(function) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}
                parameters = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
                unread += [(function.name, name) for name in parameters - read - {"_"}]
    assert not unread


def test_what_is_ignored_is_no_parameter_and_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    for key, ignored in IGNORED.items():
        assert ignored.keys().isdisjoint(inspect.signature(OPERATORS[key]).parameters)
        assert all(f"`{name}`" in page for name in ignored), key


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = AveragePool<kernel_shape=[1], p=3>(x)", "the attribute 'p' is not supported"),
        ("y = RNN<linear_before_reset=1>(x, w, w)", "the attribute 'linear_before_reset' is not supported"),
        ("y = com.microsoft.FusedConv<mystery=1>(x, w)", "FusedConv node 'y'.*'mystery'"),
        ("y = Selu<mystery=1>(x)", "the attribute 'mystery' is not supported"),
        ("y = Softmax<axis=1, axis=2>(x)", "the attribute 'axis' is given twice"),
        ('y = ArgMax<keepdims="0">(x)', "the attribute 'keepdims' cannot be of type string"),
        ("y, z = Split<axis=2, num_outputs=3>(x)", "num_outputs is 3, but it has 2 outputs"),
    ],
)
def test_an_attribute_that_would_be_lost_is_refused(body, message):
    with pytest.raises(CompileError, match=message):
        import_onnx(one_node(body))


@pytest.mark.parametrize("type", [AttributeProto.INT, AttributeProto.UNDEFINED])
def test_a_value_must_be_of_its_attributes_type(type):
    source = one_node("y = com.microsoft.QuickGelu<alpha=0.5>(x)")
    source.graph.node[0].attribute[0].type = type
    with pytest.raises(CompileError, match="the attribute 'alpha' is damaged"):
        import_onnx(source)


def test_a_function_takes_only_its_own_attributes():
    source = one_node("y = local.Twice<factor=3>(x)")
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    source.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, source.opset_import))
    with pytest.raises(CompileError, match="the attribute 'factor' is not supported"):
        import_onnx(source)
