"""Factorisations at sizes that vary, on matrices that are hard for them."""

import math
from functools import cache

import pytest
import torch
from torch import linalg
from torch.testing import assert_close

import anyshape
from anyshape._compiler.frontends.torch.lowering.ops import spectra as lowerings
from lowering.graph_model import graph_model
from lowering.op_samples import of_eigh, of_svd

SIZES = [(1, 1), (1, 4), (5, 1), (2, 2), (3, 3), (7, 4), (4, 9), (33, 70), (64, 64)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def hard_matrices(height, width):
    """In one batch, as doubles."""
    torch.manual_seed(height * 100 + width)
    plain = torch.randn(height, width, dtype=torch.float64)
    low_rank = plain[:, :2] @ plain[:2, :][: min(width, 2)] if height > 1 else plain
    graded = plain * torch.logspace(0, -40, width, dtype=torch.float64)
    identity = torch.eye(height, width, dtype=torch.float64)
    shift = identity.roll(1, 1).triu(1)
    sparse = plain * (plain.abs() > 1.5)
    return torch.stack([plain, low_rank, graded, identity, shift, sparse, plain * 0, plain * 0 + 1, -plain.triu()])


@cache
def spectra():
    def model(x, square):
        return *linalg.svd(x), linalg.svdvals(x), *linalg.eigh(square), linalg.eigvalsh(square, "U")

    example = torch.randn(2, 4, 3, dtype=torch.float64), torch.randn(2, 3, 3, dtype=torch.float64)
    return model, anyshape.compile(model, example, shapes=["b m n", "b k k"], bounds={"m": (0, 500), "k": (0, 500)})


def determined(results):
    u, values, vh, only_values, eigenvalues, vectors, only_eigenvalues = results
    return *of_svd(u, values, vh.mT), only_values, *of_eigh(eigenvalues, vectors), only_eigenvalues


@pytest.mark.parametrize(("height", "width"), [*SIZES, (0, 3)])
def test_spectra_are_exact_to_rounding(height, width):
    model, compiled = spectra()
    x = hard_matrices(height, width) if height else torch.zeros(9, 0, width, dtype=torch.float64)
    square = x[:, :width, :height]
    assert_close(determined(compiled(x, square)), determined(model(x, square)), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_spectra_neither_overflow_nor_underflow(scale):
    _, compiled = spectra()
    x = hard_matrices(6, 6)[:1]
    plain, scaled = compiled(x, x), compiled(x * scale, x * scale)
    assert_close([y / scale if y.ndim == 2 else y for y in scaled], list(plain))


def test_matrices_that_are_not_finite():
    _, compiled = spectra()
    good, bad = torch.ones(2, 3, 3, dtype=torch.float64), torch.ones(2, 3, 3, dtype=torch.float64)
    bad[1, 2, 0] = math.inf
    assert_close(compiled(bad, good)[1], linalg.svdvals(bad), equal_nan=True)
    with pytest.raises(anyshape.InputError, match="eigh: the matrix is not finite"):
        compiled(good, bad)
    with pytest.raises(anyshape.InputError, match="svd: the matrix holds NaN"):
        compiled(bad * 0, good)


def test_the_check_against_eager_tells_signs_from_faults(monkeypatch):
    def projections(x):
        return x @ linalg.eigh(x.T @ x).eigenvectors, torch.svd(x, some=False).U

    compiled = anyshape.compile(projections, (torch.randn(6, 3),), shapes=["n 3"], bounds={"n": (1, 12)})
    x = torch.randn(9, 3)
    assert_close(compiled(x)[0].abs(), projections(x)[0].abs(), rtol=1e-4, atol=1e-4)

    signs = lowerings._signs
    monkeypatch.setattr(lowerings, "_signs", lambda cx, rows: signs(cx, rows) * 1.02)
    with pytest.raises(anyshape.CompileError, match="differs from eager"):
        anyshape.compile(lambda x: linalg.eigh(x).eigenvectors, (torch.randn(3, 3),), shapes=["3 3"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: linalg.qr(x, "complete"),
        lambda x: torch.geqrf(x),
        lambda x: linalg.lu(x),
        lambda x: linalg.lu_factor_ex(x),
    ],
)
def test_direct_factors_are_lapacks(function):
    model = graph_model(function, [hard_matrices(3, 4)], ["b m n"])
    for size in SIZES[:-2]:
        x = hard_matrices(*size)[[0, 2, 3, 6, 8]]
        assert_close(model(x), list(function(x)))


@pytest.mark.parametrize(("driver", "rcond"), [("gelsy", None), ("gelsd", None), ("gelsd", 0.3)])
def test_least_squares(driver, rcond):
    """Eager's gelsy pivots by unset memory, so that it can miss a rank."""

    def solve(a, b, driver=driver):
        found = linalg.lstsq(a, b, rcond, driver=driver)
        return found.solution, found.rank

    model = graph_model(solve, [torch.randn(4, 3).double(), torch.randn(4, 2).double()], ["m n", "m 2"])
    for size in SIZES[:-2]:
        for a in hard_matrices(*size)[[0, 1, 6, 8]]:
            b = torch.randn(size[0], 2, dtype=torch.float64)
            assert_close(model(a, b), list(solve(a, b, "gelsd")))


def test_the_driver_for_full_rank():
    def solve(a, b):
        return linalg.lstsq(a, b, driver="gels")[:2]

    model = graph_model(solve, [torch.randn(4, 3).double(), torch.randn(4, 2).double()], ["m n", "m 2"])
    for size in SIZES[:-2]:
        for a in hard_matrices(*size)[[0, 3, 6]]:
            b = torch.randn(size[0], 2, dtype=torch.float64)
            assert_close(model(a, b), list(solve(a, b)))
    with pytest.raises(anyshape.InputError, match="does not have full rank"):
        model(torch.tensor([[1.0, 0], [2, 0], [3, 0]]).double(), torch.ones(3, 2).double())


def test_the_default_driver_cuts_a_pivoted_qr():
    a, b = torch.tensor([[1, 2], [0, 0.4]]), torch.tensor([1.0, 5])
    longest = a[:, 1:] / a[:, 1].norm()
    model = graph_model(lambda a, b: linalg.lstsq(a, b, 0.3).solution, [a, b])
    assert_close(model(a, b)[0], linalg.pinv(longest @ longest.T @ a) @ b)


def test_ranks_and_pseudo_inverses():
    def function(x):
        return linalg.pinv(x), linalg.matrix_rank(x), linalg.matrix_rank(x, atol=0.7), linalg.matrix_norm(x, "nuc")

    model = graph_model(function, [hard_matrices(3, 4)], ["b m n"])
    for size in SIZES[:-1]:
        x = hard_matrices(*size)[[0, 1, 3, 4, 6, 7]]
        assert_close(model(x), list(function(x)))


def test_failures_are_reported_and_can_be_caught():
    def function(x):
        try:
            factor = linalg.cholesky(x)
        except linalg.LinAlgError:
            factor = linalg.cholesky(x + 100 * torch.eye(len(x)))
        return factor, linalg.cholesky_ex(x).info, linalg.inv_ex(x).info, linalg.det(x)

    model = graph_model(function, [torch.eye(3)], ["n n"])
    for x in (torch.eye(4), torch.ones(3, 3), torch.tensor([[1.0, 2], [2, 1]]), torch.zeros(1, 1)):
        assert_close(model(x), list(function(x)))


def test_exponentials_of_large_small_and_infinite_matrices():
    model = graph_model(torch.matrix_exp, [hard_matrices(3, 3)], ["b n n"])
    for order in (1, 2, 7):
        x = torch.cat([hard_matrices(order, order) * scale for scale in (1e-3, 1, 8)])
        x[0, 0, 0] = math.inf
        assert_close(model(x)[0], torch.matrix_exp(x), equal_nan=True)


def test_export(tmp_path):
    example = (torch.randn(5, 3),)
    anyshape.export(
        lambda x: tuple(linalg.qr(x)), example, path=tmp_path / "qr.onnx", shapes=["n 3"], bounds={"n": (3, 20)}
    )
    with pytest.raises(anyshape.CompileError, match="has no form of Spectrum"):
        anyshape.export(lambda x: linalg.svdvals(x), example, path=tmp_path / "svd.onnx")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: linalg.pinv(x) + linalg.svd(x, full_matrices=False).S.sum(),
        lambda x: linalg.eigvalsh(x.T @ x) + linalg.solve(x[:3], x[0]) + linalg.slogdet(x[:3])[1] + linalg.inv(x[:3]),
    ],
)
@pytest.mark.slow
def test_exported_programs(function):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    exported = torch.export.export(Model(), (torch.randn(5, 3),), dynamic_shapes=[{0: torch.export.Dim("n", min=4)}])
    x = torch.randn(11, 3)
    for program in (exported, exported.run_decompositions()):
        assert_close(anyshape.compile(program)(x), function(x), rtol=1e-4, atol=1e-4)
