"""What a caller sees when `compile` or `export` fails, and what a compiled file tells of the machine that made it."""

import runpy
import sys
import traceback

import pytest
import torch
from torch import nn

import anyshape
from anyshape import CompileError
from anyshape._compiler import building
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from models.catalog import assert_same

X = torch.ones(2, 3)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: torch.linalg.ldl_factor(x.T @ x),
        lambda x: x * x.data_ptr(),
        lambda x: x.sum(5),
        nn.Linear(4, 2),
    ],
    ids=["unsupported", "refused", "rejected", "check fails"],
)
@pytest.mark.parametrize("exports", [False, True])
def test_tracebacks_name_only_public_classes(model, exports, tmp_path):
    function, options = (anyshape.export, {"path": tmp_path / "m.onnx"}) if exports else (anyshape.compile, {})
    with pytest.raises(CompileError) as caught:
        function(model, X, shapes=["n 3"], **options)
    assert "anyshape._" not in "".join(traceback.format_exception(caught.value))


def test_an_unexpected_exception_is_reported_as_our_bug(monkeypatch):
    monkeypatch.setattr(building, "simplify", lambda program: {}["key"])
    with pytest.raises(CompileError, match=r"bug in anyshape.*KeyError") as caught:
        anyshape.compile(torch.sin, X)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_signal_that_escapes_is_reported_as_our_bug(monkeypatch):
    def escape(program):
        raise Retrace()

    monkeypatch.setattr(building, "simplify", escape)
    with pytest.raises(CompileError, match="bug in anyshape") as caught:
        anyshape.compile(torch.sin, X)
    text = "".join(traceback.format_exception(caught.value))
    assert "in escape" in text and "anyshape._" not in text


def nested(depth):
    model = nn.Linear(3, 2)
    for _ in range(depth):
        model = nn.Sequential(model)
    return model


def test_deeply_nested_modules():
    """Eager itself needs more than Python's default limit at a depth of 250."""
    model, limit = nested(250), sys.getrecursionlimit()
    try:
        sys.setrecursionlimit(1000)
        for too_deep in (model, nested(2000)):
            with pytest.raises(CompileError, match=r"too deeply.*setrecursionlimit"):
                anyshape.compile(too_deep, X, shapes=["n 3"])
        sys.setrecursionlimit(2000)
        assert_same(anyshape.compile(model, X, shapes=["n 3"])(X), model(X))
    finally:
        sys.setrecursionlimit(limit)


def test_an_error_in_a_sequential_names_the_layers_line():
    with pytest.raises(CompileError, match=r"linear\.py:\d+: return F\.linear"):
        anyshape.compile(nn.Sequential(nn.ReLU(), nn.Linear(4, 2)), X, shapes=["n 3"])


SOURCE = """
import torch

def model(x, index):
    assert len(x) % 2 == 0, "odd"
    if x.sum() > 1e9:
        x = x + 1
    return x[x > 0].sum() + x[index], torch.rand(2)

def broken(x):
    return x.sum(5)
"""


def test_one_model_gives_one_file_in_any_folder(tmp_path):
    files = []
    for folder in (tmp_path / "here", tmp_path / "some other place"):
        folder.mkdir()
        (folder / "net.py").write_text(SOURCE)
        defined = runpy.run_path(str(folder / "net.py"))
        anyshape.compile(defined["model"], (torch.ones(4), torch.tensor(0))).save(folder / "m.ash")
        files.append((folder / "m.ash").read_bytes())
        with pytest.raises(CompileError) as caught:
            anyshape.compile(defined["broken"], X)
        assert f"{folder / 'net.py'}:11: return" in str(caught.value)
    assert files[0] == files[1] and b"net.py:5" in files[0] and bytes(tmp_path) not in files[0]


def test_library_lines_are_named_by_their_package(tmp_path):
    anyshape.compile(nn.Sequential(nn.Linear(3, 2)), X, shapes=["n 3"]).save(tmp_path / "m.ash")
    assert b'"torch/nn/modules/linear.py:' in (tmp_path / "m.ash").read_bytes()
