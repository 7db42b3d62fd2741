"""The commands, on a model that takes and returns lists of run-time length."""

from pathlib import Path

import numpy as np

from cli.test_command_line import call

SOURCE = """
import torch

def make(factor=2):
    def forward(views, shift):
        return [{"rows": view * factor + shift} for view in views]
    example = [torch.randn(2, 3), torch.randn(5, 3)], torch.ones(3)
    return {"model": forward, "example": example, "shapes": [["? 3", ...], "3"], "bounds": {"views": (0, 20)}}

def other():
    return make(3)
"""


def test_each_command_takes_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("views.py").write_text(SOURCE)
    call("compile", "views.py:make", "-o", "views.ash")
    described = call("inspect", "views.ash", "--json")
    assert [(x["name"], x["dims"]) for x in described["inputs"]] == [("views[*]", ["?", 3]), ("shift", [3])]
    for name, shape in {"a": (1, 3), "b": (2, 3), "shift": (3,)}.items():
        np.save(name, np.ones(shape, np.float32))
    for words in (["a.npy", "b.npy", "shift.npy"], ["views[1]=b.npy", "shift.npy", "views[0]=a.npy"]):
        results = call("run", "views.ash", *words, "--json")["results"]
        assert {name: x["values"] for name, x in results.items()} == {
            "output0.rows": [[3] * 3],
            "output1.rows": [[3] * 3] * 2,
        }
    assert {"views": 20} in call("check", "views.ash", "views.py:make", "--samples", 2, "--json")["compared"]
    failure = call("check", "views.ash", "views.py:other", "--save", "failure.npz", "--json", code=1)["failure"]
    assert (failure["sizes"], list(np.load("failure.npz"))) == ({"views": 1}, ["views[0]", "shift"])
    assert call("bench", "views.ash", "--size", "views=3", "--seconds", 0, "--json")["points"][0]["ms"] > 0
