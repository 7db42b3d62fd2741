"""A lowering that crashes is our fault, whatever it raises."""

import pytest
import torch

from anyshape import CompileError
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.frontends.torch.fx import import_exported
from anyshape._compiler.frontends.torch.lowering.ops import arithmetic


def careful(x):
    try:
        return x + 1 if len(x) > 100 else x
    except Exception:
        return x


@pytest.fixture(params=[TypeError, KeyError, AssertionError, RuntimeError])
def broken_addition(request, monkeypatch):
    def crash(*args):
        raise request.param("oops")

    monkeypatch.setattr(arithmetic, "scaled", crash)
    return request.param


def test_capture_reports_it(broken_addition):
    with pytest.raises(CompileError, match=r"(?s)internal error.*bug in anyshape.*oops.*return x \+ 1") as caught:
        capture(careful, (torch.ones(3),))
    assert isinstance(caught.value.__cause__, broken_addition)


def test_an_exported_program_reports_it(broken_addition):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x + 1

    with pytest.raises(CompileError, match=r"bug in anyshape.*oops"):
        import_exported(torch.export.export(Model(), (torch.ones(3),)))


def test_arguments_that_pytorch_rejects_are_the_models_fault():
    with pytest.raises(CompileError, match="PyTorch does not accept these arguments"):
        capture(lambda x: x.div(2, rounding_mode="up"), (torch.ones(3),))
