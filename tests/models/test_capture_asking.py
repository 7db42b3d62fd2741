"""Models that act otherwise when they are told that they are being compiled."""

import pytest
import torch

import anyshape


def other_result(x):
    return x + 1 if torch.compiler.is_compiling() and len(x) == 1 else 2 * x


def broken_path(x):
    return x.view(0) if torch.compiler.is_exporting() else 2 * x


@pytest.mark.parametrize("model", [other_result, broken_path])
def test_the_compiled_model_does_what_eager_does(model):
    compiled = anyshape.compile(model, (torch.ones(3),), shapes=["n"])
    assert [compiled(torch.ones(n)).tolist() for n in (1, 2)] == [[2.0], [2.0, 2.0]]


def test_a_model_that_fails_either_way_gets_the_first_error():
    def model(x):
        raise ValueError(f"told: {torch.compiler.is_compiling()}")

    with pytest.raises(anyshape.CompileError, match="told: True"):
        anyshape.compile(model, (torch.ones(3),))
