"""Small models with the sizes that they must run at.

`cases/` holds kinds of fault that people have met in other compilers, and `zoo/` unmodified architectures with tiny
random weights. Each file has a `Model` that takes no arguments, its `SHAPES` and `BOUNDS`, and `inputs()`, which gives
argument tuples. The first of them is the example to compile with.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import anyshape

CASES, ZOO = (sorted(path.stem for path in (Path(__file__).parent / kind).glob("*.py")) for kind in ("cases", "zoo"))


@dataclass
class Case:
    model: torch.nn.Module
    inputs: list[tuple]
    shapes: list
    bounds: dict

    def compile(self, **options):
        return anyshape.compile(self.model, self.inputs[0], shapes=self.shapes, bounds=self.bounds, **options)


def load(name):
    """The same values every time, in memory of their own, since a model may write to its inputs and buffers."""
    module = importlib.import_module(f"models.{'cases' if name in CASES else 'zoo'}.{name}")
    torch.manual_seed(0)
    return Case(module.Model().eval().requires_grad_(False), module.inputs(), module.SHAPES, module.BOUNDS)


def assert_same(got, wanted):
    """Compares leaves alone."""
    sides = [[x for x in pytree.tree_leaves(tree) if x is not None] for tree in (got, wanted)]
    assert [x for x in sides[0] if isinstance(x, str)] == [x for x in sides[1] if isinstance(x, str)]
    got, wanted = ([torch.as_tensor(x) for x in side if not isinstance(x, str)] for side in sides)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4, equal_nan=True)
