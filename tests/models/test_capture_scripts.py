"""Modules and functions of TorchScript: scripted, traced, frozen, and loaded from a file."""

import io
import math
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

from anyshape._compiler.ir.graph import For, If, While
from anyshape._errors import CompileError, InputError
from models.catalog import assert_same
from models.evaluated import check, count, rows, traced

pytestmark = pytest.mark.filterwarnings("ignore")
CALLS, SHAPES, BOUNDS = rows(4, 1, 7, 70), ["n 3"], {"n": (1, 99)}


def reloaded(script):
    torch.jit.save(script, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv1d(3, 4, 3, padding=1), nn.BatchNorm1d(4), nn.Dropout(), nn.GELU()])
        self.rnn = nn.LSTM(4, 2, batch_first=True)

    def forward(self, x):
        y = x.t()[None]
        for layer in self.layers:
            y = layer(y)
        y = self.rnn(y.transpose(1, 2))[0].view(x.size(0), -1)
        return y[: (x.size(0) + 1) // 2].to(torch.float64) * 0.5 + torch.arange(x.size(0)).sum()


MAKERS = {
    "traced": lambda model: torch.jit.trace(model, CALLS[0]),
    "loaded script": lambda model: reloaded(torch.jit.script(model)),
    "loaded trace": lambda model: reloaded(torch.jit.trace(model, CALLS[0])),
    "frozen": lambda model: torch.jit.freeze(torch.jit.script(model)),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_whole_module_keeps_its_sizes_dynamic(make):
    assert not count(check(make(Layers().eval()), CALLS, SHAPES, BOUNDS), If)


class Pair(NamedTuple):
    total: Tensor
    sizes: tuple[int, int]


def with_a_loop(x):
    state, outputs = torch.zeros(3, dtype=x.dtype, device=x.device), []
    for index in range(x.size(0)):
        state = state * 0.5 + x[index] / math.sqrt(index + 1)
        outputs.append(state)
    return torch.stack(outputs)


def with_jumps(x):
    total = x[0]
    for index in range(1, len(x)):
        if index % 3 == 0:
            continue
        if total.sum() > 2:
            break
        total = total + x[index]
    while x.size(0) > 2:
        x = x[::2]
    return total, x


def with_early_returns(x, scale: float = 2, bias: Tensor | None = None):
    if bias is not None:
        return x + bias
    if x.size(0) > 5:
        return x[:5] * scale
    assert x.size(1) == 3, f"got {x.size(1)}"
    return -x if x.sum() > 0 else x


def with_containers(x):
    shape = list(x.shape)
    shape[-1] = 1
    shape += [2]
    first, rest = x.split([1, 2], 1)
    with torch.no_grad():
        named = {"first": first, "ones": torch.ones(shape)}
    named["later"] = torch.jit.wait(torch.jit.fork(torch.relu, rest))
    return named, Pair(x.sum(), (int(len(x) ** 2), max(len(x), 3))), 1.0 // 0.1 + len(x) / 2 // 0.1


def only_in_a_script(x):
    x = x.clone()
    x[:, 1:] += 1
    return x if torch.jit.is_scripting() else -x


@pytest.mark.parametrize("function", [with_a_loop, with_jumps, with_early_returns, with_containers, only_in_a_script])
def test_control_flow_and_containers(function):
    script = torch.jit.script(function)
    compiled = traced(lambda x: script(x), (CALLS[0],), SHAPES, BOUNDS)
    for x in CALLS:
        assert_same(compiled(x), script(x))
    assert count(compiled, (For, While)) == {with_a_loop: 1, with_jumps: 2}.get(function, 0)


def test_a_trace_keeps_only_the_branch_that_it_took():
    script = torch.jit.trace(lambda x: x + 1 if len(x) > 2 else x - 1, CALLS[0])
    check(script, CALLS, SHAPES, BOUNDS)


def test_arguments_go_by_name_and_raising_is_a_check():
    @torch.jit.script
    def function(x, scale: float):
        if x.size(0) == 7:
            raise ValueError("not seven")
        return x.long() * scale

    compiled = traced(function, (CALLS[0],), {"x": "n 3", "scale": None}, kwargs={"scale": 2})
    assert_same(compiled(scale=2, x=CALLS[1]), function(CALLS[1], 2))
    with pytest.raises(InputError, match="not seven"):
        compiled(CALLS[2], scale=2)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("last", torch.zeros(3))

    @torch.jit.ignore
    def in_python(self, x):
        return x * self.calls

    @torch.jit.export
    def change(self, x):
        return x - self.last

    def forward(self, x):
        self.calls += 1
        self.total += x.sum(0)
        self.last = x[-1].clone()
        return self.in_python(x) + self.total


def test_attributes_are_state_and_the_module_is_left_as_it_was():
    script = torch.jit.script(Counting().eval())

    def model(x):
        return script.change(x), script(x), script.last * script.calls

    compiled = check(model, CALLS, SHAPES, BOUNDS)
    assert (len(compiled.program.states), script.calls) == (3, len(CALLS))


def test_code_without_source_reads_and_writes_the_current_attributes():
    script = torch.jit.script(Counting().eval())
    exec("def skip(script):\n    script.calls += 2\n    return script.last * script.calls", names := {})
    skip = names["skip"]
    check(lambda x: (script(x), skip(script), script(x)), CALLS, SHAPES, BOUNDS)


def test_no_grad_stops_a_gradient():
    @torch.jit.script
    def function(x):
        with torch.no_grad():
            factor = x * 3
        return factor * x

    @torch.enable_grad()
    def model(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)

    check(model, CALLS, SHAPES, BOUNDS)


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True, **options), 1)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x, padded):
        y = self.encoder(x, src_key_padding_mask=padded)
        return self.attention(y, y, y, key_padding_mask=padded)


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"norm_first": True, "activation": "gelu"}, marks=pytest.mark.slow)]
)
def test_the_fused_paths_of_attention(options):
    masks = [[[False, False, True], [False, True, True]], [[True, False, False, False]]]
    calls = [(torch.randn(len(mask), len(mask[0]), 4), torch.tensor(mask)) for mask in masks]
    check(torch.jit.script(Encoder(**options).eval()), calls, ["b n 4", "b n"], {"b": (1, 3), "n": (1, 9)})


def test_a_refusal_names_the_line_of_the_source():
    @torch.jit.script
    def function(x):
        return torch.linalg.ldl_factor(x.t() @ x)[0]

    with pytest.raises(CompileError, match=r"test_capture_scripts.py:\d+: return torch.linalg.ldl_factor"):
        traced(function, (CALLS[0],), SHAPES)


def test_a_number_in_a_loaded_trace_does_not_widen_the_result():
    check(reloaded(torch.jit.trace(lambda x: x.int() * 0.5 + x.sum() / 0.3, CALLS[0])), CALLS, SHAPES, BOUNDS)


def test_training_mode_is_refused():
    script = torch.jit.script(nn.Dropout())
    with pytest.raises(CompileError, match="training mode"):
        traced(lambda x: script(x), (CALLS[0],), SHAPES)
