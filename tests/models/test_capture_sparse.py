"""Sparse tensors that a model builds or holds."""

import pytest
import torch
from torch import nn

from anyshape import CompileError, InputError
from models.evaluated import check, rows, traced

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:torch.sparse", "ignore:index_reduce")

SHAPES, BOUNDS = ["n 3", "2 e", "e"], {"n": (1, 12), "e": (0, 40)}


def graphs(*sizes):
    return [(torch.randn(n, 3), torch.randint(n, (2, e)), torch.randn(e)) for n, e in sizes]


def on_a_graph(function):
    return lambda x, edges, weights: function(torch.sparse_coo_tensor(edges, weights, (len(x), len(x))), x)


def products(a, x):
    assert isinstance(a, torch.Tensor) and a.is_sparse and a.layout == torch.sparse_coo and len(a) == a.size(1)
    csr = a.to_sparse_csr()
    plain = torch.spmm(a, x), a.t().mm(x), x.T @ a, a @ x[:, 0], csr @ x, csr.t() @ x, torch.sparse.mm(csr, x, "mean")
    return *plain, torch.addmm(x, a, x, beta=2, alpha=3), torch.sparse.addmm(x, a.T, x)


def parts(a, x):
    merged, csr = a.coalesce(), a.to_sparse_csr()
    again = torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), csr.values(), a.shape)
    return merged.indices(), merged.values(), merged._nnz(), a._values(), csr.crow_indices(), again.to_dense()


def arithmetic(a, x):
    looped = (a + torch.eye(len(x)).to_sparse() - a.t() / 2).coalesce()
    degrees = torch.sparse.sum(looped, 1).to_dense()
    scaled = (2 * looped * degrees[:, None]).double()
    return scaled.to_dense(), a.sum(), a.sum(0).to_dense(), torch.sparse.softmax(a, 1) @ x, (-a).to(x.device) @ x


def in_a_branch(a, x):
    if len(x) > 3:
        a = a.t() * 2
    for _ in x:
        x = (a @ x).tanh()
    return x


@torch.enable_grad()
def differentiated(a, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(torch.sparse.mm(a, x).square().sum(), x)


@pytest.mark.parametrize(
    "function", [products, parts, arithmetic, differentiated, pytest.param(in_a_branch, marks=pytest.mark.slow)]
)
def test_matches_eager(function):
    check(on_a_graph(function), graphs((5, 14), (1, 1), (3, 0)), SHAPES, BOUNDS)


class Held(nn.Module):
    def __init__(self, convert):
        super().__init__()
        self.register_buffer("matrix", convert(torch.randn(4, 3).relu()))

    def forward(self, x):
        return (self.matrix @ x.T).T + nn.functional.linear(x, self.matrix), self.matrix.shape[0]


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, torch.Tensor.to_sparse_csc])
def test_a_buffer(convert):
    check(Held(convert), rows(2, 7), ["n 3"], {"n": (1, 9)})


def test_eager_is_not_run_on_indices_out_of_range():
    check(on_a_graph(lambda a, x: a.to_sparse_csr() @ x), graphs((40, 30), (2, 3)), SHAPES, {"n": (2, 40)})


def test_a_product_is_never_dense_and_checks_its_indices():
    compiled = traced(on_a_graph(torch.sparse.mm), graphs((5, 8))[0], SHAPES, {"n": (1, 10**6), "e": (0, 40)})
    x, edges, weights = call = graphs((10**6, 9))[0]
    torch.testing.assert_close(compiled(*call), on_a_graph(torch.sparse.mm)(*call))
    with pytest.raises(InputError, match="out of range"):
        compiled(x, edges - 10**6, weights)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, x: (a @ a).to_dense(), "product of two sparse"),
        (lambda a, x: a.mul_(2) @ x, "mul of a sparse tensor"),
        (lambda a, x: x[None].to_sparse().T.to_dense(), "T of a sparse tensor"),
        (lambda a, x: a, "returns a sparse tensor"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(CompileError, match=message):
        traced(on_a_graph(function), graphs((5, 8))[0], SHAPES)


def test_only_a_view_sees_later_writes_to_the_parts():
    def model(x, edges, weights):
        edges, weights = edges.clone(), weights.clone()
        a = torch.sparse_coo_tensor(edges, weights, (len(x), len(x)))
        made = a.t(), a.clone(), a * 2, a.double(), a.float(), a.detach()
        weights.mul_(3)
        edges.zero_()
        return [matrix.to_dense() for matrix in made]

    check(model, graphs((5, 14), (3, 2)), SHAPES, BOUNDS)
