"""`anyshape check` on files with state."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
import transformers as hf
from click.testing import CliRunner

from anyshape._cli.app import app

SOURCES = """
import torch

def attend(new, memory, mask, decay=1.0):
    keys = torch.cat([memory["keys"] * decay, new], 1)
    total = memory["total"] + new.sum(1)
    return {"keys": keys, "total": total}, (keys * mask[..., None]).sum(1) + total, 7

def tied(decay=1.0):
    example = torch.randn(2, 3, 4), {"keys": torch.randn(2, 5, 4), "total": torch.randn(2, 4)}, torch.rand(2, 8)
    return {
        "model": lambda new, memory, mask: attend(new, memory, mask, decay),
        "example": example,
        "shapes": ["b s 4", {"keys": "b p 4", "total": "b 4"}, "b p+s"],
        "bounds": {"b": (1, 3), "s": (1, 12), "p": (0, 12)},
        "state": {"memory": 0},
    }

def forgets():
    return tied(0.5)

class History(torch.nn.Module):
    def __init__(self, most=100000):
        super().__init__()
        self.seen, self.most = torch.zeros(0), most

    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen[-self.most :].mean() + x

def history():
    return History(), torch.randn(3)

def short_history():
    return History(2), torch.randn(3)

def counter():
    calls = [0]
    def count(x):
        calls[0] += 1
        return x * calls[0]
    return count, torch.randn(3)
"""
GRAPH = """
<ir_version: 10, opset_import: ["": 20]>
running (float[p, 2] past, float[s, 2] x) => (float[?, 2] present, float[1, 2] total) {
    present = Concat<axis = 0>(past, x)
    axes = Constant<value_ints = [0]>()
    total = ReduceSum(present, axes)
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sources.py").write_text(SOURCES)


def report(*words, code=0):
    result = CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def checked(source, *flags):
    report("compile", source, "-o", "model.ash", *flags)
    found = report("check", "model.ash", source, "--samples", "2")
    assert found["matches"] and found["consecutive_calls"] == 4
    return found


def test_tied_state_is_fed_back_to_the_source():
    assert {"b": 2, "s": 12} in checked("sources.py:tied")["compared"]  # which leaves no room for a second call
    failure = report("check", "model.ash", "sources.py:forgets", "--save", "failing.npz", code=1)["failure"]
    assert (failure["sizes"], failure["call"]) == ({"b": 1, "s": 1}, 2)
    assert "not compiled from this source" in failure["cause"]
    assert np.load("failing.npz")["memory['keys']"].shape == (1, 1, 4)


def test_a_modules_own_state():
    checked("sources.py:history")
    failure = report("check", "model.ash", "sources.py:short_history", code=1)["failure"]
    assert failure["call"] == 3 and "keeps its state differently" in failure["cause"]


def test_state_in_a_closure():
    checked("sources.py:counter")


def test_an_onnx_file():
    onnx.save(onnx.parser.parse_model(GRAPH), "running.onnx")
    checked("running.onnx", "--state", "past=present")


@pytest.mark.parametrize("flags", [(), pytest.param(("--state-dtype", "float16"), marks=pytest.mark.slow)])
def test_a_key_value_cache(flags):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    torch.manual_seed(0)
    hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, vocab_size=50, max_position_embeddings=32)).save_pretrained("llama")
    assert {"s": 32} in checked("llama", "--kv-cache", *flags)["compared"]
