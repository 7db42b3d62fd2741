"""Capture ends by a count of its work, which grows with the model's own length."""

import pytest
import torch

from anyshape import CompileError
from anyshape._compiler.frontends.torch.capture import capture


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr("anyshape._compiler.frontends.torch.capture.symbolic.trace._MOST_WORK", 100)


def test_endless_python_is_refused_with_its_line(monkeypatch):
    monkeypatch.setattr("anyshape._compiler.frontends.torch.capture.symbolic.trace._MOST_STATEMENTS", 1000)

    def fibonacci(n):
        return 1 if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    with pytest.raises(CompileError, match=r"(?s)too many Python statements.*fibonacci\(n - 1\)"):
        capture(lambda x: x * fibonacci(60), (torch.ones(2),))


def test_a_long_model_may_take_longer():
    def long(x):
        for factor in [2.0, 0.5] * 100:
            x = x * factor
        return x

    assert len(capture(long, (torch.ones(2),), None, ["n"]).program.graph.nodes) >= 200


def test_long_plain_python_is_not_held_to_the_limit_on_paths():
    def model(x):
        table = [number * number for number in range(300)]
        for index in range(1, len(table)):
            table[index] += table[index - 1]
        return x * table[-1]

    assert len(capture(model, (torch.ones(2),)).program.results) == 1
