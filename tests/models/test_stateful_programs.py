"""Random programs with state are right in every call, or are refused. The check against eager is left out of it."""

import collections
import os
import random

import pytest
import torch

import anyshape
from anyshape._compiler import building
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.ir import graph
from models.evaluated import Evaluated
from models.programs import Writer

CALLS = 12
FIRST_SEED = int(os.environ.get("ANYSHAPE_TEST_SEED", "1000"))


def made(source, path):
    """Without a path, the model has no source, and runs natively."""
    names = {"__name__": "program"}
    exec(compile(source, str(path or "<program>"), "exec"), names)
    return names["make"]()


def verdict(seed, folder, is_native=False):
    source, choices = Writer(seed).source(), random.Random(seed)
    path = folder / f"program_{seed}.py" if choices.random() < 0.9 else None
    if path:
        path.write_text(source)
    shapes, bounds = choices.choice([(["n 2"], None), (["n 2"], {"n": (1, 6)}), (None, None)])
    try:
        program = capture(made(source, path), (torch.ones(3, 2),), None, shapes, bounds).program
    except anyshape.CompileError as error:
        assert "cannot be traced" not in str(error) and "settled" not in str(error), f"seed {seed}"
        return "refused: " + str(error).partition(":")[0]
    graph.verify(program, "capture")
    compiled, eager = building.build(program) if is_native else Evaluated(program), made(source, path)
    for call in range(CALLS):
        x = torch.tensor([[choices.randint(-3, 3) for _ in range(2)] for _ in range(choices.randint(1, 6))]).float()
        wanted = eager(x.clone())
        try:
            got = compiled(x.clone())
        except anyshape.InputError as error:
            return f"refused a call: {error}"
        assert torch.equal(got, wanted), f"seed {seed}, call {call}"
    return "right"


def assert_right_or_refused(seeds, folder, is_native=False):
    verdicts = collections.Counter(verdict(seed, folder, is_native) for seed in seeds)
    assert verdicts["right"] >= 0.7 * len(seeds), verdicts


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_a_few_programs(first, tmp_path):
    assert_right_or_refused(range(first, first + 20), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + 1000, 50))
def test_many_programs(first, tmp_path):
    assert_right_or_refused(range(first, first + 40), tmp_path)
    for seed in range(first + 40, first + 50):
        verdict(seed, tmp_path, is_native=True)
