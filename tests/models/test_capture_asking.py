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


def test_an_export_does_what_eager_does(tmp_path):
    import onnxruntime

    (path,) = anyshape.export(other_result, (torch.full((3,), 3.0),), path=tmp_path / "m.onnx", shapes=["n"])
    assert onnxruntime.InferenceSession(path).run(None, {"x": torch.full((1,), 3.0).numpy()})[0].tolist() == [6.0]


def without_an_empty_mask(x, mask):
    """As in transformers, where a mask that is dropped also loses its being causal."""
    if not torch.compiler.is_compiling():
        torch._check_tensor_all_with(ValueError, mask.sum(1) > 0, lambda: f"{mask.sum()} tokens")
        if mask.all():
            return x * 1
    return (x * mask).tril()


def test_a_shortcut_that_no_padded_call_takes():
    x, mask = torch.randn(2, 3), torch.tensor([[1, 1, 0], [1, 1, 0]])
    compiled = anyshape.compile(without_an_empty_mask, (x, mask), shapes=["n 3", "n 3"])
    for given in (mask, torch.ones_like(mask)):
        assert torch.equal(compiled(x, given), without_an_empty_mask(x, given))
    with pytest.raises(anyshape.InputError, match="0 tokens"):
        compiled(x, torch.zeros_like(mask))
