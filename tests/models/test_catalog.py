"""Each case and architecture, compiled once and run from its saved file in a process that has no torch."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

from models.catalog import CASES, ZOO, assert_same, load

QUICK_ZOO = ["bert_qa", "llama_cache", "mamba_scan", "mixtral_moe", "swin_shifted", "vit_interpolated"]

RUNNER = """
import pickle, sys
sys.modules["torch"] = None
import anyshape

model, calls = anyshape.load(sys.argv[1]), pickle.load(sys.stdin.buffer)
pickle.dump([(model(*call), call) for call in calls], sys.stdout.buffer)
assert "anyshape._compiler" not in sys.modules
"""


def by_fields(call):
    """The other process has none of a case's classes, so it gets a dataclass as a dict."""
    return tuple(vars(x) if dataclasses.is_dataclass(x) else x for x in call)


def structure_of(tree):
    """The nesting, and whether each leaf is a tensor, None, or which kind of number."""
    leaves, nesting = pytree.tree_flatten(tree)
    return nesting, [np.ndarray if torch.is_tensor(leaf) else type(leaf) for leaf in leaves]


@pytest.mark.parametrize(
    "name", [*CASES, *(name if name in QUICK_ZOO else pytest.param(name, marks=pytest.mark.slow) for name in ZOO)]
)
def test_matches_eager_from_its_file(name, tmp_path):
    load(name).compile().save(tmp_path / "model.ash")
    case = load(name)
    calls = pickle.dumps(pytree.tree_map_only(torch.Tensor, torch.Tensor.numpy, [*map(by_fields, case.inputs)]))
    command = [sys.executable, "-c", RUNNER, tmp_path / "model.ash"]
    done = subprocess.run(command, input=calls, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    for (got, our_arguments), arguments in zip(pickle.loads(done.stdout), case.inputs, strict=True):
        with torch.no_grad():
            wanted = case.model(*arguments)
        if dataclasses.is_dataclass(wanted) and not isinstance(wanted, dict):
            got, wanted = got._asdict(), vars(wanted)
        assert structure_of(got) == structure_of(wanted)
        assert_same(got, wanted)
        assert_same(our_arguments, arguments)
