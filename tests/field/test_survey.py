"""The survey behind docs/models.md tells right from wrong. It sets environment variables, so it runs apart."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERDICTS = """
import types
import torch
from benchmarks.field import judging
from benchmarks.field.subject import Subject

class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = torch.nn.Linear(3, 3), function

    def forward(self, x):
        return self.function(self.linear(x))

def builder(function):
    return lambda: Subject(Model(function), lambda rows: {"x": torch.randn(rows, 3)}, {"rows": (2, 5, 9)})

def judge(function):
    *_, finding = judging.findings(builder(function))
    return finding.verdict

def magnitude(function):
    example, *_ = judging.prepare(builder(function))
    return round(float(example.subject.model.linear(example.arguments()["x"]).square().mean().sqrt()), 2)

assert magnitude(torch.sin) == magnitude(lambda x: torch.sin(1e4 * x)) == 1
assert magnitude(lambda x: torch.sin(40 * x**4)) < 0.7

assert judge(torch.sin) == "matches"
assert judge(torch.zeros_like) == judge(torch.rand_like) == "could not be built"
assert judge(lambda x: x * len(set(x.numpy().tobytes()))) == "refused"
judging._compile = lambda calls: lambda x: calls[0].subject.model(x) * (1.001 if len(x) == 9 else 1)
assert judge(torch.sin) == "wrong"
x = torch.tensor([1.0, -torch.inf])
for other in (x[:1], x.flip(0), torch.tensor([torch.nan, -torch.inf]), torch.ones(2), (x, x)):
    assert judging.difference(other, x) > 1
assert judging.difference({"state": x[:1], "steps": 3}, types.SimpleNamespace(state=x[:1], steps=3)) == 0
assert judging.difference(types.SimpleNamespace(state=x[:1] * 3), types.SimpleNamespace(state=x[:1])) > 1
"""
TABLES = """
import pathlib, sys
from benchmarks import report
from benchmarks.field import page
report.fill(pathlib.Path(sys.argv[1]), page.tables())
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_each_verdict_can_be_reached():
    python("-c", VERDICTS)


def test_the_tables_are_those_of_the_stored_findings(tmp_path):
    text = (ROOT / "docs" / "models.md").read_text()
    (page := tmp_path / "models.md").write_text(text)
    python("-c", TABLES, page)
    assert page.read_text() == text, "run python -m benchmarks.field --save-only"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformers/llava", "timm/resnet", "torchvision/vgg", "diffusers/AutoencoderTiny"])
def test_a_model_of_each_library(name, tmp_path):
    pytest.importorskip("timm")
    assert f"{name}: matches" in python("-m", "benchmarks.field", name, "--folder", tmp_path)
