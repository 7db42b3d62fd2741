"""Nearest interpolation picks eager's entries. PyTorch's kernels round differently, so each one is swept."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import anyshape
from lowering.graph_model import graph_model

# The dims before the resized one. An image of more than 128 rows and columns together takes another kernel.
LEADING = {"line": (1, 1), "small_image": (1, 1, 1), "large_image": (1, 1, 128), "volume": (1, 1, 1, 1)}
MODES = ("nearest", "nearest-exact")
OPTIONS = {"shapes": ["n", "m"], "bounds": {"n": (1, 999), "m": (1, 999)}}


def in_both_modes(leading):
    def function(x, y):
        x = x.expand(*leading, -1).contiguous()
        return [F.interpolate(x, (*leading[2:], len(y)), mode=mode)[(0,) * len(leading)] for mode in MODES]

    return function


def assert_picks_the_same(compiled, function, dtype, olds, news):
    for old, new in itertools.product(olds, news):
        call = torch.arange(old).to(dtype), torch.empty(new)
        for mode, got, wanted in zip(MODES, compiled(*call), function(*call), strict=True):
            assert torch.equal(got, wanted), (mode, old, new)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kernel", LEADING)
def test_sizes_at_which_the_kernels_disagree(kernel, dtype):
    function = in_both_modes(LEADING[kernel])
    compiled = graph_model(function, (torch.zeros(5, dtype=dtype), torch.zeros(7)), **OPTIONS)
    assert_picks_the_same(compiled, function, dtype, [2, 4, 6, 14, 26], [22, 23, 41, 46, 47, 74, 82, 83, 141])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8])
@pytest.mark.parametrize("kernel", LEADING)
def test_every_pair_of_sizes_natively(kernel, dtype):
    function = in_both_modes(LEADING[kernel])
    compiled = anyshape.compile(function, (torch.zeros(5, dtype=dtype), torch.zeros(7)), **OPTIONS)
    assert_picks_the_same(compiled, function, dtype, range(1, 50), range(1, 150))
