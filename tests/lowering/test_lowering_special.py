"""Special functions over their whole range, at their poles, and where they change from one series to another."""

import math

import pytest
import torch
from torch import special
from torch.testing import assert_close

from lowering.graph_model import graph_model

EDGES = [0.0, math.inf, -math.inf, math.nan, 1e-30, 1, -1, -2, 3, -3, 100, 700, -1000.5]
LINE = torch.cat([torch.tensor(EDGES), torch.linspace(-30, 30, 601) + 0.013]).double()
PLANE = [0, math.inf, math.nan, -1, -2.5, 1e-8, 0.3, 1, 1.001, 2, 4.5, 20, 1000, 1010, 1e8, 1.0001e8]


def check(function, *operands, tolerance=1e-9):
    got = graph_model(lambda *xs: function(*xs), operands)(*operands)[0]
    assert_close(got, function(*operands), rtol=tolerance, atol=tolerance, equal_nan=True)


def pairs(first, second):
    return torch.cartesian_prod(torch.tensor(first).double(), torch.tensor(second).double()).T.contiguous()


@pytest.mark.parametrize("name", [name for name in dir(special) if "bessel" in name or "airy" in name])
def test_bessel_functions(name):
    is_coarse_in_eager = name.startswith(("bessel", "airy"))
    check(getattr(special, name), LINE, tolerance=1e-5 if is_coarse_in_eager else 1e-12)


def test_bessel_functions_to_double_precision():
    """Their Wronskian is `2 / (pi x)`."""

    def wronskian(x):
        return special.bessel_j1(x) * special.bessel_y0(x) - special.bessel_j0(x) * special.bessel_y1(x)

    x = LINE[(LINE > 0) & LINE.isfinite()]
    assert_close(graph_model(wronskian, [x])(x)[0], 2 / (math.pi * x), rtol=1e-12, atol=0)


@pytest.mark.parametrize("order", [0, 1, 2, 5])
def test_polygamma(order):
    check(lambda x: x.polygamma(order), LINE[len(EDGES) :], tolerance=1e-8)


@pytest.mark.parametrize("function", [special.zeta, torch.igamma, torch.igammac])
def test_functions_of_two_numbers(function):
    check(function, *pairs(PLANE, PLANE), tolerance=1e-8)


@pytest.mark.parametrize("name", [name for name in dir(special) if "polynomial" in name])
def test_polynomials(name):
    check(getattr(special, name), *pairs([0, 1, -1, 0.5, 0.3, -0.9, 2, -3], [0, 1, 2, 3, 7.5, 20, -1, -0.5]))
