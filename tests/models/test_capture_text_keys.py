"""Caches whose keys are text made from sizes."""

import pytest
import torch

from anyshape._compiler.ir.graph import If
from anyshape._errors import CompileError
from models.evaluated import check, count, traced

CALLS = [torch.randn(size) for size in [(2, 3), (1, 23), (12, 3), (2, 3), (70, 1)]]
KEYS = {
    "shape": lambda x: str(x.shape),
    "tuple": lambda x: (str(x.device), repr(tuple(x.size()))),
    "f-string": lambda x: f"{x.size(0)}x{x.size(1):d}_{x.dtype}",
    "percent": lambda x: "%d-%s" % tuple(x.shape),  # noqa: UP031
    "join": lambda x: "_".join(map(str, x.shape)),
}


def grid(x):
    return torch.arange(x.size(0))[:, None] * 100 + torch.arange(x.size(1))


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_cache_is_dropped(key):
    cache = {}

    def model(x):
        if key(x) not in cache:
            cache[key(x)] = grid(x)
        return x + cache[key(x)]

    compiled = check(model, CALLS, ["h w"])
    assert not compiled.program.states and not count(compiled, If)


def test_get_finds_an_entry_that_the_model_was_built_with():
    cache = {"2x3": torch.ones(2, 3), "02x3": None}

    def model(x):
        return x + cache.get(f"{x.size(0)}x{x.size(1)}", -1)

    check(model, CALLS, ["h w"])


def test_the_text_of_the_last_shape_may_be_kept():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.key, self.changes = "", 0

        def forward(self, x):
            if self.key != str(x.shape):
                self.key, self.changes = str(x.shape), self.changes + 1
            return x + self.changes

    check(Model().eval(), [CALLS[0], *CALLS], ["h w"])


def test_a_key_that_leaves_out_a_size_is_no_cache():
    cache = {}

    def model(x):
        return cache.setdefault(f"{len(x)} rows", grid(x)).sum()

    with pytest.raises(CompileError, match="dict keyed by sizes"):
        traced(model, (CALLS[0],), ["h w"])


def test_digits_that_run_together_are_not_taken_apart():
    def model(x):
        return x + (f"{x.size(0)}{x.size(1)}" == "112")

    check(model, [torch.ones(1, 12), torch.ones(11, 2), torch.ones(1, 2)], ["h w"], {"h": (1, 12), "w": (1, 12)})
