"""Arithmetic on Python floats that are known only at run time."""

import math

import pytest
import torch

from anyshape._compiler.ir.graph import ops
from models.evaluated import check, count, traced

NUMBERS = [2.675, 0.125, 0.375, -0.125, 1.005, 0.285, -2.5, 0.5, 3 * (1 / 3), 6.9999999999, 1e-320, 1e15 + 0.25, 1e300]


@pytest.mark.parametrize("digits", [0, 2, 7])
def test_the_same_bits_as_python(digits):
    def model(x):
        return torch.full((), round(x.item(), digits), dtype=torch.float64)

    compiled = traced(model, (torch.tensor(1.5, dtype=torch.float64),), [""])
    for number in [*NUMBERS, math.inf, *((2 * k + 1) / (2 * 10**digits) for k in range(-20, 20))]:
        assert float(compiled(torch.tensor(number, dtype=torch.float64))) == round(number, digits)


def test_a_formula_whose_text_would_be_exponentially_long():
    def model(x):
        scale = x.item()
        for _ in range(40):
            scale = scale - scale * scale / 8
        return x * scale

    check(model, [torch.tensor(0.5), torch.tensor(1.5)], [""])


def padded_for_a_stride(x, stride):
    """As the convolutions of audio codecs are, with tensors for numbers."""
    stride, length = torch.tensor(stride), len(x)
    frames = torch.ceil((length - stride) / stride + 1).long()
    more, spare = frames * stride - length, 0
    if length <= max(stride, more):
        spare = max(stride, more) - length + 1
        x = torch.nn.functional.pad(x, (0, spare))
    padded = torch.nn.functional.pad(x[None], (stride, more), "reflect")[0]
    return padded[: len(padded) - spare].reshape(-1, stride)[1:].sum(1)


def test_sizes_that_tensors_work_out_on_two_paths_stay_formulas():
    def model(x):
        return padded_for_a_stride(padded_for_a_stride(x, 5), 3)

    compiled = check(model, [torch.randn(n) for n in (100, *range(1, 50), 9999)], ["n"], {"n": (1, 10_000)})
    assert count(compiled, ops.Item) == 0
    assert str(compiled.program.results[0].shape[0]) == "(n + 14)//15"


@pytest.mark.parametrize("rounding", [torch.floor, torch.ceil, torch.trunc])
@pytest.mark.parametrize("shift", [1, -3, 4096])
def test_a_shifted_quotient_in_float32_is_right_where_it_rounds_across_an_integer(rounding, shift):
    def model(n):
        return int(rounding(torch.tensor(n) / 8191 + shift))

    compiled = traced(model, (5,), ["n"], {"n": (0, 1 << 22)})
    for n in (0, 1, 8190, 8191, 8192, 3 * 8191 - 1, 512 * 8191 - 1, 512 * 8191 + 1):
        assert compiled(n) == model(n)
