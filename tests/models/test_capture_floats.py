"""Arithmetic on Python floats that are known only at run time."""

import math

import pytest
import torch

from models.evaluated import check, traced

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
