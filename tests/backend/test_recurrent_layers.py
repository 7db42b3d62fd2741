"""Compiled recurrent layers: their directions run side by side, over weights that stay in the cache."""

import signal

import numpy as np
import pytest
import torch
from torch import nn

from anyshape import _native
from anyshape._compiler import building
from anyshape._compiler.api import read_model
from anyshape._compiler.backend.fuse import schedule
from anyshape._compiler.backend.fuse.steps import Concurrent, Kernel, all_steps
from anyshape._compiler.backend.kernels.resident import ResidentMatMul
from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.passes.simplify import merge_projections
from anyshape._runtime.model import from_image
from backend.native import image_of

HIDDEN = 136  # deeper than one chain of sums, and not whole panels wide


class Layer(nn.Module):
    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.layer = kind(8, HIDDEN, bidirectional=True).requires_grad_(False)

    def forward(self, x):
        outputs, last = self.layer(x)
        return outputs, last if isinstance(last, torch.Tensor) else last[1]


def read(module, source, folder):
    example = torch.randn(3, 2, 8)
    if source == "torch":
        program, _ = read_model(module, (example,), shapes=["s b 8"])
    else:
        axes = {"x": {0: "s", 1: "b"}}
        torch.onnx.export(module, (example,), folder / "m.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False)
        program, _ = read_model(folder / "m.onnx")
    return merge_projections(building.prepare(program))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "source"), [(nn.LSTM, "torch"), (nn.GRU, "torch"), (nn.RNN, "torch"), (nn.LSTM, "onnx"), (nn.GRU, "onnx")]
)
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(kind, source, tmp_path):
    module = Layer(kind).eval()
    program = read(module, source, tmp_path)
    (pair,) = [step for step in schedule(lay_out(program)) if isinstance(step, Concurrent)]
    products = [step.node.op for step in all_steps([pair]) if isinstance(step, Kernel) and step.node]
    assert list(map(type, products)) == [ResidentMatMul] * 2

    image, x = image_of(program, target=_native.runnable_targets()[0]), torch.randn(11, 40, 8)
    want = from_image(image, threads=1)(x.numpy())
    for ours, eager in zip(want, module(x), strict=True):
        np.testing.assert_allclose(ours, eager, atol=1e-5)
    for threads in (1, 2, 5):
        model = from_image(image, threads=threads)
        for batch in (1, 7, 40):
            got = model(x[:, :batch].numpy())
            assert [y.tobytes() for y in got] == [y[:, :batch].tobytes() for y in want]
        assert model.profile(x.numpy()).working_bytes == model.memory(s=11, b=40)


@pytest.mark.posix
def test_loops_that_run_side_by_side_can_be_interrupted():
    torch.manual_seed(0)
    first, second = torch.randn(2, 64, 64) / 8

    def function(x, count):
        y = z = x
        for _ in range(count):
            y = (y @ first).tanh()
        for _ in range(count):
            z = (z @ second).tanh()
        return y + z

    program = building.prepare(read_model(function, (torch.ones(1, 64), 3), shapes=["1 64", "n"])[0])
    assert any(isinstance(step, Concurrent) for step in schedule(lay_out(program)))
    model, x = from_image(image_of(program, target=_native.runnable_targets()[0]), threads=2), torch.ones(1, 64)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2, 1)  # again, since a finaliser would swallow the exception
            model(x, 10**12)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    torch.testing.assert_close(model(x, 5), function(x, 5))
