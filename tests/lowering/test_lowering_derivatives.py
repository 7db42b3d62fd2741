"""The ops that are listed as differentiable have autograd's first and second derivatives, at kinks and ties too."""

import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from anyshape import CompileError
from anyshape._compiler.frontends.torch.lowering.differentiable import DIFFERENTIABLE
from lowering import op_samples
from lowering.graph_model import graph_model

KINKS = torch.tensor([-3, -1, -0.5, 0, 0, 0, 0.5, 1, 3, 6], dtype=torch.float64)
FAR = torch.tensor([-800, -30, 0.3, 30, 800], dtype=torch.float64)
OTHER_NAMES = {"__getitem__", "__rdiv__", "__rpow__", "__rmod__", "__rmatmul__", "logsigmoid", "cross_entropy"}
# PyTorch leaves open the order of equal values, and rounding decides whether a matrix is singular.
WITHOUT_TIES = {"sort", "msort", "topk", "kthvalue", "linalg.det", "linalg.inv", "linalg.solve"}
# Singular values, scattered products and empty matrices.
PARTLY_REFUSED = {"norm", "scatter_reduce"}
PARTLY_REFUSED |= {f"linalg.{name}" for name in ("norm", "matrix_norm", "det", "inv", "solve")}


def with_derivatives(function, order):
    """The gradients of a weighted sum of the results, and those of a weighted sum of these."""

    def model(*tensors):
        with torch.enable_grad():
            tensors = [x.clone().requires_grad_(x.is_floating_point()) for x in tensors]
            variables = [x for x in tensors if x.requires_grad]
            results, found = tree_leaves(function(*tensors)), []
            for _ in range(order):
                terms = [x for x in results if x.is_floating_point()]
                total = sum((x * (torch.arange(x.numel()) % 5 + 1).reshape(x.shape)).sum() for x in terms)
                total = total + 0 * variables[0].sum()
                results = torch.autograd.grad(total, variables, create_graph=True, materialize_grads=True)
                found.append([x.detach() for x in results])
        return found

    return model


def drawn(values, tensors):
    return [values[torch.randint(len(values), x.shape)].to(x.dtype) if x.is_floating_point() else x for x in tensors]


def compare(function, example, values=(KINKS, KINKS, FAR)):
    """Where autograd gives no finite number, the first derivative gives none either."""
    for order in (2, 1):
        try:
            with_derivatives(function, order)(*example)
            break
        except (RuntimeError, NotImplementedError):  # PyTorch lacks a derivative
            if order == 1:
                return
    model = with_derivatives(function, order)
    compiled = graph_model(model, example, [" ".join(map(str, x.shape)) for x in example])
    for tensors in (example, *(drawn(each, example) for each in values)):
        try:
            wanted = model(*tensors)
        except RuntimeError:
            continue
        got = iter(compiled(*tensors))
        for level, gradients in enumerate(wanted):
            if level and not all(x.isfinite().all() for x in wanted[0]):
                break
            for theirs in gradients:
                ours, is_finite = next(got), theirs.isfinite()
                if not level:
                    assert torch.equal(ours.isfinite(), is_finite), f"got {ours} for {theirs}"
                torch.testing.assert_close(ours[is_finite], theirs[is_finite], rtol=1e-5, atol=1e-6)


def check_entry(name, most=5):
    entry = op_samples.entries()[name]
    unseeded = mock.patch("torch.testing._internal.common_methods_invocations.wrapper_set_seed", op_samples._call)
    with warnings.catch_warnings(action="ignore"), unseeded:
        torch.manual_seed(0)
        samples = [x for x in entry.sample_inputs("cpu", torch.float64) if sum(map(torch.numel, tensors_of(x))) < 3000]
        for place in sorted({round(x) for x in np.linspace(0, len(samples) - 1, most)} if samples else ()):
            function, example = op_samples._as_model(entry, [samples[place]])
            try:
                compare(
                    function, [x.contiguous() for x in example], () if name in WITHOUT_TIES else (KINKS, KINKS, FAR)
                )
            except CompileError:
                if entry.name not in PARTLY_REFUSED:
                    raise


def tensors_of(sample):
    return [x for x in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(x, torch.Tensor)]


def listed_entries():
    def is_listed(name):
        return (name in DIFFERENTIABLE or name in OTHER_NAMES) and "dropout" not in name

    entries = op_samples.entries().items()
    return [
        name
        for name, entry in entries
        if entry.supports_autograd and is_listed(entry.name.removeprefix("nn.functional.").replace(".", "_"))
    ]


@pytest.mark.slow
def test_each_listed_op_of_the_database():
    names = listed_entries()
    assert len(names) > 250
    for name in names:
        try:
            check_entry(name)
        except Exception as error:
            error.add_note(name)
            raise


F = torch.nn.functional
ENDS = torch.tensor([0, 1, 1, 3, 0, 1])


def many(x, y):
    kinks = [F.relu, F.relu6, F.hardtanh, F.hardswish, F.elu, F.softplus, F.logsigmoid, torch.abs, F.normalize]
    results = [kink(x) for kink in kinks] + [
        x.clamp(0, 1),
        x.clamp(y, y.flip(0)),
        x.maximum(y),
        x.amax(1),
        x.max(1)[0],
        x.prod(1),
        x.std(0),
    ]
    pooled = F.max_pool1d(x, 2, 1), x.scatter_reduce(1, ENDS.expand(4, 6), y, "amax", include_self=False)
    return *results, *pooled, x.norm(dim=0), x.cumprod(0)


def test_kinks_and_ties():
    torch.manual_seed(0)
    compare(many, [torch.randn(4, 6, dtype=torch.float64) for _ in "xy"], (KINKS, KINKS * 0, FAR))


def test_listed_ops_that_the_database_lacks():
    torch.manual_seed(0)
    kinds = torch.nn.GRU, torch.nn.LSTM, torch.nn.RNN, torch.nn.GRUCell, torch.nn.RNNCell
    layers = [kind(4, 2).double() for kind in kinds]

    def function(x, y):
        rounded = torch.fake_quantize_per_tensor_affine(x.float(), 0.25, 0, -4, 4)
        looked_up, folded = F.embedding(ENDS, x, padding_idx=1), F.fold(x[None], (3, 3), 2)
        pooled = F.max_pool1d(x, 2, return_indices=True)[0]
        return rounded, looked_up, folded, pooled, [layer(y) for layer in layers]

    compare(function, [torch.randn(4, 4, dtype=torch.float64) for _ in "xy"], (KINKS,))
